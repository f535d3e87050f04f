"""A comparison for the terminal, for a pull request and for programs."""

import re
from collections.abc import Iterable

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kfp_users.compare import tables, wording
from kfp_users.compare.model import Comparison, Row

_STYLES = {"slower": "bold red", "faster": "bold green", "unchanged": "green", "inconclusive": "dim"}
_NUMBERS = ("Baseline", "Candidate", "Ratio", "Interval", "At most")


def as_json(comparison: Comparison) -> bytes:
    return msgspec.json.format(msgspec.json.encode(comparison)) + b"\n"


def show(comparison: Comparison, console: Console) -> None:
    """Every string goes in as Text, so that none is read as rich's markup."""

    def say(*parts: str | tuple[str, str]) -> None:
        console.print(Text.assemble(*parts), soft_wrap=True)

    if comparison.simulated:
        say((wording.SIMULATED, "bold yellow"))
    say(("Baseline:  ", "bold"), wording.side(comparison.baseline))
    say(("Candidate: ", "bold"), wording.side(comparison.candidate))
    rows = wording.judged(comparison)
    notes = dict.fromkeys(row.note for row in rows if row.note)
    marks = {note: "*" * number for number, note in enumerate(notes, 1)}
    if rows:
        console.print(_terminal_table(rows, marks, narrow=console.width < 120))
    for note, mark in marks.items():
        say((f"{mark} {note}", "dim"))
    for sentence in filter(None, (*wording.left_out(comparison), wording.method(comparison))):
        say((sentence, "dim"))
    for section in tables.sections(comparison):
        say()
        say(section.sentence)
        if section.rows:
            console.print(_section_table(section))
    for warning in comparison.warnings:
        say(("Warning: ", "bold yellow"), warning)
    say()
    style = "bold" if comparison.verdict == "inconclusive" else _STYLES[comparison.verdict]
    say((comparison.verdict.upper(), style), f"  {wording.headline(comparison)} {wording.tally(comparison)}".rstrip())
    for sentence in wording.to_settle(comparison):
        say(f"  {sentence}")


def _terminal_table(rows: list[Row], marks: dict[str, str], narrow: bool) -> Table:
    """In a narrow terminal, a subject gets a line of its own in place of a column, and there is no interval."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    left_out = ("Subject", "Interval") if narrow else ()
    for index, heading in enumerate(each for each in wording.HEADINGS if each not in left_out):
        table.add_column(
            heading, justify="right" if heading in _NUMBERS else "left", overflow="fold", no_wrap=index > 0
        )
    previous = None
    for row in rows:
        name, figure, *numbers, interval, at_most, verdict = wording.cells(row)
        numbers += [at_most] if narrow else [interval, at_most]
        if narrow and name != previous:
            table.add_row(Text(name, "bold"))
        first = [f"  {figure}"] if narrow else ["" if name == previous else name, figure]
        table.add_row(*map(Text, first + numbers), Text(verdict + marks.get(row.note, ""), _STYLES[row.verdict]))
        previous = name
    return table


def _section_table(section: tables.Section) -> Table:
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for index, heading in enumerate(section.headings):
        table.add_column(heading, justify="right" if index and section.numeric else "left", overflow="fold")
    for row in section.rows:
        table.add_row(*map(Text, row))
    return table


def as_markdown(comparison: Comparison) -> bytes:
    """What changed comes first; the rest is folded, to keep a pull request readable."""
    parts = [f"### kfp-load: {comparison.verdict}" + (" (simulated)" if comparison.simulated else "")]
    if comparison.simulated:
        parts.append(f"**{wording.SIMULATED}**")
    parts.append(_plain(f"{wording.headline(comparison)} {wording.tally(comparison)}".rstrip()))
    parts += map(_plain, wording.to_settle(comparison))
    sides = (("Baseline", comparison.baseline), ("Candidate", comparison.candidate))
    parts.append("\n".join(f"- {name}: {_plain(wording.side(sources))}" for name, sources in sides))
    parts += [f"> **Warning:** {_plain(warning)}" for warning in comparison.warnings]
    changed = [row for row in comparison.rows if row.verdict in ("slower", "faster")]
    rest = [row for row in wording.judged(comparison) if row.verdict not in ("slower", "faster")]
    if changed:
        parts.append(_table(changed))
    for section in tables.sections(comparison):
        parts.append(_plain(section.sentence))
        if section.rows:
            rule = ["---", *["---:" if section.numeric else "---"] * (len(section.headings) - 1)]
            parts.append(_markdown_rows([section.headings, rule, *([*map(_plain, row)] for row in section.rows)]))
    if not comparison.rows:
        return ("\n\n".join(parts) + "\n").encode()
    parts.append(f"<details><summary>{'The other' if changed else 'All'} figures</summary>")
    if rest:
        parts.append(_table(rest))
    parts += [*map(_plain, wording.left_out(comparison)), wording.method(comparison), "</details>"]
    return ("\n\n".join(parts) + "\n").encode()


def _table(rows: list[Row]) -> str:
    lines = [wording.HEADINGS, ["---:" if heading in _NUMBERS else "---" for heading in wording.HEADINGS]]
    for row in rows:
        name, *middle, verdict = wording.cells(row)
        verdict = f"**{verdict}**" if row.verdict in ("slower", "faster") else verdict
        lines.append([_plain(name), *middle, f"{verdict} ({row.note})" if row.note else verdict])
    return _markdown_rows(lines)


def _markdown_rows(lines: Iterable[Iterable[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _plain(foreign: str) -> str:
    """Text that Markdown shows as it is."""
    escaped = re.sub(r"[\\`*\[\]<>|~&$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", foreign)
    # GitHub makes mentions and links out of escaped text too. A word joiner, which has no width, stops it.
    return re.sub(r"[@#]|:(?=\S)|\bwww(?=\.)", "\\g<0>\N{WORD JOINER}", escaped, flags=re.IGNORECASE)
