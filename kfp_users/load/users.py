"""The built-in user classes and their operations. `scenario/operations.py` lists their options."""

import random
import time
from math import ceil

from gevent.pool import Pool

from kfp_users.api.client import Kfp, Kind
from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Run, VersionRef
from kfp_users.api.v1 import KfpV1
from kfp_users.api.v2 import KfpV2
from kfp_users.lifecycle.names import stored_prefix
from kfp_users.lifecycle.schedules import Schedule
from kfp_users.lifecycle.spaces import store_pipeline
from kfp_users.lifecycle.walk import Walk
from kfp_users.load.call import Dropped
from kfp_users.load.messages import Borrow, Reserve, Scheduled
from kfp_users.load.sockets import BROWSER_CONNECTIONS
from kfp_users.load.user import KfpUser, operation
from kfp_users.results import checks
from kfp_users.results.delta import Made
from kfp_users.results.tally import ACTIVE_RUNS, NO_TARGET
from kfp_users.scenario.operations import OPERATIONS

NEWEST_FIRST = "created_at desc"
# For each report to the master, which keeps a sample.
_MADE_REPORTED = 20


def _note(user: KfpUser, kind: Kind, id: str, parent: str = "") -> None:
    """Offers something new to the check that it can be read."""
    made = user._job.recorder.delta.made
    if len(made) < _MADE_REPORTED:
        made.append(Made(kind, user.namespace, id, parent))


class PipelineAuthor(KfpUser):
    @operation
    def create_pipeline(self) -> None:
        _note(self, "pipeline", self.kfp.upload_pipeline(self.unique_name("pipeline"), self.package()).id)

    @operation
    def upload_version(self) -> None:
        """All users add to one pipeline, as a team's CI does."""
        pipeline_id = self.version().pipeline_id
        version = self.kfp.upload_version(pipeline_id, self.unique_name("version"), self.package())
        _note(self, "version", version.id, pipeline_id)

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


class RunSubmitter(KfpUser):
    @operation
    def create_experiment(self) -> None:
        _note(self, "experiment", self.kfp.create_experiment(self.unique_name("exp")).id)

    @operation
    def start_run(self) -> None:
        self.submit()

    @operation
    def terminate_run(self) -> None:
        with self.unmeasured():
            target = self.submit("sleep")
        self.kfp.terminate_run(target.id)

    @operation
    def retry_run(self) -> None:
        with self.unmeasured():
            run_id = self._job.link.ask(Borrow(self.namespace, failed=True))
        if not isinstance(run_id, str):
            raise Dropped(NO_TARGET)

        def retry() -> Run:
            self.kfp.retry_run(run_id)
            return Run(run_id)

        self._within_cap(self._ticket(self.unique_name("retry"), "fail", purpose="retry"), retry)

    @operation
    def archive_run(self) -> None:
        self.kfp.archive_run(self._spare_run())

    @operation
    def delete_run(self) -> None:
        self.kfp.delete_run(self._spare_run())

    @operation
    def archive_experiment(self, runs: int) -> None:
        with self.unmeasured():
            target = self.kfp.create_experiment(self.unique_name("exp"))
            for _ in range(runs):
                self.submit("noop", experiment_id=target.id)
        self.kfp.archive_experiment(target.id)

    def _spare_run(self) -> str:
        """One of the load's runs that has ended, or else a new one."""
        with self.unmeasured():
            run_id = self._job.link.ask(Borrow(self.namespace))
            return run_id if isinstance(run_id, str) else self.submit("noop").id


class ScheduleOwner(KfpUser):
    @operation
    def create_recurring_run(self, interval: float, slots: int) -> None:
        job, pipeline = self._job, self._pipeline(None)
        if not job.link.ask(Reserve(slots)):
            raise Dropped(ACTIVE_RUNS)
        ticket = self._ticket(self.unique_name("schedule"), pipeline, self._space.schedules_experiment_id)
        start, interval = ceil(time.time() + job.plan.server.clock_offset), int(interval)
        # Nearly a whole interval to spare, because a slow create moves the slots back.
        end = start + (slots + 1) * interval - 1
        schedule = Schedule(ticket=ticket, start=start, end=end, interval=interval, slots=slots)
        try:
            made = self.kfp.create_recurring_run(
                ticket.name, ticket.experiment_id, self._launch(pipeline), interval=interval, start=start, end=end
            )
            schedule.note_created(made)
            _note(self, "recurring_run", made.id)
        finally:
            job.link.tell(Scheduled(schedule))

    @operation
    def list_recurring_runs(self, page_size: int) -> None:
        self.kfp.list_recurring_runs(page_size=page_size, sort_by=NEWEST_FIRST)


class RunBrowser(KfpUser):
    @operation
    def list_runs(self, page_size: int, scope: str) -> None:
        experiment_id = self.experiment_id if scope == "experiment" else ""
        self.kfp.list_runs(experiment_id=experiment_id, page_size=page_size, sort_by=NEWEST_FIRST)

    @operation
    def get_run(self) -> None:
        self.kfp.get_run(_stored_run(self))

    @operation
    def list_experiments(self, page_size: int) -> None:
        self.kfp.list_experiments(page_size=page_size, sort_by=NEWEST_FIRST)

    @operation
    def walk_runs(self, page_size: int, scope: str, max_pages: int) -> None:
        plan, kfp, token = self._job.plan, self.kfp, ""
        experiment_id = self.experiment_id if scope == "experiment" else ""
        deletes = any(load.do == "delete_run" or load.do not in OPERATIONS for load in plan.scenario.load)
        walk = Walk(stored_prefix(plan.owner), self._space.stored_runs, only_grows=bool(experiment_id) and not deletes)
        for _ in range(max_pages):
            page = kfp.list_runs(experiment_id=experiment_id, page_size=page_size, page_token=token)
            walk.add(page)
            if not (token := page.next_page_token):
                break
        tallies = self._job.recorder.delta.checks
        tallies.setdefault(checks.PAGES, checks.CheckTally()).note(walk.violation(whole=not token))

    @operation
    def open_runs_page(self, page_size: int) -> None:
        """As KFP's UI: the runs, the experiments, then the pipeline version of every row."""
        kfp = self.kfp
        page = kfp.list_runs(unarchived=True, page_size=page_size, sort_by=NEWEST_FIRST)
        kfp.list_experiments()
        versions = [run.pipeline_version_reference for run in page.items if run.pipeline_version_reference]
        outcomes = Pool(BROWSER_CONNECTIONS).map(lambda version: _look_at(kfp, version), versions)
        if failure := next(filter(None, outcomes), None):
            raise failure


def _look_at(kfp: Kfp, version: VersionRef) -> CallFailed | None:
    try:
        if version.pipeline_version_id:
            kfp.get_version(version.pipeline_id, version.pipeline_version_id)
    except CallFailed as failure:
        # Other people's runs may outlive their pipelines, and the page still opens.
        return None if failure.status == 404 else failure
    return None


def _stored_run(user: KfpUser) -> str:
    if not (run_ids := user._space.run_ids):
        raise Dropped(NO_TARGET)
    return random.choice(run_ids)


class MetricsReader(KfpUser):
    @operation
    def list_metrics(self, page_size: int) -> None:
        """No route lists metrics alone. They come with v1beta1's runs, or else as artifacts."""
        if self._job.plan.server.metrics == "artifacts":
            KfpV2(self._caller(), self.namespace).list_metric_artifacts(page_size=page_size)
        else:
            KfpV1(self._caller(), self.namespace).list_runs(experiment_id=self.experiment_id, page_size=page_size)

    @operation
    def report_metrics(self, metrics: int) -> None:
        run_id = _stored_run(self)
        values = {f"metric-{number}": float(number) for number in range(metrics)}
        KfpV1(self._caller(), self.namespace).report_metrics(run_id, values, node=self.unique_name("node"))
        written = self._job.recorder.delta.metrics_written
        written[run_id] = written.get(run_id, 0) + metrics


BUILT_IN = (PipelineAuthor, RunSubmitter, ScheduleOwner, RunBrowser, MetricsReader)
