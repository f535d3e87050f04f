"""Why the database made calls slow, from what it did meanwhile. Tests and `inspect` share these rules."""

import re
from collections.abc import Iterator, Sequence

from kfp_users import text
from kfp_users.database.sql_text import table_read
from kfp_users.diagnose.missing_index import missing_index
from kfp_users.results.database import Database, DatabaseLoad, Statement, TimedList
from kfp_users.results.model import Cause

# A list that takes longer is slow for someone at the UI.
SLOW_LIST_SECONDS = 1.0
# The database explains slow calls when a statement, or its locks, took this share of their time.
_SHARE = 0.3
# The buffer pool is too small when this many times its size was read, and the data are that much larger.
_TIMES_THE_POOL = 2
_ACTIONS = (
    (
        r"UPDATE (run_details|experiments|jobs)\b.*(StorageState = \? WHERE Experi|JOIN resource_ref)",
        "archiving an experiment",
    ),
    (r"UPDATE experiments SET StorageState", "archiving an experiment"),
    (r"INSERT INTO run_details|UPDATE experiments SET LastRunCreatedAtInSec", "creating a run"),
    (r"INSERT INTO resource_references", "creating a run or a schedule"),
    (r"DELETE FROM (run_details|resource_references)", "deleting a run"),
    (r"UPDATE run_details|INSERT INTO tasks", "updating a run"),
)


def slow_call_causes(database: Database, load: DatabaseLoad, seconds: float) -> Iterator[tuple[float, Cause]]:
    """`seconds` is the time of the slow calls in all. Each cause comes with a weight below 1."""
    if load.lock_waits and (load.lock_wait_s or 0) >= _SHARE * seconds:
        yield 0.95, blocked(load)
        return
    slow = [statement for statement in load.statements if statement.seconds >= _SHARE * seconds]
    found = [(0.9, cause) for statement in slow if (cause := _scan(database, load, statement))][:1]
    if slow and (cause := _small_buffer_pool(database, load, slow[0])):
        found.append((0.5, cause))
    if slow and not found:
        cause = Cause(
            component="database",
            kind="resources",
            summary="The slow calls spent much of their time on one statement in the database.",
            evidence=[statement_line(slow[0]), *plan_lines(slow[0])],
            advice="No index is missing that its plan shows. Give the database more CPU, or store fewer runs."
            if slow[0].plan
            else "Its plan is not available. Look at the CPU and the disk of the database's machine.",
        )
        found.append((0.2, cause))
    yield from found


def causes_of_slow_lists(database: Database | None, lists: Sequence[TimedList]) -> list[Cause]:
    seconds = sum(each.seconds for each in lists if each.seconds >= SLOW_LIST_SECONDS)
    if not (database and database.stages and seconds):
        return []
    return [cause for _, cause in slow_call_causes(database, database.stages[0], seconds)]


def blocked(load: DatabaseLoad) -> Cause:
    wait = load.lock_waits[0]
    waiting, blocking = _action(wait.waiting), _action(wait.blocking)
    deadlocks = f", and met {text.plural(load.deadlocks, 'deadlock')}" if load.deadlocks else ""
    return Cause(
        component="database",
        kind="bug" if blocking else "resources",
        summary=f"In the database, {blocking or 'another transaction'} blocked {waiting or 'other statements'}.",
        evidence=[
            f"Statements waited {text.duration(load.lock_wait_s)} for locks in all{deadlocks}.",
            f"Waiting: {wait.waiting}",
            f"Holding the lock: {wait.blocking}",
        ],
        advice="Archive large experiments when few runs start: KFP updates all their runs in one transaction."
        if blocking == "archiving an experiment"
        else "Keep the two apart in time, or end that transaction: SELECT * FROM sys.innodb_lock_waits names it.",
    )


def statement_line(statement: Statement) -> str:
    read = table_read(statement.text) if statement.text.startswith("SELECT") else None
    calls = f" in {text.plural(statement.calls, 'call')}" if statement.calls else " in all"
    shown = f"SELECT … {read.text}" if read else statement.text
    about = "" if statement.calls else "about "
    return f"One statement took {about}{text.duration(statement.seconds)}{calls}: {text.one_line(shown, 400)}"


def plan_lines(statement: Statement) -> list[str]:
    return [
        f"Its plan reads about {text.plural(step.rows, 'row')} of {step.table}, "
        f"{f'by the index {step.index}' if step.index else 'with no index'}{', and sorts them' if step.sorts else ''}."
        for step in sorted(statement.plan or (), key=lambda step: -step.rows)[:1]
    ]


def _scan(database: Database, load: DatabaseLoad, statement: Statement) -> Cause | None:
    if not (index := missing_index(database, statement)):
        return None
    table, columns = index.table, ", ".join(index.columns)
    # Its size was read last, and a later stage may have stored more.
    holds = "ended the test at" if database.during(load.stage + 1) else "holds"
    return Cause(
        component="database",
        kind="bug",
        summary=f"The database {'sorts' if index.step.sorts else 'scans'} the whole of {table.name} for each call, "
        f"because it has no index on {columns}."
        if index.step.access == "ALL"
        else f"The database sorts many rows of {table.name} for each call, because it has no index on {columns}.",
        evidence=[
            statement_line(statement),
            *plan_lines(statement),
            f"The table {holds} {text.size(table.size_bytes)}, and none of its indexes begins with {columns}.",
        ],
        advice=f"Add that index, which MySQL builds without blocking writes: {index.command}",
    )


def _small_buffer_pool(database: Database, load: DatabaseLoad, statement: Statement) -> Cause | None:
    pool, read, data = database.buffer_pool_bytes, load.disk_read_bytes or 0, load.data_bytes or 0
    if min(read, data) < _TIMES_THE_POOL * pool:
        return None
    more = min(min(read, data), 16 * pool) // 2**27 * 2**27 or 2**27
    return Cause(
        component="database",
        kind="configured limit",
        summary=f"The database's buffer pool of {text.size(pool)} is far smaller than the data that it reads.",
        evidence=[f"With {text.size(data)} stored, it read {text.size(read)} from disk.", statement_line(statement)],
        advice=f"If MySQL has the memory, raise innodb_buffer_pool_size (now {pool:,} bytes): "
        f"SET PERSIST innodb_buffer_pool_size = {more};",
    )


def _action(statement: str) -> str | None:
    return next((action for pattern, action in _ACTIONS if re.match(pattern, statement)), None)
