"""Seeded synthetic results, from a made-up server whose speed wanders in time and drifts between tests."""

from dataclasses import dataclass, field
from math import ceil, exp, sqrt
from pathlib import Path
from random import Random

from msgspec.structs import replace

from kfp_users.results.histogram import Histogram
from kfp_users.results.model import (
    Check,
    Cleanup,
    ErrorGroup,
    Finding,
    Generator,
    Judgement,
    OperationResult,
    Parallelism,
    PodsResult,
    Result,
    RunRecord,
    RunsResult,
    Series,
    ServerInfo,
    Slice,
    StageResult,
    Step,
    Stored,
    Timeline,
    WorkerHealth,
)
from kfp_users.results.store import RESULT_FILE, result_json, write_atomically
from kfp_users.results.tally import CallTally, RunTally
from kfp_users.scenario.model import Load, Pipeline, Preload, Rate, Scenario, Stage

RATES = {"list_runs": 2.0, "get_run": 2.0, "start_run": 0.2}


@dataclass(frozen=True)
class Server:
    """Latencies are log-normal. `spread`, `wander` and `drift` are standard deviations of the logarithm."""

    median_s: float = 0.04
    spread: float = 0.35
    # Shared by all calls of a moment, and forgotten with a time constant of `memory_s`.
    wander: float = 0.10
    memory_s: float = 10.0
    # Drawn once a test: half of its variance for the whole server, half for each operation.
    drift: float = 0.02
    # Factors on the latency, by operation and by stage.
    slower: dict[str, float] = field(default_factory=dict)
    slower_stages: dict[int, float] = field(default_factory=dict)
    slower_warmup: float = 1.0
    # The share of an operation's calls that take ten times as long, and that fail.
    stragglers: dict[str, float] = field(default_factory=dict)
    failing: dict[str, float] = field(default_factory=dict)
    run_s: float = 20.0
    failing_runs: float = 0.0


def make_result(seed=0, server=None, *, rates=RATES, duration=300.0, scales=(1.0,), warmup=0.0, **fields):
    """A test of `duration` seconds, split evenly into stages. `fields` replace those of the Result."""
    random, server = Random(seed), server or Server()
    step_s = 1.0
    while duration / step_s > 400:
        step_s *= 2
    steps = [Step(users=10) for _ in range(ceil(duration / step_s))]
    length = duration / len(scales)
    levels = _wander(random, server, len(steps), step_s)
    shared_drift = random.gauss(0, server.drift / sqrt(2))
    tallies = [{name: CallTally() for name in rates} for _ in scales]
    runs = []
    for position, (name, rate) in enumerate(rates.items()):
        drift = shared_drift + random.gauss(0, server.drift / sqrt(2))
        usual = server.median_s * (1 + position / 2) * server.slower.get(name, 1) * exp(drift)
        for stage, scale in enumerate(scales):
            for index in range(round(length * rate * scale)):
                at = stage * length + (index + 0.5) / (rate * scale)
                step = min(int(at / step_s), len(steps) - 1)
                latency = usual * server.slower_stages.get(stage, 1) * exp(random.gauss(levels[step], server.spread))
                latency *= server.slower_warmup if at < warmup else 1
                latency *= 10 if random.random() < server.stragglers.get(name, 0) else 1
                failed = random.random() < server.failing.get(name, 0)
                _record(steps[step], name, CallTally() if at < warmup else tallies[stage][name], latency, failed)
                if name == "start_run" and not failed:
                    runs.append(_run(random, server, len(runs), at, latency, stage, at < warmup, shared_drift))

    scenario = Scenario(
        name="nightly",
        duration=duration if len(scales) == 1 else None,
        stages=[Stage(duration=length, scale=scale) for scale in scales] if len(scales) > 1 else [],
        warmup=warmup,
        pipelines={"hello": Pipeline(source="sleep", params={"seconds": 20})},
        load=[
            Load(name=name, do=name, rate=Rate(rate), pipeline={"hello": 1} if name == "start_run" else {})
            for name, rate in rates.items()
        ],
    )
    stages = [
        StageResult(
            scale=scale,
            verdict="passed",
            start=index * length,
            end=(index + 1) * length,
            stored=Stored(runs=1000),
            operations={name: _operation(t, length - (0 if index else warmup)) for name, t in tallies[index].items()},
        )
        for index, scale in enumerate(scales)
    ]
    operations = {name: _operation(CallTally.total(t[name] for t in tallies), duration - warmup) for name in rates}
    all_runs = _runs(runs)
    defaults = {
        "test_id": f"t{seed:05}",
        "verdict": "passed",
        "simulated": False,
        "version": "0.1.0",
        "started_at": 1_750_000_000.0 + seed % 10_000 * 86_400,
        "duration_s": duration,
        "ended_by": "time limit",
        "server": ServerInfo(url="https://kfp.example.com", version="2.14.0", stored_runs=1000),
        "scenario": scenario,
        "operations": operations,
        "runs": all_runs,
        "runs_by_pipeline": {"hello": all_runs} if runs else {},
        "stages": stages,
        "timeline": Timeline(step_s=step_s, steps=steps),
        "run_sample": runs[:: ceil(len(runs) / 2000) or 1],
        "slowest_runs": sorted(runs, key=lambda run: -run.end_to_end_s)[:5],
        "cleanup": Cleanup(status="done", deleted={"runs": len(runs)}),
    }
    return Result(**defaults | fields)


def _wander(random, server, count, step_s):
    kept = exp(-step_s / server.memory_s)
    levels = [random.gauss(0, server.wander)]
    while len(levels) < count:
        levels.append(kept * levels[-1] + random.gauss(0, server.wander * sqrt(1 - kept**2)))
    return levels


def _record(step, name, tally, latency, failed):
    part = step.operations.get(name) or step.operations.setdefault(name, Slice())
    part.scheduled += 1
    tally.scheduled += 1
    if failed:
        part.ended_failed += 1
        tally.failed += 1
        part.errors["HTTP 500"] = part.errors.get("HTTP 500", 0) + 1
        tally.errors["HTTP 500"] = tally.failed
        tally.failed_latency.add(latency)
    else:
        part.ok += 1
        part.ended_ok += 1
        tally.ok += 1
        part.latency.add(latency)
        tally.latency.add(latency)


def _run(random, server, number, at, submit, stage, warmup, drift):
    # Whole seconds, as KFP's timestamps are.
    wait = float(round(random.lognormvariate(0.5, 0.5)))
    execution = float(round(server.run_s * random.lognormvariate(drift, 0.2)))
    lag = random.uniform(0.2, 2.0)
    total = submit + wait + execution + lag
    return RunRecord(
        run_id=f"{random.getrandbits(64):016x}",
        name=f"kfp-load-run-{number}",
        operation="start_run",
        pipeline="hello",
        stage=stage,
        warmup=warmup,
        start=at,
        end=at + total,
        outcome="failed" if random.random() < server.failing_runs else "succeeded",
        submit_s=submit,
        wait_s=wait,
        execution_s=execution,
        lag_s=lag,
        end_to_end_s=total,
    )


def _operation(tally, seconds):
    latency = tally.latency.summary(1000)
    return OperationResult(
        scheduled=tally.scheduled,
        dropped=0,
        ok=tally.ok,
        failed=tally.failed,
        errors=tally.errors,
        target_rate=tally.scheduled / seconds,
        achieved_rate=tally.ok / seconds,
        latency_ms=latency,
        service_ms=latency,
        reply_bytes=Histogram.of([2400] * min(tally.ok, 1)).summary(),
        measured=tally,
    )


def _runs(runs):
    good = [run for run in runs if run.outcome == "succeeded"]
    phases = {
        phase: Histogram.of(getattr(run, f"{phase}_s") for run in good if not run.warmup)
        for phase in ("end_to_end", "submit", "wait", "execution", "lag")
    }
    counts = {"accepted": len(runs), "succeeded": len(good), "failed": len(runs) - len(good)}
    summaries = {f"{phase}_s": histogram.summary() for phase, histogram in phases.items()}
    return RunsResult(**counts, **summaries, measured=RunTally(**counts, **phases))


def full_result(foreign=""):
    """A capacity test with something in every section. `foreign` is added to each text of a user or a server."""
    listing = "list_runs" + foreign
    server = Server(slower_stages={2: 1.6, 3: 14}, failing={listing: 0.02}, failing_runs=0.05, slower_warmup=2)
    rates = {listing: 2, "get_run": 1, "start_run": 0.1}
    result = make_result(1, server, rates=rates, duration=480, scales=(1, 2, 4, 8), warmup=40, verdict="failed")
    result.test_id += foreign
    result.scenario = _capacity_scenario(result.scenario, foreign)
    result.server = ServerInfo(
        url="https://kfp.example.com/pipeline" + foreign,
        version="2.14.0" + foreign,
        ui_url="https://kfp.example.com/pipeline",
        stored_runs=1000,
    )
    for index, stage in enumerate(result.stages):
        stage.stored.runs, stage.backlog_flat = 1000 + 2000 * index, index < 3
    result.stages[3].verdict = "failed"
    for index, step in enumerate(result.timeline.steps):
        at = index * result.timeline.step_s
        step.active_runs = sum(run.start <= at < run.end for run in result.run_sample)
        if listing in step.operations and step.operations[listing].errors:
            step.operations[listing].errors = {"HTTP 500" + foreign: step.operations[listing].ended_failed}
    for run in result.run_sample:
        run.name, run.run_id, run.pipeline = run.name + foreign, run.run_id + foreign, run.pipeline + foreign
    result.runs_by_pipeline = {"hello" + foreign: result.runs}
    result.operations_by_namespace = {"team-a" + foreign: result.operations, "team-b": result.operations}
    result.runs_by_namespace = {"team-a" + foreign: result.runs, "team-b": result.runs}
    _add_judgements(result, listing, foreign)
    _add_observations(result, foreign)
    return result


def _capacity_scenario(scenario, foreign):
    stages = [replace(stage, preload=Preload(runs=1000 + 2000 * i)) for i, stage in enumerate(scenario.stages)]
    return replace(scenario, name="capacity" + foreign, find="capacity", stages=stages, namespaces=["team-a" + foreign])


def _add_judgements(result, listing, foreign):
    result.reasons = [f"In stage 4, {listing} p95 was 1.02 s; expected p95 < 500ms."]
    result.findings = [
        Finding(
            question="How much can it take?",
            headline="The server held 12.4 calls a second with 5,000 stored runs. Listing gave way first." + foreign,
            cause="resources" + foreign,
            evidence=["The API server used 1.9 cores." + foreign, "Alone, at a low rate, listing took 41 ms."],
            advice="Raise the CPU limit of ml-pipeline." + foreign,
            figures={"stage": 2},
        )
    ]
    result.expectations = [
        Judgement(subject=listing, text="p95 < 500ms", passed=True, measured=0.12, shown="120 ms", stage=2),
        Judgement(subject=listing, text="p95 < 500ms", passed=False, measured=1.02, shown="1.02 s", stage=3),
        Judgement(
            subject="run", text="p99 < 2m", passed=True, shown="34 s", note="Only 48 samples." + foreign, stage=2
        ),
        Judgement(subject="get_run", text="failed <= 1%", passed=True, shown="0%", default=True, stage=2),
    ]
    result.checks = [
        Check(name="runs", description="No accepted run vanishes", status="passed", checked=180),
        Check(name="metrics", description="Metrics are read back", status="not available", detail="No API." + foreign),
    ]
    result.notes = ["The database was not observed." + foreign]
    result.errors = [
        ErrorGroup(
            operation=listing,
            error_class="HTTP 500" + foreign,
            cause="Failed to list runs of experiment <id>: too many connections" + foreign,
            count=result.operations[listing].failed,
            first_at=12.5,
            example="Failed to list runs of experiment 3f2a9c1e: too many connections" + foreign,
        )
    ]
    command = "kfp-load cleanup -H https://kfp.example.com --test-id t00001" + foreign
    result.cleanup = Cleanup(status="incomplete", deleted={"runs": 170}, problems=["503" + foreign], command=command)


def _add_observations(result, foreign):
    random = Random(2)
    cpu = [(at, 0.2 + at / 280, 0.3 + at / 280) for at in range(0, 480, 5) if not 200 < at < 240]
    result.series = {"apiserver.cpu": Series(label="API server CPU" + foreign, unit="cores", points=cpu)}
    startup = Histogram.of(random.lognormvariate(0.7, 0.4) for _ in range(400))
    phases = {"Scheduling" + foreign: startup.summary(0.1), "Starting": startup.summary(0.9)}
    result.pods = PodsResult(
        pods=403,
        never_started=3,
        waiting={"Unschedulable" + foreign: 3},
        startup=startup,
        startup_s=startup.summary(),
        phases_s=phases,
    )
    widths = {"runs": 2, "requested": 50, "task_seconds": 10, "starts_per_second": 0.9, "longest_gap_s": None}
    result.parallelism = [Parallelism(pipeline="wide" + foreign, source="pods", peak=9, mean=7.5, **widths)]
    result.compile_s = {"train" + foreign: 1.9}
    result.generator = Generator(
        workers=[WorkerHealth(name="worker-0" + foreign, calls=5500, peak_cpu=0.31, peak_memory_bytes=90_000_000)],
        lateness_ms=Histogram.of([0.0004, 0.001, 0.003]).summary(1000),
        other_requests={"polling": 480, "cleanup": 190},
        polling_resolution_s=1.1,
    )


def save_result(result, folder):
    path = Path(folder) / RESULT_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, result_json(result))
    return path
