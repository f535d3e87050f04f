"""Puts metrics on runs, and reads them back."""

from collections import Counter
from contextlib import suppress

from kfp_users.api.failures import CallFailed, remedy_for
from kfp_users.api.session import Session
from kfp_users.results import checks
from kfp_users.results.checks import MetricsLimit
from kfp_users.results.measurements import Measurements
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import Trait

# So that list_metrics has something to list, even without a preload.
_USUAL_METRICS = 5
# A multi-user server authorizes each metric separately, at five a second.
_PER_CALL = 100
_READ_BACK_RUNS = 100


def next_count(whole: int) -> int:
    """The limit is found to within 1%."""
    return whole + max(1, whole // 100)


class MetricsCheck:
    def __init__(self, session: Session, scenario: Scenario, measurements: Measurements) -> None:
        self.limit = MetricsLimit(why_unavailable=session.server.why_no_metric_writes)
        self._session = session
        self._measurements = measurements
        self._first_page = max(
            (load.options["page_size"] for load in scenario.lines_with(Trait.LISTS_METRICS)), default=0
        )
        self._chosen: Counter[str] = Counter()
        self._namespaces: dict[str, str] = {}
        self._seeded: dict[str, int] = {}
        self._asked_to_seed = any(preload.metrics_per_run for preload in scenario.preloads)
        # Whether the scenario does anything with metrics.
        self.in_use = bool(scenario.lines_with(Trait.LISTS_METRICS | Trait.WRITES_METRICS))

    def add_run(self, namespace: str, run_id: str) -> None:
        self._namespaces[run_id] = namespace
        self._seeded.setdefault(run_id, 0)

    def forget(self, run_id: str) -> None:
        self._namespaces.pop(run_id, None)

    def uses(self, run_id: str) -> bool:
        return run_id in self._namespaces

    def chooses(self, namespace: str, run_id: str) -> bool:
        """Whether a run needs metrics because it is on the page of oldest runs that list_metrics lists."""
        if self.limit.why_unavailable or self._chosen[namespace] >= self._first_page:
            return False
        self._chosen[namespace] += 1
        self.add_run(namespace, run_id)
        return True

    def seed(self, namespace: str, run_id: str, total: int = _USUAL_METRICS) -> None:
        """Brings a run up to `total` metrics."""
        self.add_run(namespace, run_id)
        while not self.limit.why_unavailable and (have := self._seeded[run_id]) < total:
            values = {f"metric-{number}": float(number) for number in range(have, min(total, have + _PER_CALL))}
            try:
                self._session.v1("setup", namespace).report_metrics(run_id, values)
            except CallFailed as failure:
                if failure.status not in (403, 405, 501):
                    raise
                self.limit.why_unavailable = f"reportMetrics is refused ({failure})"
            else:
                self._seeded[run_id] = have + len(values)

    def try_to_seed(self, namespace: str, run_id: str) -> None:
        # What was not written is not expected back.
        with suppress(CallFailed):
            self.seed(namespace, run_id)

    def read_back(self) -> None:
        """The check, on the runs with the most metrics."""
        written = Counter(
            {run: self._seeded[run] + self._measurements.metrics_written[run] for run in self._namespaces}
        )
        written = +written
        if not (self.in_use or written or self._asked_to_seed):
            return
        tally = self._measurements.checks[checks.METRICS]
        # Each reading covers all the earlier ones.
        tally.unseen = ""
        why = self.limit.why_unavailable
        if why and self._asked_to_seed:
            tally.miss(f"the metrics of `metrics_per_run` were not written: {why}")
        elif not written:
            tally.skip(f"seeding is not available: {why}" if why else "no run was there to take metrics")
        for run_id, count in written.most_common(_READ_BACK_RUNS):
            try:
                read = self._read(run_id, count)
            except CallFailed as failure:
                if remedy_for(failure):
                    self.limit.unreadable = True
                    tally.note(f"run {run_id} can no longer be read at all ({failure})")
                else:
                    tally.miss(f"the metrics could not be read back ({failure})")
                return
            tally.note(f"run {run_id} was given {count:,} metrics, and {read:,} came back" if read < count else None)

    def narrow_limit(self, namespace: str, run_id: str) -> None:
        """Adds metrics to a fresh run until read-back breaks. They can't be removed, so there is no bisecting."""
        limit = self.limit
        try:
            while limit.broken is not None and limit.whole + 1 < limit.broken:
                total = min(next_count(limit.whole), limit.broken - 1)
                self.seed(namespace, run_id, total)
                if self._read(run_id, total) < total:
                    break
        finally:
            self.forget(run_id)

    def _read(self, run_id: str, written: int) -> int:
        read = len(self._session.v1("checks", self._namespaces[run_id]).get_run(run_id).metrics)
        limit = self.limit
        if read < written and (limit.broken is None or written < limit.broken):
            limit.broken, limit.read = written, read
        elif read >= written and (limit.broken is None or written < limit.broken):
            limit.whole = max(limit.whole, written)
        return read
