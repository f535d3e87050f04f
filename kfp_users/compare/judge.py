"""The comparison itself: one row for each figure, and a verdict."""

from collections import Counter
from collections.abc import Sequence
from math import exp, inf, isfinite
from statistics import fmean
from typing import Literal

from msgspec import Struct

from kfp_users import text
from kfp_users.compare import length, likeness, statistics
from kfp_users.compare.installations import Difference, Unread, compare_installations
from kfp_users.compare.length import Obstacle
from kfp_users.compare.likeness import Test
from kfp_users.compare.run_time import RunTime, run_time
from kfp_users.compare.samples import SERVER_RESOLUTION_S, Key, Samples
from kfp_users.compare.searches import CapacityChange, capacity_change, samples_as_in
from kfp_users.compare.statistics import Interval, Risk
from kfp_users.errors import InputError
from kfp_users.questions.capacity.figure import is_search
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import ADDS_RUNS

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
_LEAST_LONGER = 2.0
_WITHIN_RESOLUTION = "within the resolution of"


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
    # Of searches: the scale of the trials that are compared. `stage` is then the first baseline's.
    scale: float | None = None
    # Of an inconclusive figure: about how many times as long the tests must be, or why no length would settle it.
    times_longer: float | None = None
    obstacle: Obstacle | None = None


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
    # Of two searches.
    capacity: CapacityChange | None = None
    run_time: RunTime | None = None
    installation_differences: list[Difference] = []
    installation_unread: list[Unread] = []
    # False if it is inconclusive, or faster while another figure may be slower.
    settled: bool = True
    # If it isn't settled: about how long each test must be, for the figures that a longer one would settle.
    needed_duration_s: float | None = None

    @property
    def open_rows(self) -> list[Row]:
        """Those that keep it from being settled. Of searches, the capacity alone can."""
        rows = [] if self.capacity or self.verdict == "slower" else self.rows
        return [
            row
            for row in rows
            if row.verdict == "inconclusive" and (self.verdict != "faster" or (row.high or inf) > 1 + self.min_effect)
        ]


def compare(baseline: Sequence[Test], candidate: Sequence[Test], min_effect: float = DEFAULT_MIN_EFFECT) -> Comparison:
    """Raises InputError when the tests are not comparable."""
    baseline, candidate = (likeness.named_as(baseline[0].result, side) for side in (baseline, candidate))
    _refuse_unlike([*baseline, *candidate])
    before, after = ([test.result for test in side] for side in (baseline, candidate))
    model, search = before[0], is_search(before[0])
    sides = [[samples_as_in(model, result) for result in side] for side in (before, after)]
    every = [test for side in sides for test in side]
    stages = set.intersection(*({key.stage for key in test} for test in every))
    keys = sorted(dict.fromkeys(key for test in every for key in test if key.stage in stages), key=lambda k: k.stage)
    staged = search or len(model.scenario.stages) > 1

    wanted: list[tuple[Row, list[Samples], list[Samples]]] = []
    for key in keys:
        a, b = ([test.get(key, Samples(0)) for test in side] for side in sides)
        wanted += [(_row(key, figure, a, b, staged), a, b) for figure in _figures(a + b)]
    testable = [(row, a, b) for row, a, b in wanted if row.enough_samples]
    if not search and not any(row.baseline_samples and row.candidate_samples for row, _, _ in wanted):
        raise InputError("Not comparable: these tests share no calls or runs after the warm-up. Run longer tests.")

    risk = _risk([row for row, _, _ in testable])
    for row, a, b in testable:
        (_judge_failures if row.figure == "failure rate" else _judge_times)(row, a, b, risk, min_effect)

    rows = [row for row, _, _ in wanted]
    # Longer tests would have samples enough for every row.
    risk = _risk(rows)
    for row, a, b in wanted:
        if row.verdict == "inconclusive" and not search:
            need = "burst" if _is_burst(model.scenario, row.subject) else _times_longer(row, a, b, risk, min_effect)
            row.times_longer, row.obstacle = (None, need) if isinstance(need, str) else (need, None)
    warnings = _warnings(baseline, candidate)
    capacity = capacity_change(before, after, min_effect) if search else None
    differences, unread = compare_installations(before, after)
    if search:
        for row in rows:
            row.scale = model.stages[row.stage or 0].scale
    elif left_out := sorted({key.stage + 1 for test in every for key in test if key.stage not in stages}):
        numbers = ", ".join(f"stage {number}" for number in left_out)
        warnings.append(f"Not measured by every test, and so left out: {numbers}.")
    comparison = Comparison(
        verdict=_overall(rows, capacity),
        simulated=baseline[0].result.simulated,
        min_effect=min_effect,
        baseline=[_source(test) for test in baseline],
        candidate=[_source(test) for test in candidate],
        warnings=warnings,
        rows=rows,
        capacity=capacity,
        run_time=run_time(before, after),
        installation_differences=differences,
        installation_unread=unread,
    )
    open_capacity = capacity and capacity.verdict == "inconclusive" and comparison.verdict != "slower"
    comparison.settled = not (open_capacity or comparison.open_rows)
    if factor := max((row.times_longer or 0.0 for row in comparison.open_rows), default=0.0):
        warmup = max(result.scenario.warmup for result in before + after)
        measured = fmean(result.duration_s - result.scenario.warmup for result in before + after)
        comparison.needed_duration_s = length.rounded_up(warmup + factor * measured)
    return comparison


def _risk(rows: list[Row]) -> Risk:
    """Bonferroni's correction. A subject's figures drift together from test to test, so for drift they count once."""
    one_side = (1 - CONFIDENCE) / 2
    return Risk(one_side / max(len(rows), 1), one_side / max(len({row.subject for row in rows}), 1))


def _is_burst(scenario: Scenario, subject: str) -> bool:
    lines = [
        load
        for load in scenario.load
        if subject == load.name or (load.has(ADDS_RUNS) and subject in (f"run.{name}" for name in load.pipeline))
    ]
    return bool(lines) and all(load.rate is None for load in lines)


def _times_longer(row: Row, a: list[Samples], b: list[Samples], risk: Risk, min_effect: float) -> float | Obstacle:
    """Supposes that the change is the smallest that fits the samples, which is the hardest to settle."""
    tests = a + b
    factor: float | Obstacle = 0.0
    if row.figure == "failure rate":
        counts, blocks = [statistics.add_up(t.failures)[1] for t in tests], [len(t.failures) for t in tests]
        fewest = max(FEWEST_SAMPLES[row.figure], _ENOUGH_TRIES / min(len(a), len(b)))
        rates = (row.baseline or 0, row.candidate or 0)
        if max(rates) > _NEGLIGIBLE_FAILURES and min(rates) < 1:
            factor = length.for_failures(sum(statistics.add_up(t.failures)[0] for t in tests), risk, min_effect)
    else:
        counts, blocks, fewest = [t.count for t in tests], [len(t.times) for t in tests], FEWEST_SAMPLES[row.figure]
        if row.note.startswith(_WITHIN_RESOLUTION):
            return "resolution"
        # A median of whole seconds becomes exact at some point, where the square root would ask for days.
        if min(blocks) >= _FEWEST_BLOCKS and not (row.figure == "median" and any(t.whole_seconds for t in tests)):
            delay = abs(_own_delay(row, a, b))
            factor = length.for_times(_estimates(a, row.figure), _estimates(b, row.figure), risk, min_effect, delay)
    for_samples = max(fewest / max(min(counts), 1), _FEWEST_BLOCKS / max(min(blocks), 1))
    return factor if isinstance(factor, str) else round(max(factor, for_samples, _LEAST_LONGER), 1)


def _own_delay(row: Row, a: list[Samples], b: list[Samples]) -> float:
    """How much later the candidate's generator was, as a share of the baseline's figure."""
    later = fmean(test.own_delay(row.figure) for test in b) - fmean(test.own_delay(row.figure) for test in a)
    return later / row.baseline if row.baseline else 0.0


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
        row.note = f"needs {FEWEST_SAMPLES[figure]} samples per test"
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
        own = _own_delay(row, a, b)
        low, high = max(low - max(own, 0), 0), high - min(own, 0)
    if as_sampled in _CHANGES and _verdict(Interval(ratio, low, high), min_effect) != as_sampled:
        row.note = "the load generator's own delay may explain it"
    coarse = resolution >= SERVER_RESOLUTION_S
    if coarse and before:
        # Whole seconds often agree exactly, which doesn't make them exact.
        low, high = min(low, max(after - resolution, 0) / before), max(high, (after + resolution) / before)
    _decide(row, Interval(ratio, low, high), min_effect)
    # The histogram's buckets may each be half a percent off.
    if as_sampled in _CHANGES and abs(after - before) <= resolution + 0.01 * (after + before):
        row.verdict, row.note = "inconclusive", f"{_WITHIN_RESOLUTION} {text.duration(resolution)}"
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


def _overall(rows: list[Row], capacity: CapacityChange | None) -> Verdict:
    counts = Counter(row.verdict for row in rows)
    if capacity:
        # Trials are too short for precise times, so only a certain change in them counts.
        counts["inconclusive"] = 0
        counts[capacity.verdict] += 1
    order: tuple[Verdict, ...] = ("slower", "faster", "inconclusive")
    return next((verdict for verdict in order if counts[verdict]), "unchanged")
