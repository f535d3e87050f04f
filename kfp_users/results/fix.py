"""A change to the installation that lifts a cause."""

from msgspec import Struct, field

Value = int | float | str | None


class Change(Struct, kw_only=True):
    # Such as workflow-controller/parallelism.
    setting: str
    # The value in force, which may be a default. None where there was none, such as for a limit that wasn't set.
    before: Value = field(name="from")
    to: Value


class Fix(Struct, kw_only=True):
    changes: list[Change]
    # For a shell, in order. The last one returns when the change has taken effect.
    commands: list[str]
    undo: list[str]
