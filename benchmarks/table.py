"""Markdown tables."""

from collections.abc import Sequence
from typing import NamedTuple

from kfp_users.text import NOT_AVAILABLE

TARGET_COLUMNS = ("Measure", "Target", "Measured", "Result")


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        lines = (f"| {' | '.join(row)} |" for row in (self.columns, ["---"] * len(self.columns), *self.rows))
        return f"### {self.title}\n\n" + "\n".join(lines) + "\n"


def outcome(met: bool | None) -> str:
    return NOT_AVAILABLE if met is None else "met" if met else "**missed**"


def target(measure: str, wanted: str, measured: str, met: bool | None) -> tuple[str, str, str, str]:
    return measure, wanted, measured, outcome(met)


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"
