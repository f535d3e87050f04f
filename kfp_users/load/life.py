"""One test from set-up to cleanup, on the master."""

import logging
from collections.abc import Callable
from functools import partial
from math import inf
from time import monotonic
from typing import Protocol

import gevent
from locust.env import Environment

from kfp_users import text
from kfp_users.api.failures import BROKEN_OFF
from kfp_users.errors import KfpLoadError
from kfp_users.lifecycle.names import prefix_of
from kfp_users.lifecycle.needs import uses
from kfp_users.lifecycle.preload import Preloader
from kfp_users.lifecycle.readable import check_readable
from kfp_users.lifecycle.remedies import remedy_for
from kfp_users.lifecycle.runs import RunDesk
from kfp_users.lifecycle.spaces import Space, prepare_space
from kfp_users.load.books import Books
from kfp_users.load.closing import clean_up
from kfp_users.load.driver import Driver
from kfp_users.load.fleet import Fleet
from kfp_users.load.messages import Plan
from kfp_users.load.options import Settings
from kfp_users.load.preflight import Prepared
from kfp_users.load.service import Service
from kfp_users.load.stopping import STOPPED_EARLY, Stop, unless
from kfp_users.report.live import Status
from kfp_users.results import checks
from kfp_users.results.findings.capacity import first_to_fail
from kfp_users.results.model import Result, Stored
from kfp_users.scenario.model import Preload
from kfp_users.schedule.periods import groups_of, only_bursts, periods_of, probe_period

# Past the timeout of the calls in flight, how long a worker may take to send its last report.
_WORKER_GRACE = 15.0
# A worker that leaves this shortly before a stop got the same signal as the master.
_SAME_SIGNAL = 1.5
# For the last look at the runs, and for the checks: as a rule, and in a hurry.
_LAST_LOOK, _HURRIED_LOOK = 120.0, 10.0


class Users(Protocol):
    """Locust's users."""

    def spawn(self) -> None: ...
    def count(self) -> int: ...
    def freeze(self) -> None: ...


class Test:
    def __init__(
        self,
        environment: Environment,
        settings: Settings,
        prepared: Prepared,
        fleet: Fleet,
        users: Users,
        say: Callable[[str], None],
    ) -> None:
        self.prepared = prepared
        self.stop = Stop()
        length = inf if only_bursts(prepared.scenario) else sum(stage.duration for stage in prepared.stages)
        self._status = Status(stages=len(prepared.stages), length=length)
        self.books = books = Books(environment, settings, prepared, say)
        self.saved = False
        self._scenario, self._site, self._ledger = prepared.scenario, prepared.site, prepared.ledger
        self._fleet, self._users, self._say, self._reuse = fleet, users, say, settings.reuse
        self._desk = RunDesk(
            self._site,
            self._scenario,
            prepared.packages,
            self._ledger,
            books.now,
            on_accepted=books.run_accepted,
            on_closed=books.run_closed,
        )
        self._service = Service(self._ledger, self._desk, self._scenario.abort)
        self._driver = Driver(self._scenario, fleet, books, self._ledger, users.count, self.stop.asked)
        self._preloader = Preloader(
            self._site,
            self._scenario,
            prepared.packages,
            self._desk,
            owner=settings.reuse or prepared.test_id,
            reusing=settings.reuse is not None,
            progress=self._progress,
        )
        self._spaces: list[Space] = []
        self._stored = Stored()
        self._gone: set[str] = set()
        self._load_over = False
        self._calls_ended: float | None = None

    def current_status(self) -> Status:
        status, windows = self._status, self._ledger.stages
        status.users, status.stage, status.elapsed = (
            self._users.count(),
            max(1, len(windows)),
            self._ledger.load_seconds,
        )
        status.warmup = status.elapsed < self._scenario.warmup
        return status

    def press_stop(self) -> None:
        self.stop.press(draining=self._load_over)

    def run(self) -> Result:
        """Cleans up however it ends. Raises KfpLoadError if it ends before the load begins."""
        watcher = gevent.spawn(self._watch)
        result = None
        try:
            self._desk.start(on_crash=lambda poller: self._crashed(poller.exception))
            if not unless(self.stop.asked, self._set_up):
                raise KfpLoadError(self.books.incidents.aborted or STOPPED_EARLY)
            for part in (self._load, self._finish_calls, self._drain, self._verify):
                try:
                    part()
                except KfpLoadError as error:
                    self.books.incidents.invalid.append(f"The test was cut short. {error}")
                except Exception as error:
                    self._crashed(error)
            watcher.kill()
            result = self._judge()
            return result
        finally:
            watcher.kill()
            self._fleet.disband()
            self._desk.stop_polling()
            self.books.observers.stop()
            self._clean_up(result)

    def _enter(self, phase: str) -> None:
        self._status.phase, self._status.detail = phase, ""

    def _progress(self, detail: str) -> None:
        self._status.detail = detail

    def _crashed(self, error: BaseException) -> None:
        logging.error("kfp-load failed; please report this", exc_info=error)
        self.books.incidents.invalid.append(f"kfp-load itself failed ({text.one_line(repr(error))}).")
        self.stop.ask()
        self.stop.hurry.set()

    def _watch(self) -> None:
        while True:
            if (why := self._service.why_abort) and not self.books.incidents.aborted and self._ledger.stages:
                self.books.incidents.aborted = why
                self._say(why)
                self.stop.ask()
            self._note_lost_workers()
            if self._ledger.stages:
                if only_bursts(self._scenario):
                    # Its one stage lasts as long as what the bursts set going.
                    self._ledger.stages[0].end = max(self._ledger.stages[0].end, self.books.now())
                users = None if self._load_over else self._users.count()
                self._ledger.note_levels(self.books.now(), len(self._desk.follower.active), users)
            gevent.sleep(0.25)

    def _note_lost_workers(self) -> None:
        gone = dict.fromkeys(
            self._fleet.find_lost(), "was lost, with what it had not reported and its share of the load"
        )
        for name, member in self._fleet.members.items():
            left_at = member.finished_at
            if member.problem and self._ledger.stages and name not in self._gone:
                self._gone.add(name)
                self._say(f"Worker {text.one_line(name)} can't join: {member.problem}")
            elif left_at and not self._load_over and left_at + _SAME_SIGNAL < min(monotonic(), self.stop.asked_at):
                gone[name] = "left in mid-test, so part of the load was not sent"
        for name in gone.keys() - self._gone:
            self._gone.add(name)
            self._ledger.note_lost(name)
            self.books.incidents.invalid.append(f"Worker {text.one_line(name)} {gone[name]}.")
            self._say(self.books.incidents.invalid[-1])

    def _set_up(self) -> None:
        test, scenario = self.prepared, self._scenario
        self._enter("set-up")
        self._fleet.check_workers()
        self.books.observers.wait_for_workloads(self.stop.asked.is_set, self._say)
        self._spaces = [
            prepare_space(self._site, name, scenario, test.packages, test_id=test.test_id, reuse=self._reuse)
            for name in self._site.server.namespaces
        ]
        preloads = [preload for preload in (scenario.preload, test.stages[0].preload) if preload]
        for number, preload in enumerate(preloads or [Preload()]):
            self._preload(preload, first=number == 0)
        self.books.head.server.stored_runs = self._stored.runs
        plan = Plan(
            test_id=test.test_id,
            owner=self._reuse or test.test_id,
            scenario=scenario,
            server=self._site.server,
            packages=test.packages,
            spaces=self._spaces,
            sources=test.sources,
            user_classes=[each.__name__ for each in test.classes],
        )
        self._fleet.enlist(plan, self._service)
        self.books.observers.start()

    def _preload(self, preload: Preload, *, first: bool) -> None:
        if preload.runs or preload.pipelines:
            self._enter("preload")
        self._preloader.fill(self._spaces, preload, first=first)
        self._stored = self._preloader.count_stored(self._spaces, preload.metrics_per_run if preload.runs else 0)

    def _load(self) -> None:
        ended_by = "stopped"
        try:
            ended_by = self._run_stages()
        finally:
            self.books.head.ended_by = ended_by

    def _run_stages(self) -> str:
        """Gives what ended them."""
        scenario, stages = self._scenario, self.prepared.stages
        self._users.spawn()
        for group in groups_of(scenario, stages):
            if group.start and (preload := stages[group.start].preload):
                unless(self.stop.asked, partial(self._preload, preload, first=False))
            elif group.start:
                self._stored = self._preloader.count_stored(self._spaces, self._stored.metrics_per_run)
            if group.start and self.stop.asked.is_set():
                return "stopped"
            self._enter("load")
            periods = periods_of(scenario, stages, group, self._driver.next_start())
            if not self._driver.drive(periods, self._spaces, self._stored):
                return "stopped"
            if self._answered():
                return "answer found"
        # A stop while the last stage settled has cut nothing short but the drain.
        return "last burst" if only_bursts(scenario) else "time limit"

    def _answered(self) -> bool:
        """Whether the stage that has just ended answers the scenario's question, so that no more are needed."""
        scenario = self._scenario
        if scenario.find not in ("capacity", "metrics") or not self._settle():
            return False
        if scenario.find == "metrics":
            metrics = self._desk.metrics
            metrics.read_back()
            if metrics.limit.broken is None:
                return metrics.limit.unreadable
            self._enter("narrowing down")
            unless(self.stop.asked, partial(self._preloader.narrow_metrics_limit, self._spaces[0]))
            return True
        stage = self.books.judged()[-1]
        if stage.result.verdict == "passed":
            return False
        if not stage.saturation and (load := first_to_fail(scenario, stage, self._ledger.timeline)):
            self._enter("trying it alone")
            self._progress(load.name)
            period = probe_period(scenario, load, self._users.count(), stage.index + 1, self._driver.next_start())
            self._driver.drive([period], self._spaces, self._stored, probe=True)
        return True

    def _settle(self) -> bool:
        """Lets a stage's calls and runs end, so that it is judged whole and the next starts clean."""
        self._enter("settling")
        # Long enough for every worker's report of the stage's last calls.
        self.stop.asked.wait(1.0)
        deadline = monotonic() + max(self._scenario.drain, self._scenario.limits.timeout)
        while (self._ledger.in_flight or self._desk.busy) and monotonic() < deadline and not self._gone:
            if self.stop.asked.wait(0.1):
                break
        return not self.stop.asked.is_set()

    def _finish_calls(self) -> None:
        """Ends the arrivals, and waits for every worker's last report."""
        scenario, stop, gate = self._scenario, self.stop, self._desk.follower.gate
        self._users.freeze()
        self._note_lost_workers()
        self._fleet.finish(hurry=False)
        # Bursts that queue for a place are the load itself.
        while only_bursts(scenario) and gate.waiting and monotonic() - gate.last_release < max(scenario.drain, 1):
            self._progress(f"{text.plural(gate.waiting, 'run')} waiting for a place")
            if stop.asked.wait(0.1):
                self.books.head.ended_by = "stopped"
                break
        gate.turn_away(for_good=True)
        self._load_over = True
        self._enter("drain")
        if stop.asked.is_set() and not stop.hurry.is_set() and not self.books.incidents.aborted:
            self._say("Stopping: waiting for the calls and runs under way. Ask again to skip the wait.")
        deadline, hurried = monotonic() + scenario.limits.timeout, False
        while self._fleet.working and monotonic() < deadline + _WORKER_GRACE:
            if not hurried and (stop.hurry.is_set() or monotonic() > deadline + _WORKER_GRACE / 2):
                self._fleet.finish(hurry=True)
                deadline, hurried = min(deadline, monotonic() - _WORKER_GRACE / 2), True
            if calls := self._ledger.in_flight:
                left = text.duration(max(0, round(deadline - monotonic())))
                self._progress(f"waiting for {text.plural(calls, 'call')}, {left} at most")
            gevent.sleep(0.01)
        for name in self._fleet.working:
            self._ledger.note_lost(name)
            self.books.incidents.invalid.append(f"Worker {text.one_line(name)} never sent its last report.")
        self._calls_ended = monotonic()
        self._note_lost_workers()

    def _drain(self) -> None:
        desk, stop, incidents = self._desk, self.stop, self.books.incidents
        desk.follower.doubt_unanswered()
        deadline = monotonic() + self._scenario.drain
        if stop.asked.is_set():
            unless(stop.abandon, desk.schedules.disable_all, _HURRIED_LOOK)
        while desk.busy and monotonic() < deadline and not incidents.aborted and not stop.hurry.wait(0.05):
            runs, left = desk.follower.count("load"), text.duration(round(deadline - monotonic()))
            awaited = text.plural(runs, "run") if runs or not desk.schedules.open else "the schedules' runs"
            self._progress(f"waiting for {awaited}, {left} at most")
        if desk.busy and stop.hurry.is_set():
            self.books.head.notes.append("The drain was cut short on request.")

    def _verify(self) -> None:
        desk, stop = self._desk, self.stop

        def look() -> None:
            desk.schedules.disable_all()
            desk.last_look()
            if self._scenario.checks:
                self._enter("checks")
                if uses(self._scenario, "create_recurring_run"):
                    desk.schedules.check(self._ledger.checks[checks.SLOTS])
                desk.check_none_vanished(prefix_of(self.prepared.test_id))
                desk.metrics.read_back()
                check_readable(self._site, self._ledger)

        pressed = stop.hurry.is_set() or self.books.incidents.aborted
        if not unless(stop.abandon if pressed else stop.hurry, look, _HURRIED_LOOK if pressed else _LAST_LOOK):
            # Unless someone asked for that, a verdict would promise more than was checked.
            asked_for = pressed or stop.hurry.is_set()
            said = self.books.head.notes if asked_for else self.books.incidents.invalid
            said.append("The last look at the runs, and the checks, were not completed.")

    def _judge(self) -> Result:
        head, incidents = self.books.head, self.books.incidents
        self._enter("saving")
        self._desk.close_books()
        self.books.observers.stop()
        head.generator.polling_resolution_s = self._desk.follower.resolution
        if incidents.aborted:
            head.ended_by = "aborted"
        elif head.ended_by == "stopped" and self.prepared.timed and not incidents.invalid:
            ran = text.duration(self._ledger.load_seconds)
            incidents.invalid.append(f"The test was stopped after {ran}, before its end.")
        if cut := sum(group.count for group in self._ledger.errors.values() if group.error_class == BROKEN_OFF):
            incidents.invalid.append(
                f"{text.plural(cut, 'call')} in flight had to be broken off, so their times are unknown."
            )
        if (why := self._desk.metrics.limit.why_unavailable) and self._desk.metrics.in_use:
            head.notes.append(f"Seeding metrics is not available: {why}. Lists hold only what the pipelines wrote.")
        if remedy := remedy_for(failure := self._desk.follower.last_failure):
            head.notes.append(f"Runs could not be listed ({text.one_line(str(failure), 150)}). {remedy}")
        result = self.books.final(self._desk.metrics.limit)
        self.saved = self.books.save(result)
        return result

    def _clean_up(self, result: Result | None) -> None:
        if self._scenario.cleanup == "always":
            self._enter("cleanup")
        report = clean_up(self.prepared, self._calls_ended or monotonic(), self.stop.abandon, self._progress)
        self._site.transport.close()
        self.books.head.cleanup = report
        if result is None:
            self.books.folder.discard_if_empty()
        else:
            result.cleanup = report
            result.generator.other_requests = dict(self._ledger.other_requests)
            self.saved = self.books.save(result)
            if not self.books.folder.has_verdict:
                # What is on disk is incomplete or missing, and a job must not pass on that.
                result.verdict = "invalid"
                result.reasons.insert(0, "The result could not be saved.")
