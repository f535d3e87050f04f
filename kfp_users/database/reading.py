"""The queries with which the database is observed. They only read, and return no value of a row or a statement."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kfp_users.database.connection import METADATA_SCHEMA, Connection, DatabaseError, Row, Values, quoted
from kfp_users.database.dialect import PERFORMANCE
from kfp_users.database.sql_text import to_explain, without_values
from kfp_users.results.database import Database, PlanStep, Table

_PICOSECONDS = 1e12
_LONGEST_STATEMENT = 16_384
_TABLE_LOCK = re.compile(r"Waiting for .*(metadata|global read|commit|backup) lock")
_STATUS = ("Threads_connected", "Innodb_data_read", "Innodb_row_lock_time", "Innodb_row_lock_current_waits")


class Totals(NamedTuple):
    """Of one digest, since the server started."""

    text: str
    calls: int
    seconds: float


class Running(NamedTuple):
    schema: str
    # Empty for a prepared statement, as KFP sends whenever it has values, and without the performance schema.
    digest: str
    text: str
    waits_for_table: bool = False


class Blocker(NamedTuple):
    connection: int
    # Its latest statement, unless that was a prepared one.
    text: str


def holds_experiments(connection: Connection, ids: Sequence[str]) -> bool:
    """Whether the database has all these experiments, which shows that it is the server's."""
    table = quoted(connection.address.kfp_schema, "experiments").replace("%", "%%")
    try:
        found = connection.column(f"SELECT UUID FROM {table} WHERE UUID IN %s", [tuple(ids) or ("",)])
    except DatabaseError as error:
        if error.code in (1049, 1146):
            return False
        raise
    return bool(ids) and set(found) == set(ids)


def find_schemas(connection: Connection) -> tuple[str, ...]:
    """KFP's, and then the metadata store's, unless there is none. The two may be the same."""
    address = connection.address
    (folds_case,) = connection.column("SELECT @@lower_case_table_names = 1")
    kfp, named = (name.lower() if folds_case else name for name in (address.kfp_schema, address.metadata_schema or ""))
    if named:
        return (kfp,) if named == "none" else (kfp, named)
    rows = connection.rows(
        "SELECT table_schema AS s, LOWER(table_name) AS t FROM information_schema.tables "
        "WHERE LOWER(table_name) IN ('contextproperty', 'run_details', 'artifact_tasks')"
    )
    stores, kfps, without_store = (
        {row["s"] for row in rows if row["t"] == table}
        for table in ("contextproperty", "run_details", "artifact_tasks")
    )
    if usual := [name for name in (kfp, METADATA_SCHEMA) if name in stores]:
        return kfp, usual[0]
    if kfp in without_store:
        return (kfp,)
    # Beside another KFP's tables, it is that one's. The usual name stands for a schema that is hidden or in doubt.
    others = stores - kfps
    return kfp, (others.pop() if len(others) == 1 else METADATA_SCHEMA)


def read_tables(connection: Connection, schemas: tuple[str, ...]) -> list[Table]:
    """As far as the account may see them, the largest first."""

    def rows(columns: str, view: str, order: str) -> list[Row]:
        return connection.rows(
            f"SELECT table_schema AS s, table_name AS t, {columns} FROM information_schema.{view} "
            f"WHERE table_schema IN %s ORDER BY {order}",
            [schemas],
        )

    tables = {
        (row["s"], row["t"]): Table(
            schema=row["s"], name=row["t"], rows=row["n"] or 0, size_bytes=int(row["size"] or 0)
        )
        for row in rows("table_rows AS n, data_length + index_length AS size", "tables", "size DESC, t")
    }
    for row in rows("column_name AS name, data_type AS type, extra AS extra", "columns", "ordinal_position"):
        # The key that Azure's MySQL adds to a table without one is the server's to fill.
        if (table := tables.get((row["s"], row["t"]))) and not re.search("auto_increment.*INVISIBLE", row["extra"]):
            table.columns[row["name"]] = row["type"]
    for row in rows("index_name AS i, column_name AS name", "statistics", "seq_in_index"):
        if table := tables.get((row["s"], row["t"])):
            table.indexes.setdefault(row["i"], []).append(row["name"] or "")
    return list(tables.values())


class Reader:
    """A query that the account has no right to gives None, and the right is added to `missing`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.missing: set[str] = set()
        self._schemas = find_schemas(connection)
        self._instrumented = bool(connection.column("SELECT @@performance_schema")[0])

    def describe(self) -> Database:
        (row,) = self.connection.rows("SELECT @@max_connections AS c, @@innodb_buffer_pool_size AS b")
        return Database(
            version=self.connection.version,
            max_connections=row["c"],
            buffer_pool_bytes=row["b"],
            performance_schema=self._instrumented,
            tables=self.tables(),
        )

    def tables(self) -> list[Table]:
        tables = read_tables(self.connection, self._schemas)
        for schema in set(self._schemas) - {table.schema for table in tables}:
            # A schema is hidden from an account without rights.
            try:
                self.connection.rows(f"SHOW TABLES FROM {quoted(schema)}")
            except DatabaseError as error:
                if error.denied:
                    self.missing.add(f"SELECT ON {quoted(schema)}.*")
        return tables

    def bytes_of_a_run(self, tables: Sequence[Table], run_ids: Sequence[str]) -> int | None:
        """The mean size of the values in their rows. The tables' own sizes move only in whole pages."""
        total = 0
        for name, key in (("run_details", "UUID"), ("tasks", "RunUUID")):
            table = next((each for each in tables if (each.schema, each.name) == (self._schemas[0], name)), None)
            if not (table and run_ids and key in table.columns):
                return None
            size = " + ".join(f"COALESCE(LENGTH({quoted(column)}), 0)" for column in table.columns)
            select = f"SELECT SUM({size}) FROM {quoted(table.schema, name)}".replace("%", "%%")
            total += int(self.connection.column(f"{select} WHERE {key} IN %s", [tuple(run_ids)])[0] or 0)
        return total // len(run_ids) or None

    def status(self) -> dict[str, int]:
        names = (*_STATUS, *self.connection.dialect.refusals)
        rows = self.connection.rows("SHOW GLOBAL STATUS WHERE variable_name IN %s", [names])
        return {row["Variable_name"]: int(row["Value"]) for row in rows}

    def deadlocks(self) -> int | None:
        rows = self._rows(*self.connection.dialect.deadlocks)
        return int(rows[0]["Value"]) if rows else None

    def between_statements(self) -> float | None:
        """Seconds since the server started. Statements outside of transactions make it less than it was."""
        # Only MySQL 8 times transactions by default.
        total = "(SELECT NULLIF(SUM(sum_timer_wait), 0) FROM performance_schema.events_{}_summary_global_by_event_name)"
        rows = self._rows(PERFORMANCE, f"SELECT {total.format('transactions')} - {total.format('statements')} AS time")
        return None if not rows or rows[0]["time"] is None else float(rows[0]["time"]) / _PICOSECONDS

    def digests(self) -> dict[tuple[str, str], Totals]:
        rows = self._rows(
            PERFORMANCE,
            "SELECT schema_name AS s, digest AS d, digest_text AS text, count_star AS n, sum_timer_wait AS time "
            "FROM performance_schema.events_statements_summary_by_digest WHERE schema_name IN %s",
            [self._schemas],
        )
        return {(row["s"], row["d"]): Totals(row["text"], row["n"], row["time"] / _PICOSECONDS) for row in rows or ()}

    def running(self) -> dict[int, Running]:
        """By connection. Only this list has prepared statements, and the whole of long ones."""
        rows = self.connection.rows(
            "SELECT id AS id, db AS s, LEFT(info, %s) AS text, state AS state FROM information_schema.processlist "
            "WHERE db IN %s AND info IS NOT NULL AND id <> CONNECTION_ID() ORDER BY time DESC LIMIT 200",
            (_LONGEST_STATEMENT, self._schemas),
        )
        if not rows:
            return {}
        current = self._rows(
            PERFORMANCE,
            "SELECT processlist_id AS id, digest AS d, LEFT(sql_text, 60) AS start FROM performance_schema.threads "
            "JOIN performance_schema.events_statements_current USING (thread_id) WHERE processlist_id IN %s",
            [tuple(row["id"] for row in rows)],
        )
        # A connection may have gone on to its next statement between the two queries.
        starts = {row["id"]: row["text"][:60] for row in rows}
        digests = {row["id"]: row["d"] or "" for row in current or () if row["start"] == starts[row["id"]]}
        return {
            row["id"]: Running(
                row["s"],
                digests.get(row["id"], ""),
                without_values(row["text"]),
                bool(_TABLE_LOCK.match(row["state"] or "")),
            )
            for row in rows
        }

    def lock_waits(self) -> dict[int, Blocker] | None:
        """By the connection that waits."""
        rows = self._rows(*self.connection.dialect.row_lock_waits)
        return None if rows is None else {row["waiting"]: Blocker(row["blocking"], row["text"] or "") for row in rows}

    def table_lock_waits(self) -> dict[int, Blocker]:
        """For locks on a whole table or server, such as a backup or a change of the schema takes."""
        rows = self._rows(
            PERFORMANCE,
            "SELECT w.processlist_id AS waiting, b.processlist_id AS blocking, s.digest_text AS text, "
            "held.lock_type AS kind, COALESCE(held.object_name, 'the whole server') AS name "
            "FROM performance_schema.metadata_locks wanted JOIN performance_schema.metadata_locks held "
            "ON held.object_type = wanted.object_type AND held.object_schema <=> wanted.object_schema "
            "AND held.object_name <=> wanted.object_name AND held.owner_thread_id <> wanted.owner_thread_id "
            "JOIN performance_schema.threads w ON w.thread_id = wanted.owner_thread_id "
            "JOIN performance_schema.threads b ON b.thread_id = held.owner_thread_id "
            "LEFT JOIN performance_schema.events_statements_current s ON s.thread_id = held.owner_thread_id "
            "WHERE wanted.lock_status = 'PENDING' AND held.lock_status = 'GRANTED' "
            # Ordinary reads and writes hold these, and block only a stronger lock that waits.
            "ORDER BY held.lock_type IN ('SHARED_READ', 'SHARED_WRITE', 'INTENTION_EXCLUSIVE') LIMIT 200",
        )
        return {
            row["waiting"]: Blocker(
                row["blocking"], f"a {row['kind']} lock on {row['name']}, last used for: {row['text'] or 'not known'}"
            )
            for row in reversed(rows or ())
        }

    def plan(self, schema: str, text: str) -> list[PlanStep] | None:
        if (statement := to_explain(text)) is None:
            return None
        try:
            self.connection.execute(f"USE {quoted(schema)}")
            try:
                rows = self.connection.rows(f"EXPLAIN FORMAT=TRADITIONAL {statement}")
            finally:
                # Or our own queries would count among that schema's.
                self.connection.execute("USE information_schema")
        except DatabaseError as error:
            if error.lost:
                raise
            return None
        return [
            PlanStep(
                table=row["table"],
                access=row["type"] or "",
                index=row["key"],
                rows=int(row["rows"] or 0),
                sorts="filesort" in (row["Extra"] or ""),
            )
            for row in rows
            # Derived tables have names in angle brackets.
            if row["table"] and not row["table"].startswith("<")
        ]

    def _rows(self, right: str | None, statement: str, values: Values = None) -> list[Row] | None:
        if right in self.missing or (right == PERFORMANCE and not self._instrumented):
            return None
        try:
            return self.connection.rows(statement, values)
        except DatabaseError as error:
            if error.denied and right:
                self.missing.add(right)
            elif error.code != 1146:  # Older servers lack some of the tables.
                raise
            return None
