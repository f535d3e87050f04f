"""The built-in user classes and their operations. `scenario/operations.py` lists their options.

They use only the public members of KfpUser, so a custom operation can do whatever they do.
"""

from kfp_users.provision.fixtures import store_pipeline
from kfp_users.results import checks
from kfp_users.tracking.page_check import Walk
from kfp_users.users import ui_pages
from kfp_users.users.base import KfpUser, operation
from kfp_users.users.ui_pages import NEWEST_FIRST


class PipelineAuthor(KfpUser):
    @operation
    def create_pipeline(self) -> None:
        self.check_readable("pipeline", self.kfp.upload_pipeline(self.unique_name("pipeline"), self.package()).id)

    @operation
    def upload_version(self) -> None:
        """All users add to one pipeline, as a team's CI does."""
        pipeline_id = self.version().pipeline_id
        version = self.kfp.upload_version(pipeline_id, self.unique_name("version"), self.package())
        self.check_readable("version", version.id, pipeline_id)

    @operation
    def get_pipeline(self) -> None:
        self.kfp.get_pipeline(self.version().pipeline_id)

    @operation
    def list_pipelines(self, page_size: int) -> None:
        self.kfp.list_pipelines(page_size=page_size, sort_by=NEWEST_FIRST)

    @operation
    def list_versions(self, page_size: int) -> None:
        self.kfp.list_versions(self.version().pipeline_id, page_size=page_size, sort_by=NEWEST_FIRST)

    @operation
    def delete_pipeline(self) -> None:
        with self.unmeasured():
            target = store_pipeline(self.kfp, self.unique_name("target"), self.package())
        self.kfp.delete_version(target.pipeline_id, target.pipeline_version_id)
        self.kfp.delete_pipeline(target.pipeline_id)
        self.check_effect("delete_pipeline", target.pipeline_id)


class RunSubmitter(KfpUser):
    @operation
    def create_experiment(self) -> None:
        self.check_readable("experiment", self.kfp.create_experiment(self.unique_name("exp")).id)

    @operation
    def start_run(self) -> None:
        self.submit()

    @operation
    def terminate_run(self) -> None:
        with self.unmeasured():
            target = self.submit("sleep")
        self.kfp.terminate_run(target.id)
        self.check_effect("terminate_run", target.id)

    @operation
    def retry_run(self) -> None:
        self.submit_retry(self.take_finished_run(failed=True) or self.drop_call())

    @operation
    def archive_run(self) -> None:
        self.kfp.archive_run(run_id := _finished_or_new_run(self))
        self.check_effect("archive_run", run_id)

    @operation
    def delete_run(self) -> None:
        self.kfp.delete_run(run_id := _finished_or_new_run(self))
        self.check_effect("delete_run", run_id)

    @operation
    def archive_experiment(self, runs: int) -> None:
        with self.unmeasured():
            target = self.kfp.create_experiment(self.unique_name("exp"))
            for _ in range(runs):
                self.submit("noop", experiment_id=target.id)
        self.kfp.archive_experiment(target.id)
        self.check_effect("archive_experiment", target.id)


def _finished_or_new_run(user: KfpUser) -> str:
    with user.unmeasured():
        return user.take_finished_run() or user.submit("noop").id


class ScheduleOwner(KfpUser):
    @operation
    def create_recurring_run(self, interval: float, slots: int) -> None:
        self.check_readable("recurring_run", self.submit_recurring(interval=int(interval), runs=slots).id)

    @operation
    def pause_recurring_run(self, interval: float, slots: int) -> None:
        self.submit_recurring(interval=int(interval), runs=slots, paused=True)

    @operation
    def list_recurring_runs(self, page_size: int) -> None:
        self.kfp.list_recurring_runs(page_size=page_size, sort_by=NEWEST_FIRST)


class RunBrowser(KfpUser):
    @operation
    def list_runs(self, page_size: int, scope: str, experiment: str = "") -> None:
        experiment_id = _experiment_to_list(self, scope, experiment)
        self.kfp.list_runs(experiment_id=experiment_id, page_size=page_size, sort_by=NEWEST_FIRST)

    @operation
    def get_run(self) -> None:
        self.kfp.get_run(self.pick_stored_run() or self.drop_call())

    @operation
    def list_experiments(self, page_size: int) -> None:
        self.kfp.list_experiments(page_size=page_size, sort_by=NEWEST_FIRST)

    @operation
    def walk_runs(self, page_size: int, scope: str, max_pages: int, experiment: str = "") -> None:
        preloaded, kfp, token = self.preloaded_runs(), self.kfp, ""
        experiment_id = _experiment_to_list(self, scope, experiment)
        only_grows = experiment_id == self.experiment_id and not preloaded.load_may_delete
        walk = Walk(preloaded.name_prefix, 0 if experiment else preloaded.total, only_grows=only_grows)
        for _ in range(max_pages):
            page = kfp.list_runs(experiment_id=experiment_id, page_size=page_size, page_token=token)
            walk.add(page)
            if not (token := page.next_page_token) or walk.repeats:
                break
        self.record_check(checks.PAGES, walk.violation(whole=not token))

    @operation
    def open_runs_page(self, page_size: int) -> None:
        ui_pages.runs_page(self.kfp, page_size)

    @operation
    def open_run_page(self) -> None:
        ui_pages.run_page(self.kfp, self.runs_with_metrics(1)[0], self.metrics_reader(whole_page=True))

    @operation
    def compare_runs_page(self, runs: int) -> None:
        read = self.metrics_reader(whole_page=True)
        ui_pages.compare_page(self.kfp, self.kfp_v1, self.metadata_store, self.runs_with_metrics(runs), read)


def _experiment_to_list(user: KfpUser, scope: str, experiment: str) -> str:
    if experiment:
        return user.existing_experiment(experiment)
    return user.experiment_id if scope == "experiment" else ""


class MetricsReader(KfpUser):
    @operation
    def list_metrics(self, page_size: int, source: str = "reported") -> None:
        if source == "pipeline":
            self.metrics_reader(whole_page=False)(self.runs_with_metrics(1)[0])
        else:
            self.read_metrics(page_size)

    @operation
    def report_metrics(self, metrics: int) -> None:
        run_id = self.pick_stored_run() or self.drop_call()
        self.write_metrics(run_id, {f"metric-{number}": float(number) for number in range(metrics)})


class StepRunner(KfpUser):
    @operation
    def run_step(self, artifacts: int, metadata: int, steps_per_run: int, runs_of: str) -> None:
        self.write_step(artifacts=artifacts, metadata=metadata, steps_per_run=steps_per_run, runs_of=runs_of)


BUILT_IN = (PipelineAuthor, RunSubmitter, ScheduleOwner, RunBrowser, MetricsReader, StepRunner)
