"""KFP's routes. A method's name is its route's name in the log and the settings, in both API versions."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import gevent
import msgspec
from flask import Response, request

from kfp_users.sim import v1, v2
from kfp_users.sim.listing import MAX_PAGE_SIZE, Query, R, Table
from kfp_users.sim.model import Experiment, Order, Run
from kfp_users.sim.runs import Runs
from kfp_users.sim.specs import Spec, unpack
from kfp_users.sim.status import ApiError, Code, internal, invalid, not_found
from kfp_users.sim.store import MAX_NAME_LENGTH, MAX_VERSION_NAME_LENGTH, Store
from kfp_users.sim.wire import Json, decode, integer, present, read_trigger

# By route name: the method, the v2beta1 path and the v1beta1 path.
Paths = dict[str, tuple[str, str | None, str | None]]
PATHS: Paths = {
    "healthz": ("GET", "healthz", "healthz"),
    "upload_pipeline": ("POST", "pipelines/upload", "pipelines/upload"),
    "upload_version": ("POST", "pipelines/upload_version", "pipelines/upload_version"),
    "create_pipeline": ("POST", "pipelines", None),
    "list_pipelines": ("GET", "pipelines", "pipelines"),
    "get_pipeline": ("GET", "pipelines/<id>", "pipelines/<id>"),
    "delete_pipeline": ("DELETE", "pipelines/<id>", "pipelines/<id>"),
    "list_versions": ("GET", "pipelines/<pipeline_id>/versions", "pipeline_versions"),
    "get_version": ("GET", "pipelines/<pipeline_id>/versions/<id>", "pipeline_versions/<id>"),
    "delete_version": ("DELETE", "pipelines/<pipeline_id>/versions/<id>", "pipeline_versions/<id>"),
    "create_experiment": ("POST", "experiments", "experiments"),
    "list_experiments": ("GET", "experiments", "experiments"),
    "get_experiment": ("GET", "experiments/<id>", "experiments/<id>"),
    "delete_experiment": ("DELETE", "experiments/<id>", "experiments/<id>"),
    "archive_experiment": ("POST", "experiments/<id>:archive", "experiments/<id>:archive"),
    "unarchive_experiment": ("POST", "experiments/<id>:unarchive", "experiments/<id>:unarchive"),
    "create_run": ("POST", "runs", "runs"),
    "list_runs": ("GET", "runs", "runs"),
    "get_run": ("GET", "runs/<id>", "runs/<id>"),
    "delete_run": ("DELETE", "runs/<id>", "runs/<id>"),
    "archive_run": ("POST", "runs/<id>:archive", "runs/<id>:archive"),
    "unarchive_run": ("POST", "runs/<id>:unarchive", "runs/<id>:unarchive"),
    "terminate_run": ("POST", "runs/<id>:terminate", "runs/<id>/terminate"),
    "retry_run": ("POST", "runs/<id>:retry", "runs/<id>/retry"),
    "report_metrics": ("POST", None, "runs/<id>:reportMetrics"),
    "create_recurring_run": ("POST", "recurringruns", "jobs"),
    "list_recurring_runs": ("GET", "recurringruns", "jobs"),
    "get_recurring_run": ("GET", "recurringruns/<id>", "jobs/<id>"),
    "delete_recurring_run": ("DELETE", "recurringruns/<id>", "jobs/<id>"),
    "enable_recurring_run": ("POST", "recurringruns/<id>:enable", "jobs/<id>/enable"),
    "disable_recurring_run": ("POST", "recurringruns/<id>:disable", "jobs/<id>/disable"),
}


def through_ui() -> bool:
    return request.path.startswith("/pipeline/")


class Api:
    """One API version. Each route returns its reply's body, or None for an empty one."""

    def __init__(self, store: Store, runs: Runs, version: str) -> None:
        self.store = store
        self.runs = runs
        self.v1 = version == "v1beta1"
        self._bodies: ModuleType = v1 if self.v1 else v2

    def healthz(self) -> Json:
        settings = self.store.settings
        if through_ui():
            return {
                "apiServerCommitHash": "simulator",
                "apiServerMultiUser": settings.multi_user,
                "apiServerReady": True,
                "apiServerTagName": "simulator",
                "multi_user": settings.multi_user,
                **({} if self.v1 else {"pipelineStore": settings.pipeline_store}),
            }
        health = {"commit_sha": "simulator", "tag_name": "simulator", "multi_user": settings.multi_user}
        return health if self.v1 else {**health, "pipeline_store": settings.pipeline_store}

    def upload_pipeline(self) -> Json | Response:
        name, display_name, description, spec = self._upload()
        if len(name) > MAX_NAME_LENGTH:
            return Response(f"Pipeline.Name length cannot exceed {MAX_NAME_LENGTH}\n", 400, mimetype="text/plain")
        if len(name) > MAX_VERSION_NAME_LENGTH:
            raise internal("Failed to create a pipeline and a pipeline version")
        namespace = self.allow(request.args.get("namespace", ""))
        pipeline = self.store.create_pipeline(name, display_name, description, namespace)
        self.store.create_version(pipeline, name, display_name, description, spec)
        return self._show("pipeline", pipeline)

    def upload_version(self) -> Json:
        upload = self._upload()
        pipeline = self.find(self.store.pipelines, request.args.get("pipelineid", ""))
        return self._show("version", self.store.create_version(pipeline, *upload))

    def create_pipeline(self) -> Json:
        body = decode(request.get_data(), v2.NamedBody)
        pipeline = self.store.create_pipeline(
            body.name, body.display_name, body.description, self.allow(body.namespace)
        )
        return self._show("pipeline", pipeline)

    def list_pipelines(self) -> Json:
        if self.v1 and self.store.settings.pipeline_store == "kubernetes":
            raise ApiError(Code.INTERNAL, "the v1 API is not available for the Kubernetes pipeline store")
        return self._list("pipelines", "pipeline", self.store.pipelines, {"namespace": self._scope_namespace()})

    def get_pipeline(self, id: str) -> Json:
        pipeline = self.read(self.store.pipelines, id)
        if self.v1 and not self.store.settings.legacy and not self.store.latest_version(id):
            raise not_found("PipelineVersion of pipeline", id)
        return self._show("pipeline", pipeline)

    def delete_pipeline(self, id: str) -> None:
        cascade = not self.v1 and request.args.get("cascade", "").lower() == "true"
        self.store.delete_pipeline(self.find(self.store.pipelines, id), cascade)

    def list_versions(self, pipeline_id: str = "") -> Json:
        pipeline_id = pipeline_id or request.args.get("resource_key.id", "")
        self.find(self.store.pipelines, pipeline_id)
        key = "versions" if self.v1 else "pipeline_versions"
        return self._list(key, "version", self.store.versions, {"pipeline_id": pipeline_id})

    def get_version(self, id: str, pipeline_id: str = "") -> Json:
        return self._show("version", self.read(self.store.versions, id))

    def delete_version(self, id: str, pipeline_id: str = "") -> None:
        self.store.versions.remove(self.find(self.store.versions, id))

    def create_experiment(self) -> Json:
        if self.v1:
            old = decode(request.get_data(), v1.NamedBody)
            name, description, namespace = old.name, old.description, old.referenced("NAMESPACE")
            if old.resource_references and self.store.settings.legacy and not self.store.settings.multi_user:
                raise invalid("In single-user mode, CreateExperimentRequest shouldn't contain resource references.")
        else:
            new = decode(request.get_data(), v2.NamedBody)
            name, description, namespace = new.display_name, new.description, new.namespace
        return self._show("experiment", self.store.create_experiment(name, description, self.allow(namespace)))

    def list_experiments(self) -> Json:
        return self._list("experiments", "experiment", self.store.experiments, self.namespace_scope())

    def get_experiment(self, id: str) -> Json:
        return self._show("experiment", self.read(self.store.experiments, id))

    def delete_experiment(self, id: str) -> None:
        self.store.experiments.remove(self.find(self.store.experiments, id))

    def archive_experiment(self, id: str) -> None:
        self.store.archive_experiment(self.find(self.store.experiments, id))

    def unarchive_experiment(self, id: str) -> None:
        self.find(self.store.experiments, id).storage_state = "AVAILABLE"

    def create_run(self) -> Json:
        body = decode(request.get_data(), self._bodies.RunBody)
        return self.show_run(self.runs.create(*self._order(body)))

    def list_runs(self) -> Json:
        return self._list("runs", "run", self.store.runs, self.run_scope())

    def get_run(self, id: str) -> Json:
        return self.show_run(self.read(self.store.runs, id))

    def delete_run(self, id: str) -> None:
        self.runs.delete(self.find(self.store.runs, id))

    def archive_run(self, id: str) -> None:
        self.find(self.store.runs, id).storage_state = "ARCHIVED"

    def unarchive_run(self, id: str) -> None:
        run = self.find(self.store.runs, id)
        if self.store.experiments.get(run.experiment_id).storage_state == "ARCHIVED":
            raise ApiError(Code.FAILED_PRECONDITION, "Unarchive the experiment first to allow the run to be restored")
        run.storage_state = "AVAILABLE"

    def terminate_run(self, id: str) -> None:
        self.runs.terminate(self.find(self.store.runs, id))

    def retry_run(self, id: str) -> None:
        self.runs.retry(self.find(self.store.runs, id))

    def report_metrics(self, id: str) -> Json | Response:
        if through_ui():
            return Response(f"{request.path} endpoint is not meant for external usage.", 403, mimetype="text/html")
        run, results = self.find(self.store.runs, id), []
        for metric in decode(request.get_data(), v1.MetricsBody).metrics:
            status, message = self.runs.report_metric(run, msgspec.to_builtins(metric))
            results.append(
                present(metric_name=metric.name, metric_node_id=metric.node_id, status=status, message=message)
            )
        return present(results=results)

    def create_recurring_run(self) -> Json:
        body = decode(request.get_data(), v1.JobBody if self.v1 else v2.RecurringRunBody)
        assert isinstance(body, v1.JobBody | v2.RecurringRunBody)
        enabled = body.enabled if isinstance(body, v1.JobBody) else body.mode == "ENABLE"
        recurring = self.runs.create_recurring(
            *self._order(body), read_trigger(body.trigger), integer(body.max_concurrency), enabled, body.no_catchup
        )
        return self._show("recurring_run", recurring)

    def list_recurring_runs(self) -> Json:
        key = "jobs" if self.v1 else "recurringRuns"
        return self._list(key, "recurring_run", self.store.recurring_runs, self._experiment_scope())

    def get_recurring_run(self, id: str) -> Json:
        return self._show("recurring_run", self.read(self.store.recurring_runs, id))

    def delete_recurring_run(self, id: str) -> None:
        orphan = request.args.get("propagation_policy") == "ORPHAN"
        self.runs.delete_recurring(self.find(self.store.recurring_runs, id), orphan)

    def enable_recurring_run(self, id: str) -> None:
        self.find(self.store.recurring_runs, id).enabled = True

    def disable_recurring_run(self, id: str) -> None:
        self.find(self.store.recurring_runs, id).enabled = False

    def allow(self, namespace: str) -> str:
        """The namespace that a request acts in, if the caller may. A single-user server has none."""
        settings = self.store.settings
        if not settings.multi_user:
            return ""
        if namespace and settings.namespaces and namespace not in settings.namespaces:
            message = f"PermissionDenied: User is not authorized with reason: (request: Namespace:{namespace})"
            raise ApiError(Code.PERMISSION_DENIED, message)
        return namespace

    def find(self, table: Table[R], identifier: str) -> R:
        row = table.get(identifier)
        self.allow(row.namespace)
        return row

    def read(self, table: Table[R], identifier: str) -> R:
        row = self.find(table, identifier)
        if not row.readable:
            raise not_found(table.kind, identifier)
        return row

    def show_run(self, run: Run) -> Json:
        return self._show("run_detail" if self.v1 else "run", run)

    def page(
        self,
        key: str,
        show: Callable[[R], Json],
        table: Table[R],
        scope: Mapping[str, str | set[str]],
        largest: int = MAX_PAGE_SIZE,
    ) -> Json:
        given = request.args
        query = Query(
            filter=given.get("filter", ""),
            sort_by=given.get("sort_by") or given.get("order_by", ""),
            page_size=min(integer(given.get("page_size") or 0), largest),
            page_token=given.get("page_token", ""),
            operation_key="op" if self.v1 else "operation",
            # KFP 2 stores ARCHIVED, and doesn't translate v1beta1's STORAGESTATE_ARCHIVED in a filter.
            storage_prefix="STORAGESTATE_" if self.store.settings.legacy else "",
        )
        page = table.page(scope, query, self.store.settings.list_fault)
        return present(
            **{key: [show(row) for row in page.rows]}, total_size=page.total, next_page_token=page.next_token
        )

    def namespace_scope(self) -> dict[str, str]:
        namespace = self._scope_namespace()
        if self.store.settings.multi_user and not namespace:
            raise invalid("Namespace cannot be empty in multi-user mode")
        return present(namespace=namespace)

    def run_scope(self) -> dict[str, str]:
        if recurring_id := self._reference("JOB"):
            return {"recurring_run_id": recurring_id}
        scope = self._experiment_scope()
        # A lookup by ID uses the primary key on a real server, and doesn't slow down with history.
        by_id = any(key in request.args.get("filter", "") for key in ('"run_id"', '"id"'))
        if "experiment_id" not in scope and not by_id and (each := self.store.settings.latency_per_stored_run):
            gevent.sleep(each * len(self.store.runs.rows))
        return scope

    def _experiment_scope(self) -> dict[str, str]:
        experiment_id = self._reference("EXPERIMENT") if self.v1 else request.args.get("experiment_id")
        if not experiment_id:
            return self.namespace_scope()
        return {"experiment_id": self.find(self.store.experiments, experiment_id).id}

    def _scope_namespace(self) -> str:
        return self.allow(self._reference("NAMESPACE") if self.v1 else request.args.get("namespace", ""))

    def _reference(self, kind: str) -> str:
        given = request.args
        return given.get("resource_reference_key.id", "") if given.get("resource_reference_key.type") == kind else ""

    def _show(self, kind: str, row: Any) -> Json:
        body: Json = getattr(self._bodies, kind)(self.store, row)
        return body

    def _list(self, key: str, kind: str, table: Table[R], scope: dict[str, str]) -> Json:
        return self.page(key, lambda row: self._show(kind, row), table, scope)

    def _order(self, body: Any) -> tuple[Order, Experiment]:
        order = self._bodies.read_order(self.store, body)
        experiment = self.store.experiment_for(order)
        self.allow(experiment.namespace)
        return order, experiment

    def _upload(self) -> tuple[str, str, str, Spec]:
        """An upload's name, display name, description and spec."""
        file = request.files.get("uploadfile")
        if file is None:
            raise invalid("Failed to read pipeline from file: http: no such file")
        spec = self.store.parse_spec(unpack(file.filename or "", file.read()))
        display_name = request.args.get("display_name", "")
        name = request.args.get("name") or display_name or file.filename or ""
        return name, display_name, request.args.get("description", ""), spec
