"""KFP's rules for runs and recurring runs, from creation to deletion."""

import contextlib
import re
import zlib
from dataclasses import replace
from typing import Any

from kfp_users.sim.cluster import Cluster, Execution
from kfp_users.sim.model import Experiment, Order, RecurringRun, Run
from kfp_users.sim.plan import plan_for
from kfp_users.sim.status import ApiError, Code, invalid
from kfp_users.sim.store import Store
from kfp_users.sim.triggers import Trigger

SERVER_NAMESPACE = "kubeflow"
ENDED = ("SUCCEEDED", "FAILED")
_TERMINATE_SECONDS = 1.0
_SCHEDULE_CHECK_SECONDS = 1.0
_METRIC_NAME = re.compile(r"[a-zA-Z]([-_a-zA-Z0-9]{0,62}[a-zA-Z0-9])?")


class Runs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.cluster = Cluster(store.timeline, lambda: store.settings)
        self.created = 0
        self.active = 0
        self.peak_active = 0

    def create(self, order: Order, experiment: Experiment) -> Run:
        store = self._store
        row = store.new_row(order.name, order.description, experiment.namespace)
        run = self._start(Run(**row, experiment_id=experiment.id, work=store.resolve(order), scheduled_at=store.now))
        experiment.last_run_created_at = store.now
        return run

    def terminate(self, run: Run) -> None:
        self._need_experiment(run)
        if run.state not in ("PENDING", "RUNNING"):
            raise invalid(f"Failed to terminate a run {run.id}. Row not found")
        run.terminated = True
        self._enter(run, "CANCELING")
        execution = run.execution
        delay = min(_TERMINATE_SECONDS, self._store.settings.run_seconds)
        self._store.timeline.after(delay, lambda: self.cluster.stop(execution))

    def retry(self, run: Run) -> None:
        self._need_experiment(run)
        if run.state != "FAILED":
            raise ApiError(Code.ABORTED, "BadRequestError: Workflow must be Failed/Error to retry")
        run.finished_at, run.terminated = 0, False
        self._execute(run)

    def delete(self, run: Run) -> None:
        if not run.namespace:
            self._need_experiment(run)
        self._remove(run)

    def report_metric(self, run: Run, metric: dict[str, Any]) -> tuple[str, str]:
        """The status of one reported metric, and the reason for it."""
        name, node = metric.get("name", ""), metric.get("node_id", "")
        if not _METRIC_NAME.fullmatch(name) or not 1 <= len(node) <= 128:
            return "INVALID_ARGUMENT", f"metric.name must match '{_METRIC_NAME.pattern}', with a node_id of 1 to 128"
        if (node, name) in run.metrics:
            return "DUPLICATE_REPORTING", f"Failed to create a run metric. Same metric has been reported before: {name}"
        run.metrics[node, name] = metric
        return "OK", ""

    def create_recurring(
        self, order: Order, experiment: Experiment, trigger: Trigger, concurrency: int, enabled: bool, no_catchup: bool
    ) -> RecurringRun:
        if not 1 <= concurrency <= 10:
            raise invalid(f"Max concurrency of a recurring run must be at least 1 and at most 10. Got {concurrency}")
        store = self._store
        recurring = RecurringRun(
            **store.new_row(order.name, order.description, experiment.namespace or SERVER_NAMESPACE),
            experiment_id=experiment.id,
            work=store.resolve(order),
            trigger=trigger,
            max_concurrency=concurrency,
            no_catchup=no_catchup,
            enabled=enabled,
            updated_at=store.now,
        )
        store.timeline.after(0, lambda: self._keep_schedule(recurring))
        return store.recurring_runs.add(recurring)

    def delete_recurring(self, recurring: RecurringRun, orphan: bool) -> None:
        self._store.recurring_runs.remove(recurring)
        if not orphan:
            # Kubernetes collects the schedule's workflows, and nothing ever reports on their runs again.
            for run in self._store.runs.where("recurring_run_id", recurring.id):
                self._abandon(run)

    def _need_experiment(self, run: Run) -> None:
        """KFP 2 asks the experiment for a run's namespace, so a run that outlives its experiment is stuck."""
        if not self._store.settings.legacy:
            self._store.experiments.get(run.experiment_id)

    def _keep_schedule(self, recurring: RecurringRun) -> None:
        store, trigger = self._store, recurring.trigger
        slot = trigger.next_slot(recurring.created_at, recurring.last_slot)
        if slot is None or recurring.id not in store.recurring_runs.rows:
            return
        if slot > store.now:
            again: float = slot
        elif not recurring.enabled or recurring.active_runs >= recurring.max_concurrency:
            again = store.timeline.now + _SCHEDULE_CHECK_SECONDS
        else:
            while (
                recurring.no_catchup and (later := trigger.next_slot(recurring.created_at, slot)) and later <= store.now
            ):
                slot = later
            recurring.last_slot = slot
            self._fill_slot(recurring, slot)
            again = store.timeline.now
        store.timeline.at(again, lambda: self._keep_schedule(recurring))

    def _fill_slot(self, recurring: RecurringRun, slot: int) -> None:
        store = self._store
        if store.chance(store.settings.slot_missed_share):
            return
        for _ in range(2 if store.chance(store.settings.slot_doubled_share) else 1):
            recurring.runs_made += 1
            # The server names these runs, from no more than 25 characters of the schedule's name.
            stem = f"{re.sub('[^a-z0-9-]', '', recurring.name.lower())[:25]}{recurring.id[:5]}-{recurring.runs_made}"
            run = Run(
                **store.new_row(f"{stem}-{zlib.crc32(stem.encode())}", "", recurring.namespace),
                experiment_id=recurring.experiment_id,
                work=replace(recurring.work, service_account=""),
                recurring_run_id=recurring.id,
                scheduled_at=slot,
            )
            self._start(run)

    def _start(self, run: Run) -> Run:
        store = self._store
        self._execute(run)
        self.created += 1
        if store.chance(store.settings.vanish_share):
            store.timeline.after(0, lambda: self._remove(run))
        return store.runs.add(run)

    def _execute(self, run: Run) -> None:
        spec = run.work.spec
        parameters = spec.defaults | run.work.parameters
        plan = plan_for(spec, parameters)
        seconds = self._store.settings.run_seconds / plan.depth
        if spec.name.startswith("kfp-load-"):
            with contextlib.suppress(KeyError, TypeError, ValueError):
                seconds = float(parameters["seconds"])
        fails = "fail" in spec.name.lower()
        run.execution = Execution(plan, seconds, fails, lambda state: self._report(run, state))
        self._enter(run, "PENDING")
        self._count_active(run, 1)
        self.cluster.submit(run.execution)

    def _report(self, run: Run, state: str) -> None:
        """The persistence agent: it tells the API server what happened, `report_lag` later."""
        happened_at, execution = self._store.now, run.execution

        def store_report() -> None:
            if run.id not in self._store.runs.rows or run.execution is not execution or run.state in ENDED:
                return
            if state in ENDED:
                run.finished_at = happened_at
                self._count_active(run, -1)
            if state in ENDED or run.state == "PENDING":
                self._enter(run, state)

        self._store.timeline.after(self._store.settings.report_lag, store_report)

    def _enter(self, run: Run, state: str) -> None:
        run.state = state
        run.history.append((state, self._store.now))

    def _count_active(self, run: Run, change: int) -> None:
        self.active += change
        self.peak_active = max(self.peak_active, self.active)
        if recurring := self._store.recurring_runs.rows.get(run.recurring_run_id):
            recurring.active_runs += change

    def _abandon(self, run: Run) -> None:
        run.execution.report = lambda state: None
        self.cluster.stop(run.execution)

    def _remove(self, run: Run) -> None:
        self._abandon(run)
        if run.state not in ENDED:
            self._count_active(run, -1)
        self._store.runs.remove(run)
        self._store.tasks.remove_where("run_id", run.id)  # Artifacts stay: no route deletes them.
