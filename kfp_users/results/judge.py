"""Evaluates expectations against what was measured."""

import operator
from collections.abc import Mapping, Sequence
from math import ceil
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from kfp_users import text
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import Judgement, PodsResult
from kfp_users.results.tally import CallTally, RunTally
from kfp_users.scenario.model import Expectation
from kfp_users.scenario.operations import split_subject

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
_COUNTS = ("ok", "failed", "dropped", "succeeded", "unfinished", "lost")
NO_SAMPLES = "no samples"
# The share of calls or runs that may go wrong, where the scenario says nothing.
TOLERATED = 0.01


class Evidence(Struct, kw_only=True):
    """One stage, without its warm-up."""

    calls: Mapping[str, CallTally] = {}
    # By pipeline.
    runs: Mapping[str, RunTally] = {}
    pods: PodsResult | None = None
    readings: Mapping[str, Sequence[float]] = {}
    # With the warm-up, which excuses a run for being slow, but not for failing or never ending.
    all_calls: Mapping[str, CallTally] = {}
    all_runs: Mapping[str, RunTally] = {}

    def __post_init__(self) -> None:
        self.all_calls, self.all_runs = self.all_calls or self.calls, self.all_runs or self.runs


class _Measure(NamedTuple):
    value: float | None
    samples: int
    # Shown when there is no value.
    absent: str = NO_SAMPLES


def judge(expectation: Expectation, evidence: Evidence, *, default: bool = False) -> Judgement:
    value, samples, absent = _measure(expectation, evidence)
    judgement = Judgement(
        subject=expectation.subject,
        text=expectation.text,
        passed=value is not None and _COMPARISONS[expectation.comparison](value, expectation.value),
        measured=value,
        shown=absent if value is None else text.quantity(value, expectation.unit),
        samples=samples,
        default=default,
    )
    if 0 < samples < (enough := samples_needed(expectation.metric)):
        judgement.note = f"only {text.plural(samples, 'sample')}; {expectation.metric} needs {enough:,}"
    return judgement


def is_unobserved(judgement: Judgement) -> bool:
    """Whether it is about pods, and none was seen. It is then neither met nor missed."""
    return judgement.subject == "pod_startup" and judgement.shown in (text.NOT_AVAILABLE, NO_SAMPLES)


def samples_needed(metric: str) -> int:
    """With fewer, a percentile is only the slowest sample."""
    percent = _percent(metric)
    return ceil(round(100 / (100 - percent), 6)) if percent is not None and 0 < percent < 100 else 1


def concerns(expectation: Expectation, evidence: Evidence) -> bool:
    """Whether the stage had any calls or runs of the expectation's subject."""
    subject = expectation.subject
    if is_run(subject):
        return _runs(expectation, evidence).accepted > 0
    return _calls(split_subject(subject)[0], evidence).scheduled > 0


def _measure(expectation: Expectation, evidence: Evidence) -> _Measure:
    subject, metric = expectation.subject, expectation.metric
    if is_run(subject):
        runs = _runs(expectation, evidence)
        if metric == "peak_pods":
            # Every run has to meet it, so the worst one is judged.
            low, high = runs.peak_pods.min, runs.peak_pods.max
            too_low = expectation.comparison[0] == ">" or (expectation.comparison == "==" and low != expectation.value)
            return _Measure(low if too_low else high, runs.peak_pods.count, text.NOT_AVAILABLE)
        if metric in _COUNTS:
            return _count(expectation, getattr(runs, "succeeded" if metric == "ok" else metric), runs.accepted)
        return _time(metric, runs.end_to_end, runs.unfinished + runs.lost, "did not finish")
    if subject == "pod_startup":
        if evidence.pods is None:
            return _Measure(None, 0, text.NOT_AVAILABLE)
        return _time(metric, evidence.pods.startup, evidence.pods.never_started, "never started")
    if subject == "api" or subject in evidence.calls:
        calls = _calls(subject, evidence)
        if metric in _COUNTS:
            return _count(expectation, getattr(calls, "ok" if metric == "succeeded" else metric), calls.scheduled)
        return _time(metric, calls.latency, 0, "")
    line, part = split_subject(subject)
    if line in evidence.calls:
        return _time(metric, evidence.calls[line].parts.get(part, Histogram()), 0, "")
    return _reading(metric, sorted(evidence.readings.get(subject, ())))


def is_run(subject: str) -> bool:
    return subject == "run" or subject.startswith("run.")


def _runs(expectation: Expectation, evidence: Evidence) -> RunTally:
    bounds_failures = expectation.metric in ("failed", "unfinished", "lost") or expectation.unit == "share"
    tallies = evidence.all_runs if bounds_failures else evidence.runs
    return RunTally.total(runs for name, runs in tallies.items() if expectation.subject in ("run", f"run.{name}"))


def _calls(subject: str, evidence: Evidence) -> CallTally:
    return CallTally.total(calls for name, calls in evidence.calls.items() if subject in ("api", name))


def _percent(metric: str) -> float | None:
    return float(metric[1:]) if metric[0] == "p" and metric[1].isdigit() else None


def _count(expectation: Expectation, count: int, of: int) -> _Measure:
    return _Measure(None if not of else count / of if expectation.unit == "share" else count, of)


def _time(metric: str, times: Histogram, unfinished: int, why: str) -> _Measure:
    """Unfinished samples count as the slowest. Leaving them out would favour a server that hangs."""
    samples = times.count + unfinished
    percent = _percent(metric)
    if percent is not None:
        within = times.count and ceil(round(samples * percent / 100, 9)) <= times.count
        value = times.percentile(min(100.0, percent * samples / times.count)) if within else None
    else:
        value = None if unfinished and metric != "min" else getattr(times, metric)
    return _Measure(value, samples, f"{unfinished:,} {why}" if unfinished else NO_SAMPLES)


def _reading(metric: str, values: list[float]) -> _Measure:
    if not values:
        return _Measure(None, 0, text.NOT_AVAILABLE)
    if (percent := _percent(metric)) is not None:
        return _Measure(values[max(0, ceil(round(len(values) * percent / 100, 9)) - 1)], len(values))
    return _Measure({"min": values[0], "max": values[-1], "mean": fmean(values)}[metric], len(values))
