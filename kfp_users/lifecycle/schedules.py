"""Finds the runs that our recurring runs make, and checks that each slot made exactly one."""

import time
from collections import Counter
from collections.abc import Callable
from math import inf

from msgspec import Struct, structs

from kfp_users.api.client import MAX_PAGE
from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Named, Run, unix_time
from kfp_users.lifecycle.follower import Follower
from kfp_users.lifecycle.site import Site
from kfp_users.lifecycle.tickets import Ticket
from kfp_users.results.checks import CheckTally

# How late a slot's run may appear. The controller requeues after 10 s and resyncs every 30 s.
_LONGEST_GRACE = 90.0
_SIMULATED_GRACE = 3.0


class Schedule(Struct, kw_only=True):
    ticket: Ticket
    # Empty when the create call failed; it may exist all the same.
    id: str = ""
    # Unix seconds on the server's clock. Slots are whole intervals after the start, up to the end.
    start: int
    end: int
    interval: int
    slots: int

    def note_created(self, made: Named) -> None:
        """The server counts the intervals from the start, or from the creation if that was later."""
        self.id = made.id
        self.start = max(self.start, int(unix_time(made.created_at) or 0))


class _Watched(Struct):
    schedule: Schedule
    # Places under the cap that its coming runs will take.
    reserved: int
    # Its runs by ID, with their slots.
    runs: dict[str, str] = {}
    open: bool = True


class ScheduleWatch:
    def __init__(self, site: Site, follower: Follower, clock: Callable[[], float]) -> None:
        self._site = site
        self._follower = follower
        self._clock = clock
        self._watched: dict[str, _Watched] = {}
        self._unknown: list[Schedule] = []
        self._grace = _SIMULATED_GRACE if site.server.simulated else _LONGEST_GRACE
        self._disabled_at = inf
        # The time up to which every list has succeeded.
        self._listed_at = -inf

    @property
    def open(self) -> int:
        return len(self._unknown) + sum(watched.open for watched in self._watched.values())

    def add(self, schedule: Schedule) -> None:
        """Its slots hold places under the cap already."""
        if schedule.id:
            self._watched[schedule.id] = _Watched(schedule, schedule.slots)
        else:
            self._unknown.append(schedule)

    def disable_all(self) -> None:
        self._identify()
        self._disabled_at = self._server_time()
        for schedule_id, watched in list(self._watched.items()):
            if watched.open:
                try:
                    self._site.kfp("cleanup", watched.schedule.ticket.namespace, 2).disable_recurring_run(schedule_id)
                except CallFailed:
                    # Cleanup tries again, and each has an end time.
                    return

    def poll(self, *, everything: bool = False) -> None:
        self._identify()
        began, whole = self._server_time(), True
        starts: dict[tuple[str, str], int] = {}
        for watched in self._watched.values():
            if watched.open or everything:
                scope = (watched.schedule.ticket.namespace, watched.schedule.ticket.experiment_id)
                starts[scope] = min(starts.get(scope, watched.schedule.start), watched.schedule.start)
        for (namespace, experiment_id), start in starts.items():
            whole &= self._find_runs(namespace, experiment_id, start)
        if whole:
            self._listed_at = began
        for watched in self._watched.values():
            # Once disabled, only a run that is already on its way can come.
            over = min(watched.schedule.end + self._grace, self._disabled_at + min(self._grace, 5))
            if watched.open and (len(set(watched.runs.values())) >= watched.schedule.slots or began > over):
                watched.open = False
                self._follower.gate.release(watched.reserved)
                watched.reserved = 0

    def check(self, tally: CheckTally) -> None:
        certain_until = min(self._disabled_at, self._listed_at) - self._grace
        for watched in self._watched.values():
            schedule, made = watched.schedule, Counter(watched.runs.values())
            for slot, runs in made.items():
                tally.note(f"{schedule.ticket.name} made {runs} runs for its slot at {slot}" if runs > 1 else None)
            due = (
                int((min(certain_until, schedule.end) - schedule.start) // schedule.interval)
                if certain_until > 0
                else 0
            )
            for _ in range(due - len(made)):
                tally.note(f"{schedule.ticket.name} made a run for {len(made)} of its {due} slots")
        if not tally.checked:
            tally.skip("no slot fell due before the test ended")

    def _server_time(self) -> float:
        return time.time() + self._site.server.clock_offset

    def _identify(self) -> None:
        """Looks up the schedules whose create call failed."""
        while self._unknown:
            schedule = self._unknown[0]
            try:
                page = self._site.kfp("polling", schedule.ticket.namespace, 1).list_recurring_runs(
                    named=schedule.ticket.name, page_size=MAX_PAGE
                )
            except CallFailed:
                return
            if self._unknown[:1] == [schedule]:
                del self._unknown[0]
                if found := next((each for each in page.items if each.name == schedule.ticket.name), None):
                    schedule.note_created(found)
                    self.add(schedule)
                else:
                    self._follower.gate.release(schedule.slots)

    def _find_runs(self, namespace: str, experiment_id: str, start: int) -> bool:
        token = ""
        while True:
            page = self._follower.list_runs(
                namespace, experiment_id=experiment_id, created_after=start - 5, page_token=token
            )
            if page is None:
                return False
            for run in page.items:
                if (watched := self._watched.get(run.recurring_run_id)) and run.id not in watched.runs:
                    self._adopt(watched, run)
            if not (token := page.next_page_token):
                return True

    def _adopt(self, watched: _Watched, run: Run) -> None:
        slot = unix_time(run.scheduled_at) or unix_time(run.created_at) or self._server_time()
        watched.runs[run.id] = run.scheduled_at if unix_time(run.scheduled_at) else run.id
        if watched.reserved:
            watched.reserved -= 1
        else:
            self._follower.gate.force()
        due = self._clock() - (self._server_time() - slot)
        self._follower.follow(structs.replace(watched.schedule.ticket, name=run.name, due=due, scheduled=True), run.id)
