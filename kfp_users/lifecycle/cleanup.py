"""Removes what tests made, found by name on the server itself, in the order that the server needs."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic

import gevent

from kfp_users import text
from kfp_users.api.client import Kfp, every
from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Named
from kfp_users.lifecycle.names import STEM, maker_of, prefix_of
from kfp_users.lifecycle.site import Site, for_each
from kfp_users.results.model import Cleanup

# A create that timed out, or a schedule's last run, can land after we have listed.
_PASSES = 4
# How long a server may keep failing, as through a restart.
_PATIENCE = 30.0
_MOST_PROBLEMS = 10


class Cleaner:
    def __init__(
        self,
        site: Site,
        test_id: str | None,
        *,
        dry_run: bool = False,
        progress: Callable[[str], None] = lambda _: None,
        found: Callable[[str, str], None] = lambda kind, name: None,
    ) -> None:
        """Without a `test_id` it removes what any test made."""
        self.report = Cleanup(status="incomplete", command=site.cleanup_command(test_id))
        # False once it has given up on a list.
        self.saw_everything = True
        self._site = site
        self._test_id = test_id
        self._search = prefix_of(test_id) if test_id else STEM
        self._dry_run = dry_run
        self._progress = progress
        self._found = found
        self._deleted: Counter[str] = Counter()
        # By kind too: on 1.8 a pipeline and its first version share an ID.
        self._gone: set[tuple[str, str]] = set()
        # The recurring runs that were ours, whose runs don't carry our name.
        self._schedules: set[str] = set()
        self._problems: list[str] = []
        # Whether a deletion in this pass failed in a way that may pass.
        self._retry = False
        self._failing_since: float | None = None

    def run(self, linger_until: float = 0.0) -> Cleanup:
        """Looks again until the monotonic time `linger_until`. `report` is always true, so this may be killed."""
        while True:
            last = monotonic() >= linger_until
            problems = [problem for name in self._site.server.namespaces for problem in self._clean(name)]
            if last or problems:
                break
            self._progress("watching for what unanswered calls may yet create")
            gevent.sleep(min(3.0, max(0.0, linger_until - monotonic())))
        self.report.problems = problems[:_MOST_PROBLEMS]
        if not problems:
            self.report.status, self.report.command = "done", None
        return self.report

    def _clean(self, namespace: str) -> list[str]:
        kfp = self._site.kfp("cleanup", namespace, attempts=3)
        passes = 0
        while passes < _PASSES:
            self._problems, self._retry, before = [], False, self._deleted.total()
            try:
                self._pass(kfp)
            except CallFailed as failure:
                cause = "refused our login or its rights" if failure.wants_login else "did not answer as it should"
                self._problems.append(f"the server {cause} ({failure})")
                # Another cleanup may have deleted the pipeline or experiment whose contents we list.
                if not (failure.transient or failure.status == 404) or self._out_of_patience():
                    self.saw_everything = False
                    break
                self._progress(f"waiting for the server ({failure.error_class})")
                gevent.sleep(1)
                continue
            progressed = self._deleted.total() > before
            if self._dry_run or not (progressed or self._retry):
                break
            passes += not self._retry
            gevent.sleep(1 if self._retry else 0)
        return self._problems

    def _out_of_patience(self) -> bool:
        """Call on each failure. Only a deletion that works counts as recovery."""
        self._failing_since = self._failing_since or monotonic()
        return monotonic() - self._failing_since > _PATIENCE

    def _pass(self, kfp: Kfp) -> None:
        schedules = self._ours(every(kfp.list_recurring_runs, named=self._search))
        experiments = self._ours(every(kfp.list_experiments, named=self._search))
        self._schedules.update(schedule.id for schedule in schedules)
        if schedules and not self._dry_run:
            for_each(schedules, lambda schedule: self._attempt("disable", schedule, kfp.disable_recurring_run))
            # A run that the controller has just made gets its row a moment later.
            gevent.sleep(0 if self._site.server.simulated else 2)
            self._delete_runs(kfp, experiments)
        # Deleting a schedule with runs left would strand them, and would hide them from a later cleanup.
        if not self._problems:
            self._delete("recurring runs", schedules, kfp.delete_recurring_run)
        in_use = self._delete_runs(kfp, experiments)
        self._delete("runs", self._ours(every(kfp.list_runs, named=self._search)), kfp.delete_run)
        runs_left = bool(self._problems)
        for_each(self._ours(every(kfp.list_pipelines, named=self._search)), partial(self._delete_pipeline, kfp))
        # A run whose experiment is gone can no longer be deleted.
        if not runs_left:
            self._delete("experiments", [each for each in experiments if each.id not in in_use], kfp.delete_experiment)
        self._problems += [f"{each.name} was kept: it holds others' runs" for each in experiments if each.id in in_use]

    def _ours(self, listed: Iterable[Named]) -> list[Named]:
        return [each for each in listed if self._is_ours(each)]

    def _is_ours(self, found: Named) -> bool:
        maker = maker_of(found.name)
        return maker is not None and self._test_id in (None, maker)

    def _delete_runs(self, kfp: Kfp, experiments: list[Named]) -> set[str]:
        """Gives the experiments that hold someone else's runs."""
        in_use, ours = set(), []
        for experiment in experiments:
            for_schedules = experiment.name.startswith(f"{prefix_of(maker_of(experiment.name) or '')}schedules")
            for run in every(kfp.list_runs, experiment_id=experiment.id):
                if self._is_ours(run) or run.recurring_run_id in self._schedules:
                    ours.append(Named(run.id, run.name))
                elif for_schedules and run.recurring_run_id and not self._exists(kfp, run.recurring_run_id):
                    # Its schedule went in an earlier cleanup.
                    ours.append(Named(run.id, run.name))
                else:
                    in_use.add(experiment.id)
        self._delete("runs", ours, kfp.delete_run)
        return in_use

    def _exists(self, kfp: Kfp, schedule_id: str) -> bool:
        try:
            kfp.get_recurring_run(schedule_id)
        except CallFailed as failure:
            if failure.status != 404:
                raise
            self._schedules.add(schedule_id)
            return False
        return True

    def _delete_pipeline(self, kfp: Kfp, pipeline: Named) -> None:
        if ("pipelines", pipeline.id) in self._gone:
            # The Kubernetes store lists from a cache.
            return
        versions = list(every(kfp.list_versions, pipeline.id))
        self._delete("versions", self._ours(versions), partial(kfp.delete_version, pipeline.id))
        if not all(map(self._is_ours, versions)):
            self._problems.append(f"{pipeline.name} was kept: it holds others' versions")
        elif all(("versions", version.id) in self._gone for version in versions):
            self._delete_one("pipelines", pipeline, kfp.delete_pipeline)

    def _delete(self, kind: str, objects: list[Named], delete: Callable[[str], None]) -> None:
        for_each(objects, lambda found: self._delete_one(kind, found, delete))

    def _delete_one(self, kind: str, found: Named, delete: Callable[[str], None]) -> None:
        if (kind, found.id) not in self._gone and (self._dry_run or self._attempt("delete", found, delete)):
            self._gone.add((kind, found.id))
            self._deleted[kind] += 1
            self.report.deleted = dict(self._deleted)
            self._found(kind, found.name)
            self._progress(f"{text.plural(self._deleted.total(), 'object')} deleted")

    def _attempt(self, verb: str, found: Named, act: Callable[[str], None]) -> bool:
        try:
            act(found.id)
        except CallFailed as failure:
            if failure.status != 404:
                if self._out_of_patience() or failure.wants_login:
                    raise
                self._retry |= failure.transient
                self._problems.append(f"could not {verb} {text.one_line(found.name)} ({failure})")
                return False
        if verb == "delete":
            self._failing_since = None
        return True
