"""What a comparison says besides its figures: where a run's or a step's time goes, and how the installations differ."""

from typing import NamedTuple

from kfp_users import text
from kfp_users.compare.installations import CLUSTER
from kfp_users.compare.model import Comparison
from kfp_users.compare.time_parts import TimeParts
from kfp_users.report.words import part_time
from kfp_users.results.run_evidence import PART_NAMES

# KFP's and Argo's timestamps are whole seconds.
_LEAST_CHANGE_S = 1.0
_MOST_UNREAD = 8


class Section(NamedTuple):
    """All of it is plain text, which each output escapes."""

    title: str
    sentence: str
    headings: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    # Whether the columns after the first are figures.
    numeric: bool = False


def sections(comparison: Comparison) -> list[Section]:
    found = [_run_time(comparison.run_time, comparison.min_effect)] if comparison.run_time else []
    found += [_step_time(comparison.step_time)] if comparison.step_time else []
    return found if comparison.simulated else [*found, _installation(comparison)]


def run_time_change(times: TimeParts, min_effect: float) -> str | None:
    """None when no part changed by `min_effect` of a run."""
    before, after = sum(each.baseline for each in times.parts), sum(each.candidate for each in times.parts)
    sign = 1 if after >= before else -1
    most = max(times.parts, key=lambda each: sign * (each.candidate - each.baseline), default=None)
    if most is None or abs(most.candidate - most.baseline) < max(_LEAST_CHANGE_S, min_effect * before):
        return None
    return (
        f"A run's mean time{_scope(times)} went from {part_time(before)} to {part_time(after)}. "
        f"The part that {'grew' if sign > 0 else 'shrank'} most is {_name(most.part)}: "
        f"from {part_time(most.baseline)} to {part_time(most.candidate)}."
    )


def _scope(times: TimeParts) -> str:
    return f" {times.scope}" if times.scope else ""


def _name(part: str) -> str:
    return text.one_line(PART_NAMES.get(part, part))


def _run_time(times: TimeParts, min_effect: float) -> Section:
    if (sentence := run_time_change(times, min_effect)) is None:
        least = f"both {text.duration(_LEAST_CHANGE_S)} and {text.percent(min_effect)} of a run"
        return Section("Where a run's time goes", f"No part of a run's time{_scope(times)} changed by {least}.")
    rows = tuple(
        (_name(p.part), part_time(p.baseline), part_time(p.candidate), f"{p.candidate - p.baseline:+z,.1f} s")
        for p in times.parts
    )
    return Section("Where a run's time goes", sentence, ("Part", "Baseline", "Candidate", "Change"), rows, numeric=True)


def _step_time(times: TimeParts) -> Section:
    before, after = sum(each.baseline for each in times.parts), sum(each.candidate for each in times.parts)
    sentence = f"A step's requests{_scope(times)} took {text.duration(before)} before, and {text.duration(after)} now."
    rows = tuple(
        (text.one_line(p.part), *(text.duration(each) if each else "none" for each in (p.baseline, p.candidate)))
        for p in times.parts
    )
    return Section("Where a step's time goes", sentence, ("Requests", "Baseline", "Candidate"), rows, numeric=True)


def _installation(comparison: Comparison) -> Section:
    rows = tuple((each.what, each.baseline, each.candidate) for each in comparison.installation_differences)
    unread = [
        f"{each.what} ({'both sides' if len(each.sides) > 1 else each.sides[0]})"
        for each in comparison.installation_unread
    ]
    if rows:
        sentence = f"The installations differ in {text.plural(len(rows), 'way')}."
    else:
        sentence = "The installations are alike" + (", as far as they were read." if unread else ".")
    if unread:
        more = f", and {len(unread) - _MOST_UNREAD} more" if unread[_MOST_UNREAD:] else ""
        sentence += f" Could not be read: {', '.join(unread[:_MOST_UNREAD])}{more}."
    if not rows and any(each.what == CLUSTER for each in comparison.installation_unread):
        sentence = f"The installations could not be compared. Could not be read: {', '.join(unread)}."
    return Section("Installation", sentence, ("What", "Baseline", "Candidate"), rows)
