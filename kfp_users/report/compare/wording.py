"""A comparison in words, for the terminal, Markdown and HTML alike."""

from collections import Counter, defaultdict
from math import inf
from typing import NamedTuple

from kfp_users import text
from kfp_users.report.compare.judge import Comparison, Row, Source

HEADINGS = ("Subject", "Figure", "Baseline", "Candidate", "Ratio", "Interval", "Verdict")
SIMULATED = "Simulated: these figures come from the simulator and say nothing about a real server."


class Cells(NamedTuple):
    subject: str
    figure: str
    baseline: str
    candidate: str
    ratio: str
    interval: str
    verdict: str


def subject(row: Row) -> str:
    name = text.one_line(row.subject, 80) + (f" {row.phase.replace('_', ' ')}" if row.phase else "")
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
    effect = f"{text.percent(comparison.min_effect)} or more"
    if comparison.verdict == "unchanged":
        caveat = ", as far as the clocks can tell" if any(row.note for row in comparison.rows) else ""
        return f"No figure changed by {effect}{caveat}."
    rows = [row for row in comparison.rows if row.verdict == comparison.verdict]
    if comparison.verdict == "inconclusive":
        if not judged(comparison):
            return "There are too few samples to tell. Run longer tests."
        if suspects := [row for row in rows if _is_suspect(row, comparison.min_effect)]:
            worst = max(suspects, key=lambda row: row.ratio or 0)
            return f"No slowdown is certain, but there may be one in the {_change(worst)}. Run longer, or add repeats."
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


def tally(comparison: Comparison) -> str:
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
        f"Ratios are candidate over baseline, with {text.percent(comparison.confidence)} intervals for all figures "
        f"together. The tail is the geometric mean of the slowest 5%. Changes under "
        f"{text.percent(comparison.min_effect)} don't count."
    )
    if len(comparison.baseline) == len(comparison.candidate) == 1:
        words += " One test a side can't show how much tests differ by chance: add repeats on a noisy cluster."
    return words
