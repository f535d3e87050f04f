"""The tables that hold a run, as the server describes them. Nothing is written to a schema that isn't understood."""

from collections.abc import Mapping

from kfp_users.database.connection import VARIABLE, Connection, DatabaseError, quoted
from kfp_users.database.reading import find_schemas, read_tables
from kfp_users.results.database import Table

# The columns that copying and removing rely on. Any others are copied as they are.
KFP_TABLES = {
    "run_details": ("UUID", "ExperimentUUID", "DisplayName", "Name", "CreatedAtInSec", "FinishedAtInSec"),
    "tasks": ("UUID", "RunUUID"),
    "run_metrics": ("RunUUID",),
    "resource_references": ("ResourceUUID", "ResourceType"),
}
# What KFP has in place of a metadata store.
ARTIFACT_TABLES = {
    "artifacts": ("UUID", "URI", "CreatedAtInSec"),
    "artifact_tasks": ("UUID", "ArtifactID", "TaskID", "RunUUID"),
}
METADATA_TABLES = {
    "Context": ("id", "type_id", "name", "create_time_since_epoch"),
    "Execution": ("id",),
    "Artifact": ("id", "create_time_since_epoch"),
    "Event": ("id", "artifact_id", "execution_id"),
    "ContextProperty": ("context_id", "name", "string_value"),
    "ExecutionProperty": ("execution_id", "name", "is_custom_property", "int_value", "string_value"),
    "ArtifactProperty": ("artifact_id",),
    "ParentContext": ("context_id", "parent_context_id"),
    "Association": ("context_id", "execution_id"),
    "Attribution": ("context_id", "artifact_id"),
    "EventPath": ("event_id",),
}
_KEYS_OF_RUNS = {"RunUUID", "TaskID", "ArtifactID", "run_id", "context_id", "execution_id", "artifact_id", "event_id"}
_KNOWN = {name.lower() for name in KFP_TABLES | ARTIFACT_TABLES | METADATA_TABLES}
NAME_THE_METADATA = (
    f"Grant the rights on the metadata store's schema, or name it in {VARIABLE} with ?metadata-schema=NAME, "
    "or =none if it is on another server."
)


class Schema:
    """Tables are looked up in lower case, in which some servers store their names."""

    def __init__(self, connection: Connection) -> None:
        """Raises DatabaseError."""
        self.connection = connection
        self._schemas = schemas = find_schemas(connection)
        tables = read_tables(connection, schemas)
        kfp, metadata = (
            {table.name.lower(): table for table in tables if table.schema in names}
            for names in (schemas[:1], schemas[1:])
        )
        self.has_artifacts, self.has_metadata = "artifact_tasks" in kfp, bool(metadata)
        self._used = KFP_TABLES | (ARTIFACT_TABLES if self.has_artifacts else {})
        _check(schemas[0], kfp, self._used)
        self._tables = {name.lower(): kfp[name.lower()] for name in self._used}
        if metadata:
            needed = METADATA_TABLES | {"Type": ("id", "name")}
            _check(schemas[1], metadata, needed)
            self._tables |= {name.lower(): metadata[name.lower()] for name in needed}
            self._used |= METADATA_TABLES
        # KFP applies RUNS_RETENTION_TIME only once an administrator has made this index.
        self.expires_runs = "idx_run_gc_lifecycle" in kfp["run_details"].indexes

    def name(self, table: str) -> str:
        """For a statement that takes values."""
        found = self._tables[table.lower()]
        return quoted(found.schema, found.name).replace("%", "%%")

    def columns(self, table: str) -> dict[str, str]:
        return self._tables[table.lower()].columns

    def check_writable(self) -> None:
        """With statements that change no row, so that nothing is added that could not be removed."""
        if self._schemas[1:] and not self.has_metadata:
            raise DatabaseError(
                f"The database has no schema {self._schemas[1]} that this account can see. {NAME_THE_METADATA}"
            )
        for name in map(self.name, self._used):
            self.connection.execute(f"INSERT INTO {name} SELECT * FROM {name} WHERE FALSE", ())
            self.connection.execute(f"DELETE FROM {name} WHERE FALSE", ())


def column_name(column: str) -> str:
    """For a statement that takes values."""
    return quoted(column).replace("%", "%%")


def is_text(column_type: str) -> bool:
    return column_type.endswith(("char", "text", "json"))


def _check(schema: str, found: Mapping[str, Table], known: Mapping[str, tuple[str, ...]]) -> None:
    lacking = [name for name in known if name.lower() not in found]
    for name, columns in known.items():
        if table := found.get(name.lower()):
            lacking += [f"{name}.{each}" for each in columns if each not in table.columns]
    if lacking:
        raise DatabaseError(
            f"The schema {schema} isn't one that kfp-load understands, or the account can't see all of it: it lacks "
            f"{', '.join(lacking)}. Check the schema's name and the account's rights."
        )
    if unknown := [each.name for name, each in found.items() if name not in _KNOWN and _KEYS_OF_RUNS & {*each.columns}]:
        raise DatabaseError(
            f"The schema {schema} isn't one that kfp-load understands: runs also have rows in {', '.join(unknown)}. "
            "Leave out `copy` and --allow-database-writes."
        )
