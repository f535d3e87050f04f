"""Follows every run to its end, in batches and within a budget of calls."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import Any, Protocol

import gevent
from msgspec import Struct

from kfp_users.api.client import MAX_PAGE
from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Page, Run
from kfp_users.lifecycle.gate import Gate
from kfp_users.lifecycle.site import Site
from kfp_users.lifecycle.tickets import Ticket, note_end, record_of
from kfp_users.results.model import RunRecord
from kfp_users.scenario.model import Limits

ROUND_SECONDS = 1.0
# 100 IDs, or 50 names, keep a URL under the 8 KiB that proxies allow.
_IDS, _NAMES = 100, 50
# Most rounds ask only for runs that have ended. Every so often one asks for all, to notice any that are gone.
_SWEEP_EVERY = 5
# How long after a failed create its run may still appear.
_DOUBT_SECONDS = 120.0
# How long the end of a test waits for what an unanswered create may yet make.
LATE_CREATE_SECONDS = 15.0


class Listener(Protocol):
    def accepted(self, ticket: Ticket, record: RunRecord) -> None: ...
    def closed(self, ticket: Ticket, record: RunRecord) -> None: ...
    def polled(self, ok: bool) -> None: ...


class _Doubt(Struct):
    ticket: Ticket
    since: float
    # Whether the server may still be at work on it, so that not finding it proves nothing.
    may_come: bool
    holds_place: bool = True
    lookups: int = 0


class Follower:
    def __init__(self, site: Site, limits: Limits, clock: Callable[[], float], listener: Listener) -> None:
        self.gate = Gate(limits.active_runs)
        self.active: dict[str, tuple[Ticket, RunRecord]] = {}
        # The longest that the end of one of the load's runs can have gone unseen.
        self.resolution: float | None = None
        self.last_failure: CallFailed | None = None
        self._site = site
        self._limits = limits
        self._clock = clock
        self._listener = listener
        self._sent: dict[str, tuple[Ticket, float]] = {}
        self._doubts: dict[str, _Doubt] = {}
        self._looked_at: dict[str, float] = {}
        self._next_call = 0.0

    @property
    def settled(self) -> bool:
        """Whether every create is accounted for."""
        return not self._sent and all(
            doubt.lookups >= 2 and not (doubt.may_come and monotonic() - doubt.since < LATE_CREATE_SECONDS)
            for doubt in self._doubts.values()
        )

    def count(self, *purposes: str) -> int:
        return sum(ticket.purpose in purposes for ticket, _ in self.active.values())

    def admit(self, ticket: Ticket, *, wait: bool = False) -> bool:
        """Asks for a place for a run. Whoever gets one must then call `created` or `failed`."""
        asked = self._clock()
        if not self.gate.enter(wait=wait):
            return False
        if wait:
            # Standing in our own queue is no part of the run's time.
            ticket.due += self._clock() - asked
        self._sent[ticket.name] = (ticket, monotonic())
        return True

    def created(self, name: str, run_id: str, submit_s: float | None = None) -> None:
        if name in self._sent:
            self.follow(self._sent.pop(name)[0], run_id, submit_s)
        elif name in self._doubts:
            self._found(self._doubts[name], run_id)

    def failed(self, name: str, *, may_exist: bool, may_come: bool = False) -> None:
        if name in self._sent:
            ticket, _ = self._sent.pop(name)
            if may_exist:
                self._doubts[name] = _Doubt(ticket, monotonic(), may_come)
            else:
                self.gate.release()

    def doubt_unanswered(self, older_than: float = 0.0) -> None:
        """For creates whose worker will never tell."""
        for name, (_, since) in list(self._sent.items()):
            if monotonic() - since >= older_than:
                self.failed(name, may_exist=True, may_come=True)

    def follow(self, ticket: Ticket, run_id: str, submit_s: float | None = None, *, recovered: bool = False) -> None:
        """Takes on a run that holds a place."""
        if run_id in self.active:
            # The server gave one ID twice, so the second run is nowhere.
            run_id = f"{run_id} (again, for {ticket.name})"
        record = record_of(ticket, run_id, submit_s)
        record.recovered = recovered
        self.active[run_id] = (ticket, record)
        self._looked_at[run_id] = monotonic()
        self._listener.accepted(ticket, record)

    def run(self, also: Callable[[int], None]) -> None:
        """Polls until killed. `also` is called with the number of each round."""
        number = 0
        while True:
            began, number = monotonic(), number + 1
            self.doubt_unanswered(self._limits.timeout + 30)
            self._look_up(doubt for doubt in self._doubts.values() if _due_a_lookup(doubt, number))
            also(number)
            self._poll(sweep=number % _SWEEP_EVERY == 0)
            gevent.sleep(max(0.0, began + ROUND_SECONDS - monotonic()))

    def last_round(self) -> None:
        self.doubt_unanswered()
        self._look_up(self._doubts.values())
        self._poll(sweep=True)

    def abandon(self) -> None:
        """Closes the books on what is still active."""
        for run_id in list(self.active):
            self._close(run_id)

    def list_runs(self, namespace: str, **conditions: Any) -> Page[Run] | None:
        """One call within the budget. None when it failed; the next round is the retry."""
        self._wait_for_budget()
        try:
            page = self._site.kfp("polling", namespace, attempts=1).list_runs(page_size=MAX_PAGE, **conditions)
        except CallFailed as failure:
            self.last_failure = failure
            self._listener.polled(False)
            return None
        self._listener.polled(True)
        return page

    def _wait_for_budget(self) -> None:
        start = max(self._next_call, monotonic())
        self._next_call = start + 1 / self._limits.polling
        gevent.sleep(max(0.0, start - monotonic()))

    def _poll(self, *, sweep: bool) -> None:
        ids = (((ticket.namespace, ""), run_id) for run_id, (ticket, _) in self.active.items())
        for (namespace, _), batch in _batches(ids, _IDS):
            page = self.list_runs(namespace, ids=batch, ended=not sweep)
            if page is None:
                continue
            runs, now = {run.id: run for run in page.items}, monotonic()
            for run_id in batch:
                if run_id in self.active:
                    self._saw(run_id, runs.get(run_id), now)
            for run_id in batch if sweep else ():
                if run_id not in runs and run_id in self.active:
                    self._inquire(namespace, run_id)

    def _saw(self, run_id: str, run: Run | None, now: float) -> None:
        ticket, record = self.active[run_id]
        unseen_for, self._looked_at[run_id] = now - self._looked_at[run_id], now
        if run is None:
            return
        record.state = run.state
        if run.ended:
            if ticket.purpose == "load":
                self.resolution = round(max(self.resolution or 0.0, unseen_for), 2)
            note_end(record, run, self._clock())
            self._close(run_id)

    def _inquire(self, namespace: str, run_id: str) -> None:
        """A list that leaves a run out doesn't prove it gone."""
        self._wait_for_budget()
        try:
            run = self._site.kfp("polling", namespace, attempts=1).get_run(run_id)
        except CallFailed as failure:
            if failure.status == 404 and run_id in self.active:
                self.active[run_id][1].outcome = "lost"
                self._close(run_id)
        else:
            if run_id in self.active:
                self._saw(run_id, run, monotonic())

    def _close(self, run_id: str) -> None:
        ticket, record = self.active.pop(run_id)
        del self._looked_at[run_id]
        self.gate.release()
        self._listener.closed(ticket, record)

    def _look_up(self, doubts: Iterable[_Doubt]) -> None:
        names = (((doubt.ticket.namespace, doubt.ticket.experiment_id), doubt.ticket.name) for doubt in doubts)
        for (namespace, experiment_id), batch in _batches(names, _NAMES):
            page = self.list_runs(namespace, experiment_id=experiment_id, names=batch)
            if page is None:
                continue
            found = {run.name: run.id for run in page.items}
            for doubt in [self._doubts[name] for name in batch if name in self._doubts]:
                doubt.lookups += 1
                if doubt.ticket.name in found:
                    self._found(doubt, found[doubt.ticket.name])
                elif doubt.holds_place and not (doubt.may_come and monotonic() - doubt.since < _DOUBT_SECONDS):
                    doubt.holds_place = False
                    self.gate.release()

    def _found(self, doubt: _Doubt, run_id: str) -> None:
        del self._doubts[doubt.ticket.name]
        if not doubt.holds_place:
            self.gate.force()
        self.follow(doubt.ticket, run_id, recovered=True)


def _due_a_lookup(doubt: _Doubt, round_number: int) -> bool:
    recent = doubt.holds_place or monotonic() - doubt.since < _DOUBT_SECONDS
    return doubt.lookups < 2 or (round_number % _SWEEP_EVERY == 0 and recent)


def _batches(items: Iterable[tuple[tuple[str, str], str]], size: int) -> Iterator[tuple[tuple[str, str], list[str]]]:
    """Items that share a scope, `size` at a time. All are read before the first is given."""
    by_scope: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for scope, item in items:
        by_scope[scope].append(item)
    for scope, together in by_scope.items():
        for start in range(0, len(together), size):
            yield scope, together[start : start + size]
