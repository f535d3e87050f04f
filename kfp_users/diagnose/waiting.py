"""Says how much of a run's time was waiting, and for what."""

from kfp_users import text
from kfp_users.results import run_evidence as states
from kfp_users.results.histogram import bucket_value
from kfp_users.results.model import Result
from kfp_users.results.run_evidence import RunProblem

_SETTING = "DEFAULT_REQUEUE_TIME"
# The requeue is mentioned from this share of a run's time on.
_NOTABLE_REQUEUE = 0.1
# Waiting is noted when a run has this many seconds of it, and this many times its time in pods.
_LEAST_WAITING, _WAITING_RATIO = 30.0, 2.0
_WORK = ("drivers", "pod_overhead", "user_code", "step_pods")
# For each part that is waiting: its name, and the states that may explain it.
_WAITS = {
    "scheduling": ("for a node", ("Unschedulable", "SchedulingGated")),
    "image_pull": ("for images to be pulled", (states.PULLING,)),
    "controller_wait": (
        "for Argo to create pods, on top of its usual requeue delay",
        (states.POD_NOT_CREATED, states.POSTPONED, states.NOT_STARTED, states.NOT_ADVANCED),
    ),
    "reporting": ("for KFP to show that it had ended", (states.NOT_REPORTED,)),
    "submit": ("to be created", ()),
}


def requeue_seconds(result: Result) -> float:
    """The mean time that Argo's requeue adds to a run: up to its value at each hand-over on the critical path."""
    tally, requeue = result.runs.measured, _requeue(result) or states.DEFAULT_REQUEUE_S
    if not (waited := tally.parts.get("controller_wait")) or not result.runs.breakdown_s:
        return 0.0
    handovers = tally.handovers
    excess = sum(max(0.0, bucket_value(index) - requeue) * count for index, count in handovers.buckets.items())
    return result.runs.breakdown_s["controller_wait"] * min(1.0, max(0.0, handovers.sum - excess) / waited)


def requeue_sentence(result: Result) -> str | None:
    """None when the requeue is a small part of a run."""
    total, seconds = sum((result.runs.breakdown_s or {}).values()), requeue_seconds(result)
    if seconds < max(1.0, _NOTABLE_REQUEUE * total):
        return None
    share = f"{_whole(seconds)} of the {_whole(total)} is Argo waiting between pods"
    # A search's table shows single trials.
    share = f"Over all trials, {share}" if result.scenario.searches else share
    workload = result.installation.workload("workflow-controller") if result.installation else None
    setting = workload.settings.get(_SETTING) if workload else None
    if not workload or not setting or not _requeue(result):
        return (
            f"{share}. The workflow controller's {_SETTING} sets that wait; its value could not be read, "
            f"so the figure assumes Argo's default of {_whole(states.DEFAULT_REQUEUE_S)}."
        )
    value = text.one_line(setting.value or "", 30) + (" (the default)" if setting.default else "")
    return (
        f"{share}: {_SETTING} is {value} on {workload.kind.lower()}/{workload.name}; "
        "a lower value shortens runs, and adds load on the controller and on Kubernetes."
    )


def waiting_note(result: Result) -> str | None:
    """None unless the successful runs waited much longer than they worked."""
    parts = result.runs.breakdown_s or {}
    waits = {part: parts.get(part, 0.0) for part in _WAITS}
    waits["controller_wait"] -= requeue_seconds(result)
    waiting, work = sum(waits.values()), sum(parts.get(part, 0.0) for part in _WORK)
    if waiting < max(_LEAST_WAITING, _WAITING_RATIO * work):
        return None
    longest = [part for part in sorted(waits, key=lambda part: -waits[part]) if waits[part] >= 0.15 * waiting]
    named = "; ".join(f"{_whole(waits[part])} {_WAITS[part][0]}{_evidence(result, part)}" for part in longest)
    return f"A run waited {_whole(waiting)} on average, and its pods worked for {_whole(work)}. It waited {named}."


def _requeue(result: Result) -> float | None:
    return result.installation.requeue_s if result.installation else None


def _evidence(result: Result, part: str) -> str:
    def seconds(problem: RunProblem) -> float:
        return sum(problem.seconds_by_stage.values())

    delays = [each for each in result.run_problems if each.effect == "delayed" and each.state in _WAITS[part][1]]
    problem = max(delays, key=seconds, default=None)
    if problem is None or not problem.message:
        return ""
    return f" ({problem.state}: {text.one_line(problem.message, 200).rstrip('.')})"


def _whole(seconds: float) -> str:
    return text.duration(round(seconds))
