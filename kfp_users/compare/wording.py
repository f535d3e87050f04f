"""A comparison in words, for the terminal, Markdown and HTML alike."""

from collections import Counter, defaultdict
from math import ceil, inf
from typing import NamedTuple

from kfp_users import text
from kfp_users.compare.judge import Comparison, Row, Source
from kfp_users.compare.length import Obstacle
from kfp_users.compare.searches import CapacityChange
from kfp_users.report.words import RUN_PHASES

HEADINGS = ("Subject", "Figure", "Baseline", "Candidate", "Ratio", "Interval", "Verdict")
SIMULATED = "Simulated: these figures come from the simulator and say nothing about a real server."
_HOUR, _DAY = 3600, 86_400
_OBSTACLES: dict[Obstacle, str] = {
    "burst": "a burst is sent once. Leave it out of both tests, with --set load.NAME=null.",
    "drift": "the repeats differ too much from each other. Add repeats, or raise --min-effect.",
    "generator": "the load generator was later on one side. Run it on an idle machine, or raise --min-effect.",
    "resolution": "the change is within the clocks' resolution. Raise --min-effect.",
    "min effect": "no interval is that narrow. Raise --min-effect.",
}
_PHASE_NAMES = {phase.key: phase.name.lower() for phase in RUN_PHASES}


class Cells(NamedTuple):
    subject: str
    figure: str
    baseline: str
    candidate: str
    ratio: str
    interval: str
    verdict: str


def subject(row: Row) -> str:
    phase = _PHASE_NAMES.get(row.phase, row.phase.replace("_", " ")) if row.phase else ""
    name = f"{text.one_line(row.subject, 80)} {phase}".rstrip()
    if row.scale is not None:
        return f"{name} at \N{MULTIPLICATION SIGN}{text.number(row.scale)}"
    return name if row.stage is None else f"{name}, stage {row.stage + 1}"


def cells(row: Row) -> Cells:
    shown = text.percent if row.figure == "failure rate" else text.duration
    ratio = interval = ""
    if row.low is not None:
        ratio = "" if row.ratio is None else f"{_ratio(row.ratio)}\N{MULTIPLICATION SIGN}"
        interval = f"over {_ratio(row.low)}" if row.high is None else f"{_ratio(row.low)} to {_ratio(row.high)}"
    verdict: str = row.verdict
    if row.figure == "failure rate":
        verdict = {"slower": "fails more", "faster": "fails less"}.get(verdict, verdict)
    return Cells(subject(row), row.figure, shown(row.baseline), shown(row.candidate), ratio, interval, verdict)


def _ratio(value: float) -> str:
    return f"{value:.2f}" if value < 10 else text.number(value) if value < 1e4 else "9,999+"


def judged(comparison: Comparison) -> list[Row]:
    """The rows that had enough samples."""
    return [row for row in comparison.rows if row.enough_samples]


def left_out(comparison: Comparison) -> list[str]:
    """One sentence for each reason that rows had too few samples."""
    groups = defaultdict[tuple[str, str], list[str]](list)
    for row in comparison.rows:
        if not row.enough_samples:
            groups[row.figure, row.note].append(subject(row))
    return [
        f"No {figure} ({note}) for {'; '.join(names[:8])}" + (f" and {len(names) - 8} more." if names[8:] else ".")
        for (figure, note), names in groups.items()
    ]


def headline(comparison: Comparison) -> str:
    sentences = [_capacity(comparison.capacity)] if comparison.capacity else []
    changed = comparison.verdict in ("slower", "faster")
    if not comparison.capacity or (changed and any(row.verdict == comparison.verdict for row in comparison.rows)):
        sentences.append(_figures(comparison))
    return " ".join(sentences)


def _capacity(change: CapacityChange) -> str:
    before, after = change.baseline.load, change.candidate.load
    resolution = f"a search's resolution of {text.percent(change.resolution)}"
    if change.verdict == "unchanged":
        return f"The capacity is the same, within {resolution}: {before} against {after}."
    if change.verdict == "inconclusive":
        return f"The searches did not narrow the capacity enough to tell: {before} against {after}."
    return f"The capacity {'fell' if change.verdict == 'slower' else 'rose'} from {before} to {after}."


def _figures(comparison: Comparison) -> str:
    effect = f"{text.percent(comparison.min_effect)} or more"
    if comparison.verdict == "unchanged":
        caveat = ", within the timestamps' resolution" if any(row.note for row in comparison.rows) else ""
        return f"No figure changed by {effect}{caveat}."
    rows = [row for row in comparison.rows if row.verdict == comparison.verdict]
    if comparison.verdict == "inconclusive":
        if not judged(comparison):
            return "There are too few samples to tell."
        if suspects := [row for row in rows if _is_suspect(row, comparison.min_effect)]:
            worst = max(suspects, key=lambda row: row.ratio or 0)
            return f"No slowdown is certain, but there may be one in the {_change(worst)}."
        if {row.figure for row in rows if (row.high or inf) > 1 + comparison.min_effect} == {"tail"}:
            return f"No median or failure rate is worse by {effect}. Only longer tests can rule out a slower tail."
        return "No slowdown was found, but not every figure is precise enough to rule one out."
    lead = "The clearest change is in the" if len(rows) > 1 else "The change is in the"
    return f"{lead} {_change(max(rows, key=_least_change))}."


def _change(row: Row) -> str:
    shown = cells(row)
    ratio = f" ({shown.ratio})" if shown.ratio else ""
    return f"{shown.figure} of {shown.subject}: from {shown.baseline} to {shown.candidate}{ratio}"


def _is_suspect(row: Row, min_effect: float) -> bool:
    """Tails and failure rates often differ by half through chance alone."""
    return not row.note and (row.ratio or 0) >= max(1 + min_effect, 1 if row.figure == "median" else 2)


def _least_change(row: Row) -> float:
    """The end of its interval that is nearer to 1, as a factor. The largest ratio is often only the noisiest."""
    if row.low is None:
        return inf
    return row.low if row.verdict == "slower" else 1 / row.high if row.high else inf


def to_settle(comparison: Comparison) -> list[str]:
    """What it would take to get a verdict."""
    if comparison.settled:
        return []
    if comparison.capacity:
        return ["To settle the capacity, let both searches end at a limit: raise -t, search.max_scale or max_runs."]
    rows = comparison.open_rows
    sentences = ["Other figures may still be slower."] if comparison.verdict == "faster" else []
    if seconds := comparison.needed_duration_s:
        worst = max(rows, key=lambda row: row.times_longer or 0)
        effort = f"each test for about {text.duration(seconds).replace(' ', '')}"
        if seconds > _DAY:
            effort = "each test for over a day"
        elif worst.stage is not None:
            effort = f"each stage about {text.number(ceil(worst.times_longer or 0))} times as long"
        what = "all but the figures below" if any(row.obstacle for row in rows) else "it"
        sentences.append(f"To settle {what}, run {effort}. The {worst.figure} of {subject(worst)} takes longest.")
        if seconds > _HOUR:
            sentences[-1] += " A larger --min-effect or a higher rate takes less."
        if not worst.enough_samples:
            sentences[-1] += " With so few samples, that is a rough estimate."
    for obstacle, why in _OBSTACLES.items():
        if names := [f"the {row.figure} of {subject(row)}" for row in rows if row.obstacle == obstacle]:
            more = f" and {len(names) - 3} more" if names[3:] else ""
            sentences.append(f"No length settles {', '.join(names[:3])}{more}: {why}")
    return sentences


def tally(comparison: Comparison) -> str:
    if not comparison.rows:
        return "No rate was sustained by every test, so no times are compared."
    few = "with too few samples"
    counts = Counter[str](row.verdict if row.enough_samples else few for row in comparison.rows)
    words = ("slower", "faster", "unchanged", "inconclusive", few)
    parts = [f"{counts[word]} {word}" for word in words if counts[word]]
    return f"Of {text.plural(len(comparison.rows), 'figure')}: {', '.join(parts)}."


def side(sources: list[Source]) -> str:
    names = ", ".join(source.path for source in sources[:4]) + (f" and {len(sources) - 4} more" if sources[4:] else "")
    versions = ", ".join(dict.fromkeys(source.server_version or text.NOT_AVAILABLE for source in sources))
    return text.one_line(f"{names} (server version {versions})", 600)


def method(comparison: Comparison) -> str:
    words = (
        f"Ratios are candidate over baseline, with {text.percent(comparison.confidence)} confidence intervals for all "
        f"figures together. The tail is the geometric mean of the slowest 5%. Changes under "
        f"{text.percent(comparison.min_effect)} don't count."
    )
    if comparison.capacity:
        words = f"Of searches, only trials at a rate that every test sustained are compared. {words}"
    if len(comparison.baseline) == len(comparison.candidate) == 1:
        words += " With one test on each side, variation between tests is unknown. On a noisy cluster, add repeats."
    return words
