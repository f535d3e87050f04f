"""Reads the dsl.Metrics of a run as KFP's UI does, and checks them against what the built-in `metrics` writes."""

from collections.abc import Mapping

from kfp_users.api.metadata import MetadataStore
from kfp_users.api.paging import every
from kfp_users.api.v2 import KfpV2


def from_metadata_store(store: MetadataStore, run_id: str, *, whole_page: bool) -> dict[str, float]:
    """A page also loads the executions and their events, to draw the graph."""
    if (context := store.run_context(run_id)) is None:
        return {}
    executions = store.executions(context) if whole_page else []
    values = store.numbers_of_artifacts(context)
    if whole_page:
        store.count_events(executions)
    return values


def from_tasks(kfp: KfpV2, run_id: str) -> dict[str, float]:
    """On the KFP line without a metadata store."""
    return {
        metric.name: float(metric.number_value)
        for task in every(kfp.list_tasks, run_id, sort_by="create_time asc")
        for output in task.outputs.artifacts
        for metric in output.artifacts
    }


def violation(run_id: str, written: Mapping[str, float], read: Mapping[str, float]) -> str | None:
    for name, value in written.items():
        if name not in read:
            return f"run {run_id} wrote {name}, which did not come back"
        if read[name] != value:
            return f"run {run_id} wrote {name} = {value}, and {read[name]} came back"
    return None
