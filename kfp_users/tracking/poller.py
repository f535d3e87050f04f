"""Follows every run to its end, in batches and within a budget of calls."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Page, Run
from kfp_users.api.paging import PageSize, every
from kfp_users.api.session import Session
from kfp_users.batches import batches
from kfp_users.clock import Clock
from kfp_users.results.model import RunRecord
from kfp_users.scenario.model import Limits
from kfp_users.tracking.run_limit import RunLimit
from kfp_users.tracking.run_request import RunRequest, note_end, record_of

ROUND_SECONDS = 1.0
# 100 IDs, or 50 names, keep a URL under the 8 KiB that proxies allow.
_IDS, _NAMES = 100, 50
# Most rounds ask only for runs that have ended. Every so often one asks for all, to notice any that are gone.
_SWEEP_EVERY = 5
# How long after a failed create its run may still appear.
_LOOKUP_SECONDS = 120.0
# How long the end of a test waits for what an unanswered create may still make.
LATE_CREATE_SECONDS = 15.0
# The last poll has no next round to make up for a failure.
FINAL_ATTEMPTS = 5


class Listener(Protocol):
    def accepted(self, request: RunRequest, record: RunRecord) -> None: ...
    def not_admitted(self, request: RunRequest) -> None: ...
    def ended(self, request: RunRequest, record: RunRecord, run: Run) -> None: ...
    def closed(self, request: RunRequest, record: RunRecord) -> None: ...
    def polled(self, ok: bool) -> None: ...


class Listed(NamedTuple):
    runs: list[Run]
    # False when a page failed, or the list did not end.
    whole: bool


class _UnconfirmedCreate(Struct):
    """A create call that failed or got no answer, and may have made its run anyway."""

    request: RunRequest
    since: float
    # Whether the server may still be working on it, so that not finding it proves nothing.
    may_come: bool
    has_slot: bool = True
    lookups: int = 0


class RunPoller:
    def __init__(
        self, session: Session, limits: Limits, clock: Clock, test_time: Callable[[], float], listener: Listener
    ) -> None:
        """`test_time` gives the seconds since the load began, in which runs are recorded."""
        self.run_limit = RunLimit(limits.active_runs, clock)
        self.active: dict[str, tuple[RunRequest, RunRecord]] = {}
        # The longest possible delay between the end of one of the load's runs and our seeing it.
        self.resolution: float | None = None
        self.last_failure: CallFailed | None = None
        self.failures = 0
        # The active runs that the last poll has seen.
        self.confirmed: set[str] = set()
        # For cleanup. By each namespace that the test has claimed: the experiments that it sent runs to.
        self.experiment_ids: dict[str, set[str]] = {}
        self._page_size = PageSize()
        self._session = session
        self._limits = limits
        self._clock = clock
        self._test_time = test_time
        self._listener = listener
        self._sent: dict[str, tuple[RunRequest, float]] = {}
        self._unconfirmed: dict[str, _UnconfirmedCreate] = {}
        self._polled_at: dict[str, float] = {}
        self._next_call = 0.0

    @property
    def creates_resolved(self) -> bool:
        """Whether every create is accounted for."""
        return not self._sent and all(
            create.lookups >= 2
            and not (create.may_come and self._clock.monotonic() - create.since < LATE_CREATE_SECONDS)
            for create in self._unconfirmed.values()
        )

    def count(self, *purposes: str) -> int:
        return sum(request.purpose in purposes for request, _ in self.active.values())

    def active_ids(self, *purposes: str) -> set[str]:
        return {run_id for run_id, (request, _) in self.active.items() if request.purpose in purposes}

    def admit(self, request: RunRequest, *, wait: bool = False) -> bool:
        """Asks for a slot under the run limit. A caller that gets one must then call `created` or `failed`."""
        asked = self._test_time()
        if not self.run_limit.acquire(wait=wait):
            self._listener.not_admitted(request)
            return False
        self.note_experiment(request)
        if wait:
            # Waiting in our own queue is not part of the run's time.
            request.due += self._test_time() - asked
        self._sent[request.name] = (request, self._clock.monotonic())
        return True

    def note_experiment(self, request: RunRequest) -> None:
        self.experiment_ids.setdefault(request.namespace, set()).add(request.experiment_id)

    def created(self, name: str, run_id: str, submit_s: float | None = None) -> None:
        if name in self._sent:
            request, sent_at = self._sent.pop(name)
            if request.retries:
                request.due = self._test_time() - (self._clock.monotonic() - sent_at)
            self.follow(request, run_id, submit_s)
        elif name in self._unconfirmed:
            self._found(self._unconfirmed[name], run_id)

    def failed(self, name: str, *, may_exist: bool, may_come: bool = False) -> None:
        if name in self._sent:
            request, _ = self._sent.pop(name)
            if request.retries and request.retries not in self.active:
                # Only the run's state tells whether it was retried all the same.
                self.follow(request, request.retries, recovered=True)
            elif may_exist and not request.retries:
                self._unconfirmed[name] = _UnconfirmedCreate(request, self._clock.monotonic(), may_come)
            else:
                self.run_limit.release()

    def time_out_creates(self, older_than: float = 0.0) -> None:
        """Treats creates whose worker has not reported an outcome as unanswered, so that they are looked up."""
        for name, (_, since) in list(self._sent.items()):
            if self._clock.monotonic() - since >= older_than:
                self.failed(name, may_exist=True, may_come=True)

    def follow(
        self, request: RunRequest, run_id: str, submit_s: float | None = None, *, recovered: bool = False
    ) -> None:
        """Starts polling a run that already has a slot."""
        if run_id in self.active:
            # The server gave one ID twice, so the second run will count as lost.
            run_id = f"{run_id} (again, for {request.name})"
        record = record_of(request, run_id, submit_s)
        record.recovered = recovered
        self.active[run_id] = (request, record)
        self._polled_at[run_id] = self._clock.monotonic()
        self._listener.accepted(request, record)

    def run(self, each_round: Callable[[int], None]) -> None:
        """Polls until killed. `each_round` is called with the number of each round."""
        number = 0
        while True:
            began, number = self._clock.monotonic(), number + 1
            self.time_out_creates(self._limits.timeout + 30)
            self._look_up(create for create in self._unconfirmed.values() if self._needs_lookup(create, number))
            each_round(number)
            self._poll(list(self.active), sweep=number % _SWEEP_EVERY == 0)
            self._clock.sleep(max(0.0, began + ROUND_SECONDS - self._clock.monotonic()))

    def final_poll(self) -> None:
        self.time_out_creates()
        self._look_up(self._unconfirmed.values())
        self.confirmed.clear()
        for attempt in range(FINAL_ATTEMPTS):
            if unconfirmed := [run_id for run_id in self.active if run_id not in self.confirmed]:
                self._clock.sleep(ROUND_SECONDS if attempt else 0)
                self.confirmed |= self._poll(unconfirmed, sweep=True)

    def close_active(self) -> None:
        """Closes the runs that are still active, as unfinished."""
        for run_id in list(self.active):
            self._close(run_id)

    def list_runs(self, namespace: str, **conditions: Any) -> Listed:
        """Every page, within the budget. If one fails, the next round is the retry."""
        kfp, runs = self._session.kfp("polling", namespace, attempts=1), []

        def list_page(**arguments: Any) -> Page[Run]:
            self._wait_for_budget()
            return kfp.list_runs(**arguments)

        try:
            for run in every(list_page, size=self._page_size, **conditions):
                runs.append(run)
        except CallFailed as failure:
            self.last_failure, self.failures = failure, self.failures + 1
            self._listener.polled(False)
            return Listed(runs, whole=False)
        self._listener.polled(True)
        return Listed(runs, whole=True)

    def _wait_for_budget(self) -> None:
        start = max(self._next_call, self._clock.monotonic())
        self._next_call = start + 1 / self._limits.polling
        self._clock.sleep(max(0.0, start - self._clock.monotonic()))

    def _poll(self, run_ids: list[str], *, sweep: bool) -> set[str]:
        """Returns the runs that the server has shown."""
        seen: set[str] = set()
        ids = (((self.active[run_id][0].namespace, ""), run_id) for run_id in run_ids if run_id in self.active)
        for (namespace, _), batch in _by_scope(ids, _IDS):
            listed = self.list_runs(namespace, ids=batch, ended=not sweep)
            runs, now = {run.id: run for run in listed.runs}, self._clock.monotonic()
            seen |= runs.keys()
            for run_id in batch:
                if run_id in self.active and (listed.whole or run_id in runs):
                    self._update(run_id, runs.get(run_id), now)
            for run_id in batch if sweep and listed.whole else ():
                if run_id not in runs and run_id in self.active and self._get_unlisted(namespace, run_id):
                    seen.add(run_id)
        return seen

    def _update(self, run_id: str, run: Run | None, now: float) -> None:
        request, record = self.active[run_id]
        unseen_for, self._polled_at[run_id] = now - self._polled_at[run_id], now
        if run is None:
            return
        record.state = run.state
        if run.ended:
            if request.purpose == "load":
                self.resolution = round(max(self.resolution or 0.0, unseen_for), 2)
            note_end(record, run, self._test_time())
            self._listener.ended(request, record, run)
            self._close(run_id)

    def _get_unlisted(self, namespace: str, run_id: str) -> bool:
        """A list that leaves a run out doesn't prove it gone. Returns whether the server has shown it."""
        self._wait_for_budget()
        try:
            run = self._session.kfp("polling", namespace, attempts=1).get_run(run_id)
        except CallFailed as failure:
            if failure.status != 404:
                self.last_failure, self.failures = failure, self.failures + 1
            elif run_id in self.active:
                self.active[run_id][1].outcome = "lost"
                self._close(run_id)
            return False
        if run_id in self.active:
            self._update(run_id, run, self._clock.monotonic())
        return True

    def _close(self, run_id: str) -> None:
        request, record = self.active.pop(run_id)
        del self._polled_at[run_id]
        self.run_limit.release()
        self._listener.closed(request, record)

    def _needs_lookup(self, create: _UnconfirmedCreate, round_number: int) -> bool:
        recent = create.has_slot or self._clock.monotonic() - create.since < _LOOKUP_SECONDS
        return create.lookups < 2 or (round_number % _SWEEP_EVERY == 0 and recent)

    def _look_up(self, creates: Iterable[_UnconfirmedCreate]) -> None:
        names = (((create.request.namespace, create.request.experiment_id), create.request.name) for create in creates)
        for (namespace, experiment_id), batch in _by_scope(names, _NAMES):
            listed = self.list_runs(namespace, experiment_id=experiment_id, names=batch)
            found = {run.name: run.id for run in listed.runs}
            for create in [self._unconfirmed[name] for name in batch if name in self._unconfirmed]:
                if not (listed.whole or create.request.name in found):
                    continue
                create.lookups += 1
                if create.request.name in found:
                    self._found(create, found[create.request.name])
                elif create.has_slot and not (
                    create.may_come and self._clock.monotonic() - create.since < _LOOKUP_SECONDS
                ):
                    create.has_slot = False
                    self.run_limit.release()

    def _found(self, create: _UnconfirmedCreate, run_id: str) -> None:
        del self._unconfirmed[create.request.name]
        if not create.has_slot:
            self.run_limit.force()
        self.follow(create.request, run_id, recovered=True)


def _by_scope(items: Iterable[tuple[tuple[str, str], str]], size: int) -> Iterator[tuple[tuple[str, str], list[str]]]:
    """Items that share a scope, `size` at a time. All are read before the first is given."""
    by_scope: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for scope, item in items:
        by_scope[scope].append(item)
    for scope, together in by_scope.items():
        yield from ((scope, batch) for batch in batches(together, size))
