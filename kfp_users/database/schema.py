"""The tables that hold a run, as the server describes them. Nothing is written to a schema that isn't understood."""

from collections.abc import Mapping

from kfp_users.database.connection import VARIABLE, Connection, DatabaseError, quoted
from kfp_users.database.reading import read_tables
from kfp_users.results.database import Table

# The columns that copying and removing rely on. Any others are copied as they are.
KFP_TABLES = {
    "run_details": ("UUID", "ExperimentUUID", "DisplayName", "Name", "CreatedAtInSec", "FinishedAtInSec"),
    "tasks": ("UUID", "RunUUID"),
    "run_metrics": ("RunUUID",),
    "resource_references": ("ResourceUUID", "ResourceType"),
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
_KEYS_OF_RUNS = {"RunUUID", "run_id", "context_id", "execution_id", "artifact_id", "event_id"}


class Schema:
    def __init__(self, connection: Connection) -> None:
        """Raises DatabaseError."""
        address, tables = connection.address, read_tables(connection)
        self.connection = connection
        kfp, metadata = (
            {table.name: table for table in tables if table.schema == schema}
            for schema in (address.kfp_schema, address.metadata_schema)
        )
        _check(address.kfp_schema, kfp, KFP_TABLES)
        if metadata:
            _check(address.metadata_schema, metadata, METADATA_TABLES | {"Type": ("id", "name")})
        self.has_metadata = bool(metadata)
        self._tables = kfp | metadata

    def name(self, table: str) -> str:
        """For a statement that takes values."""
        return quoted(self._tables[table].schema, table).replace("%", "%%")

    def columns(self, table: str) -> dict[str, str]:
        return self._tables[table].columns

    def check_writable(self) -> None:
        """With statements that change no row, so that nothing is added that could not be removed."""
        if not self.has_metadata and (schema := self.connection.address.metadata_schema) != "none":
            raise DatabaseError(
                f"The database has no schema {schema} that this account can see. Grant the rights on it, or name the "
                f"metadata schema in {VARIABLE} with ?metadata-schema=NAME, or =none if it is on another server."
            )
        for table in (*KFP_TABLES, *(METADATA_TABLES if self.has_metadata else ())):
            name = self.name(table)
            self.connection.execute(f"INSERT INTO {name} SELECT * FROM {name} WHERE FALSE", ())
            self.connection.execute(f"DELETE FROM {name} WHERE FALSE", ())


def column_name(column: str) -> str:
    """For a statement that takes values."""
    return quoted(column).replace("%", "%%")


def is_text(column_type: str) -> bool:
    return column_type.endswith(("char", "text"))


def _check(schema: str, found: Mapping[str, Table], known: Mapping[str, tuple[str, ...]]) -> None:
    lacking = [name for name in known if name not in found]
    lacking += [
        f"{name}.{each}" for name in known for each in known[name] if name in found and each not in found[name].columns
    ]
    if lacking:
        raise DatabaseError(
            f"The schema {schema} isn't one that kfp-load understands, or the account can't see all of it: it lacks "
            f"{', '.join(lacking)}. Check the schema's name and the account's rights."
        )
    if unknown := [
        name for name in found if name not in KFP_TABLES | METADATA_TABLES and _KEYS_OF_RUNS & set(found[name].columns)
    ]:
        raise DatabaseError(
            f"The schema {schema} isn't one that kfp-load understands: runs also have rows in {', '.join(unknown)}. "
            "Leave out `copy` and --allow-database-writes."
        )
