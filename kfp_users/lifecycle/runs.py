"""The master's desk for runs: it admits them, enters them in the books, and lends them to operations."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic

import gevent
from gevent.pool import Group

from kfp_users.api.failures import CallFailed
from kfp_users.api.tasks import Task, parse_tasks
from kfp_users.lifecycle.follower import Follower
from kfp_users.lifecycle.metrics import MetricsKeeper
from kfp_users.lifecycle.needs import wants_tasks
from kfp_users.lifecycle.schedules import ScheduleWatch
from kfp_users.lifecycle.site import Site
from kfp_users.lifecycle.tickets import Ticket
from kfp_users.pipelines.package import Package
from kfp_users.results import checks
from kfp_users.results.health import FailureWatch
from kfp_users.results.ledger import Ledger
from kfp_users.results.model import RunRecord
from kfp_users.scenario.model import Scenario

# The server writes a run's tasks just after its end state.
_TASKS_TRAIL = 1.0
_LENDABLE = 1000


class RunDesk:
    def __init__(
        self,
        site: Site,
        scenario: Scenario,
        packages: Mapping[str, Package],
        ledger: Ledger,
        clock: Callable[[], float],
        *,
        on_accepted: Callable[[RunRecord], None],
        on_closed: Callable[[RunRecord, list[Task] | None], None],
    ) -> None:
        self.follower = Follower(site, scenario.limits, clock, self)
        self.schedules = ScheduleWatch(site, self.follower, clock)
        self.metrics = MetricsKeeper(site, scenario, ledger)
        # Whether polling has failed for as long as the scenario's abort rule allows.
        self.server_gone = False
        self._site = site
        self._packages = packages
        self._ledger = ledger
        self._on_accepted = on_accepted
        self._on_closed = on_closed
        self._polls = FailureWatch(scenario.abort) if scenario.abort else None
        self._wants_tasks = wants_tasks(scenario)
        self._ended: defaultdict[str, deque[tuple[str, str]]] = defaultdict(lambda: deque(maxlen=_LENDABLE))
        self._failed: defaultdict[str, deque[str]] = defaultdict(deque)
        self._retried: set[str] = set()
        # By namespace and experiment: the load's runs that should be on the server.
        self._standing: Counter[tuple[str, str]] = Counter()
        self._errands = Group()
        self._poller: gevent.Greenlet | None = None

    @property
    def busy(self) -> bool:
        """Whether any run of the load has yet to end."""
        return bool(self.follower.count("load") or self.schedules.open or self._errands or not self.follower.settled)

    def start(self, on_crash: Callable[[gevent.Greenlet], None]) -> None:
        def schedules_too(round_number: int) -> None:
            if round_number % 2 == 0 and self.schedules.open:
                self.schedules.poll()

        self._poller = gevent.spawn(self.follower.run, schedules_too)
        self._poller.link_exception(on_crash)

    def stop_polling(self) -> None:
        if self._poller is not None:
            self._poller.kill()

    def last_look(self) -> None:
        """After the drain: whatever the server can still tell."""
        self.stop_polling()
        self.schedules.poll(everything=True)
        self.follower.last_round()
        self._errands.join()

    def close_books(self) -> None:
        self.stop_polling()
        self._errands.kill()
        self.follower.abandon()

    def lend(self, namespace: str, *, failed: bool) -> str | None:
        """A run that has ended, for one operation alone: one of the load's, or else one kept for retries."""
        if failed:
            return self._failed[namespace].popleft() if self._failed[namespace] else None
        if not self._ended[namespace]:
            return None
        run_id, experiment_id = self._ended[namespace].popleft()
        self._standing[namespace, experiment_id] -= 1
        return run_id

    def check_none_vanished(self, prefix: str) -> None:
        """Counts the load's runs on the server, since one can also vanish after it was seen to end."""
        for (namespace, experiment_id), expected in self._standing.items():
            with suppress(CallFailed):
                kfp = self._site.kfp("checks", namespace, attempts=2)
                stored = kfp.list_runs(experiment_id=experiment_id, named=f"{prefix}run-", page_size=1).total_size
                if stored < expected:
                    self._ledger.checks[checks.VANISHED].note(f"the server lists {stored:,} of our {expected:,} runs")

    def accepted(self, ticket: Ticket, record: RunRecord) -> None:
        if ticket.purpose != "load":
            self._ledger.setup_runs += record.run_id not in self._retried
            return
        self._ledger.accept_run(record)
        self._on_accepted(record)
        if not ticket.scheduled:
            self._standing[ticket.namespace, ticket.experiment_id] += 1
            if self.metrics.chooses(ticket.namespace, record.run_id):
                self._errands.spawn(self.metrics.seed_quietly, ticket.namespace, record.run_id)

    def closed(self, ticket: Ticket, record: RunRecord) -> None:
        if ticket.purpose == "retry" and record.outcome == "failed":
            self._retried.add(record.run_id)
            self._failed[ticket.namespace].append(record.run_id)
        if ticket.purpose != "load":
            return
        lost = record.outcome == "lost"
        self._ledger.checks[checks.VANISHED].note(f"run {record.run_id} was accepted, and is gone" if lost else None)
        if lost:
            self.metrics.forget(record.run_id)
            self._standing[ticket.namespace, ticket.experiment_id] -= not ticket.scheduled
        if record.end is not None and self._wants_tasks:
            self._errands.spawn(self._close_with_tasks, ticket, record)
        else:
            self._finish(ticket, record, None)

    def polled(self, ok: bool) -> None:
        self.server_gone = self._polls is not None and self._polls.add(monotonic(), ok, not ok)

    def _close_with_tasks(self, ticket: Ticket, record: RunRecord) -> None:
        tasks = None
        try:
            gevent.sleep(_TASKS_TRAIL)
            with suppress(CallFailed):
                kfp = self._site.kfp("polling", ticket.namespace, attempts=3)
                body = kfp.get_run_json(record.run_id, full=self._site.server.artifact_api)
                tasks = parse_tasks(body, self._packages[ticket.pipeline].task_names)
        finally:
            self._finish(ticket, record, tasks)

    def _finish(self, ticket: Ticket, record: RunRecord, tasks: list[Task] | None) -> None:
        self._on_closed(record, tasks)
        if record.end is not None and not ticket.scheduled and not self.metrics.holds(record.run_id):
            self._ended[ticket.namespace].append((record.run_id, ticket.experiment_id))
