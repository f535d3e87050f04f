"""The tables, and KFP's rules for pipelines, versions and experiments."""

import math
import random
import re
import uuid
from typing import Any

from kfp_users.sim.cluster import Timeline
from kfp_users.sim.listing import R, Table
from kfp_users.sim.model import Artifact, Experiment, Order, Pipeline, RecurringRun, Run, Task, Version, Work
from kfp_users.sim.plan import plan_for
from kfp_users.sim.settings import SimSettings
from kfp_users.sim.specs import BadSpec, Spec, SpecCache, check_parameters
from kfp_users.sim.status import ApiError, Code, internal, invalid, not_found

MAX_NAME_LENGTH, MAX_VERSION_NAME_LENGTH = 128, 127
_RUN_KEYS = ("scheduled_at", "finished_at", "storage_state", "state", "experiment_id", "recurring_run_id")
_FORMATS = {"2.17": ("v2", "argo"), "1.8": ("v2", "argo"), "next": ("v2", "argo"), "tekton": ("tekton",)}


def task_table() -> Table[Task]:
    return Table("Task", ("run_id",), {"task_id": "id", "create_time": "created_at"})


class Store:
    def __init__(self, settings: SimSettings, now: float) -> None:
        self.settings = settings
        self.timeline = Timeline(now)
        self.specs = SpecCache()
        self.rng = random.Random(settings.seed)
        self.experiments = Table[Experiment](
            "Experiment", (), {"experiment_id": "id", "storage_state": "storage_state"}
        )
        self.pipelines = Table[Pipeline]("Pipeline", (), {"pipeline_id": "id", "display_name": "display_name"})
        self.versions = Table[Version](
            "PipelineVersion", ("pipeline_id",), {"pipeline_version_id": "id", "display_name": "display_name"}
        )
        self.runs = Table[Run](
            "Run",
            ("experiment_id", "recurring_run_id"),
            {"run_id": "id", "status": "state", **{key: key for key in _RUN_KEYS}},
        )
        self.recurring_runs = Table[RecurringRun](
            "Job", ("experiment_id",), {"recurring_run_id": "id", "updated_at": "updated_at"}
        )
        self.tasks = task_table()
        self.artifacts = Table[Artifact](
            "Artifact", ("run_id",), {"artifact_id": "id", "type": "type", "run_id": "run_id", "task_id": "task_id"}
        )

    @property
    def now(self) -> int:
        return int(self.timeline.now)

    def reported_until(self, run: Run) -> float:
        """How far the API server's knowledge of a run's steps reaches."""
        return math.inf if run.finished_at else self.timeline.now - self.settings.report_lag

    def chance(self, share: float) -> bool:
        return share > 0 and self.rng.random() < share

    def new_row(self, name: str, description: str, namespace: str) -> dict[str, Any]:
        """The fields that every row has."""
        return {
            "id": str(uuid.uuid4()),
            "name": name,
            "description": description,
            "namespace": namespace,
            "created_at": self.now,
            "readable": not self.chance(self.settings.unreadable_share),
        }

    def create_experiment(self, name: str, description: str, namespace: str) -> Experiment:
        if not name or len(name) > MAX_NAME_LENGTH:
            raise internal(f"Experiment must have a name of 1 to {MAX_NAME_LENGTH} characters")
        if self.settings.multi_user and not namespace:
            raise invalid("An experiment cannot have an empty namespace in multi-user mode")
        return _add_unique(self.experiments, Experiment(**self.new_row(name, description, namespace)), "namespace")

    def archive_experiment(self, experiment: Experiment) -> None:
        experiment.storage_state = "ARCHIVED"
        for run in self.runs.where("experiment_id", experiment.id):
            run.storage_state = "ARCHIVED"
        for recurring in self.recurring_runs.where("experiment_id", experiment.id):
            recurring.enabled = False

    def create_pipeline(self, name: str, display_name: str, description: str, namespace: str) -> Pipeline:
        name = name or display_name
        self._check_name(name, MAX_NAME_LENGTH)
        if self.settings.pipeline_store == "kubernetes" and self.settings.multi_user and not namespace:
            raise invalid("A namespace is required when pipelines are stored in Kubernetes")
        pipeline = Pipeline(**self.new_row(name, description, namespace), display_name=display_name or name)
        return _add_unique(self.pipelines, pipeline, "namespace")

    def create_version(self, pipeline: Pipeline, name: str, display_name: str, description: str, spec: Spec) -> Version:
        self._check_name(name, MAX_VERSION_NAME_LENGTH)
        row = self.new_row(name, description, pipeline.namespace)
        if self.settings.legacy and name == pipeline.name:
            # Before 2.0, the version that comes with a pipeline has the pipeline's own ID.
            row["id"] = pipeline.id
        version = Version(**row, display_name=display_name or name, pipeline_id=pipeline.id, spec=spec)
        return _add_unique(self.versions, version, "pipeline_id")

    def latest_version(self, pipeline_id: str) -> Version | None:
        versions = self.versions.where("pipeline_id", pipeline_id)
        return versions[-1] if versions else None

    def delete_pipeline(self, pipeline: Pipeline, cascade: bool) -> None:
        versions = self.versions.where("pipeline_id", pipeline.id)
        if versions and not cascade and not self.settings.legacy:
            raise invalid(f"Failed to delete pipeline with id {pipeline.id} as it has existing pipeline versions")
        self.versions.remove_where("pipeline_id", pipeline.id)
        self.pipelines.remove(pipeline)

    def parse_spec(self, content: bytes) -> Spec:
        spec = self.specs.parse(content)
        if spec.format not in _FORMATS[self.settings.flavour]:
            raise BadSpec()
        return spec

    def experiment_for(self, order: Order) -> Experiment:
        if order.experiment_id:
            return self.experiments.get(order.experiment_id)
        if self.settings.multi_user:
            raise invalid("Experiment id can not be empty in multi-user mode")
        defaults = self.experiments.where("name", "Default")
        return defaults[0] if defaults else self.create_experiment("Default", "", "")

    def resolve(self, order: Order) -> Work:
        """Looks up an order's pipeline, and checks that it can run."""
        if not order.name:
            raise internal("The run name is empty. Please specify a valid name")
        version = None
        if order.version_id or order.pipeline_id:
            version = (
                self.versions.rows.get(order.version_id) if order.version_id else self.latest_version(order.pipeline_id)
            )
            if version is None:
                raise internal(str(not_found("PipelineVersion", order.version_id or order.pipeline_id)))
        spec = version.spec if version else order.spec
        if spec is None:
            raise invalid("Failed to fetch a template with an empty pipeline spec manifest")
        parameters = order.parameters if spec.format == "v2" else order.parameters | order.workflow_parameters
        check_parameters(spec, parameters)
        plan_for(spec, spec.defaults | parameters)
        return Work(
            spec=spec,
            pipeline_id=version.pipeline_id if version else "",
            pipeline_name=version.name if version else "",
            version_id=version.id if version else "",
            parameters=parameters,
            service_account=order.service_account
            or ("default-editor" if self.settings.multi_user else "pipeline-runner"),
        )

    def _check_name(self, name: str, longest: int) -> None:
        if not 1 <= len(name) <= longest:
            raise invalid(f"name must have 1 to {longest} characters")
        if self.settings.pipeline_store == "kubernetes" and not re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", name):
            raise invalid(f"Invalid name {name!r}: it must be a lowercase RFC 1123 subdomain")


def _add_unique(table: Table[R], row: R, within: str) -> R:
    if any(getattr(other, within) == getattr(row, within) for other in table.where("name", row.name)):
        message = f"Already exist error: The name {row.name} already exists. Please specify a new name"
        raise ApiError(Code.ALREADY_EXISTS, message)
    return table.add(row)
