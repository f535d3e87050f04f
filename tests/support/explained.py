"""Synthetic results with causes, evidence from a cluster, and a capacity search."""

from math import sin

from msgspec.structs import replace

from kfp_users.results.fix import Change, Fix
from kfp_users.results.installation import (
    ClusterNode,
    Fault,
    Installation,
    MissingAccess,
    Quota,
    Replica,
    Setting,
    Workload,
)
from kfp_users.results.model import Cause, Finding, Judgement, Series
from kfp_users.results.run_evidence import Interval, RunProblem, StepTimes, Waterfall
from kfp_users.results.verdict import describe
from tests.support.results import full_result, make_result

COMMAND = (
    "kubectl --context a-context-with-a-long-name -n kubeflow patch resourcequota/compute -p "
    """'{"spec": {"hard": {"pods": "40"}}}'"""
)
BREAKDOWN = {
    "submit": 0.1,
    "controller_wait": 16.2,
    "drivers": 8.1,
    "scheduling": 0.1,
    "image_pull": 0.0,
    "pod_overhead": 5.0,
    "user_code": 0.1,
    "reporting": 1.4,
}


def quota_cause(foreign=""):
    return Cause(
        component="quota",
        kind="configured limit",
        summary="The ResourceQuota compute (pods=10) refused pods of 4 of 9 runs." + foreign,
        evidence=[f"4 runs stuck at step train{foreign} (PodNotCreated): exceeded quota: compute" + foreign],
        advice=f"Raise that quota's pods (now 10).{foreign}",
        fix=Fix(
            changes=[Change(setting="quota/kubeflow/compute/pods", before=10, to=40)],
            commands=[COMMAND + foreign],
            undo=[COMMAND.replace("40", "10") + foreign],
        ),
        run_problems=[0],
    )


def installation(foreign=""):
    server = Workload(
        role="api-server",
        namespace="kubeflow" + foreign,
        name="ml-pipeline" + foreign,
        image="ghcr.io/kubeflow/kfp-api-server:2.17.0" + foreign,
        version="2.17.0" + foreign,
        limits={"cpu": "500m" + foreign},
        settings={"CLIENTQPS": Setting("5" + foreign, default=True)},
        pods=[Replica(name="ml-pipeline-a" + foreign, node="node-a" + foreign, ready=True)],
    )
    controller = Workload(
        role="workflow-controller",
        namespace="kubeflow",
        name="workflow-controller",
        image="quay.io/argoproj/workflow-controller:v4.0.5",
        version="4.0.5",
        settings={"DEFAULT_REQUEUE_TIME": Setting("10s", default=True)},
    )
    return Installation(
        kfp_version="2.17.0" + foreign,
        kubernetes_version="v1.34.0" + foreign,
        context="staging" + foreign,
        workloads=[server, controller],
        quotas=[Quota(namespace="kubeflow", name="compute" + foreign, hard={"pods": "10" + foreign})],
        nodes=[ClusterNode(name="node-a" + foreign, allocatable={"cpu": "2", "memory": "24Gi", "pods": "110"})],
    )


def explained_result(foreign=""):
    """`full_result`, with everything that the observers and the diagnosis add."""
    result = full_result(foreign)
    result.causes = [quota_cause(foreign)]
    result.installation = installation(foreign)
    result.missing_access = [MissingAccess(evidence="throttling", why="Forbidden" + foreign, fix="--x" + foreign)]
    down = {"role": "persistence-agent", "object": "deployment/agent" + foreign, "namespace": "kubeflow" + foreign}
    result.faults = [Fault(**down, state="down", reason="OOMKilled" + foreign, message=foreign, start=100, end=160)]
    result.runs.breakdown_s = dict(BREAKDOWN)
    for index, stage in enumerate(result.stages):
        stage.runs = replace(result.runs, breakdown_s=BREAKDOWN | {"scheduling": 0.1 + 4 * index})
    _add_runs(result, foreign)
    _add_series(result, foreign)
    return result


def _add_runs(result, foreign):
    pipeline, step = "hello" + foreign, "train" + foreign
    result.run_problems = [
        RunProblem(effect="stuck", state="PodNotCreated", step=step, message="exceeded quota", runs_by_stage={3: 4}),
        RunProblem(
            effect="failed",
            state="Error" + foreign,
            step="report" + foreign,
            pipeline=pipeline,
            namespace="team-a" + foreign,
            message="main: Error (exit code 3)" + foreign,
            pod="hello-1" + foreign,
            container="main" + foreign,
            image="python:3.12" + foreign,
            memory_limit="64Mi" + foreign,
            exit_code=3,
            log=["Traceback (most recent call last):", "    total = a / b", "ZeroDivisionError" + foreign],
            runs_by_stage={2: 1, 3: 2},
            run_ids=["run-1" + foreign, "run-2"],
        ),
    ]
    result.steps = [StepTimes(pipeline=pipeline, step=step, count=170, breakdown_s={"drivers": 4, "user_code": 0.1})]
    intervals = [
        Interval("", "submit", 0, 0.1),
        Interval("", "drivers", 0.1, 4),
        Interval(step, "controller_wait", 4, 20),
        Interval(step, "pod_overhead", 20, 29.6),
        Interval("side", "pod_overhead", 20, 24, critical=False),
        Interval("", "reporting", 29.6, 31),
    ]
    result.waterfalls = [
        Waterfall(kind=kind, run_id="run-3" + foreign, pipeline=pipeline, end_to_end_s=31, intervals=intervals)
        for kind in ("typical", "slowest")
    ]


def _add_series(result, foreign):
    def series(unit, level):
        values = {at: level * (1 + sin(at / 40 + level) / 3) for at in range(0, 480, 10)}
        return Series(label="Observed" + foreign, unit=unit, points=[(at, v, v) for at, v in values.items()])

    for number, name in enumerate(("api-server/a" + foreign, "api-server/b", "workflow-controller/c"), 1):
        result.series[f"{name}/cpu"] = series("cores", 0.1 * number)
        result.series[f"{name}/memory"] = series("bytes", 9e7 * number)
        result.series[f"{name}/restarts"] = series("number", 0)
    result.series[f"node/node-a{foreign}/cpu_share"] = series("share", 0.7)
    result.series["persistence-agent/all/lag"] = series("seconds", 3)


def search_result(seed=1, scales=(4, 1, 2, 2.5), limit=2.2, server=None):
    """One run alone, then a trial at each of `scales`. Those above `limit` fail."""
    rates = {"start_run": 0.2}
    result = make_result(seed, server, rates=rates, duration=120 * (len(scales) + 1), scales=(0.05, *scales))
    result.scenario = replace(result.scenario, name="capacity", find="capacity", stages=[], duration=1080)
    result.stages[0].probe, result.ended_by = True, "answer found"
    for index, stage in enumerate(result.stages[1:], 1):
        passed = stage.scale <= limit
        stage.verdict, stage.backlog_flat = "passed" if passed else "failed", passed
        stage.runs = replace(result.runs, breakdown_s=BREAKDOWN | {"scheduling": 0.1 if passed else 40.0})
        shown = "31 s" if passed else f"{round(stage.scale * 30)} s"
        result.expectations.append(Judgement(subject="run", text="p95 < 1m", passed=passed, shown=shown, stage=index))
    result.runs.breakdown_s = dict(BREAKDOWN)
    result.reasons = [describe(each) for each in result.expectations if not each.passed]
    result.verdict, result.causes = ("failed", [quota_cause()]) if result.reasons else ("passed", [])
    figures, headline = {}, "No rate was sustained."
    if best := max((scale for scale in scales if scale <= limit), default=None):
        rate = 0.2 * best
        figures = {"stage": scales.index(best) + 1, "scale": best, "sustained_rate": rate, "rate.start_run": rate}
        headline = f"Capacity: {rate * 60:.0f} runs a minute."
    if above := [scale for scale in scales if scale > limit]:
        figures["failing_rate"] = 0.2 * min(above)
    finding = Finding(question="How much can it take?", headline=headline, figures=figures)
    if result.causes:
        finding.headline += " Above that, the queue grew."
        finding.advice = result.causes[0].advice
    result.findings = [finding]
    return result
