"""Watches a running test: applies the abort rule, notices lost workers and a frozen master, and samples levels."""

from kfp_users import text
from kfp_users.master.inbox import Inbox
from kfp_users.master.state import RunningTest
from kfp_users.schedule.periods import only_bursts

_INTERVAL = 0.25
# A worker that leaves this shortly before a stop got the same signal as the master.
_SAME_SIGNAL_SECONDS = 1.5
# The master's own work blocks it for about a second at most.
_FROZEN_SECONDS = 3.0
# How long after a stage's last call the master may not yet know of it.
_REPORT_SECONDS = 1.0


class Watchdog:
    def __init__(self, test: RunningTest, inbox: Inbox) -> None:
        # The workers that were lost, left early or could not join.
        self.missing_workers: set[str] = set()
        self._test = test
        self._inbox = inbox
        self._measurements = test.prepared.measurements

    def run(self) -> None:
        """Until it is killed."""
        while True:
            self._check_abort_rule()
            self.check_workers()
            self._sample()
            self._pause()

    def check_workers(self) -> None:
        """A worker that has gone makes the test invalid. Each is reported once."""
        test = self._test
        gone = dict.fromkeys(
            test.workers.find_lost(), "was lost. Its latest figures and its share of the load are missing"
        )
        left_early_before = min(test.clock.monotonic(), test.stop.requested_at) - _SAME_SIGNAL_SECONDS
        for name, worker in test.workers.members.items():
            if worker.problem and self._measurements.stages and name not in self.missing_workers:
                self.missing_workers.add(name)
                test.say(f"Worker {text.one_line(name)} can't join: {worker.problem}")
            elif worker.finished_at and not test.load_over and worker.finished_at < left_early_before:
                gone[name] = "left during the test, so part of the load was not sent"
        for name in gone.keys() - self.missing_workers:
            self.missing_workers.add(name)
            self._measurements.note_lost(name)
            reason = f"Worker {text.one_line(name)} {gone[name]}."
            test.builder.incidents.invalid.append(reason)
            test.say(reason)

    def _pause(self) -> None:
        """A pause that lasts too long shows that this process stood still, and saw replies and runs' ends late."""
        clock, stages, was_measuring = self._test.clock, self._measurements.stages, self._is_measuring()
        steady, wall, begun = clock.monotonic(), clock.time(), len(stages)
        try:
            clock.sleep(_INTERVAL)
        finally:
            # While the machine sleeps, only the wall clock moves.
            lost = max(clock.monotonic() - steady, clock.time() - wall) - _INTERVAL
            if not was_measuring:
                # Only the part after a new stage's start counts.
                elapsed = clock.time() - self._test.builder.head.started_at
                lost = min(lost, elapsed - stages[begun].start) if len(stages) > begun else 0.0
            if lost >= _FROZEN_SECONDS:
                stages[-1].frozen += lost
                self._test.say(f"kfp-load was frozen for {text.duration(lost)}, so the test is invalid.")

    def _is_measuring(self) -> bool:
        test, stages = self._test, self._measurements.stages
        if not stages:
            return False
        sending = not test.load_over and test.builder.now() <= stages[-1].end + _REPORT_SECONDS
        return sending or bool(self._measurements.in_flight or test.tracker.poller.count("load"))

    def _check_abort_rule(self) -> None:
        test, incidents = self._test, self._test.builder.incidents
        if (why := self._inbox.why_abort) and not incidents.aborted and self._measurements.stages:
            incidents.aborted = why
            self._measurements.access.give_up()
            test.say(why)
            test.stop.ask()

    def _sample(self) -> None:
        test, stages = self._test, self._measurements.stages
        if not stages:
            return
        if only_bursts(test.prepared.scenario):
            # Its one stage lasts until the bursts' calls and runs have ended.
            stages[0].end = max(stages[0].end, test.builder.now())
        users = None if test.load_over else test.users.count()
        self._measurements.note_levels(test.builder.now(), len(test.tracker.poller.active), users)
