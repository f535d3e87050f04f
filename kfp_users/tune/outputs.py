"""What the user takes away: tuning.json, the page, the kustomize component and the terminal's summary."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec
from rich.console import RenderableType
from rich.text import Text

from kfp_users import text
from kfp_users.report.page import render_with
from kfp_users.report.terminal import SIMULATED, sizing_lines
from kfp_users.results.output import write_output
from kfp_users.tune.model import Figures, Tried, Tuning
from kfp_users.tune.planning import described

TUNING_FILE, PAGE_FILE, COMPONENT = "tuning.json", "tuning.html", "component"


class Row(NamedTuple):
    """One step."""

    change: str
    tried: Tried


def write(tuning: Tuning, folder: Path, undo_command: str) -> None:
    write_output(folder / TUNING_FILE, msgspec.json.format(msgspec.json.encode(tuning)) + b"\n")
    page = render_with(
        [],
        "tuning.html",
        tuning=tuning,
        simulated=tuning.simulated,
        headline=headline(tuning),
        basis=_basis(tuning),
        rows=_rows(tuning),
        state=_state(tuning, undo_command),
    )
    write_output(folder / PAGE_FILE, page)


def summary(tuning: Tuning, folder: Path, undo_command: str) -> Iterator[RenderableType]:
    yield Text()
    for change, tried in sorted(_rows(tuning), key=lambda each: not each.tried.kept):
        yield Text.assemble(("kept      ", "green") if tried.kept else ("not kept  ", "dim"), (change, "bold"))
        yield from (Text(f"          {text.one_line(line, 1000)}") for line in (tried.why, tried.cost) if line)
    yield from sizing_lines(tuning.sizing)
    yield Text()
    yield from (Text(text.one_line(line, 1000)) for line in (tuning.ending, *tuning.by_hand))
    if tuning.component:
        yield Text(f"For the production manifests: {folder / tuning.component}")
    yield Text(f"Report: {folder / PAGE_FILE}")
    yield from (Text(text.one_line(line, 1000), "bold red") for line in tuning.problems)
    yield Text(_state(tuning, undo_command), "bold red" if tuning.installation == "changed" else "")
    yield from [Text(SIMULATED, "bold magenta")] * tuning.simulated
    yield Text(" ".join(headline(tuning)), "bold cyan")


def headline(tuning: Tuning) -> tuple[str, str]:
    def shown(figures: Figures | None) -> str:
        if tuning.goal == "capacity":
            return (figures and figures.load) or "no rate"
        return text.duration(figures.run_s) if figures and figures.run_s else "no successful run"

    word = "Capacity:" if tuning.goal == "capacity" else "A run's time:"
    met = {None: "", True: " The target is met.", False: " The target is not met."}[tuning.target_met]
    if not any(each.kept for each in tuning.changes):
        none = f"no change was {'kept' if tuning.changes else 'tried'}"
        return word, f"{shown(tuning.after)}, and {none}.{met}" if tuning.after else "not measured."
    before, after = shown(tuning.before), shown(tuning.after)
    unit = after.partition(" ")[2]
    return word, f"from {before.removesuffix(f' {unit}')} to {after}.{met}"


def _basis(tuning: Tuning) -> str:
    if tuning.goal == "run-time":
        return "Each time is the median under the scenario's load."
    sides = {"before": tuning.before, "after": tuning.after}
    rough = [name for name, each in sides.items() if each and each.sustained_rate and not each.confirmed]
    return f"The rate {' and '.join(rough)} was measured once, and its limit was not confirmed." if rough else ""


def _rows(tuning: Tuning) -> list[Row]:
    steps = (list(group) for _, group in groupby(tuning.changes, key=lambda each: each.step))
    return [Row(described(each), each[0]) for each in steps]


def _state(tuning: Tuning, undo_command: str) -> str:
    apart = ", apart from what is listed above" * bool(tuning.problems)
    return {
        "restored": f"The installation is as it was{apart}.",
        "kept": f"The kept changes are in force. To undo them: {undo_command}",
        "changed": f"The installation may still have changes. To undo them: {undo_command}",
    }[tuning.installation]
