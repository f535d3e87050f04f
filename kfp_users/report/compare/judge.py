"""The comparison itself: one row for each figure, and a verdict."""

from collections import Counter
from collections.abc import Sequence
from math import exp, isfinite
from statistics import fmean
from typing import Literal

from msgspec import Struct

from kfp_users import text
from kfp_users.errors import InputError
from kfp_users.report.compare import likeness, statistics
from kfp_users.report.compare.likeness import Test
from kfp_users.report.compare.samples import SERVER_RESOLUTION_S, Key, Samples, samples
from kfp_users.report.compare.statistics import Interval, Risk

Verdict = Literal["slower", "faster", "unchanged", "inconclusive"]
Figure = Literal["median", "tail", "failure rate"]

CONFIDENCE = 0.95
DEFAULT_MIN_EFFECT = 0.1
# In each test. The tail is a twentieth of its samples.
FEWEST_SAMPLES: dict[Figure, int] = {"median": 5, "tail": 100, "failure rate": 5}
_CHANGES = ("slower", "faster")
_FEWEST_BLOCKS = 4
_NEGLIGIBLE_FAILURES = 0.001
# With fewer, no failure at all still fits a true rate above 10%.
_ENOUGH_TRIES = 30


class Row(Struct, kw_only=True):
    # Counted from 0; None in tests of one stage.
    stage: int | None
    subject: str
    phase: str | None
    figure: Figure
    verdict: Verdict = "inconclusive"
    # Seconds, or a share for the failure rate.
    baseline: float | None = None
    candidate: float | None = None
    baseline_samples: int = 0
    candidate_samples: int = 0
    # Candidate over baseline. None where there is no finite value.
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    enough_samples: bool = True
    # What lies behind the verdict, where the interval doesn't show it.
    note: str = ""


class Source(Struct):
    path: str
    test_id: str
    server_version: str | None
    stored_runs: int | None


class Comparison(Struct, kw_only=True):
    format: int = 1
    verdict: Verdict
    simulated: bool
    confidence: float = CONFIDENCE
    min_effect: float
    baseline: list[Source]
    candidate: list[Source]
    warnings: list[str]
    rows: list[Row]


def compare(baseline: Sequence[Test], candidate: Sequence[Test], min_effect: float = DEFAULT_MIN_EFFECT) -> Comparison:
    """Raises InputError when the tests are not comparable."""
    baseline, candidate = (likeness.named_as(baseline[0].result, side) for side in (baseline, candidate))
    _refuse_unlike([*baseline, *candidate])
    sides = [[samples(test.result) for test in side] for side in (baseline, candidate)]
    every = [test for side in sides for test in side]
    stages = set.intersection(*({key.stage for key in test} for test in every))
    keys = sorted(dict.fromkeys(key for test in every for key in test if key.stage in stages), key=lambda k: k.stage)
    staged = len(baseline[0].result.scenario.stages) > 1

    wanted: list[tuple[Row, list[Samples], list[Samples]]] = []
    for key in keys:
        a, b = ([test.get(key, Samples(0)) for test in side] for side in sides)
        wanted += [(_row(key, figure, a, b, staged), a, b) for figure in _figures(a + b)]
    testable = [(row, a, b) for row, a, b in wanted if row.enough_samples]
    if not any(row.baseline_samples and row.candidate_samples for row, _, _ in wanted):
        raise InputError("Not comparable: these tests share no calls or runs after the warm-up. Run longer tests.")

    # Bonferroni's correction. A subject's figures drift together from test to test, so for drift they count once.
    one_side = (1 - CONFIDENCE) / 2
    subjects = {row.subject for row, _, _ in testable}
    risk = Risk(one_side / max(len(testable), 1), one_side / max(len(subjects), 1))
    for row, a, b in testable:
        (_judge_failures if row.figure == "failure rate" else _judge_times)(row, a, b, risk, min_effect)

    rows = [row for row, _, _ in wanted]
    warnings = _warnings(baseline, candidate)
    if left_out := sorted({key.stage + 1 for test in every for key in test if key.stage not in stages}):
        numbers = ", ".join(f"stage {number}" for number in left_out)
        warnings.append(f"Not measured by every test, and so left out: {numbers}.")
    return Comparison(
        verdict=_overall(rows),
        simulated=baseline[0].result.simulated,
        min_effect=min_effect,
        baseline=[_source(test) for test in baseline],
        candidate=[_source(test) for test in candidate],
        warnings=warnings,
        rows=rows,
    )


def _source(test: Test) -> Source:
    server = test.result.server
    return Source(text.one_line(test.name, 4096), test.result.test_id, server.version, server.stored_runs)


def _refuse_unlike(tests: list[Test]) -> None:
    for test in tests:
        if flaw := likeness.flaw(test.result):
            raise InputError(f"Not comparable: {text.one_line(test.name)} {flaw}. Leave it out, or run it again.")
    for test in tests[1:]:
        if found := likeness.differences(tests[0].result, test.result):
            names = f"{text.one_line(tests[0].name)} and {text.one_line(test.name)}"
            lines = "".join(f"\n  {text.one_line(difference)}" for difference in found)
            raise InputError(f"Not comparable: {names} differ in{lines}\nRun the same scenario on both sides.")


def _warnings(baseline: Sequence[Test], candidate: Sequence[Test]) -> list[str]:
    found: dict[str, str] = {}
    for a in baseline:
        for b in candidate:
            if a.result.test_id == b.result.test_id and a.result.started_at == b.result.started_at:
                found["same"] = f"{b.name} is on both sides."
            for caution in likeness.cautions(a.result, b.result):
                found.setdefault(caution.partition(":")[0], f"{a.name} and {b.name} differ in {caution}.")
    aborted = [f"{test.name} was aborted." for test in (*baseline, *candidate) if test.result.ended_by == "aborted"]
    return [text.one_line(warning, 1000) for warning in (*found.values(), *aborted)]


def _figures(tests: list[Samples]) -> list[Figure]:
    times: list[Figure] = ["median", "tail"] if any(test.times for test in tests) else []
    return [*times, "failure rate"] if any(test.failures for test in tests) else times


def _row(key: Key, figure: Figure, a: list[Samples], b: list[Samples], staged: bool) -> Row:
    """The row without a verdict."""
    row = Row(stage=key.stage if staged else None, subject=key.subject, phase=key.phase or None, figure=figure)
    if figure == "failure rate":
        totals = [statistics.add_up([pair for test in side for pair in test.failures]) for side in (a, b)]
        row.baseline, row.candidate = (failed / tried if tried else None for failed, tried in totals)
        counts = [statistics.add_up(test.failures)[1] for test in a + b]
        blocks = min(len(test.failures) for test in a + b)
    else:
        row.baseline, row.candidate = (_time(side, figure) for side in (a, b))
        counts = [test.count for test in a + b]
        blocks = min(len(test.times) for test in a + b)
    row.baseline_samples, row.candidate_samples = sum(counts[: len(a)]), sum(counts[len(a) :])
    if min(counts) < FEWEST_SAMPLES[figure]:
        row.note = f"needs {FEWEST_SAMPLES[figure]} samples a test"
    elif blocks < _FEWEST_BLOCKS:
        row.note = "samples too close in time"
    row.enough_samples = not row.note
    return row


def _estimates(side: list[Samples], figure: Figure) -> list[statistics.Estimate]:
    return [test.estimate(figure) for test in side if test.times]


def _time(side: list[Samples], figure: Figure) -> float | None:
    found = _estimates(side, figure)
    if not found:
        return None
    # What the clock read as zero is shown as zero, though a ratio has to count it as something.
    return 0.0 if all(test.is_zero(figure) for test in side if test.times) else exp(fmean(e.value for e in found))


def _judge_times(row: Row, a: list[Samples], b: list[Samples], risk: Risk, min_effect: float) -> None:
    ratio, low, high = statistics.time_ratio(_estimates(a, row.figure), _estimates(b, row.figure), risk)
    as_sampled = _verdict(Interval(ratio, low, high), min_effect)
    resolution = max(test.resolution_s for test in a + b)
    before, after = row.baseline or 0, row.candidate or 0
    if before:
        # A machine that was busier on one side must not be taken for the server.
        own = (fmean(t.own_delay(row.figure) for t in b) - fmean(t.own_delay(row.figure) for t in a)) / before
        low, high = max(low - max(own, 0), 0), high - min(own, 0)
    if as_sampled in _CHANGES and _verdict(Interval(ratio, low, high), min_effect) != as_sampled:
        row.note = "the generator's own delay may explain it"
    coarse = resolution >= SERVER_RESOLUTION_S
    if coarse and before:
        # Whole seconds often agree exactly, which doesn't make them exact.
        low, high = min(low, max(after - resolution, 0) / before), max(high, (after + resolution) / before)
    _decide(row, Interval(ratio, low, high), min_effect)
    # The histogram's buckets may each be half a percent off.
    if as_sampled in _CHANGES and abs(after - before) <= resolution + 0.01 * (after + before):
        row.verdict, row.note = "inconclusive", f"within the resolution of {text.duration(resolution)}"
    elif as_sampled == "unchanged" and coarse and not (before and row.verdict == "unchanged"):
        # No longer test could say more.
        row.verdict, row.note = "unchanged", f"to within {text.duration(round(resolution, 1))}"
    if not before or not after:
        row.ratio = row.low = row.high = None


def _judge_failures(row: Row, a: list[Samples], b: list[Samples], risk: Risk, min_effect: float) -> None:
    rates = (row.baseline or 0, row.candidate or 0)
    if any(rates):
        _decide(row, statistics.failure_ratio([t.failures for t in a], [t.failures for t in b], risk), min_effect)
    tried = min(sum(statistics.add_up(test.failures)[1] for test in side) for side in (a, b))
    if tried >= _ENOUGH_TRIES and (max(rates) <= _NEGLIGIBLE_FAILURES or min(rates) == 1):
        row.verdict = "unchanged"


def _decide(row: Row, interval: Interval, min_effect: float) -> None:
    row.ratio, row.low, row.high = (round(value, 4) if isfinite(value) else None for value in interval)
    row.verdict = _verdict(interval, min_effect)


def _verdict(interval: Interval, min_effect: float) -> Verdict:
    most = 1 + min_effect
    if interval.low > 1 and interval.ratio >= most:
        return "slower"
    if interval.high < 1 and interval.ratio <= 1 / most:
        return "faster"
    return "unchanged" if interval.low >= 1 / most and interval.high <= most else "inconclusive"


def _overall(rows: list[Row]) -> Verdict:
    counts = Counter(row.verdict for row in rows)
    order: tuple[Verdict, ...] = ("slower", "faster", "inconclusive")
    return next((verdict for verdict in order if counts[verdict]), "unchanged")
