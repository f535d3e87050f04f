"""The phases of one test, in order: set-up, load, drain, checks, saving and cleanup."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

import gevent

from kfp_users import text
from kfp_users.api.failures import BROKEN_OFF, why_unlisted
from kfp_users.clock import SYSTEM_CLOCK, Clock
from kfp_users.errors import KfpLoadError
from kfp_users.master.control import QuestionControl
from kfp_users.master.drain import Drain
from kfp_users.master.final_checks import run_final_checks
from kfp_users.master.inbox import Inbox
from kfp_users.master.options import TestOptions
from kfp_users.master.result_builder import ResultBuilder
from kfp_users.master.setup import Setup
from kfp_users.master.shutdown import clean_up
from kfp_users.master.stages import StageRunner
from kfp_users.master.start_failure import diagnosed
from kfp_users.master.state import RunningTest, Users, WorkerGroup
from kfp_users.master.stopping import STOPPED_EARLY, Stop, unless
from kfp_users.master.watchdog import Watchdog
from kfp_users.report.live import Status
from kfp_users.results.changes import described_changes
from kfp_users.results.model import Result
from kfp_users.schedule.periods import groups_of, only_bursts, periods_of
from kfp_users.tracking.tracker import RunTracker

if TYPE_CHECKING:
    from locust.env import Environment

    from kfp_users.master.preflight import PreparedTest


class LoadTest:
    def __init__(
        self,
        environment: "Environment | None",
        options: TestOptions,
        prepared: "PreparedTest",
        workers: WorkerGroup,
        users: Users,
        say: Callable[[str], None],
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.prepared = prepared
        self.stop = Stop(clock)
        self._options = options
        self.builder = builder = ResultBuilder(environment, options, prepared, say, clock)
        self._scenario, self._measurements = prepared.scenario, prepared.measurements
        self._tracker = RunTracker(
            prepared.session,
            self._scenario,
            prepared.packages,
            self._measurements,
            clock,
            builder.now,
            wants_tasks=builder.wants_tasks,
            on_accepted=builder.run_accepted,
            on_closed=builder.run_closed,
            on_setup_accepted=builder.observers.setup_run_accepted,
            on_setup_closed=builder.observers.run_closed,
        )
        length = inf if only_bursts(self._scenario) else sum(stage.duration for stage in prepared.stages)
        self._test = test = RunningTest(
            prepared=prepared,
            builder=builder,
            tracker=self._tracker,
            workers=workers,
            users=users,
            stop=self.stop,
            status=Status(stages=len(prepared.stages), length=length),
            clock=clock,
            say=say,
        )
        self.inbox = inbox = Inbox(self._measurements, self._tracker, self._scenario.abort, clock)
        self._setup = Setup(test, inbox, options.reuse)
        self._stage_runner = StageRunner(test)
        self._watchdog = Watchdog(test, inbox)
        self._drain = Drain(test, self._watchdog)
        self._control = QuestionControl(test, self._setup, self._stage_runner, self._drain)

    def current_status(self) -> Status:
        status = self._test.status
        status.users = self._test.users.count()
        status.phase_seconds = self._test.clock.monotonic() - self._test.phase_began
        status.quiet_seconds = self._test.clock.monotonic() - self._test.progressed
        status.stage = max(1, len(self._measurements.stages))
        status.elapsed = self._measurements.load_seconds
        status.warmup = status.elapsed < self._scenario.warmup
        active = self._tracker.poller.active.values()
        status.run_states = Counter(run.state for request, run in active if request.purpose == "load")
        return status

    def press_stop(self) -> None:
        self.stop.press(draining=self._test.load_over)

    def run(self) -> Result:
        """Cleans up however it ends. Raises KfpLoadError if it ends before the load begins."""
        test, drain = self._test, self._drain
        watchdog = gevent.spawn(self._watchdog.run)
        result = None
        try:
            self._tracker.start(on_crash=lambda poller: self._crashed(poller.exception))
            if not unless(self.stop.requested, self._set_up, clock=test.clock):
                raise KfpLoadError(self.builder.incidents.aborted or STOPPED_EARLY)
            for phase in (self._load, drain.end_load, drain.wait_for_runs, partial(run_final_checks, test)):
                try:
                    phase()
                except KfpLoadError as error:
                    self.builder.incidents.invalid.append(f"The test ended early. {error}")
                except Exception as error:
                    self._crashed(error)
            watchdog.kill()
            self._setup.heartbeat.end()
            result = self._save_result()
        finally:
            watchdog.kill()
            test.workers.release()
            self._tracker.stop_polling()
            self.builder.observers.stop()
            self._setup.heartbeat.end()
            clean_up(test, drain.calls_ended or test.clock.monotonic())
            self.prepared.session.transport.close()
            if result is None:
                self.builder.folder.discard_if_empty()
        return self.builder.conclude(result)

    def _set_up(self) -> None:
        with diagnosed(self.prepared.session.server.target, self.prepared.scenario.namespaces, self._options):
            self._setup.run()

    def _crashed(self, error: BaseException) -> None:
        logging.error("kfp-load failed; please report this", exc_info=error)
        self.builder.incidents.invalid.append(f"kfp-load itself failed ({text.one_line(repr(error))}).")
        self.stop.ask()
        self.stop.skip_drain.set()

    def _load(self) -> None:
        ended_by = "stopped"
        try:
            ended_by = self._run_stages()
        finally:
            self.builder.head.ended_by = ended_by

    def _run_stages(self) -> str:
        """Returns the result's `ended_by`."""
        scenario, stages, question, setup = self._scenario, self.prepared.stages, self.prepared.question, self._setup
        self._test.users.spawn()
        if question.chooses_stages:
            return question.run(self._control)
        for group in groups_of(stages, one_by_one=question.judges_each_stage):
            if group.start:
                setup.before_later_stage(stages[group.start].preload)
                if self.stop.requested.is_set():
                    return "stopped"
            setup.stock_up(periods_of(scenario, stages, group, 0.0))
            self._test.show("load")
            periods = periods_of(scenario, stages, group, self._stage_runner.next_start())
            if not self._stage_runner.run(periods, setup.fixtures, setup.stored):
                return "stopped"
            if question.judges_each_stage and self._drain.settle() and question.after_stage(self._control):
                return "answer found"
        # A stop while the last stage settled shortens only the drain: all of the load was sent.
        return "last burst" if only_bursts(scenario) else "time limit"

    def _save_result(self) -> Result:
        head, incidents, tracker = self.builder.head, self.builder.incidents, self._tracker
        self._test.show("saving")
        tracker.close()
        self.builder.observers.stop()
        head.generator.polling_resolution_s = tracker.poller.resolution
        if incidents.aborted:
            head.ended_by = "aborted"
        elif head.ended_by == "stopped" and self.prepared.timed and not incidents.invalid:
            ran = text.duration(self._measurements.load_seconds)
            incidents.invalid.append(f"The test was stopped after {ran}, before its end.")
        # One that was asked for in the load's last moment never took effect.
        head.scale_changes = [each for each in head.scale_changes if each.at_s < self._measurements.load_seconds]
        head.rate_changes = [each for each in head.rate_changes if each.at_s < self._measurements.load_seconds]
        if changes := ", ".join(described_changes(head)):
            head.notes.append(f"The load was changed during the test ({changes}), so its figures mix several rates.")
        errors = self._measurements.errors.values()
        if cancelled := sum(group.count for group in errors if group.error_class == BROKEN_OFF):
            incidents.invalid.append(
                f"{text.plural(cancelled, 'call')} in flight had to be cancelled, so their latency is unknown."
            )
        if (why := tracker.metrics.limit.why_unavailable) and tracker.metrics.in_use:
            head.notes.append(f"Seeding metrics is not available: {why}. Lists show only what the pipelines wrote.")
        if unlisted := why_unlisted(tracker.poller.last_failure):
            head.notes.append(unlisted)
        return self.builder.finish(tracker.metrics.limit)
