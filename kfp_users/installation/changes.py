"""Turns new values of settings into a fix."""

from collections.abc import Mapping
from typing import NamedTuple

from kfp_users.results.fix import Fix, Value
from kfp_users.results.installation import Installation


class Remedy(NamedTuple):
    # None where the change can't be made with kubectl, or isn't known to work.
    fix: Fix | None
    # A sentence on where the change belongs, or why there is no command. It may be empty.
    note: str = ""


def change(installation: Installation, values: Mapping[str, Value], before: Mapping[str, Value] = {}) -> Remedy:
    """`values` are by setting. `before` gives present values that the installation's record doesn't hold."""
    return Remedy(None)


def run_sql(installation: Installation, change: tuple[str, Value, Value], statement: str, undo: str) -> Remedy:
    """For a change to the schema. `change` is its name, and the values before and after."""
    return Remedy(None, f"In MySQL, run: {statement}")
