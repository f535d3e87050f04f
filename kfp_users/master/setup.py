"""The set-up phase, and the preloads between stages."""

from collections.abc import Sequence
from functools import partial

import msgspec

from kfp_users.api.failures import REFUSED, RESET, UNREACHABLE
from kfp_users.master.inbox import Inbox
from kfp_users.master.state import RunningTest
from kfp_users.master.stopping import unless
from kfp_users.messages import Plan
from kfp_users.provision.fixtures import Fixture, prepare_fixture
from kfp_users.provision.heartbeat import Heartbeat
from kfp_users.provision.preload import Preloader
from kfp_users.provision.steps import StepRuns
from kfp_users.provision.workloads import wait_for_workloads
from kfp_users.results.model import Stored
from kfp_users.scenario.model import Preload
from kfp_users.scenario.operations import Trait
from kfp_users.schedule.periods import Period

_OUTAGE = {REFUSED, RESET, UNREACHABLE, "http 502", "http 503"}


class Setup:
    def __init__(self, test: RunningTest, inbox: Inbox, reuse: str | None) -> None:
        prepared = test.prepared
        self.fixtures: list[Fixture] = []
        # What the server stored when it was last counted.
        self.stored = Stored()
        self.heartbeat = Heartbeat(prepared.session, prepared.test_id, test.clock, self._on_cleaned_up)
        self._test = test
        self._inbox = inbox
        self._reuse = reuse
        self._preloader = Preloader(
            prepared.session,
            prepared.scenario,
            prepared.packages,
            test.tracker,
            test.clock,
            owner=reuse or prepared.test_id,
            reusing=reuse is not None,
            waits_for_runs=prepared.question.waits_for_preloaded_runs,
            progress=test.progress,
            observations=test.builder.observers.context.observations,
            database=prepared.database,
            test_id=prepared.test_id,
        )
        self._step_runs = StepRuns(prepared.session, prepared.scenario, self._preloader.make_step_runs)
        inbox.take_step_run = self._take_step_run

    def run(self) -> None:
        """Creates what the load needs, and sends the workers their plan. Raises KfpLoadError."""
        test, prepared = self._test, self._test.prepared
        scenario, session = prepared.scenario, prepared.session
        test.show("set-up")
        test.workers.check_workers()
        if note := wait_for_workloads(prepared.cluster, scenario.wait_for, test.stop.requested.is_set, test.say):
            test.builder.head.notes.append(note)
        test.builder.observers.before_setup()
        claimed = test.tracker.poller.experiment_ids
        prepare = partial(
            prepare_fixture,
            test_id=prepared.test_id,
            reuse=self._reuse,
            claimed=claimed,
            on_claimed=self.heartbeat.begin_in,
        )
        self.fixtures = [
            prepare(session, name, scenario, prepared.packages, test.clock) for name in session.server.namespaces
        ]
        preloads = [preload for preload in (scenario.preload, prepared.stages[0].preload) if preload]
        for number, preload in enumerate(preloads or [Preload()]):
            self._preload(preload, first=number == 0)
        for fixture in self.fixtures:
            self._step_runs.try_one(fixture)
        test.builder.head.server.stored_runs = self.stored.runs
        plan = Plan(
            test_id=prepared.test_id,
            owner=self._reuse or prepared.test_id,
            scenario=scenario,
            server=session.server,
            packages=prepared.packages,
            fixtures=self.fixtures,
            sources=prepared.sources,
            user_classes=[each.__name__ for each in prepared.classes],
        )
        test.workers.send_plan(plan, self._inbox)
        test.builder.observers.start()

    def before_later_stage(self, preload: Preload | None) -> None:
        """Adds the stage's preload, if it has one, and counts again what the server stores."""
        if preload:
            unless(self._test.stop.requested, partial(self._preload, preload, first=False), clock=self._test.clock)
        else:
            self.stored = self._preloader.count_stored(self.fixtures, self.stored.metrics_per_run)

    def stock_up(self, periods: Sequence[Period]) -> None:
        """Creates the runs that the steps of these periods go under. Raises KfpLoadError."""
        test, scenario = self._test, self._test.prepared.scenario
        if scenario.lines_with(Trait.WRITES_STEPS):
            phase, detail = test.status.phase, test.status.detail
            users, workers = max(scenario.users, test.users.count()), max(1, len(test.workers.working))
            test.show("preload")
            fill = partial(self._step_runs.stock_up, self.fixtures, periods, users, workers)
            unless(test.stop.requested, fill, clock=test.clock)
            test.status.phase, test.status.detail = phase, detail

    def _take_step_run(self, namespace: str, pipeline: str) -> str | None:
        run = self._step_runs.take(next(each for each in self.fixtures if each.namespace == namespace), pipeline)
        return msgspec.json.encode(run).decode() if run else None

    def narrow_metrics_limit(self) -> None:
        narrow = partial(self._preloader.narrow_metrics_limit, self.fixtures[0])
        unless(self._test.stop.requested, narrow, clock=self._test.clock)

    def _on_cleaned_up(self) -> None:
        incidents, poll = self._test.builder.incidents, self._test.tracker.poller.last_failure
        errors = {group.error_class for group in self._test.prepared.measurements.errors.values()}
        if _OUTAGE & {*errors, poll and poll.error_class}:
            why = "KFP was unreachable, and came back without this test's objects."
            incidents.failed.insert(0, why)
        else:
            why = "Someone deleted this test's objects while it ran, as `kfp-load cleanup --test-id` does."
            why += " Run it again."
            incidents.invalid.insert(0, why)
        self._test.say(why)
        self._test.stop.ask()
        self._test.stop.skip_drain.set()

    def _preload(self, preload: Preload, *, first: bool) -> None:
        if preload.runs or preload.pipelines:
            self._test.show("preload")
        self._preloader.fill(self.fixtures, preload, first=first)
        self.stored = self._preloader.count_stored(self.fixtures, preload.metrics_per_run if preload.runs else 0)
