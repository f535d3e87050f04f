"""The bodies of v2beta1's requests and replies."""

import functools
import zlib
from typing import Any

import msgspec

from kfp_users.sim.cluster import Execution
from kfp_users.sim.model import Experiment, Order, Pipeline, RecurringRun, Run, Version, Work
from kfp_users.sim.nodes import ArgoNode, argo_nodes
from kfp_users.sim.specs import Spec
from kfp_users.sim.status import stamp
from kfp_users.sim.store import Store
from kfp_users.sim.wire import Json, Message, RuntimeConfig, TriggerBody, present, show_trigger

_NEVER = "0001-01-01T00:00:00Z"


class NamedBody(Message):
    """An experiment, or a pipeline without versions."""

    name: str = ""
    display_name: str = ""
    description: str = ""
    namespace: str = ""


class VersionReference(Message):
    pipeline_id: str = ""
    pipeline_version_id: str = ""


class RunBody(Message):
    display_name: str = ""
    description: str = ""
    experiment_id: str = ""
    pipeline_version_id: str = ""
    pipeline_version_reference: VersionReference = msgspec.field(default_factory=VersionReference)
    pipeline_spec: Json | None = None
    runtime_config: RuntimeConfig = msgspec.field(default_factory=RuntimeConfig)
    service_account: str = ""


class RecurringRunBody(RunBody):
    namespace: str = ""
    max_concurrency: int | str = 0
    mode: str = ""
    no_catchup: bool = False
    trigger: TriggerBody | None = None


def read_order(store: Store, body: RunBody) -> Order:
    return Order(
        name=body.display_name,
        description=body.description,
        experiment_id=body.experiment_id,
        pipeline_id=body.pipeline_version_reference.pipeline_id,
        version_id=body.pipeline_version_reference.pipeline_version_id,
        spec=store.parse_spec(msgspec.json.encode(body.pipeline_spec)) if body.pipeline_spec else None,
        parameters=body.runtime_config.parameters,
        service_account=body.service_account,
    )


def experiment(store: Store, row: Experiment) -> Json:
    return present(
        experiment_id=row.id,
        display_name=row.name,
        description=row.description,
        created_at=stamp(row.created_at),
        namespace=row.namespace,
        storage_state=row.storage_state,
        last_run_created_at=stamp(row.last_run_created_at),
    )


def pipeline(store: Store, row: Pipeline) -> Json:
    return present(pipeline_id=row.id, **_named(row), namespace=row.namespace)


def version(store: Store, row: Version) -> Json:
    return present(
        pipeline_id=row.pipeline_id, pipeline_version_id=row.id, **_named(row), pipeline_spec=_spec(row.spec)
    )


def run(store: Store, row: Run) -> Json:
    details = None
    if store.settings.flavour != "next":
        details = (_final_details if row.finished_at else _details)(row, row.execution, store.reported_until(row))
    return present(
        experiment_id=row.experiment_id,
        run_id=row.id,
        display_name=row.name,
        storage_state=row.storage_state,
        description=row.description,
        **_work(row.work),
        created_at=stamp(row.created_at),
        scheduled_at=stamp(row.scheduled_at),
        finished_at=stamp(row.finished_at),
        state=row.state,
        run_details=details,
        recurring_run_id=row.recurring_run_id,
        state_history=[{"update_time": stamp(time), "state": state} for state, time in row.history],
    )


def recurring_run(store: Store, row: RecurringRun) -> Json:
    return present(
        recurring_run_id=row.id,
        display_name=row.name,
        description=row.description,
        **_work(row.work),
        max_concurrency=str(row.max_concurrency),
        trigger=show_trigger(row.trigger),
        mode="ENABLE" if row.enabled else "DISABLE",
        created_at=stamp(row.created_at),
        updated_at=stamp(row.updated_at),
        status="ENABLED" if row.enabled else "DISABLED",
        no_catchup=row.no_catchup,
        namespace=row.namespace,
        experiment_id=row.experiment_id,
    )


def task_id(row: Run, number: int) -> str:
    """An ID that is the same on every read, without being stored."""
    return f"{row.id[:24]}{number:012x}"


def _named(row: Pipeline | Version) -> Json:
    return {
        "display_name": row.display_name,
        "name": row.name,
        "description": row.description,
        "created_at": stamp(row.created_at),
    }


def _spec(spec: Spec) -> Json:
    return {"pipeline_spec": spec.document, "platform_spec": spec.platform} if spec.platform else spec.document


def _work(work: Work) -> dict[str, Any]:
    reference = present(pipeline_id=work.pipeline_id, pipeline_version_id=work.version_id)
    return {
        "pipeline_version_reference": reference,
        "pipeline_spec": None if reference else _spec(work.spec),
        "runtime_config": present(parameters=work.parameters),
        "service_account": work.service_account,
    }


def _details(row: Run, attempt: Execution, as_of: float) -> msgspec.Raw | None:
    tasks = [_task_detail(row, node) for node in argo_nodes(row, as_of, retries=True)]
    return msgspec.Raw(msgspec.json.encode({"task_details": tasks})) if tasks else None


# Tasks are most of the cost of a list, and clients read the same few pages again and again.
_final_details = functools.lru_cache(maxsize=1000)(_details)


def _task_detail(row: Run, node: ArgoNode) -> Json:
    state = node.phase.upper()
    return present(
        run_id=row.id,
        task_id=task_id(row, zlib.crc32(node.id.encode())),
        display_name=node.display_name,
        create_time=stamp(row.created_at),
        start_time=stamp(node.started),
        end_time=_NEVER if node.ended is None else stamp(node.ended),
        state=state,
        state_history=[{"update_time": stamp(node.ended or node.started), "state": state}],
        child_tasks=[{"pod_name": child} for child in node.children],
    )
