"""The artifacts of a KFP without a metadata store. Deleting a run deletes its links to them, and leaves them."""

from collections.abc import Collection

from kfp_users.batches import batches
from kfp_users.database.metadata_rows import listed
from kfp_users.database.schema import Schema

_AT_ONCE = 1000


def made_by(schema: Schema, run_ids: Collection[str]) -> dict[str, str | None]:
    """The folder of the run's files, by artifact. Without those that are older than the run, which only used them."""
    rows = schema.connection.rows(
        f"SELECT a.UUID AS id, a.URI AS uri FROM {schema.name('run_details')} r "
        f"STRAIGHT_JOIN {schema.name('artifact_tasks')} l ON l.RunUUID = r.UUID "
        f"STRAIGHT_JOIN {schema.name('artifacts')} a ON a.UUID = l.ArtifactID "
        "WHERE r.UUID IN %s AND a.CreatedAtInSec >= r.CreatedAtInSec",
        [listed(run_ids)],
    )
    return {row["id"]: folder_of(row["uri"] or "", run_ids) for row in rows}


def unlinked_since(schema: Schema, time: float) -> dict[str, str]:
    """The URIs of the artifacts whose runs have been deleted."""
    rows = schema.connection.rows(
        f"SELECT UUID, URI FROM {schema.name('artifacts')} WHERE CreatedAtInSec >= %s AND {_unused(schema)}",
        [int(time), ("",)],
    )
    return {row["UUID"]: row["URI"] or "" for row in rows}


def folder_of(uri: str, run_ids: Collection[str]) -> str | None:
    parts = uri.split("/")
    return next(("/".join(parts[: place + 1]) for place, part in enumerate(parts) if part in run_ids), None)


def remove(schema: Schema, ids: Collection[str], run_ids: Collection[str] = ()) -> int:
    """Those that no run but these uses, with their links. Returns how many went."""
    statement = f"DELETE FROM {schema.name('artifacts')} WHERE UUID IN %s AND {_unused(schema)}"
    return sum(schema.connection.execute(statement, [some, ("", *run_ids)]) for some in batches(sorted(ids), _AT_ONCE))


def count(schema: Schema, ids: Collection[str]) -> int:
    statement = f"SELECT COUNT(*) FROM {schema.name('artifacts')} WHERE UUID IN %s"
    return sum(schema.connection.column(statement, [some])[0] for some in batches(sorted(ids), _AT_ONCE))


def _unused(schema: Schema) -> str:
    """Takes the runs that don't count. As a scalar, the subquery is never turned into a scan of all links."""
    return (
        f"(SELECT 1 FROM {schema.name('artifact_tasks')} l WHERE l.ArtifactID = {schema.name('artifacts')}.UUID "
        "AND l.RunUUID NOT IN %s LIMIT 1) IS NULL"
    )
