"""Waits for the calls and runs in progress: between two stages, and when the load ends."""

from math import inf
from typing import NamedTuple

from kfp_users import text
from kfp_users.master.state import RunningTest
from kfp_users.master.stopping import unless
from kfp_users.master.watchdog import Watchdog
from kfp_users.schedule.periods import only_bursts

# How long a worker may take to send its final report, after its calls have timed out.
_WORKER_GRACE = 15.0
# Long enough for every worker to report a stage's last calls.
_REPORT_SECONDS = 1.0
_DISABLE_SCHEDULES_SECONDS = 10.0
# However short `drain` is, a burst's queued runs wait this long for a run to end.
_QUEUE_SECONDS = 600.0


class Pending(NamedTuple):
    """What the test is still waiting for."""

    calls: int
    # The load's active runs, without those that are stuck or have already outlasted one wait.
    runs: int
    # Recurring runs that may start more.
    schedules: int
    # Whether a create call is still unaccounted for, or a run's tasks or metrics are being handled.
    follow_ups: bool

    @property
    def any_runs(self) -> bool:
        return bool(self.runs or self.schedules or self.follow_ups)


class Drain:
    def __init__(self, test: RunningTest, watchdog: Watchdog) -> None:
        # The monotonic time after which no worker sent anything.
        self.calls_ended: float | None = None
        self._test = test
        self._watchdog = watchdog
        self._scenario, self._clock, self._stop = test.prepared.scenario, test.clock, test.stop
        self._observations = test.builder.observers.context.observations
        # The runs that outlasted a wait. Then, for the notes, those that a wait left out for either reason.
        self._timed_out: set[str] = set()
        self._skipped_stuck: set[str] = set()
        self._skipped_again: set[str] = set()
        self._why_stuck = ""

    def pending(self) -> Pending:
        """Every wait for the load's calls and runs asks here."""
        tracker = self._test.tracker
        return Pending(
            calls=self._test.prepared.measurements.in_flight,
            runs=len(tracker.poller.active_ids("load") - self._observations.stuck_runs - self._timed_out),
            schedules=tracker.schedules.open,
            follow_ups=tracker.has_follow_ups,
        )

    def settle(self, longest: float = inf, runs_left: int = 0) -> bool:
        """Lets a stage's calls and runs end, so that they count for it and not the next. False if stopped."""
        clock, stopped = self._clock, self._stop.requested
        self._test.show("settling")
        clock.wait(stopped, _REPORT_SECONDS)
        deadline = clock.monotonic() + min(longest, max(self._scenario.drain, self._scenario.limits.timeout))
        # A lost worker's calls would never be reported.
        while clock.monotonic() < deadline and not self._watchdog.missing_workers:
            pending = self.pending()
            waiting = pending.runs > runs_left if runs_left else pending.any_runs
            if not (pending.calls or waiting) or clock.wait(stopped, 0.1):
                break
        self._end_wait(timed_out=clock.monotonic() >= deadline)
        return not stopped.is_set()

    def end_load(self) -> None:
        """Starts no more calls, and waits for every worker's final report."""
        test, stop = self._test, self._stop
        test.users.freeze()
        self._watchdog.check_workers()
        test.workers.finish(cancel_calls=False)
        if only_bursts(self._scenario):
            self._wait_for_queued_runs()
        test.tracker.poller.run_limit.close()
        test.load_over = True
        test.show("drain")
        if stop.pressed and not stop.skip_drain.is_set() and not test.builder.incidents.aborted:
            test.say("Stopping: waiting for the calls and runs in progress. Stop again to skip the wait.")
        self._wait_for_final_reports()
        self.calls_ended = self._clock.monotonic()
        self._watchdog.check_workers()

    def wait_for_runs(self) -> None:
        """For the scenario's `drain` at most."""
        test, clock, stop = self._test, self._clock, self._stop
        test.tracker.poller.time_out_creates()
        deadline = clock.monotonic() + self._scenario.drain
        if stop.requested.is_set():
            unless(stop.skip_cleanup, test.tracker.schedules.disable_all, _DISABLE_SCHEDULES_SECONDS, clock)
        while self.pending().any_runs and clock.monotonic() < deadline and not test.builder.incidents.aborted:
            if clock.wait(stop.skip_drain, 0.05):
                break
            pending, left = self.pending(), text.duration(round(deadline - clock.monotonic()))
            only_schedules = pending.schedules and not pending.runs
            awaited = "scheduled runs" if only_schedules else text.plural(pending.runs, "run")
            test.progress(f"waiting for {awaited}, {left} at most")
        if self.pending().any_runs and stop.skip_drain.is_set():
            test.builder.head.notes.append("The drain was cut short on request.")
        self._end_wait(timed_out=False)
        if count := len(self._skipped_stuck):
            test.builder.head.notes.append(
                f"The test did not wait for {text.plural(count, 'run')} that could not progress ({self._why_stuck})."
            )
        if count := len(self._skipped_again - self._skipped_stuck):
            test.builder.head.notes.append(
                f"The test did not wait again for {text.plural(count, 'run')} that had outlasted an earlier wait. "
                "To give runs longer, raise `drain`."
            )

    def _end_wait(self, *, timed_out: bool) -> None:
        active = self._test.tracker.poller.active_ids("load")
        self._skipped_again |= active & self._timed_out
        if stuck := active & self._observations.stuck_runs:
            self._skipped_stuck |= stuck
            self._why_stuck = self._observations.why_stuck
        self._timed_out = active - (stuck - self._timed_out) if timed_out else active & self._timed_out

    def _wait_for_queued_runs(self) -> None:
        """A burst's runs that wait for a slot are still part of the load."""
        test, run_limit = self._test, self._test.tracker.poller.run_limit
        timeout = self._scenario.queue_timeout
        patience = max(self._scenario.drain, _QUEUE_SECONDS) if timeout is None else max(timeout, 1)
        began = self._clock.monotonic()
        while run_limit.waiting and self._clock.monotonic() - max(began, run_limit.last_release) < patience:
            if (active := test.tracker.poller.active) and active.keys() <= self._observations.stuck_runs:
                return
            test.progress(f"{text.plural(run_limit.waiting, 'run')} queued by limits.active_runs")
            if self._clock.wait(self._stop.requested, 0.1):
                test.builder.head.ended_by = "stopped"
                return
        if run_limit.waiting:
            test.builder.head.notes.append(
                f"The test dropped {text.plural(run_limit.waiting, 'queued run')}, because no run ended for "
                f"{text.duration(patience)}. To wait longer, raise {'`drain`' if timeout is None else '--timeout'}."
            )
            self._end_wait(timed_out=True)

    def _wait_for_final_reports(self) -> None:
        test, clock = self._test, self._clock
        deadline, cancelled = clock.monotonic() + self._scenario.limits.timeout, False
        while test.workers.working and clock.monotonic() < deadline + _WORKER_GRACE:
            if not cancelled and (self._stop.skip_drain.is_set() or clock.monotonic() > deadline + _WORKER_GRACE / 2):
                test.workers.finish(cancel_calls=True)
                deadline, cancelled = min(deadline, clock.monotonic() - _WORKER_GRACE / 2), True
            if calls := self.pending().calls:
                left = text.duration(max(0, round(deadline - clock.monotonic())))
                test.progress(f"waiting for {text.plural(calls, 'call')}, {left} at most")
            clock.sleep(0.01)
        for name in test.workers.working:
            test.prepared.measurements.note_lost(name)
            test.builder.incidents.invalid.append(f"Worker {text.one_line(name)} never sent its final report.")
