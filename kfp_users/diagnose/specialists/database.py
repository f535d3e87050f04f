"""Why the database made calls slow or fail, from what it did meanwhile."""

import re
from collections.abc import Iterator
from typing import Final

from kfp_users import text
from kfp_users.diagnose.case import Case
from kfp_users.diagnose.missing_index import missing_index
from kfp_users.diagnose.reason import LAST_RESORT, Reason, present, raised, setting
from kfp_users.diagnose.statements import database_share, plan_lines, slow_in_the_database, statement_line
from kfp_users.diagnose.symptom import Symptom
from kfp_users.installation.changes import run_sql
from kfp_users.results import checks
from kfp_users.results.database import HIDDEN_HOLDER, Database, DatabaseLoad, Statement

_DATABASE: Final = "database"
# The buffer pool is too small when this many times its size was read, and the data are that much larger.
_TIMES_THE_POOL = 2
_NO_CONNECTIONS = re.compile(r"too many connections|(max_user_connections|Error 1226)", re.IGNORECASE)
_LOCKS = re.compile(r"Lock wait timeout|Deadlock found")
_ARCHIVING = "archiving an experiment"
_ACTIONS = (
    (r"UPDATE (run_details|experiments|jobs)\b.*(StorageState = \? WHERE Experi|JOIN resource_ref)", _ARCHIVING),
    (r"UPDATE experiments SET StorageState", _ARCHIVING),
    (r"INSERT INTO run_details|UPDATE experiments SET LastRunCreatedAtInSec", "creating a run"),
    (r"INSERT INTO resource_references", "creating a run or a schedule"),
    (r"DELETE FROM (run_details|resource_references)", "deleting a run"),
    (r"UPDATE run_details|INSERT INTO tasks", "updating a run"),
)


def slow_statements(case: Case, symptom: Symptom) -> Iterator[Reason]:
    database, load = case.database, case.database_load
    if not (database and load):
        return
    # Without a load, any wait that the samples caught is a long one.
    held = (load.lock_wait_s or 0) >= database_share(case, symptom) > 0 or not case.stage
    if load.lock_waits and (held or any(map(_LOCKS.search, symptom.words))):
        yield _blocked(load)
    elif slow := slow_in_the_database(case, symptom):
        yield from [reason for each in slow if (reason := _scan(case, database, load, each))][:1]
        yield from _small_buffer_pool(case, database, load, slow[0])


def connections(case: Case, symptom: Symptom) -> Iterator[Reason]:
    """Whatever makes calls pile up also uses up the connections, so any other reason comes first."""
    database, load = case.database, case.database_load
    refused = load.refused_connections if load else None
    # The API server doesn't always pass MySQL's message on.
    said = next(filter(None, map(_NO_CONNECTIONS.search, symptom.words)), None)
    if not (said or (refused and symptom.error and symptom.error.error_class == "http 500")):
        return
    what, why = "The database ran out of connections", "The API server opens one for each call in flight."
    if said and said[1]:
        yield Reason(
            _DATABASE, "configured limit", what, f"{why} Raise the account's max_user_connections.", LAST_RESORT
        )
    elif database and load and refused:
        now = database.max_connections
        evidence = [
            f"The database refused {text.plural(refused, 'connection')}, with {load.most_connections} of {now} in use."
        ]
        remedy = setting(case, _DATABASE, {"max_connections": raised(now, 151)}, now)
        yield Reason(
            _DATABASE, "resources", what, f"{why} Raise max_connections (now {now}).", LAST_RESORT, evidence, remedy
        )
    else:
        value = f"now {database.max_connections}" if database else "its value could not be read"
        yield Reason(
            _DATABASE, "resources", what, f"{why} Raise the database's max_connections ({value}).", LAST_RESORT
        )


def cut_rows(case: Case, symptom: Symptom) -> Iterator[Reason]:
    if symptom.part == checks.METRICS or any("Failed to parse task details" in line for line in symptom.words):
        name = "GroupConcatMaxLen"
        yield Reason(
            _DATABASE,
            "configured limit",
            "The database cuts off the metrics and tasks that it joins for a run",
            f"Raise the API server's {present(case, 'api-server', name)}. It is 4194304 as shipped, and 1024 if unset.",
            1.0,
            remedy=setting(case, "api-server", {name: raised(case.number("api-server", name), 4194304)}),
        )


def _blocked(load: DatabaseLoad) -> Reason:
    wait = load.lock_waits[0]
    waiting, blocking = _action(wait.waiting), _action(wait.blocking)
    deadlocks = f", and met {text.plural(load.deadlocks, 'deadlock')}" if load.deadlocks else ""
    return Reason(
        _DATABASE,
        "bug" if blocking else "resources",
        f"In the database, {blocking or 'another session'} blocked {waiting or 'other statements'} with a lock",
        "Archive large experiments when few runs start: KFP updates all their runs in one transaction."
        if blocking == _ARCHIVING
        else "Keep the two apart in time, or end the session that holds the lock: SHOW PROCESSLIST lists it.",
        # KFP's short transactions hold each other up only where something else slows them.
        0.95 if blocking in (None, _ARCHIVING) and wait.blocking not in ("COMMIT", HIDDEN_HOLDER) else 0.5,
        [
            f"Statements waited {text.duration(load.lock_wait_s)} for locks in all{deadlocks}.",
            f"Waiting: {wait.waiting}",
            f"Holding the lock: {wait.blocking}",
        ],
    )


def _scan(case: Case, database: Database, load: DatabaseLoad, statement: Statement) -> Reason | None:
    if not (index := missing_index(database, statement)):
        return None
    table, columns = index.table, ", ".join(index.columns)
    # Its size was read last, and a later stage may have stored more.
    holds = "ended the test at" if database.during(load.stage + 1) else "holds"
    rows = "the whole" if index.step.access == "ALL" else "many rows"
    return Reason(
        _DATABASE,
        "bug",
        f"With no index on {columns}, the database {'sorts' if index.step.sorts else 'scans'} {rows} of {table.name}",
        "Add that index, which is built without blocking writes.",
        0.9,
        [
            statement_line(statement),
            *plan_lines(statement),
            f"The table {holds} {text.size(table.size_bytes)}, and none of its indexes begins with {columns}.",
        ],
        run_sql(case.installation, (f"database/index/{index.name}", None, columns), index.command, index.undo),
    )


def _small_buffer_pool(case: Case, database: Database, load: DatabaseLoad, statement: Statement) -> Iterator[Reason]:
    pool, read, data = database.buffer_pool_bytes, load.disk_read_bytes or 0, load.data_bytes or 0
    if min(read, data) >= _TIMES_THE_POOL * pool:
        more = min(read, data, 16 * pool) // 2**27 * 2**27 or 2**27
        yield Reason(
            _DATABASE,
            "configured limit",
            f"The database's buffer pool of {text.size(pool)} is far smaller than the data that it reads",
            f"If it has the memory, raise innodb_buffer_pool_size (now {pool:,} bytes).",
            0.5,
            [f"With {text.size(data)} stored, it read {text.size(read)} from disk.", statement_line(statement)],
            setting(case, _DATABASE, {"innodb_buffer_pool_size": more}, pool),
        )


def _action(statement: str) -> str | None:
    return next((action for pattern, action in _ACTIONS if re.match(pattern, statement)), None)
