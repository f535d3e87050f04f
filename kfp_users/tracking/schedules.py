"""Finds the runs that our recurring runs make, and checks that each slot made exactly one."""

from collections import Counter
from collections.abc import Callable, Mapping
from math import inf

from msgspec import Struct, structs

from kfp_users.api.client import MAX_PAGE
from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Named, Run, unix_time
from kfp_users.api.session import Session
from kfp_users.clock import Clock
from kfp_users.results.checks import DOUBLED, EFFECTS, MISSED, CheckTally
from kfp_users.tracking.poller import RunPoller
from kfp_users.tracking.run_request import RunRequest

# How late a slot's run appears on an idle server, and may appear under load. The controller requeues after 10 s and
# resyncs every 30 s, and the run is listed only once it has been reported.
_USUAL_GRACE, _LONGEST_GRACE = 45.0, 90.0
_SIMULATED_GRACE = 3.0
# The `max_concurrency` of our schedules. With that many runs going, the next slot waits.
_MOST_AT_ONCE = 10
_WAIT = "To wait longer, raise `drain`"
# How long after a disable the controller may still start a run.
_DISABLE_LAG, _SIMULATED_DISABLE_LAG = 5.0, 0.0


class Schedule(Struct, kw_only=True):
    request: RunRequest
    # Empty when the create call failed; it may exist anyway.
    id: str = ""
    # Unix seconds on the server's clock. Slots are whole intervals after the start, up to the end.
    start: int
    end: int
    interval: int
    slots: int
    # Whether it is to stay disabled until all its slots have passed, and when the server confirmed the disable.
    paused: bool = False
    paused_at: float = inf

    def note_created(self, made: Named) -> None:
        """The server counts the intervals from the start, or from the creation if that was later."""
        self.id = made.id
        self.start = max(self.start, int(unix_time(made.created_at) or 0))


class _Watched(Struct):
    schedule: Schedule
    # How much of the run limit is reserved for its future runs.
    reserved: int
    # Its runs by ID, with their slots.
    runs: dict[str, str] = {}
    open: bool = True
    # For a paused one: when it was first asked to resume, and whether that has worked.
    resumed_at: float = inf
    resumed: bool = False
    # When it was last seen catching up, or waiting for its own runs. The grace counts from then.
    busy_at: float = -inf
    # Whether it made a run during its pause; None until that is known.
    ran_in_pause: bool | None = None

    def due_by(self, moment: float) -> int:
        """How many slots it should have begun by then."""
        schedule = self.schedule
        if schedule.paused:
            return schedule.slots if self.resumed and moment > self.resumed_at else 0
        return int(max(0.0, min(moment, schedule.end) - schedule.start) // schedule.interval)


class ScheduleWatch:
    def __init__(self, session: Session, poller: RunPoller, clock: Clock, test_time: Callable[[], float]) -> None:
        self._session = session
        self._poller = poller
        self._clock = clock
        self._test_time = test_time
        self._watched: dict[str, _Watched] = {}
        self._unknown: list[Schedule] = []
        self._grace = _SIMULATED_GRACE if session.server.simulated else _LONGEST_GRACE
        self._usual = min(self._grace, _USUAL_GRACE)
        self._lag = _SIMULATED_DISABLE_LAG if session.server.simulated else _DISABLE_LAG
        self._disabled_at = inf
        self._enable_failure: CallFailed | None = None
        # The time up to which every list has succeeded.
        self._listed_at = -inf

    @property
    def open(self) -> int:
        return len(self._unknown) + sum(watched.open for watched in self._watched.values())

    @property
    def in_use(self) -> bool:
        return bool(self._watched)

    def add(self, schedule: Schedule) -> None:
        """The run limit already has one run reserved for each of its slots."""
        self._poller.note_experiment(schedule.request)
        if schedule.id:
            self._watched[schedule.id] = _Watched(schedule, schedule.slots, busy_at=inf if schedule.paused else -inf)
        else:
            self._unknown.append(schedule)

    def disable_all(self) -> None:
        self._identify()
        self._disabled_at = self._server_time()
        for schedule_id, watched in list(self._watched.items()):
            if watched.open:
                try:
                    self._session.kfp("cleanup", watched.schedule.request.namespace, 2).disable_recurring_run(
                        schedule_id
                    )
                except CallFailed as failure:
                    # Cleanup tries again, and each has an end time.
                    if failure.transient:
                        return

    def poll(self, *, everything: bool = False) -> bool:
        """Returns whether it has seen all the runs that they have made."""
        self._identify()
        began, all_listed = self._server_time(), True
        starts: dict[tuple[str, str], int] = {}
        for watched in self._watched.values():
            if watched.open or everything:
                scope = (watched.schedule.request.namespace, watched.schedule.request.experiment_id)
                starts[scope] = min(starts.get(scope, watched.schedule.start), watched.schedule.start)
        for (namespace, experiment_id), start in starts.items():
            all_listed &= self._find_runs(namespace, experiment_id, start)
        if all_listed:
            self._listed_at = began
        for watched in [each for each in self._watched.values() if each.open]:
            if watched.schedule.paused:
                self._follow_pause(watched, began, listed=all_listed)
            elif sum(run_id in self._poller.active for run_id in watched.runs) >= _MOST_AT_ONCE:
                watched.busy_at = began
            last_due = max(watched.busy_at, -inf if watched.schedule.paused else watched.schedule.end)
            # Once disabled, only a run that is already on its way can come.
            over = min(last_due + self._grace, self._disabled_at + min(self._grace, 5))
            if len(set(watched.runs.values())) >= watched.schedule.slots or began > over:
                watched.open = False
                self._poller.run_limit.release(watched.reserved)
                watched.reserved = 0
        return all_listed and not self._unknown

    def check(self, tally: CheckTally, *, stopped: bool = False) -> None:
        """A slot that is due and has no run is a violation after a grace, and rules out a pass until then."""
        seen_until = min(self._disabled_at, self._listed_at)
        # Load can explain that some runs are very late, but not that no schedule ever fired.
        certain_until = seen_until - (self._grace if any(each.runs for each in self._watched.values()) else self._usual)
        for watched in self._watched.values():
            schedule, made = watched.schedule, Counter(watched.runs.values())
            name = schedule.request.name
            for slot, runs in made.items():
                tally.note(f"{name} made {runs} runs for its slot at {slot}" if runs > 1 else None, DOUBLED)
            overdue = watched.due_by(certain_until) if certain_until > watched.busy_at else 0
            for _ in range(overdue - len(made)):
                tally.note(f"{name} made a run for {len(made)} of its {overdue} slots", MISSED)
            # A stop disables the schedules at once, which takes away the runs that were about to come.
            due = watched.due_by(seen_until - self._usual if stopped else seen_until)
            if watched.resumed_at < inf and not watched.resumed:
                tally.miss(f"{name} could not be enabled again ({self._enable_failure})")
            elif schedule.paused_at < inf and not (watched.resumed or stopped):
                tally.miss(f"{name} was still paused when the test ended. Set `drain` above `slots` times `interval`")
            elif overdue <= len(made) < due:
                tally.miss(f"{name} had a run for {len(made)} of its {due} due slots when the test ended. {_WAIT}")
        if not self._watched:
            tally.skip("no recurring run was created")
        elif not tally.checked:
            tally.miss(f"the test ended before any scheduled run was made. {_WAIT}")

    def check_pauses(self, tallies: Mapping[str, CheckTally]) -> None:
        for watched in self._watched.values():
            if watched.ran_in_pause is not None:
                violation = f"{watched.schedule.request.name} made a run while it was disabled"
                tallies[EFFECTS].note(violation if watched.ran_in_pause else None)

    def _follow_pause(self, watched: _Watched, now: float, *, listed: bool) -> None:
        """Enables it once its slots have passed. It then makes ten runs at a time, so catching up can take long."""
        schedule = watched.schedule
        if watched.resumed:
            if any(run_id in self._poller.active for run_id in watched.runs):
                watched.busy_at = now
            return
        last_slot = schedule.start + schedule.slots * schedule.interval
        if now < last_slot + 1 or self._disabled_at < inf:
            return
        if listed and watched.resumed_at == inf and last_slot > schedule.paused_at + self._lag:
            watched.ran_in_pause = bool(watched.ran_in_pause)
        watched.resumed_at = min(watched.resumed_at, self._server_time())
        try:
            self._session.kfp("setup", schedule.request.namespace, 1).enable_recurring_run(schedule.id)
        except CallFailed as failure:
            self._enable_failure = failure
        else:
            watched.resumed, watched.busy_at = True, self._server_time()

    def _server_time(self) -> float:
        return self._clock.time() + self._session.server.clock_offset

    def _identify(self) -> None:
        """Looks up the schedules whose create call failed."""
        while self._unknown:
            schedule = self._unknown[0]
            try:
                page = self._session.kfp("polling", schedule.request.namespace, 1).list_recurring_runs(
                    named=schedule.request.name, page_size=MAX_PAGE
                )
            except CallFailed as failure:
                self._poller.last_failure = failure
                return
            if self._unknown[:1] == [schedule]:
                del self._unknown[0]
                if found := next((each for each in page.items if each.name == schedule.request.name), None):
                    schedule.note_created(found)
                    self.add(schedule)
                else:
                    self._poller.run_limit.release(schedule.slots)

    def _find_runs(self, namespace: str, experiment_id: str, start: int) -> bool:
        listed = self._poller.list_runs(namespace, experiment_id=experiment_id, created_after=start - 5)
        for run in listed.runs:
            if (watched := self._watched.get(run.recurring_run_id)) and run.id not in watched.runs:
                self._adopt(watched, run)
        return listed.whole

    def _adopt(self, watched: _Watched, run: Run) -> None:
        slot = unix_time(run.scheduled_at) or unix_time(run.created_at) or self._server_time()
        watched.runs[run.id] = run.scheduled_at if unix_time(run.scheduled_at) else run.id
        if watched.reserved:
            watched.reserved -= 1
        else:
            self._poller.run_limit.force()
        if watched.schedule.paused:
            created = unix_time(run.created_at) or inf
            # Timestamps have whole seconds.
            if created + 1 + self._lag < watched.resumed_at:
                if slot > watched.schedule.paused_at + self._lag:
                    watched.ran_in_pause = True
            elif watched.resumed_at < inf:
                # The pause is no part of the run's time.
                slot = max(slot, watched.resumed_at)
                watched.busy_at = self._server_time() if watched.resumed else inf
        elif self._server_time() - slot > max(watched.schedule.interval, self._usual):
            # It is behind, and makes one run at a time.
            watched.busy_at = self._server_time()
        due = self._test_time() - (self._server_time() - slot)
        self._poller.follow(structs.replace(watched.schedule.request, name=run.name, due=due, scheduled=True), run.id)
