"""The v1beta1 API: all that 1.8 and kfp-tekton have, and the only place for run metrics."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Struct, field

from kfp_users.api.client import Kfp, Kind, Launch
from kfp_users.api.objects import V1_END_STATES, Named, Page, RecurringRun, Run, VersionRef
from kfp_users.api.proto_json import enum
from kfp_users.api.transport import Request
from kfp_users.api.wire import Where, decoder, escaped, page_decoder

_ResourceType = Annotated[str, enum("", "EXPERIMENT", "JOB", "PIPELINE", "PIPELINE_VERSION", "NAMESPACE")]
_MetricStatus = Annotated[str, enum("UNSPECIFIED", "OK", "INVALID_ARGUMENT", "DUPLICATE_REPORTING", "INTERNAL_ERROR")]


class _Key(Struct):
    type: _ResourceType = ""
    id: str = ""


class Reference(Struct):
    key: _Key = field(default_factory=_Key)


def referred_ids(references: Iterable[Reference]) -> dict[str, str]:
    """By the type of resource."""
    return {reference.key.type: reference.key.id for reference in references}


class _Run(Run):
    state: str = field(name="status", default="")
    storage_state: Annotated[str, enum("AVAILABLE", "ARCHIVED")] = ""
    resource_references: tuple[Reference, ...] = ()

    def __post_init__(self) -> None:
        for reference in self.resource_references:
            if reference.key.type == "JOB":
                self.recurring_run_id = reference.key.id
            elif reference.key.type == "PIPELINE_VERSION":
                self.pipeline_version_reference = VersionRef("", reference.key.id)


class _Job(RecurringRun):
    resource_references: tuple[Reference, ...] = ()

    def __post_init__(self) -> None:
        ids = referred_ids(self.resource_references)
        self.experiment_id = ids.get("EXPERIMENT", "")
        self.pipeline_version_reference = VersionRef(ids.get("PIPELINE", ""), ids.get("PIPELINE_VERSION", ""))


class _RunDetail(Struct):
    run: _Run


class _MetricResult(Struct):
    status: _MetricStatus = "UNSPECIFIED"
    message: str = ""


class _MetricResults(Struct):
    results: list[_MetricResult]


class KfpV1(Kfp):
    ROOT = "/apis/v1beta1"
    OPERATION_KEY = "op"
    ACTION = "/"
    SCHEDULES = SCHEDULES_KEY = "jobs"
    TYPES: ClassVar[Mapping[Kind, type[Named]]] = {
        "pipeline": Named,
        "version": Named,
        "experiment": Named,
        "recurring_run": _Job,
    }

    __slots__ = ()

    def report_metrics(self, run_id: str, values: Mapping[str, float], node: str = "kfp-load") -> None:
        """A name that the run already has for `node` keeps its first value."""

        def all_stored(body: bytes) -> None:
            # The status is 200 even when every metric was refused.
            results = decoder(_MetricResults)(body).results
            refused = [result for result in results if result.status not in ("OK", "DUPLICATE_REPORTING")]
            if refused or len(results) != len(values):
                why = f": {refused[0].status} {refused[0].message}" if refused else ""
                raise ValueError(f"{len(results) - len(refused)} of {len(values)} metrics were stored{why}")

        metrics = [{"name": name, "node_id": node, "number_value": value} for name, value in values.items()]
        body = msgspec.json.encode({"run_id": run_id, "metrics": metrics})
        path = f"{self.ROOT}/runs/{escaped(run_id)}:reportMetrics"
        self._call(Request("report_metrics", "POST", path, all_stored, body))

    def _scope(self, experiment_id: str = "") -> dict[str, str | int]:
        kind, key = ("EXPERIMENT", experiment_id) if experiment_id else ("NAMESPACE", self.namespace)
        return {"resource_reference_key.type": kind, "resource_reference_key.id": key} if key else {}

    def _versions_route(self, pipeline_id: str) -> tuple[str, str, dict[str, str | int]]:
        return "pipeline_versions", "versions", {"resource_key.type": "PIPELINE", "resource_key.id": pipeline_id}

    def _version_path(self, pipeline_id: str, version_id: str) -> str:
        return f"/pipeline_versions/{escaped(version_id)}"

    def _experiment_body(self, name: str) -> dict[str, Any]:
        owners = [_reference("NAMESPACE", self.namespace, "OWNER")] if self.namespace else []
        return {"name": name, "resource_references": owners}

    def _run_body(self, name: str, experiment_id: str, launch: Launch) -> dict[str, Any]:
        references = [_reference("EXPERIMENT", experiment_id, "OWNER")]
        spec: dict[str, Any] = {}
        if not launch.v2:
            spec["parameters"] = [{"name": key, "value": value} for key, value in launch.parameters.items()]
        else:
            spec["runtime_config"] = {"parameters": launch.parameters}
        if launch.inline is not None:
            spec["pipeline_manifest" if launch.v2 else "workflow_manifest"] = launch.inline.decode()
        elif launch.version:
            references.append(_reference("PIPELINE_VERSION", launch.version.pipeline_version_id, "CREATOR"))
        body = {"name": name, "pipeline_spec": spec, "resource_references": references}
        return body | {"service_account": launch.service_account} if launch.service_account else body

    def _enabled(self) -> dict[str, Any]:
        return {"enabled": True}

    def _run_conditions(self, state: str, ids: Sequence[str], ended: bool, unarchived: bool) -> list[Where]:
        where = [Where("status", "EQUALS", state.capitalize() if state.isupper() else state)] if state else []
        if ids:
            where.append(Where("id", "IN", tuple(ids)))
        if ended:
            where.append(Where("status", "IN", V1_END_STATES))
        if unarchived:
            # 1.8 stores the first word, and 2.x the second.
            where += [Where("storage_state", "NOT_EQUALS", word) for word in ("STORAGESTATE_ARCHIVED", "ARCHIVED")]
        return where

    def _run(self, body: bytes) -> Run:
        return decoder(_RunDetail)(body).run

    def _runs_page(self, body: bytes) -> Page[Run]:
        return page_decoder("runs", _Run)(body)


def _reference(kind: str, key: str, relationship: str) -> dict[str, Any]:
    return {"key": {"type": kind, "id": key}, "relationship": relationship}
