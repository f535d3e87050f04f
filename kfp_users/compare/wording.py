"""A comparison in words, for the terminal, Markdown and HTML alike."""

from collections import Counter, defaultdict
from math import ceil, inf
from typing import NamedTuple

from kfp_users import text
from kfp_users.compare.model import CONFIDENCE, ComparedTest, Comparison, Obstacle, Row
from kfp_users.compare.searches import CapacityChange
from kfp_users.compare.statistics import most_if_none_failed
from kfp_users.compare.times import RUN_FLOOR_S
from kfp_users.report.words import RUN_PHASES

HEADINGS = ("Subject", "Figure", "Baseline", "Candidate", "Ratio", "Interval", "At most", "Verdict")
SIMULATED = "Simulated: these figures come from the simulator and say nothing about a real server."
_OBSTACLES: dict[Obstacle, str] = {
    "missing": "a test has no samples of it. See that test's report.",
    "burst": "a burst is sent once. Add repeats, or raise --min-effect.",
    "drift": "the repeats differ too much from each other. Add repeats, or raise --min-effect.",
    "generator": "the load generator was later on one side. Run it on an idle machine.",
    "resolution": "the change is within the resolution of polling. Run fewer runs at a time, or raise --min-effect.",
    "min effect": "it is too close to the minimum effect, or varies too much. Raise the rate, or --min-effect.",
}
_PHASE_NAMES = {phase.key: phase.name.lower() for phase in RUN_PHASES}
_MOST_NAMED = 3


class Cells(NamedTuple):
    subject: str
    figure: str
    baseline: str
    candidate: str
    ratio: str
    interval: str
    at_most: str
    verdict: str


def subject(row: Row) -> str:
    phase = _PHASE_NAMES.get(row.phase, row.phase.replace("_", " ")) if row.phase else ""
    name = f"{text.one_line(row.subject, 80)} {phase}".rstrip()
    if row.scale == 0:
        return f"{name}, alone"
    if row.scale is not None:
        return f"{name} at \N{MULTIPLICATION SIGN}{text.number(row.scale)}"
    return name if row.stage is None else f"{name}, stage {row.stage + 1}"


def cells(row: Row) -> Cells:
    shown = text.percent if row.figure == "failure rate" else text.duration
    ratio = "" if row.ratio is None else f"{_ratio(row.ratio)}\N{MULTIPLICATION SIGN}"
    interval = ""
    if row.low is not None:
        interval = f"over {_ratio(row.low)}" if row.high is None else f"{_ratio(row.low)} to {_ratio(row.high)}"
    most = "" if row.at_most is None else f"{'-' if row.at_most < 0 else '+'}{shown(abs(row.at_most))}"
    figures = shown(row.baseline), shown(row.candidate), ratio, interval, most
    return Cells(subject(row), row.figure, *figures, _verdict(row))


def _verdict(row: Row) -> str:
    words = {"slower": "fails more", "faster": "fails less"} if row.figure == "failure rate" else {}
    return (words | {"unchanged": "no worse"}).get(row.verdict, row.verdict)


def _ratio(value: float) -> str:
    return f"{value:.2f}" if value < 10 else text.number(value) if value < 1e4 else "9,999+"


def judged(comparison: Comparison) -> list[Row]:
    """The rows to show: those with enough samples. A part of a run's time is shown only where it changed."""
    return [
        row
        for row in comparison.rows
        if row.enough_samples and (not row.is_part or row.verdict in ("slower", "faster"))
    ]


def left_out(comparison: Comparison) -> list[str]:
    """One sentence for each reason that rows had too few samples."""
    groups = defaultdict[tuple[str, str], list[str]](list)
    for row in comparison.rows:
        if not row.enough_samples and row.role != "explains":
            groups[row.figure, row.note].append(subject(row))
    return [
        f"No {figure} ({note}) for {'; '.join(names[:8])}" + (f" and {len(names) - 8} more." if names[8:] else ".")
        for (figure, note), names in groups.items()
    ]


def headline(comparison: Comparison) -> str:
    """What broke or fails comes first, then the capacity, then times."""
    capacity = [_capacity(comparison.capacity)] if comparison.capacity else []
    if comparison.verdict == "slower":
        worse = comparison.deciding("slower")
        failing = sorted((row for row in worse if row.figure == "failure rate"), key=lambda row: -(row.at_least or 0))
        slower = [row for row in worse if row.figure != "failure rate"]
        sentences = [*map(_fails_more, failing[:_MOST_NAMED]), *comparison.broke[:_MOST_NAMED], *capacity]
        return " ".join([*sentences, *_clearest(slower)])
    if comparison.verdict == "inconclusive":
        return " ".join([*comparison.doubts[:_MOST_NAMED], *capacity, *_not_ruled_out(comparison)])
    return " ".join([*capacity, *_clearest(comparison.deciding("faster")), *_ruled_out(comparison)])


def _capacity(change: CapacityChange) -> str:
    before, after = change.baseline.load, change.candidate.load
    if not change.same_operations:
        return "The capacities are of different operations, and are not compared."
    if change.verdict in ("slower", "faster"):
        return f"The capacity {'fell' if change.verdict == 'slower' else 'rose'} from {before} to {after}."
    sides = f"{before} before, and {after} now."
    loss = None if change.lowest_ratio is None else _rounded_up(1 - change.lowest_ratio)
    if change.verdict == "inconclusive":
        return f"The capacity may be {f'up to {loss} ' if loss and change.candidate.sustained else ''}lower: {sides}"
    if change.lowest_ratio is None:
        return f"Neither search reached a limit: {sides}"
    return f"The capacity is {'no lower' if change.lowest_ratio >= 1 else f'at most {loss} lower'}: {sides}"


def _fails_more(row: Row) -> str:
    return f"{subject(row)} fails more: {_failed(row)}, against {text.percent(row.baseline)} before."


def _failed(row: Row) -> str:
    tried = text.plural(row.candidate_samples, "run" if row.is_run else "call")
    return f"{round((row.candidate or 0) * row.candidate_samples):,} of {tried} ({text.percent(row.candidate)})"


def _clearest(rows: list[Row]) -> list[str]:
    if not rows:
        return []
    lead = "The clearest change is in the" if len(rows) > 1 else "The change is in the"
    return [f"{lead} {_change(max(rows, key=lambda row: (row.figure == 'failure rate', _least_change(row))))}."]


def _change(row: Row) -> str:
    shown = cells(row)
    ratio = f" ({shown.ratio})" if shown.ratio else ""
    return f"{shown.figure} of {shown.subject}: from {shown.baseline} to {shown.candidate}{ratio}"


def _least_change(row: Row) -> float:
    """The end of its interval that is nearer to 1, as a factor. The largest ratio is often only the noisiest."""
    if row.low is None:
        return inf
    return row.low if row.verdict == "slower" else 1 / row.high if row.high else inf


def _ruled_out(comparison: Comparison) -> list[str]:
    """Only of a kind of figure whose every row has passed."""
    sentences = []
    for figure in ("failure rate", "median", "tail"):
        rows = [row for row in comparison.rows if row.figure == figure and row.role != "explains"]
        if rows and all(row.verdict in ("unchanged", "faster") for row in rows):
            sentences.append(
                _failures_ruled_out(rows) if figure == "failure rate" else _times_ruled_out(comparison, rows)
            )
    return sentences


def _failures_ruled_out(rows: list[Row]) -> str:
    if any(row.candidate for row in rows):
        points = _rounded_up(max(row.at_most or 0 for row in rows)).rstrip("%")
        return f"No failure rate is more than {points} percentage points higher."
    counts = {"call": 0, "run": 0}
    for row in rows:
        counts["run" if row.is_run else "call"] += row.candidate_samples
    tried = " and ".join(text.plural(count, noun) for noun, count in counts.items() if count)
    rarest = min(rows, key=lambda row: row.candidate_samples)
    most = _rounded_up(most_if_none_failed(rarest.candidate_samples, 1 - CONFIDENCE))
    which = f" even for the rarest, {subject(rarest)}" if rows[1:] else ""
    return f"None of {tried} failed, which rules out a failure rate over {most}{which}."


def _times_ruled_out(comparison: Comparison, rows: list[Row]) -> str:
    """In the terms in which each passed: short times by their difference, and long ones by their ratio."""
    clauses = []
    for noun, own in (("call", [r for r in rows if not r.is_run]), ("run", [r for r in rows if r.is_run])):
        worse = [(row.at_most, row.baseline or 0) for row in own if row.at_most and row.at_most > 0]
        seconds = [most for most, usual in worse if most > comparison.min_effect * usual]
        shares = [most / usual for most, usual in worse if most <= comparison.min_effect * usual]
        limits = [text.duration(max(seconds))] if seconds else []
        limits += [_rounded_up(max(shares))] if any(m > max(seconds, default=0) for m, _ in worse) else []
        if own:
            amount = f"more than {' or '.join(limits)} " if limits else ""
            clauses.append(f"no {noun}'s {own[0].figure} is {amount}slower")
    sentence = ", and ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:]}."


def _rounded_up(share: float) -> str:
    """A bound must not be rounded into a claim that the samples don't support."""
    steps = 100 if share >= 0.02 else 1000
    return text.percent(ceil(round(max(share, 0) * steps, 6)) / steps)


def _not_ruled_out(comparison: Comparison) -> list[str]:
    rows = comparison.open_rows
    if not rows:
        return []
    worst = max(rows, key=lambda row: (row.figure == "failure rate", _excess(row)))
    shown = cells(worst)
    if worst.at_most is None:
        sentence = f"There is no {worst.figure} ({worst.note}) for {shown.subject}."
    elif worst.figure == "failure rate":
        sentence = f"{shown.subject} may fail more: {_failed(worst)}, against {shown.baseline} before."
    else:
        most, allowed = text.duration(worst.at_most), text.duration(worst.allowed)
        sentence = (
            f"The {worst.figure} of {shown.subject} went from {shown.baseline} to {shown.candidate}. "
            f"It may be up to {most} slower, and {allowed} would count."
        )
    return [sentence, *([f"{text.plural(len(rows), 'figure')} in all may be worse."] if rows[1:] else [])]


def _excess(row: Row) -> float:
    return row.at_most / row.allowed if row.at_most and row.allowed else 0.0


def to_settle(comparison: Comparison) -> list[str]:
    """What it would take to get a verdict."""
    if comparison.settled:
        return []
    if comparison.capacity:
        return _to_settle_searches(comparison, comparison.capacity)
    rows, sentences = comparison.open_rows, []
    if seconds := comparison.needed_duration_s:
        worst = max(rows, key=lambda row: row.times_longer or 0)
        effort = f"each test for about {text.duration(seconds).replace(' ', '')}"
        if worst.stage is not None:
            effort = f"each stage about {text.number(ceil(worst.times_longer or 0))} times as long"
        what = "the other figures" if any(row.obstacle for row in rows) else "it"
        sentences.append(f"To settle {what}, run {effort}. The {worst.figure} of {subject(worst)} takes longest.")
    for obstacle, why in reversed(_OBSTACLES.items()):
        if names := [f"the {row.figure} of {subject(row)}" for row in rows if row.obstacle == obstacle]:
            more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
            sentences.insert(0, f"A longer test won't settle {', '.join(names[:_MOST_NAMED])}{more}: {why}")
    return sentences


def _to_settle_searches(comparison: Comparison, change: CapacityChange) -> list[str]:
    sentences = ["To settle the times, compare two tests at that rate."] if comparison.open_rows else []
    if change.verdict == "inconclusive" and change.same_operations:
        sides = (change.baseline, change.candidate)
        if all(side.failing and side.failing <= side.sustained * (1 + change.resolution) for side in sides):
            return ["To settle the capacity, repeat the searches, or raise --min-effect.", *sentences]
        return [
            "To settle the capacity, let both searches narrow it: raise -t, search.max_scale or max_runs.",
            *sentences,
        ]
    return sentences


def tally(comparison: Comparison) -> str:
    """Of the figures that have a say in the verdict."""
    if not comparison.rows:
        return "The searches tried no rate in common, so no times are compared." if comparison.capacity else ""
    rows = [row for row in comparison.rows if row.is_open or (row.role != "explains" and row.verdict != "inconclusive")]
    counts = Counter(_verdict(row) for row in rows)
    words = ("fails more", "slower", "inconclusive", "fails less", "faster", "no worse")
    parts = [f"{counts[word]} {word}" for word in words if counts[word]]
    return f"Of {text.plural(len(rows), 'figure')}: {', '.join(parts)}." if rows else ""


def side(sources: list[ComparedTest]) -> str:
    names = ", ".join(source.path for source in sources[:4]) + (f" and {len(sources) - 4} more" if sources[4:] else "")
    versions = ", ".join(dict.fromkeys(source.server_version or text.NOT_AVAILABLE for source in sources))
    return text.one_line(f"{names} (server version {versions})", 600)


def method(comparison: Comparison) -> str:
    if not comparison.rows:
        return ""
    confidence, run_floor = text.percent(comparison.confidence), max(RUN_FLOOR_S, comparison.min_time_s)
    words = (
        f"A change counts from {text.percent(comparison.min_effect)} and {text.duration(comparison.min_time_s)}, or "
        f"{text.duration(run_floor)} for a run. Ratios are candidate over baseline, with {confidence} confidence "
        f"intervals for all figures together. 'At most' bounds each figure's change, with {confidence} confidence. "
        "The tail is the geometric mean of the slowest 5%."
    )
    if comparison.capacity:
        words += " Only figures at a rate that every search sustained count."
    return words
