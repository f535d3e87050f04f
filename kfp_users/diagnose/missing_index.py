"""The index that would spare a statement its scan, if the schema allows one and lacks it."""

import re
from typing import NamedTuple

from kfp_users.database.sql_text import table_read
from kfp_users.results.database import Database, PlanStep, Statement, Table

# Below this many rows, no scan is slow for want of an index.
LEAST_ROWS = 1000
_TEXT_PREFIX = 64


class MissingIndex(NamedTuple):
    table: Table
    step: PlanStep
    columns: list[str]

    @property
    def name(self) -> str:
        return "_".join([self.table.name, *self.columns]).lower()[:64]

    @property
    def undo(self) -> str:
        return f"DROP INDEX {_name(self.name)} ON {_name(self.table.schema)}.{_name(self.table.name)};"

    @property
    def command(self) -> str:
        parts = ", ".join(
            f"{_name(column)}({_TEXT_PREFIX})" if _is_text(self.table, column) else _name(column)
            for column in self.columns
        )
        return f"CREATE INDEX {_name(self.name)} ON {_name(self.table.schema)}.{_name(self.table.name)} ({parts});"


def missing_index(database: Database, statement: Statement) -> MissingIndex | None:
    read = table_read(statement.text)
    table = database.table(statement.schema, read.table) if read else None
    if not (read and table):
        return None
    names = (table.name, read.table)
    steps = (step for step in statement.plan or () if step.table in names and step.rows >= LEAST_ROWS)
    step = next((step for step in steps if step.access == "ALL" or step.sorts), None)
    known = {column.lower(): column for column in table.columns}
    equal = [known[name.lower()] for name in read.equal if name.lower() in known]
    order = known.get((read.order or "").lower())
    # An index on the start of a text can't give the order of the whole.
    columns = list(dict.fromkeys([*equal, *([order] if order and not _is_text(table, order) else [])]))
    if not (step and columns) or any(_serves(index, columns, len(equal)) for index in table.indexes.values()):
        return None
    return MissingIndex(table, step, columns)


def _serves(index: list[str], columns: list[str], equal: int) -> bool:
    return set(index[:equal]) == set(columns[:equal]) and index[equal : len(columns)] == columns[equal:]


def _is_text(table: Table, column: str) -> bool:
    return table.columns[column].endswith(("text", "blob"))


def _name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) else "`" + name.replace("`", "``") + "`"
