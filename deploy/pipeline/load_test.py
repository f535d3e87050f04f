"""A KFP pipeline that load-tests KFP. Compile it with: python load_test.py IMAGE load-test.yaml"""

import sys

from kfp import compiler, dsl


def load_test(
    host: str,
    scenario: str,
    options: str,
    metrics: dsl.Output[dsl.Metrics],
    report: dsl.Output[dsl.HTML],
    results: dsl.Output[dsl.Artifact],
) -> str:
    """Runs a scenario, given as YAML or by a shipped one's name, and returns the verdict."""
    import os
    import shlex
    import shutil
    import subprocess
    import tempfile
    from pathlib import Path

    from kfp_users.results.store import load_result

    if ":" in scenario:
        file = Path(tempfile.mkdtemp(), "scenario.yaml")
        file.write_text(scenario, encoding="utf-8")
        scenario = str(file)
    command = ["kfp-load", "run", scenario, "-H", host, "--results", results.path, *shlex.split(options)]
    code = subprocess.run(command, check=False).returncode
    if code not in (0, 1, 3):
        raise SystemExit(f"Nothing was measured: kfp-load exited with code {code}.")

    result = load_result(results.path)
    os.makedirs(os.path.dirname(report.path), exist_ok=True)
    shutil.copyfile(Path(results.path, "report.html"), report.path)
    results.metadata.update(verdict=result.verdict, test_id=result.test_id)
    for name, operation in result.operations.items():
        for count in ("ok", "failed", "dropped"):
            metrics.log_metric(f"{name}.{count}", getattr(operation, count))
        if operation.latency_ms:
            metrics.log_metric(f"{name}.p95_ms", operation.latency_ms.p95)
    for count in ("accepted", "succeeded", "failed", "unfinished", "lost"):
        metrics.log_metric(f"runs.{count}", getattr(result.runs, count))
    if result.runs.end_to_end_s:
        metrics.log_metric("runs.p95_s", result.runs.end_to_end_s.p95)
    return result.verdict


def require_pass(verdict: str):
    """Fails the run. It is a step of its own, because KFP keeps no artifact of a step that fails."""
    if verdict != "passed":
        raise SystemExit(f"The load test's verdict is {verdict}. See its report.")


def pipeline_for(image: str):
    # The image holds the SDK already, so no step installs anything.
    component = dsl.component(base_image=image, install_kfp_package=False)
    test_step, verdict_step = component(load_test), component(require_pass)

    @dsl.pipeline(name="load-test-kfp")
    def pipeline(host: str = "http://ml-pipeline.kubeflow:8888", scenario: str = "smoke", options: str = ""):
        # A cached result would be an old test's.
        test = test_step(host=host, scenario=scenario, options=options).set_caching_options(False)
        test.set_cpu_request("1").set_memory_request("1Gi").set_memory_limit("1Gi")
        verdict_step(verdict=test.outputs["Output"]).set_caching_options(False)

    return pipeline


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    compiler.Compiler().compile(pipeline_for(sys.argv[1]), sys.argv[2])
