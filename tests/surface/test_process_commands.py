"""`kfp-load run`, `batch` and `cleanup`: their exit codes, variables and files.

On a busy machine any test can end as `invalid`, so each exit code is held to the verdict that was stored.
"""

import csv
import json
import re

import pytest

from tests.support.loopback import fetch, free_port
from tests.surface.harness import (
    EXIT_CODES,
    KFP_LOAD,
    PATIENCE,
    RELEASED,
    commands,
    differences,
    once_it_works,
    released,
    run,
    simulator,
    started,
)

pytestmark = pytest.mark.slow

LOAD = RELEASED / "load"
BATCH_COLUMNS = (
    "Pipeline;Status;Compile_Time;Submit_Time;Run_Time;Num_TaskRuns;Num_Runs;Total_TaskRun_Time;Total_Run_Time;"
    "Total_Time_Spent_On_Tasks;Time_Spent_Outside_Of_Tasks;Average_Taskrun_Time;Average_RunCR_Time;"
    "Total_Number_Of_Tasks;Average_Time_Spent_Outside_Of_Tasks;Time_With_No_Task_Running;Run_ID;Error;Simulated"
)


@pytest.fixture(scope="module")
def url(slow):
    with simulator("run_seconds=0.2", "metrics_limit=4") as url:
        yield url


def result_in(folder):
    """From the default place, results/<test id>."""
    (file,) = folder.glob("results/*/result.json")
    result = json.loads(file.read_text(encoding="utf-8"))
    assert file.parent.name == result["test_id"]
    return result


def is_busy(result):
    return result["verdict"] == "invalid" and result["generator"]["saturated"]


def test_a_passed_test_exits_with_0_and_cleanup_removes_what_it_kept(url, tmp_path):
    outcome = run(*KFP_LOAD, "run", LOAD / "passing.yaml", "-H", url, "--keep", cwd=tmp_path)
    result = result_in(tmp_path)
    assert outcome.code == EXIT_CODES[result["verdict"]]
    assert is_busy(result) or (result["verdict"], result["ended_by"]) == ("passed", "last burst")
    assert result["cleanup"]["status"] == "kept" and result["test_id"] in fetch(f"{url}/sim/state")
    cleanup = ["cleanup", "-H", url, "--test-id", result["test_id"]]
    outcomes = commands({"dry": [*cleanup, "--dry-run"], "real": cleanup}, cwd=tmp_path)
    assert [each.code for each in outcomes.values()] == [0, 0]
    assert f"experiment\tkfp-load-{result['test_id']}-" in outcomes["dry"].stdout
    assert result["test_id"] not in fetch(f"{url}/sim/state")


def test_the_same_pipelines_have_the_same_digests(url, tmp_path):
    """The built-ins may differ from the released ones only in their default image, of which `compare` warns."""
    then = released("results/tour.json")
    pipelines = {
        name: {"source": each["source"], "params": each["params"], "image": "busybox:1.37"}
        for name, each in then["scenario"]["pipelines"].items()
    }
    load = {f"upload_{name}": {"do": "upload_version", "rate": "1/s", "pipeline": name} for name in pipelines}
    (tmp_path / "same.yaml").write_text(json.dumps({"duration": "1s", "pipelines": pipelines, "load": load}))
    outcome = run(*KFP_LOAD, "run", "same.yaml", "-H", url, cwd=tmp_path)
    assert outcome.code in EXIT_CODES.values(), outcome.stderr
    assert differences(result_in(tmp_path)["pipeline_digests"], then["pipeline_digests"]) == []


def test_a_failed_test_exits_with_1_and_stores_its_finding(url, tmp_path):
    outcome = run(*KFP_LOAD, "run", LOAD / "metrics.yaml", "-H", url, cwd=tmp_path)
    result, then = result_in(tmp_path), released("results/metrics.json")
    assert outcome.code == EXIT_CODES[result["verdict"]]
    if not is_busy(result):
        assert (result["verdict"], result["ended_by"]) == ("failed", "answer found")
        assert set(then["findings"][0]) <= set(result["findings"][0])
        assert differences(result["findings"][0], {key: then["findings"][0][key] for key in ("cause", "figures")}) == []


def test_nothing_measured_exits_with_2(url, tmp_path):
    assert run(*KFP_LOAD, "run", "missing.yaml", "-H", url, cwd=tmp_path).code == 2


def test_a_timed_test_that_is_stopped_exits_with_3(url, tmp_path):
    port = free_port()
    command = [*KFP_LOAD, "run", LOAD / "stopped.yaml", "-H", url, "--metrics-port", port]
    with started(*command, cwd=tmp_path) as process:
        dropped = re.compile(r'^kfp_load_calls_total\{.*outcome="dropped".*\} [1-9]', re.MULTILINE)
        once_it_works(lambda: dropped.search(fetch(f"http://127.0.0.1:{port}/metrics")), process)
        process.terminate()
        assert process.wait(PATIENCE) == 3, process.output()
    result = result_in(tmp_path)
    assert (result["verdict"], result["ended_by"]) == ("invalid", "stopped")
    assert is_busy(result) or "limits.active_runs" in result["operations"]["start_run"]["drops"]


def test_a_batch_reads_its_variables_and_keeps_its_columns(tmp_path):
    with simulator("run_seconds=0.2", "multi_user=true", "cookies=userinfo=ada") as url:
        variables = {
            "PUBLIC_IP": url.removeprefix("http://"),
            "TEST_CONFIG": LOAD / "batch.yaml",
            "NAMESPACE": "team-a",
            "NUM_WORKERS": 3,
            "OUTPUT_FILE": "rows.csv",
            "OUTPUT_SEP": ";",
            "EXPERIMENT_NAME": "nightly",
            "USER_INFO": "ada",
            "CONNECT_SID": "a-session",
        }
        outcome = run(*KFP_LOAD, "batch", cwd=tmp_path, env=variables)
    result = result_in(tmp_path)
    assert outcome.code == (3 if is_busy(result) else 1), outcome
    scenario = {"experiment": "nightly", "namespaces": ["team-a"], "limits": {"active_runs": 3}}
    assert differences(result, {"server": {"url": f"{url}/pipeline"}, "scenario": scenario}) == []
    text = (tmp_path / "rows.csv").read_text(encoding="utf-8")
    assert text == (tmp_path / "results" / result["test_id"] / "batch.csv").read_text(encoding="utf-8")
    assert f"{text.splitlines()[0]};".startswith(f"{BATCH_COLUMNS};")
    rows = {row["Pipeline"]: row for row in csv.DictReader(text.splitlines(), delimiter=";")}
    assert differences(rows, {"absent": {"Status": "Error", "Run_ID": "", "Simulated": "true"}}) == []
    if not is_busy(result):
        good = {"Status": "Succeeded", "Num_TaskRuns": "2", "Num_Runs": "0", "Error": ""}
        assert differences(rows, {"steps0": good, "steps1": good, "fail": {"Status": "Failed"}}) == []
        assert re.fullmatch(r"\d+:\d\d:\d\d(\.\d{6})?", rows["steps0"]["Run_Time"])
