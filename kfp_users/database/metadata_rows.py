"""The rows that runs have in the metadata store: finding, counting and removing them."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from kfp_users.database.schema import Schema


class MetadataIds(NamedTuple):
    contexts: list[int]
    # The pipelines' contexts, which all their runs share.
    parents: list[int]
    executions: list[int]
    artifacts: list[int]
    events: list[int]


def listed(values: Collection[object]) -> tuple[object, ...]:
    """For `IN %s`, which can't be empty."""
    return tuple(values) or (None,)


def run_context_types(schema: Schema) -> list[int]:
    if not schema.has_metadata:
        return []
    return schema.connection.column(f"SELECT id FROM {schema.name('Type')} WHERE name = 'system.PipelineRun'", ())


def run_contexts(schema: Schema, run_ids: Sequence[str]) -> list[int]:
    # Joined to the type, the contexts would all be scanned.
    if not (types := run_context_types(schema)):
        return []
    statement = f"SELECT id FROM {schema.name('Context')} WHERE type_id IN %s AND name IN %s"
    return schema.connection.column(statement, [types, listed(run_ids)])


def lacks_contexts(schema: Schema, run_ids: Sequence[str]) -> bool:
    """Whether none of these stored runs has metadata in the schema, although one must have some."""
    if schema.has_artifacts or not schema.has_metadata or run_contexts(schema, run_ids):
        return False
    if not {"State", "PipelineSpecManifest"} <= set(schema.columns("run_details")):
        return False
    return bool(
        schema.connection.column(
            f"SELECT 1 FROM {schema.name('run_details')} "
            "WHERE UUID IN %s AND State = 'SUCCEEDED' AND PipelineSpecManifest <> '' LIMIT 1",
            [listed(run_ids)],
        )
    )


def ids_of(schema: Schema, contexts: list[int]) -> MetadataIds:
    def ids(column: str, table: str, key: str, keys: list[int]) -> list[int]:
        statement = f"SELECT DISTINCT {column} FROM {schema.name(table)} WHERE {key} IN %s ORDER BY 1"
        return schema.connection.column(statement, [listed(keys)])

    executions = ids("execution_id", "Association", "context_id", contexts)
    return MetadataIds(
        contexts,
        ids("parent_context_id", "ParentContext", "context_id", contexts),
        executions,
        ids("artifact_id", "Attribution", "context_id", contexts),
        ids("id", "Event", "execution_id", executions),
    )


def conditions(ids: MetadataIds) -> dict[str, tuple[str, list[tuple[object, ...]]]]:
    """By table, the condition that picks those rows through an index, and its values."""
    contexts, executions, artifacts, events = map(listed, (ids.contexts, ids.executions, ids.artifacts, ids.events))
    parents = listed(ids.parents)
    return {
        "Context": ("id IN %s", [contexts]),
        "Execution": ("id IN %s", [executions]),
        "Artifact": ("id IN %s", [artifacts]),
        "Event": ("id IN %s", [events]),
        "ContextProperty": ("context_id IN %s", [contexts]),
        "ExecutionProperty": ("execution_id IN %s", [executions]),
        "ArtifactProperty": ("artifact_id IN %s", [artifacts]),
        "ParentContext": ("context_id IN %s", [contexts]),
        "Association": ("context_id IN %s OR context_id IN %s AND execution_id IN %s", [contexts, parents, executions]),
        "Attribution": ("context_id IN %s OR context_id IN %s AND artifact_id IN %s", [contexts, parents, artifacts]),
        "EventPath": ("event_id IN %s", [events]),
    }


def count_rows(schema: Schema, contexts: list[int]) -> int:
    if not contexts:
        return 0
    return sum(
        schema.connection.column(f"SELECT COUNT(*) FROM {schema.name(table)} WHERE {where}", values)[0]
        for table, (where, values) in conditions(ids_of(schema, contexts)).items()
    )


def object_prefixes(schema: Schema, contexts: list[int]) -> list[str]:
    if not contexts:
        return []
    return schema.connection.column(
        f"SELECT string_value FROM {schema.name('ContextProperty')} "
        "WHERE context_id IN %s AND name = 'pipeline_root' AND string_value <> ''",
        [listed(contexts)],
    )


def remove_rows(schema: Schema, contexts: list[int], *, copies: bool = False) -> int:
    """Inside a transaction. A run whose work another run has used keeps all its rows. Returns how many went."""
    # A copy has its own row even for an artifact that its original only used.
    find = ids_of if copies else _own_ids
    while contexts and (needed := _needed_by_others(schema, ids := find(schema, contexts))):
        contexts = [context for context in contexts if context not in needed]
    if not contexts:
        return 0
    return sum(
        schema.connection.execute(f"DELETE FROM {schema.name(table)} WHERE {where}", values)
        for table, (where, values) in conditions(ids).items()
    )


def _own_ids(schema: Schema, contexts: list[int]) -> MetadataIds:
    """Without the artifacts that these runs only used: those that are older, or that another run had first."""
    ids = ids_of(schema, contexts)
    rows = schema.connection.rows(
        f"SELECT a.id, (SELECT MIN(id) FROM {schema.name('Event')} WHERE artifact_id = a.id) AS first_event "
        f"FROM {schema.name('Attribution')} n STRAIGHT_JOIN {schema.name('Artifact')} a ON a.id = n.artifact_id "
        f"STRAIGHT_JOIN {schema.name('Context')} c ON c.id = n.context_id "
        "WHERE n.context_id IN %s AND a.create_time_since_epoch >= c.create_time_since_epoch",
        [listed(contexts)],
    )
    events = {None, *ids.events}
    return ids._replace(artifacts=sorted({row["id"] for row in rows if row["first_event"] in events}))


def _needed_by_others(schema: Schema, ids: MetadataIds) -> set[int]:
    contexts, ours, column = listed(ids.contexts), set(ids.executions), schema.connection.column

    def of_others(statement: str, values: Collection[object]) -> list[Any]:
        """Filtered here: with NOT IN beside IN, MySQL plans a range for each pair of values."""
        rows = schema.connection.rows(statement, [listed(values)])
        return [row["value"] for row in rows if row["execution_id"] not in ours]

    used = of_others(
        f"SELECT artifact_id AS value, execution_id FROM {schema.name('Event')} WHERE artifact_id IN %s", ids.artifacts
    )
    cached = of_others(
        f"SELECT string_value AS value, execution_id FROM {schema.name('ExecutionProperty')} "
        "WHERE name = 'cached_execution_id' AND is_custom_property = 1 AND string_value IN %s",
        [str(each) for each in ids.executions],
    )
    if not (used or cached):
        return set()
    return set(
        column(
            f"SELECT context_id FROM {schema.name('Attribution')} WHERE context_id IN %s AND artifact_id IN %s UNION "
            f"SELECT context_id FROM {schema.name('Association')} WHERE context_id IN %s AND execution_id IN %s",
            [contexts, listed(used), contexts, listed([int(each) for each in cached])],
        )
    )
