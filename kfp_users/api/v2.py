"""The v2beta1 API."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from msgspec import Raw, field

from kfp_users.api.client import Kfp, Kind, Launch
from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Id, Metric, Named, Page, RecurringRun, Run, RunTask
from kfp_users.api.transport import Request
from kfp_users.api.wire import Where, decoder, escaped, page_decoder


class _Pipeline(Named):
    id: Id = field(name="pipeline_id")
    name: str = field(name="display_name", default="")


class _Version(Named):
    id: Id = field(name="pipeline_version_id")
    name: str = field(name="display_name", default="")


class _Experiment(Named):
    id: Id = field(name="experiment_id")
    name: str = field(name="display_name", default="")


class _RecurringRun(RecurringRun):
    id: Id = field(name="recurring_run_id")
    name: str = field(name="display_name", default="")


class _Run(Run):
    id: Id = field(name="run_id")
    name: str = field(name="display_name", default="")


_METRIC_ARTIFACT = 6
_decode_run = decoder(_Run)
_decode_runs = page_decoder("runs", _Run)


class KfpV2(Kfp):
    ROOT = "/apis/v2beta1"
    OPERATION_KEY = "operation"
    ACTION = ":"
    SCHEDULES = "recurringruns"
    SCHEDULES_KEY = "recurringRuns"
    TYPES: ClassVar[Mapping[Kind, type[Named]]] = {
        "pipeline": _Pipeline,
        "version": _Version,
        "experiment": _Experiment,
        "recurring_run": _RecurringRun,
    }

    __slots__ = ()

    def has_artifact_tasks(self) -> bool:
        """Whether the route exists. The server's gateway refuses this page size itself, and so logs no error."""
        try:
            self._call(Request("list_artifact_tasks", "GET", f"{self.ROOT}/artifact_tasks?page_size=none", bytes))
        except CallFailed as failure:
            return failure.status == 400
        return False

    def list_metric_artifacts(self, **paging: Any) -> Page[Metric]:
        """Only on servers with the artifact API."""
        where = [Where("type", "EQUALS", _METRIC_ARTIFACT)]
        return self._list(
            "list_metrics", "/artifacts", page_decoder("artifacts", Metric), self._scope(), where, **paging
        )

    def list_tasks(self, run_id: str, *, sort_by: str = "", **paging: Any) -> Page[RunTask]:
        """Only on servers with the artifact API."""
        path = f"/runs/{escaped(run_id)}/tasks"
        return self._list("list_tasks", path, page_decoder("tasks", RunTask), {"order_by": sort_by}, **paging)

    def _scope(self, experiment_id: str = "") -> dict[str, str | int]:
        return {"namespace": self.namespace, "experiment_id": experiment_id}

    def _versions_route(self, pipeline_id: str) -> tuple[str, str, dict[str, str | int]]:
        return f"pipelines/{escaped(pipeline_id)}/versions", "pipeline_versions", {}

    def _version_path(self, pipeline_id: str, version_id: str) -> str:
        return f"/pipelines/{escaped(pipeline_id)}/versions/{escaped(version_id)}"

    def _experiment_body(self, name: str) -> dict[str, Any]:
        return {"display_name": name, "namespace": self.namespace} if self.namespace else {"display_name": name}

    def _run_body(self, name: str, experiment_id: str, launch: Launch) -> dict[str, Any]:
        body: dict[str, Any] = {"display_name": name, "experiment_id": experiment_id}
        if launch.inline is not None:
            body["pipeline_spec"] = Raw(launch.inline)
        else:
            body["pipeline_version_reference"] = launch.version
        if launch.parameters:
            body["runtime_config"] = {"parameters": launch.parameters}
        if launch.service_account:
            body["service_account"] = launch.service_account
        return body

    def _enabled(self) -> dict[str, Any]:
        return {"mode": "ENABLE"}

    def _run_conditions(self, state: str, ids: Sequence[str], ended: bool, unarchived: bool) -> list[Where]:
        where = [Where("state", "EQUALS", state.upper())] if state else []
        if ids:
            where.append(Where("run_id", "IN", tuple(ids)))
        if ended:
            where.append(Where("finished_at", "GREATER_THAN", 0))
        if unarchived:
            where.append(Where("storage_state", "NOT_EQUALS", "ARCHIVED"))
        return where

    def _run(self, body: bytes) -> Run:
        return _decode_run(body)

    def _runs_page(self, body: bytes) -> Page[Run]:
        return _decode_runs(body)
