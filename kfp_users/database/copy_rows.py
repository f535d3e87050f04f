"""Copies the rows of one run, many times in each statement, so that their content never leaves the server."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kfp_users.database.connection import DatabaseError, Row
from kfp_users.database.metadata_rows import MetadataIds, conditions, ids_of, lacks_contexts, listed, run_contexts
from kfp_users.database.schema import NAME_THE_METADATA, Schema, column_name, is_text

# The tables whose ids the server counts, and the columns that refer to those ids.
_COUNTED = {
    "Context": ("context_id",),
    "Execution": ("execution_id",),
    "Artifact": ("artifact_id",),
    "Event": ("event_id",),
}
_OWNER = {column: table for table, columns in _COUNTED.items() for column in columns}
# A copy's IDs begin with its own head, and end as the original's do.
HEAD_LENGTH = 18


class Copy(NamedTuple):
    number: int
    # The first half of a UUID.
    head: str
    # Seconds to add to the original's times.
    shift: int


class Original:
    """A run that has ended."""

    def __init__(self, schema: Schema, run_id: str) -> None:
        self.run_id = run_id
        self._schema = schema
        self._connection = connection = schema.connection
        lengths = " + ".join(
            f"IFNULL(LENGTH({column_name(name)}), 0)"
            for name, kind in schema.columns("run_details").items()
            if is_text(kind)
        )
        rows = connection.rows(
            f"SELECT ExperimentUUID, CreatedAtInSec, {lengths} AS size FROM {schema.name('run_details')} "
            "WHERE UUID = %s AND FinishedAtInSec > 0",
            [run_id],
        )
        if not rows:
            raise DatabaseError(f"The database has no ended run {run_id} to copy. Check that it is this server's.")
        self.created_at: int = rows[0]["CreatedAtInSec"]
        self.size: int = rows[0]["size"]
        self._experiment_id = rows[0]["ExperimentUUID"]
        if lacks_contexts(schema, [run_id]):
            raise DatabaseError(f"The metadata schema that was found lacks the run {run_id}. {NAME_THE_METADATA}")
        self._task_levels = _task_levels(schema, run_id)
        self._artifacts = []
        if schema.has_artifacts:
            links = f"SELECT DISTINCT ArtifactID FROM {schema.name('artifact_tasks')} WHERE RunUUID = %s"
            self._artifacts = connection.column(links, [run_id])
        contexts = run_contexts(schema, [run_id])
        self._ids: MetadataIds | None = ids_of(schema, contexts) if contexts else None
        self._counted_rows = {
            table: connection.rows(f"SELECT * FROM {schema.name(table)} WHERE {where} ORDER BY id", values)
            for table, (where, values) in (conditions(self._ids) if self._ids else {}).items()
            if table in _COUNTED
        }
        (self._step,) = connection.column("SELECT @@auto_increment_increment")

    def id_of(self, copy: Copy) -> str:
        return copy.head + self.run_id[HEAD_LENGTH:]

    def copy(self, copies: Sequence[Copy], experiment_id: str, name: str) -> None:
        """Inside a transaction. Each copy is called `name` with its number."""
        self._copy_kfp_rows(copies, experiment_id, name)
        if self._ids:
            self._copy_metadata(copies, self._ids)

    def _copy_kfp_rows(self, copies: Sequence[Copy], experiment_id: str, name: str) -> None:
        def own(column: str) -> str:
            return f"IF(t.{column} <> '', CONCAT(c.head, SUBSTRING(t.{column}, {HEAD_LENGTH + 1})), t.{column})"

        def rehashed(column: str) -> str:
            """KFP finds a row to use again by such a key. No real run's equals the copy's."""
            return f"SHA2(CONCAT(c.head, NULLIF(t.{column}, '')), 256)"

        values = {"from": self._experiment_id, "to": experiment_id, "name": name}
        special = {
            # KFP deletes the Workflow of this name with the run.
            "run_details": {"DisplayName": "CONCAT(%(name)s, c.number)", "Name": "CONCAT(%(name)s, c.number)"},
            "tasks": {
                "UUID": own("UUID"),
                "ParentTaskUUID": own("ParentTaskUUID"),
                "Payload": f"REPLACE({self._renamed('Payload')}, t.UUID, {own('UUID')})",
                # Or KFP's cache would serve real runs from a copy.
                "Fingerprint": "''",
                "LogicalKey": rehashed("LogicalKey"),
            },
            "artifacts": {"UUID": own("UUID"), "URIHash": rehashed("URIHash"), "IdentityKey": rehashed("IdentityKey")},
            "artifact_tasks": {column: own(column) for column in ("UUID", "ArtifactID", "TaskID")},
        }
        # In the order that the foreign keys need.
        parts = [
            ("run_details", "t.UUID IN %(ids)s", [self.run_id]),
            *(("tasks", "t.UUID IN %(ids)s", level) for level in self._task_levels),
            ("run_metrics", "t.RunUUID IN %(ids)s", [self.run_id]),
            ("resource_references", "t.ResourceUUID IN %(ids)s AND t.ResourceType = 'Run'", [self.run_id]),
        ]
        if self._artifacts:
            parts.append(("artifacts", "t.UUID IN %(ids)s", self._artifacts))
            parts.append(("artifact_tasks", "t.RunUUID IN %(ids)s", [self.run_id]))
        for table, where, ids in parts:
            changes = {}
            for column, kind in self._schema.columns(table).items():
                old = f"t.{column_name(column)}"
                if is_text(kind):
                    changes[column] = f"REPLACE({self._renamed(column)}, %(from)s, %(to)s)"
                elif column.endswith(("InSec", "Timestamp")):
                    changes[column] = f"IF({old} > 0, {old} + c.shift, {old})"
            self._insert(table, copies, changes | special.get(table, {}), where, {**values, "ids": listed(ids)})

    def _copy_metadata(self, copies: Sequence[Copy], ids: MetadataIds) -> None:
        old_ids = {table: [row["id"] for row in rows] for table, rows in self._counted_rows.items()}
        firsts: dict[str, int] = {}
        for table in _COUNTED:
            if old_ids[table]:
                firsts[table] = self._insert_counted(table, copies, old_ids, firsts)

        def new_id(table: str, old: str) -> str:
            """An id of another run's row, or of the pipeline's context, stays."""
            if table not in firsts:
                return old
            place = f"FIELD({old}, {', '.join(map(str, old_ids[table]))})"
            return (
                f"IF({place}, {firsts[table]} + (c.place * {len(old_ids[table])} + {place} - 1) * {self._step}, {old})"
            )

        for table, (where, lists) in conditions(ids).items():
            if table not in _COUNTED:
                columns = self._schema.columns(table)
                changes = {column: new_id(_OWNER[column], f"t.{column}") for column in columns if column in _OWNER}
                if "id" in columns:
                    changes["id"] = "NULL"
                if "string_value" in columns:
                    changes["string_value"] = self._renamed("string_value")
                if table == "ExecutionProperty":
                    parent = new_id("Execution", "t.int_value")
                    changes["int_value"] = f"IF(t.name = 'parent_dag_id', {parent}, t.int_value)"
                names = tuple(f"%(list{index})s" for index in range(len(lists)))
                self._insert(table, copies, changes, where % names, {f"list{i}": each for i, each in enumerate(lists)})

    def _insert_counted(
        self, table: str, copies: Sequence[Copy], old_ids: Mapping[str, list[int]], firsts: Mapping[str, int]
    ) -> int:
        """Returns the first new id. The server picks the ids, so they never collide with those of a real run."""

        def changed(row: Row, column: str, place: int, copy: Copy) -> object:
            value, owner = row[column], _OWNER.get(column, "")
            if value in old_ids.get(owner, ()):
                return firsts[owner] + (place * len(old_ids[owner]) + old_ids[owner].index(value)) * self._step
            if column.endswith("_since_epoch") and value:
                return value + copy.shift * 1000
            if column in ("name", "external_id") and value and self.run_id not in value:
                # These are unique.
                return f"{self.id_of(copy)}/{value}"[:255]
            return value.replace(self.run_id, self.id_of(copy)) if isinstance(value, str) else value

        columns, name = [each for each in self._schema.columns(table) if each != "id"], self._schema.name(table)
        rows = [
            tuple(changed(row, column, place, copy) for column in columns)
            for place, copy in enumerate(copies)
            for row in self._counted_rows[table]
        ]
        names = ", ".join(map(column_name, columns))
        self._connection.execute(f"INSERT INTO {name} ({names}) VALUES {', '.join(['%s'] * len(rows))}", rows)
        first: int = self._connection.column("SELECT LAST_INSERT_ID()")[0]
        # InnoDB reserves one statement's ids together. Every other row of the copy relies on that.
        stamp = next(index for index, column in enumerate(columns) if column.endswith("_since_epoch"))
        expected = tuple(range(first, first + len(rows) * self._step, self._step))
        stored = self._connection.column(f"SELECT {columns[stamp]} FROM {name} WHERE id IN %s ORDER BY id", [expected])
        if stored != [row[stamp] for row in rows]:
            raise DatabaseError(f"The database gave the copies in {table} ids with gaps. Leave out `copy`.")
        return first

    def _renamed(self, column: str) -> str:
        return f"REPLACE(t.{column_name(column)}, %(run)s, CONCAT(c.head, %(tail)s))"

    def _insert(
        self, table: str, copies: Sequence[Copy], changes: Mapping[str, str], where: str, values: Mapping[str, object]
    ) -> None:
        # ASCII goes with any column's collation.
        each = " UNION ALL ".join(
            f"SELECT {place} AS place, {copy.number} AS number, _ascii %(head{place})s AS head, {copy.shift} AS shift"
            for place, copy in enumerate(copies)
        )
        columns, name = self._schema.columns(table), self._schema.name(table)
        selected = ", ".join(changes.get(column, f"t.{column_name(column)}") for column in columns)
        self._connection.execute(
            f"INSERT INTO {name} ({', '.join(map(column_name, columns))}) "
            f"SELECT {selected} FROM ({each}) c STRAIGHT_JOIN {name} t WHERE {where}",
            {f"head{place}": copy.head for place, copy in enumerate(copies)}
            | {"run": self.run_id, "tail": self.run_id[HEAD_LENGTH:], **values},
        )


def _task_levels(schema: Schema, run_id: str) -> list[list[str]]:
    """The run's tasks, each in a later list than its parent."""
    parent = "ParentTaskUUID" if "ParentTaskUUID" in schema.columns("tasks") else "NULL"
    statement = f"SELECT UUID, {parent} AS parent FROM {schema.name('tasks')} WHERE RunUUID = %s"
    parents = {row["UUID"]: row["parent"] for row in schema.connection.rows(statement, [run_id])}
    levels = []
    while parents:
        levels.append([task for task in parents if parents[task] not in parents] or list(parents))
        for task in levels[-1]:
            del parents[task]
    return levels
