"""Finds what limits the number of tasks that run at once.

Running tasks are about starts a second times task length, so one peak fits a cap and a slow start rate alike.
The same width at two task lengths tells them apart: a cap stays the same, while a rate's peak grows with the length.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from kfp_users import text
from kfp_users.diagnose.stage import REACHED
from kfp_users.kube.pod_status import STARTING
from kfp_users.questions.parallelism.fanout import Fanout, Measured, measure
from kfp_users.results.model import POD_CAP, POD_START_RATE, Finding, Judgement, Parallelism
from kfp_users.results.pods import PodRecord
from kfp_users.results.shortfall import CANT_TELL

# Task lengths must differ by this factor for their peaks to be compared.
_LONGER = 1.5
# Start rates within this factor of each other are the same rate.
_SAME_RATE = 1.4

LIMIT_IGNORED = "limit ignored"
_LET_RUNS_END = "Let the test run to its end. Find out why its runs failed, or raise `drain` if they were unfinished."
_WATCH_PODS = "Give the test access to the cluster (--kubeconfig) and `observe: [pods]`"


def explain_parallelism(fanouts: list[Fanout], missed: Sequence[Judgement] = ()) -> tuple[list[Parallelism], Finding]:
    """`fanouts` include those that never ran. `missed` are the expectations on `peak_pods` that were missed."""
    measured = [(fanout, measure(fanout)) for fanout in fanouts]
    known = sorted((each for _, each in measured if each), key=lambda each: (_length(each), each.row.requested or 0))
    unseen = [fanout.pipeline for fanout, each in measured if not each and (fanout.width or fanout.limit)]
    finding = _diagnose(known, unseen, missed)
    finding.evidence = [
        *map(_describe, known),
        *finding.evidence,
        *(_why_unseen(fanout) for fanout, each in measured if not each),
        *_sources(known),
    ]
    return [each.row for each in known], finding


def _diagnose(known: list[Measured], unseen: list[str], missed: Sequence[Judgement]) -> Finding:
    if not known:
        headline = "Parallelism is not available: no run of a fan-out showed its tasks or its pods."
        return _finding(None, headline, CANT_TELL, f"{_WATCH_PODS}, and check that the runs finish.")
    if over := [each for each in known if _exceeds_limit(each)]:
        worst = max(over, key=lambda each: each.row.peak)
        return _finding(
            worst,
            f"{worst.row.peak} tasks ran at once although the loop's limit is {worst.fanout.limit}: "
            "the limit is not applied.",
            LIMIT_IGNORED,
            "On Argo, KFP applies ParallelFor's parallelism to v2 pipelines from 2.4 on. Check the server's version.",
        )
    asked = [each for each in known if each.row.requested]
    if not asked:
        widest = max(known, key=lambda each: each.row.peak)
        headline = f"Up to {widest.row.peak} tasks ran at once. The loop's width is known only at run time."
        return _finding(widest, headline, CANT_TELL, "Use the built-in `fanout`, or a loop over a fixed list.")
    short = [each for each in asked if not _reached(each)]
    # A run that was cut short tells only what its pods say that they wait for.
    telling = [each for each in short if each.whole or _held_up(each)]
    if short and not telling:
        worst = short[-1]
        seen = f"Only {worst.tasks} of the {worst.fanout.width} tasks of {worst.row.pipeline} were seen"
        why = seen if worst.tasks < (worst.fanout.width or 0) else f"No run of {worst.row.pipeline} ended"
        return _finding(None, f"{why}, so its peak says little.", CANT_TELL, _LET_RUNS_END)
    if not short:
        return _none_short(asked, unseen, missed)
    # The longest tasks say the most: start-up matters least to them.
    worst = telling[-1]
    if _pods_waited(worst):
        return _waiting(worst)
    peers = [each for each in asked if each.row.requested == worst.row.requested and (each.whole or _reached(each))]
    return _cap_or_rate(worst, peers)


def _none_short(reached: list[Measured], unseen: list[str], missed: Sequence[Judgement]) -> Finding:
    widest = max(reached, key=lambda each: each.row.peak)
    opening = f"{widest.row.pipeline} reached {_of(widest)} tasks at once"
    if unseen:
        return _finding(None, f"{opening}, but {', '.join(unseen)} could not be measured.", CANT_TELL, _LET_RUNS_END)
    if unsure := [each for each in reached if not each.pods and each.fanout.seconds is None]:
        headline = f"{_of(unsure[0])} tasks of {unsure[0].row.pipeline} existed at once, but may have been waiting."
        return _finding(None, headline, CANT_TELL, f"{_WATCH_PODS}, to count those that ran.")
    if missed:
        miss = f"{missed[0].subject} missed {missed[0].text} (measured: {missed[0].shown})"
        advice = "Run one fan-out at a time, with longer tasks, while nothing else uses the cluster."
        return _finding(widest, f"{opening}, but {miss}.", CANT_TELL, advice)
    headline = f"Every fan-out reached the requested parallelism: {_of(widest)} tasks at once."
    return _finding(widest, headline, None, None)


def _held_up(each: Measured) -> bool:
    said = (pod.unschedulable or (pod.started is None and pod.waiting not in STARTING) for pod in each.pods)
    return any(said) and _pods_waited(each)


def _exceeds_limit(each: Measured) -> bool:
    fanout = each.fanout
    if not fanout.limit:
        return False
    # In somebody's own pipeline, tasks beside the loop and several in one iteration rightly add to the peak.
    others = 0 if fanout.seconds is not None else max(0, each.tasks - (fanout.width or 0))
    return each.row.peak > fanout.limit + others


def _reached(each: Measured) -> bool:
    return each.row.peak >= REACHED * (each.row.requested or 0)


def _pods_waited(each: Measured) -> bool:
    """Whether the missing tasks had pods, rather than not existing yet."""
    stuck = sum(bool(pod.unschedulable) or pod.started is None for pod in each.pods)
    if stuck and stuck >= len(each.pods) / 4:
        return True
    return each.existing - each.row.peak > ((each.row.requested or 0) - each.row.peak) / 2


def _waiting(each: Measured) -> Finding:
    opening = f"{_only(each)}: up to {each.existing} pods existed, but they waited"
    if not each.pods:
        return _finding(each, f"{opening} to start.", "pods waiting", f"{_WATCH_PODS}, to see what they wait for.")
    waits = [_wait_of(pod) for pod in each.pods]
    seconds: Counter[str] = Counter()
    for what, length in waits:
        seconds[what] += round(length * 1000)
    finding = _finding(each, f"{opening} {seconds.most_common(1)[0][0]}.", "pods waiting", None)
    finding.evidence += [
        f"{count} of the {text.plural(len(waits), 'pod')} of {each.row.pipeline} waited longest {kind}."
        for kind, count in Counter(wait[0] for wait in waits).most_common(3)
    ]
    if startups := [startup for pod in each.pods if (startup := pod.startup_s) is not None]:
        finding.evidence.append(
            f"They took {text.duration(fmean(startups))} to start on average, {text.duration(max(startups))} at most."
        )
    return finding


def _wait_of(pod: PodRecord) -> tuple[str, float]:
    """What a pod mostly waited for, and for how long."""
    for_node = f"for a node ({pod.unschedulable})" if pod.unschedulable else "for the scheduler"
    if pod.started is None:
        # It outweighs any pod that did start.
        return for_node if pod.scheduled is None else f"on their nodes ({pod.waiting or 'Pending'})", 1e6
    scheduled, pull = pod.created if pod.scheduled is None else pod.scheduled, pod.pull_s or 0.0
    return max(
        ("for their nodes to start the containers", pod.started - scheduled - pull),
        (for_node, scheduled - pod.created),
        ("for image pulls", pull),
        key=lambda wait: wait[1],
    )


def _cap_or_rate(worst: Measured, peers: list[Measured]) -> Finding:
    if wide := [each for each in peers if _reached(each) and _length(each) > _length(worst)]:
        return _start_rate(worst, f"Tasks of {text.duration(_length(wide[0]))} reached {wide[0].row.peak}.")
    shorter = [each for each in peers if 0 < _length(each) * _LONGER <= _length(worst)]
    if not shorter:
        return _finding(
            worst,
            f"Only {_of(worst)} tasks ran at once. At one task length, a cap and a slow start rate look the same.",
            CANT_TELL,
            "Add the same fan-out with tasks at least twice as long.",
        )
    other = shorter[-1]
    lengths = f"{text.duration(_length(other))} and {text.duration(_length(worst))}"
    # A cap counts pods that are still starting too.
    if abs(worst.existing - other.existing) <= max(1 if other.existing > 4 else 0, 0.1 * other.existing):
        finding = _finding(
            worst,
            f"Only {_of(worst)} tasks ran at once, with tasks of {lengths} alike, and the other pods didn't exist: "
            f"a run is capped at {text.plural(worst.existing, 'pod')}.",
            POD_CAP,
            None,
        )
        finding.figures["cap"] = worst.existing
        return finding
    rates = other.row.starts_per_second, worst.row.starts_per_second
    if worst.row.peak > other.row.peak and rates[0] and rates[1] and rates[1] * _SAME_RATE >= rates[0]:
        return _start_rate(worst, f"The peak rose from {other.row.peak} to {worst.row.peak} with tasks of {lengths}.")
    return _finding(
        worst,
        f"Only {_of(worst)} tasks ran at once. With tasks of {lengths}, both the peak and the start rate differed.",
        CANT_TELL,
        "Add the same fan-out with tasks twice as long again, and run it while nothing else uses the cluster.",
    )


def _start_rate(each: Measured, proof: str) -> Finding:
    return _finding(
        each,
        f"{_only(each)}, because pods start at about {text.rate(each.row.starts_per_second)} "
        f"and the first tasks finish before the last ones start. {proof}",
        POD_START_RATE,
        None,
    )


def _finding(about: Measured | None, headline: str, cause: str | None, advice: str | None) -> Finding:
    figures: dict[str, float] = {}
    if about:
        row = about.row
        named = {"requested": row.requested, "peak": row.peak, "starts_per_second": row.starts_per_second}
        figures = {name: value for name, value in named.items() if value is not None}
    return Finding(
        question="How many tasks run at once, and why no more?",
        headline=headline,
        cause=cause,
        advice=advice,
        figures=figures,
    )


def _describe(each: Measured) -> str:
    row = each.row
    return (
        f"{row.pipeline} (tasks of {text.duration(row.task_seconds)}): peak {_of(each)}, mean {text.number(row.mean)}, "
        f"start rate {text.rate(row.starts_per_second)}, longest idle time {text.duration(row.longest_gap_s)}, "
        f"at most {each.existing} waiting or running."
    )


def _why_unseen(fanout: Fanout) -> str:
    return f"{fanout.pipeline}: {'no task times are available' if fanout.runs else 'it never ran'}."


def _sources(known: list[Measured]) -> list[str]:
    lines = []
    if any(each.pods for each in known):
        lines.append("Counted pods, while their containers were running. KFP's driver pods are left out.")
    if unwatched := [each for each in known if not each.pods]:
        which = f" for {', '.join(each.row.pipeline for each in unwatched)}" if lines else ""
        caution = (
            "so each task counts as running only for its known length before its end"
            if all(each.fanout.seconds for each in unwatched)
            else "so the peak is an upper bound"
        )
        lines.append(f"Counted the API's task times{which}, not pods. They include a pod's wait, {caution}.")
    return lines


def _only(each: Measured) -> str:
    length = f" of {text.duration(_length(each))}" if _length(each) else ""
    return f"Only {_of(each)} tasks{length} ran at once"


def _of(each: Measured) -> str:
    return f"{each.row.peak} of {each.row.requested}" if each.row.requested else str(each.row.peak)


def _length(each: Measured) -> float:
    return each.row.task_seconds or 0.0
