"""The bodies of v1beta1's requests and replies."""

import msgspec

from kfp_users.sim.model import Experiment, Order, Pipeline, RecurringRun, Row, Run, Version, Work
from kfp_users.sim.nodes import workflow_manifest
from kfp_users.sim.settings import SimSettings
from kfp_users.sim.status import stamp
from kfp_users.sim.store import Store
from kfp_users.sim.wire import Json, Message, RuntimeConfig, TriggerBody, decode, present, show_trigger


class Key(Message):
    type: str = ""
    id: str = ""


class Reference(Message):
    key: Key
    name: str = ""
    relationship: str = ""


class NamedBody(Message):
    name: str = ""
    description: str = ""
    resource_references: list[Reference] = msgspec.field(default_factory=list)

    def referenced(self, kind: str) -> str:
        return next((reference.key.id for reference in self.resource_references if reference.key.type == kind), "")


class Parameter(Message):
    name: str
    value: str = ""


class SpecBody(Message):
    pipeline_id: str = ""
    pipeline_name: str = ""
    workflow_manifest: str = ""
    pipeline_manifest: str = ""
    parameters: list[Parameter] = msgspec.field(default_factory=list)
    runtime_config: RuntimeConfig = msgspec.field(default_factory=RuntimeConfig)


class RunBody(NamedBody):
    pipeline_spec: Json = msgspec.field(default_factory=dict)
    service_account: str = ""


class JobBody(RunBody):
    max_concurrency: int | str = 0
    enabled: bool = False
    no_catchup: bool = False
    trigger: TriggerBody | None = None


class Metric(Message, omit_defaults=True):
    name: str = ""
    node_id: str = ""
    number_value: float | None = None
    format: str = ""


class MetricsBody(Message):
    run_id: str = ""
    metrics: list[Metric] = msgspec.field(default_factory=list)


def read_order(store: Store, body: RunBody) -> Order:
    source = decode(msgspec.json.encode(body.pipeline_spec), SpecBody)
    manifest = source.workflow_manifest or source.pipeline_manifest
    return Order(
        name=body.name,
        description=body.description,
        experiment_id=body.referenced("EXPERIMENT"),
        pipeline_id=source.pipeline_id or body.referenced("PIPELINE"),
        version_id=body.referenced("PIPELINE_VERSION"),
        spec=store.parse_spec(manifest.encode()) if manifest else None,
        parameters=source.runtime_config.parameters,
        workflow_parameters={each.name: each.value for each in source.parameters},
        service_account=body.service_account,
    )


def experiment(store: Store, row: Experiment) -> Json:
    return present(
        **_named(row),
        resource_references=[_reference("NAMESPACE", row.namespace)],
        storage_state=f"STORAGESTATE_{row.storage_state}",
    )


def pipeline(store: Store, row: Pipeline) -> Json:
    latest = store.latest_version(row.id)
    return present(
        **_named(row),
        parameters=latest and _declared(latest),
        default_version=latest and version(store, latest),
        resource_references=row.namespace and [_reference("NAMESPACE", row.namespace)],
    )


def version(store: Store, row: Version) -> Json:
    return present(
        **_named(row), parameters=_declared(row), resource_references=[_reference("PIPELINE", row.pipeline_id)]
    )


def run(store: Store, row: Run) -> Json:
    limit = store.settings.metrics_limit
    references, spec = _references(row), _spec(row.work)
    if row.recurring_run_id:
        spec.setdefault("workflow_manifest", _workflow(store, row, 0))
        references.append(_reference("JOB", row.recurring_run_id, "CREATOR"))
    return present(
        **_named(row),
        storage_state=row.storage_state == "ARCHIVED" and "STORAGESTATE_ARCHIVED",
        pipeline_spec=spec,
        resource_references=references,
        service_account=row.work.service_account,
        scheduled_at=stamp(row.scheduled_at),
        finished_at=stamp(row.finished_at),
        status=status(store.settings, row),
        metrics=list(row.metrics.values()) if limit is None or len(row.metrics) <= limit else [],
    )


def run_detail(store: Store, row: Run) -> Json:
    """A v2 pipeline's Workflow is in pipeline_manifest as created, and in workflow_manifest once it is reported."""
    v2 = row.work.spec.format == "v2"
    runtime = present(
        pipeline_manifest=v2 and _workflow(store, row, 0),
        workflow_manifest=not (v2 and row.state == "PENDING") and _workflow(store, row, store.reported_until(row)),
    )
    return {"run": run(store, row), "pipeline_runtime": runtime}


def recurring_run(store: Store, row: RecurringRun) -> Json:
    return present(
        **_named(row),
        pipeline_spec=_spec(row.work),
        resource_references=_references(row),
        service_account=row.work.service_account,
        max_concurrency=str(row.max_concurrency),
        trigger=show_trigger(row.trigger),
        updated_at=stamp(row.updated_at),
        status="ENABLED" if row.enabled else "DISABLED",
        enabled=row.enabled,
        no_catchup=row.no_catchup,
    )


def status(settings: SimSettings, row: Run) -> str:
    if row.state == "FAILED":
        return "Cancelled" if row.terminated and settings.flavour == "tekton" else settings.failed_status
    return {"SUCCEEDED": settings.succeeded_status, "CANCELING": "Terminating"}.get(row.state, row.state.title())


def _workflow(store: Store, row: Run, as_of: float) -> str:
    return workflow_manifest(row, status(store.settings, row), as_of, retries=not store.settings.legacy)


def _named(row: Row) -> Json:
    return {"id": row.id, "name": row.name, "description": row.description, "created_at": stamp(row.created_at)}


def _reference(kind: str, identifier: str, relationship: str = "OWNER") -> Json:
    return {"key": present(type=kind, id=identifier), "relationship": relationship}


def _references(row: Run | RecurringRun) -> list[Json]:
    references = [_reference("EXPERIMENT", row.experiment_id)]
    if row.namespace:
        references.append(_reference("NAMESPACE", row.namespace))
    if row.work.pipeline_id and isinstance(row, RecurringRun):
        references.append(_reference("PIPELINE", row.work.pipeline_id, "CREATOR"))
    if row.work.version_id:
        references.append(_reference("PIPELINE_VERSION", row.work.version_id, "CREATOR"))
    return references


def _parameters(values: Json) -> list[Json]:
    return [present(name=name, value=None if value is None else str(value)) for name, value in values.items()]


def _declared(row: Version) -> list[Json]:
    return [] if row.spec.format == "v2" else _parameters(row.spec.defaults)


def _spec(work: Work) -> Json:
    source = present(pipeline_id=work.pipeline_id, pipeline_name=work.pipeline_name)
    if work.spec.format == "v2":
        return present(**source, pipeline_manifest=work.spec.text, runtime_config=present(parameters=work.parameters))
    return present(**source, workflow_manifest=work.spec.text, parameters=_parameters(work.parameters))
