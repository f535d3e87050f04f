"""Tracks a test's runs on the master: records their outcomes, and hands ended runs to operations that need one."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress

import gevent
from gevent.pool import Group

from kfp_users import text
from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Run
from kfp_users.api.session import Session
from kfp_users.api.tasks import Task, parse_tasks
from kfp_users.clock import Clock
from kfp_users.pipelines.package import Package
from kfp_users.results import checks
from kfp_users.results.health import FailureWatch
from kfp_users.results.measurements import Measurements
from kfp_users.results.model import RunRecord
from kfp_users.scenario.model import Scenario
from kfp_users.tracking.access import AccessWatch
from kfp_users.tracking.effects import check_retry
from kfp_users.tracking.metrics import MetricsCheck
from kfp_users.tracking.poller import FINAL_ATTEMPTS, ROUND_SECONDS, RunPoller
from kfp_users.tracking.run_request import RunRequest
from kfp_users.tracking.schedules import ScheduleWatch
from kfp_users.tracking.vanished import check_none_vanished

# The server writes a run's tasks just after its end state.
_TASKS_DELAY = 1.0
_ENDED_RUNS_KEPT = 1000


class RunTracker:
    def __init__(
        self,
        session: Session,
        scenario: Scenario,
        packages: Mapping[str, Package],
        measurements: Measurements,
        clock: Clock,
        test_time: Callable[[], float],
        *,
        wants_tasks: bool,
        on_accepted: Callable[[RunRecord], None],
        on_closed: Callable[[RunRecord, list[Task] | None], None],
        on_setup_accepted: Callable[[RunRecord], None] = lambda record: None,
        on_setup_closed: Callable[[RunRecord], None] = lambda record: None,
    ) -> None:
        self.poller = RunPoller(session, scenario.limits, clock, test_time, self)
        self.schedules = ScheduleWatch(session, self.poller, clock, test_time)
        self.access = AccessWatch(session, measurements.access, test_time)
        self.metrics = MetricsCheck(session, scenario, measurements)
        # Whether polling has failed for as long as the scenario's abort rule allows.
        self.server_gone = False
        # Of every run that was accepted, for cleanup.
        self.run_names: dict[str, str] = {}
        self._session = session
        self._clock = clock
        self._packages = packages
        self._measurements = measurements
        self._on_accepted = on_accepted
        self._on_closed = on_closed
        self._on_setup_accepted = on_setup_accepted
        self._on_setup_closed = on_setup_closed
        self._polls = FailureWatch(scenario.abort) if scenario.abort else None
        self._wants_tasks = wants_tasks
        self._ended: defaultdict[str, deque[tuple[str, str]]] = defaultdict(lambda: deque(maxlen=_ENDED_RUNS_KEPT))
        self._failed: defaultdict[str, deque[str]] = defaultdict(deque)
        # The runs that are kept for retries, as they last ended.
        self._last_ends: dict[str, Run] = {}
        # By namespace and experiment: the load's runs that should be on the server.
        self._expected_on_server: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        self._retries = checks.CheckTally()
        self._background = Group()
        self._polling: gevent.Greenlet | None = None

    @property
    def has_follow_ups(self) -> bool:
        """Whether a create call is unaccounted for, or a run's tasks are being read or its metrics written."""
        return bool(self._background) or not self.poller.creates_resolved

    def start(self, on_crash: Callable[[gevent.Greenlet], None]) -> None:
        def schedules_too(round_number: int) -> None:
            if round_number % 2 == 0 and self.schedules.open:
                self.schedules.poll()

        self._polling = gevent.spawn(self.poller.run, schedules_too)
        self._polling.link_exception(on_crash)

    def stop_polling(self) -> None:
        if self._polling is not None:
            self._polling.kill()

    def final_poll(self) -> None:
        """After the drain: polls everything once more."""
        self.stop_polling()
        for attempt in range(FINAL_ATTEMPTS):
            self._clock.sleep(ROUND_SECONDS if attempt else 0)
            if self.schedules.poll(everything=True):
                break
        else:
            self._measurements.checks[checks.SLOTS].miss(
                f"the runs of the recurring runs could not be listed ({self.poller.last_failure})"
            )
        self.poller.final_poll()
        self._background.join()

    def close(self) -> None:
        self.stop_polling()
        self._background.kill()
        poller = self.poller
        if count := len(poller.active_ids("load") - poller.confirmed):
            self._measurements.unread_runs = count
            why = f" ({poller.last_failure})" if poller.last_failure else ""
            self._measurements.checks[checks.VANISHED].miss(
                f"the state of {text.plural(count, 'run')} could not be read at the end{why}"
            )
        poller.close_active()
        if self._retries.checked or self._retries.detail:
            self._measurements.checks[checks.EFFECTS].merge_required(self._retries)

    def take_ended_run(self, namespace: str, *, failed: bool) -> str | None:
        """One of the load's ended runs, or a `failed` run kept for retries. Each is handed out once."""
        if failed:
            return self._failed[namespace].popleft() if self._failed[namespace] else None
        if not self._ended[namespace]:
            return None
        run_id, experiment_id = self._ended[namespace].popleft()
        self._expected_on_server[namespace, experiment_id].discard(run_id)
        return run_id

    def note_terminating(self, run_id: str) -> None:
        if run_id in self.poller.active:
            self.poller.active[run_id][1].terminated = True

    def check_none_vanished(self, prefix: str) -> None:
        check_none_vanished(self._session, self._expected_on_server, prefix, self._measurements.checks)

    def not_admitted(self, request: RunRequest) -> None:
        self._keep_for_retry(request.namespace, request.retries)

    def accepted(self, request: RunRequest, record: RunRecord) -> None:
        if not request.retries:
            self.run_names[record.run_id] = request.name
        if request.purpose != "load":
            self._measurements.setup_runs += not request.retries
            self._on_setup_accepted(record)
            return
        self._measurements.accept_run(record)
        self._on_accepted(record)
        self._expected_on_server[request.namespace, request.experiment_id].add(record.run_id)
        if not request.scheduled and self.metrics.chooses(request.namespace, record.run_id):
            self._background.spawn(self.metrics.try_to_seed, request.namespace, record.run_id)

    def ended(self, request: RunRequest, record: RunRecord, run: Run) -> None:
        # An operation of the user's may retry any run, but only the test's own are handed to others.
        if request.purpose != "retry" or run.id not in self.run_names:
            return
        if request.retries and not record.recovered and (before := self._last_ends.get(run.id)):
            asked_at = self._clock.time() + self._session.server.clock_offset - (record.end_to_end_s or 0.0)
            check_retry(before, run, asked_at, self._retries)
        self._last_ends[run.id] = run
        if not run.succeeded:
            self._keep_for_retry(request.namespace, run.id)

    def closed(self, request: RunRequest, record: RunRecord) -> None:
        if request.purpose != "load":
            self._on_setup_closed(record)
            return
        tally = self._measurements.checks[checks.VANISHED]
        if record.outcome == "lost":
            tally.note(f"run {record.run_id} was accepted, and is gone")
            self.metrics.forget(record.run_id)
            self._expected_on_server[request.namespace, request.experiment_id].discard(record.run_id)
        elif record.end is not None or record.run_id in self.poller.confirmed:
            tally.note(None)
        if record.end is not None and self._wants_tasks:
            self._background.spawn(self._close_with_tasks, request, record)
        else:
            self._finish(request, record, None)

    def polled(self, ok: bool) -> None:
        self.access.polled(None if ok else self.poller.last_failure)
        self.server_gone = self._polls is not None and self._polls.add(self._clock.monotonic(), ok, not ok)

    def _keep_for_retry(self, namespace: str, run_id: str) -> None:
        if run_id in self._last_ends and run_id not in self._failed[namespace]:
            self._failed[namespace].append(run_id)

    def _close_with_tasks(self, request: RunRequest, record: RunRecord) -> None:
        tasks = None
        try:
            self._clock.sleep(_TASKS_DELAY)
            with suppress(CallFailed):
                kfp = self._session.kfp("polling", request.namespace, attempts=3)
                body = kfp.get_run_json(record.run_id, full=self._session.server.artifact_api)
                tasks = parse_tasks(body, self._packages[request.pipeline].task_names)
        finally:
            self._finish(request, record, tasks)

    def _finish(self, request: RunRequest, record: RunRecord, tasks: list[Task] | None) -> None:
        self._on_closed(record, tasks)
        if record.end is not None and not request.scheduled and not self.metrics.uses(record.run_id):
            self._ended[request.namespace].append((record.run_id, request.experiment_id))
