"""The comparison itself: one row for each figure, and a verdict."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from kfp_users import text
from kfp_users.compare import comparability, failures, length, times
from kfp_users.compare.breakage import beyond_capacity, objections
from kfp_users.compare.comparability import Test
from kfp_users.compare.installations import compare_installations
from kfp_users.compare.model import CONFIDENCE, ComparedTest, Comparison, Effect, Figure, Row, Verdict
from kfp_users.compare.samples import Key, Samples
from kfp_users.compare.searches import aligned_samples, capacity_change, shared_rates
from kfp_users.compare.statistics import Risk, add_up
from kfp_users.compare.time_parts import run_time, step_time
from kfp_users.errors import InputError
from kfp_users.questions.capacity.figure import is_search
from kfp_users.results.model import Result
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import ADDS_RUNS

_USUAL_EFFECT = Effect()
# Near a limit, a few percent more load can add this much to a time.
_LEAST_EFFECT_NEAR_LIMIT = 0.5


class _Figure(NamedTuple):
    """A row, and each side's samples for it."""

    row: Row
    a: list[Samples]
    b: list[Samples]


def compare(
    baseline: Sequence[Test], candidate: Sequence[Test], effect: Effect = _USUAL_EFFECT, *, tails: bool = False
) -> Comparison:
    """With `tails`, those too must be shown to be no worse. Raises InputError when the tests are not comparable."""
    baseline, candidate = (comparability.named_as(baseline[0].result, side) for side in (baseline, candidate))
    _refuse_flawed([*baseline, *(test for test in candidate if not test.result.complete)])
    before, after = ([test.result for test in side] for side in (baseline, candidate))
    comparison = Comparison(
        simulated=before[0].simulated,
        min_effect=effect.share,
        min_time_s=effect.seconds,
        baseline=[_source(test) for test in baseline],
        candidate=[_source(test) for test in candidate],
    )
    comparison.installation_differences, comparison.installation_unread = compare_installations(before, after)
    # What an invalid test measured may be its login or its generator, so none of it is held against the server.
    if invalid := [(test, flaw) for test in candidate if (flaw := comparability.flaw(test.result))]:
        comparison.doubts = [f"{text.one_line(test.name)} {flaw}. Run it again." for test, flaw in invalid]
        return comparison

    _refuse_unlike([*baseline, *candidate])
    comparison.broke, comparison.doubts = objections(baseline, candidate)
    comparison.warnings = _warnings(baseline, candidate)
    comparison.run_time, comparison.step_time = run_time(before, after), step_time(before, after)
    measured = aligned_samples(before + after)
    figures = _figures(measured, len(before), staged=is_search(before[0]) or len(before[0].scenario.stages) > 1)
    comparison.rows = [each.row for each in figures]
    if is_search(before[0]):
        comparison.capacity = capacity_change(before, after, effect.share)
        _judge_trials(figures, before + after, effect, tails)
    else:
        shared = any(row.baseline_samples and row.candidate_samples for row in comparison.rows)
        if not (shared or comparison.broke):
            raise InputError("Not comparable: these tests share no calls or runs after the warm-up. Run longer tests.")
        _judge_stages(figures, before + after, effect, tails)
        _name_missing_stages(comparison, measured, len(before))
    comparison.verdict = _overall(comparison)
    comparison.settled = comparison.verdict != "inconclusive"
    if not comparison.settled and not comparison.capacity:
        comparison.needed_duration_s = _needed_duration([each for each in figures if each.row.is_open], before + after)
    return comparison


def _overall(comparison: Comparison) -> Verdict:
    capacity = comparison.capacity.verdict if comparison.capacity else None
    if comparison.broke or capacity == "slower" or comparison.deciding("slower"):
        return "slower"
    if comparison.doubts or capacity == "inconclusive" or any(row.is_open for row in comparison.rows):
        return "inconclusive"
    return "faster" if capacity == "faster" or comparison.deciding("faster") else "unchanged"


def _figures(measured: list[dict[Key, Samples]], baselines: int, staged: bool) -> list[_Figure]:
    """Of the stages that every test reached, without verdicts."""
    stages = set.intersection(*({key.stage for key in test} for test in measured))
    keys = dict.fromkeys(key for test in measured for key in test if key.stage in stages)
    found = []
    for key in sorted(keys, key=lambda key: key.stage):
        tests = [test.get(key, Samples(0)) for test in measured]
        a, b = tests[:baselines], tests[baselines:]
        kinds: list[Figure] = ["median", "tail"] if any(test.times for test in tests) else []
        kinds += ["failure rate"] if any(test.failures for test in tests) else []
        found += [_Figure(_row(key, kind, a, b, staged), a, b) for kind in kinds]
    return found


def _row(key: Key, figure: Figure, a: list[Samples], b: list[Samples], staged: bool) -> Row:
    row = Row(stage=key.stage if staged else None, subject=key.subject, phase=key.phase or None, figure=figure)
    if figure == "failure rate":
        counts = failures.count(a), failures.count(b)
        row.baseline, row.candidate = (failed / tried if tried else None for failed, tried in counts)
        row.baseline_samples, row.candidate_samples = (tried for _, tried in counts)
    else:
        row.baseline, row.candidate = (times.value(side, figure) for side in (a, b))
        row.baseline_samples, row.candidate_samples = (sum(test.count for test in side) for side in (a, b))
    return row


def _judge_stages(figures: list[_Figure], results: list[Result], effect: Effect, tails: bool) -> None:
    overloaded = beyond_capacity(results)
    # With no stage under the limit, nothing else could show that the candidate works.
    overloaded = overloaded if any((each.row.stage or 0) not in overloaded for each in figures) else set()
    for row, _, _ in figures:
        _set_role(row, tails, explains=(row.stage or 0) in overloaded)
    _judge(figures, effect, near_limit=set())


def _judge_trials(figures: list[_Figure], results: list[Result], effect: Effect, tails: bool) -> None:
    shared = {each.trials[0][0]: each for each in shared_rates(results)}
    for row, _, _ in figures:
        stage = results[0].stages[row.stage or 0]
        row.scale = 0.0 if stage.probe else stage.scale
        _set_role(row, tails, explains=not shared[row.stage or 0].sustained)
    _judge(figures, effect, near_limit={stage for stage, each in shared.items() if each.near_limit})
    for row, _, _ in figures:
        # A search is asked for its capacity, and its trials are too short for precise figures. So a figure stands
        # in the way of a pass only if there is a sign that it is worse.
        if row.is_open and not _looks_worse(row):
            row.role = "counts if worse"


def _looks_worse(row: Row) -> bool:
    change = (row.candidate or 0) - (row.baseline or 0)
    return (row.at_least or 0) > 0 and change > (row.allowed or 0)


def _set_role(row: Row, tails: bool, *, explains: bool) -> None:
    if explains or row.is_part:
        row.role = "explains"
    elif row.figure == "tail" and not tails:
        row.role = "counts if worse"


def _judge(figures: list[_Figure], effect: Effect, near_limit: set[int]) -> None:
    risk = _risk([row for row, _, _ in figures if row.role != "explains"])
    wholes = {(r.stage, r.subject, r.figure): r.baseline for r, _, _ in figures if not r.is_part}
    for row, a, b in figures:
        if row.figure == "failure rate":
            failures.judge(row, a, b, risk, effect)
            continue
        share = max(effect.share, _LEAST_EFFECT_NEAR_LIMIT if row.stage in near_limit else 0.0)
        whole = wholes.get((row.stage, row.subject, row.figure)) or 0.0
        row.allowed = times.allowed(row, whole, effect._replace(share=share))
        times.judge(row, a, b, risk)


def _risk(rows: list[Row]) -> Risk:
    """Bonferroni's correction. A subject's figures drift together from test to test, so for drift they count once."""
    one_side = (1 - CONFIDENCE) / 2
    return Risk(one_side / max(len(rows), 1), one_side / max(len({row.subject for row in rows}), 1))


def _name_missing_stages(comparison: Comparison, measured: list[dict[Key, Samples]], baselines: int) -> None:
    reached = [{key.stage for key in test} for test in measured]
    left_out = set[int].union(*reached) - set.intersection(*reached)
    lacking = left_out & set.intersection(*reached[:baselines])

    def named(stages: set[int]) -> str:
        return ", ".join(f"stage {stage + 1}" for stage in sorted(stages))

    if lacking:
        comparison.doubts.append(f"The baseline measured {named(lacking)}, and the candidate did not.")
    if left_out - lacking:
        comparison.warnings.append(f"Not measured by every baseline, and so left out: {named(left_out - lacking)}.")


def _needed_duration(open_figures: list[_Figure], results: list[Result]) -> float | None:
    """Also gives each of their rows its `times_longer`, or else its obstacle."""
    warmup = max(result.scenario.warmup for result in results)
    measured = fmean(result.duration_s - result.scenario.warmup for result in results)
    for row, a, b in open_figures:
        if row.obstacle:
            continue
        fewest = min(add_up(test.failures)[1] if row.figure == "failure rate" else test.count for test in a + b)
        if _is_burst(results[0].scenario, row.subject):
            row.obstacle = "burst"
        elif length.is_practical(factor := length.times_longer(row, fewest), measured):
            row.times_longer = round(factor, 1)
        else:
            row.obstacle = "min effect"
    longest = max((row.times_longer or 0.0 for row, _, _ in open_figures), default=0.0)
    return length.rounded_up(warmup + longest * measured) if longest else None


def _is_burst(scenario: Scenario, subject: str) -> bool:
    lines = [
        load
        for load in scenario.load
        if subject == load.name or (load.has(ADDS_RUNS) and subject in (f"run.{name}" for name in load.pipeline))
    ]
    return bool(lines) and all(load.rate is None for load in lines)


def _source(test: Test) -> ComparedTest:
    server = test.result.server
    return ComparedTest(text.one_line(test.name, 4096), test.result.test_id, server.version, server.stored_runs)


def _refuse_flawed(tests: list[Test]) -> None:
    for test in tests:
        if flaw := comparability.flaw(test.result):
            raise InputError(f"Not comparable: {text.one_line(test.name)} {flaw}. Leave it out, or run it again.")


def _refuse_unlike(tests: list[Test]) -> None:
    for test in tests[1:]:
        if found := comparability.differences(tests[0].result, test.result):
            names = f"{text.one_line(tests[0].name)} and {text.one_line(test.name)}"
            lines = "".join(f"\n  {text.one_line(difference)}" for difference in found)
            raise InputError(f"Not comparable: {names} differ in{lines}\nRun the same scenario on both sides.")


def _warnings(baseline: Sequence[Test], candidate: Sequence[Test]) -> list[str]:
    found: dict[str, str] = {}
    for a in baseline:
        for b in candidate:
            if a.result.test_id == b.result.test_id and a.result.started_at == b.result.started_at:
                found["same"] = f"{b.name} is on both sides."
            for caution in comparability.cautions(a.result, b.result):
                found.setdefault(caution.partition(":")[0], f"{a.name} and {b.name} differ in {caution}.")
    aborted = [f"{test.name} was aborted." for test in baseline if test.result.ended_by == "aborted"]
    return [text.one_line(warning, 1000) for warning in (*found.values(), *aborted)]
