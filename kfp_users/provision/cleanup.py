"""Removes what tests made, found by name on the server itself, in the order that the server needs.

It works in passes, and is done only when a whole pass has listed nothing of ours.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice

from kfp_users import text
from kfp_users.api.client import Kfp
from kfp_users.api.failures import REFUSED, RESET, TLS, UNREACHABLE, CallFailed
from kfp_users.api.names import history_experiment, maker_of, started_no_pod
from kfp_users.api.objects import Named, RecurringRun, Run
from kfp_users.api.ownership import owned, owner_of, owns, search_for
from kfp_users.api.paging import EndlessList
from kfp_users.api.session import Session, for_each
from kfp_users.clock import SYSTEM_CLOCK, Clock
from kfp_users.database.connection import VARIABLE, DatabaseError
from kfp_users.provision.claim import is_first_experiment
from kfp_users.provision.database_cleanup import DatabaseCleanup
from kfp_users.provision.deletions import Deletions
from kfp_users.provision.leftovers import LeftoverSearch
from kfp_users.provision.running_tests import RunningTests
from kfp_users.results.model import Cleanup, Leftovers

# Passes in which nothing failed, and all passes. A test that is still running would never let it finish.
_GOOD_PASSES, _PASSES = 12, 100
_MOST_PROBLEMS = 10
_RUNS_AT_ONCE = 2000


class Cleaner:
    def __init__(
        self,
        session: Session,
        test_id: str | None,
        *,
        dry_run: bool = False,
        progress: Callable[[str], None] = lambda _: None,
        found: Callable[[str, str], None] = lambda kind, name: None,
        clock: Clock = SYSTEM_CLOCK,
        database: DatabaseCleanup | None = None,
        runs: Mapping[str, str] | None = None,
        experiment_ids: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        """Without a `test_id` it removes what any test made, unless that test is still running.

        The test itself gives the rest: the names of its `runs` by ID, and for each namespace in which the ID is its
        own, the experiments that it started runs in.
        """
        command = session.cleanup_command(test_id, database_writes=bool(database and database.may_write))
        self.report = Cleanup(status="incomplete", command=command)
        # False once it has given up on a list.
        self.saw_everything = True
        # True if it was the login or the way to the server that ended it.
        self.lost_access = False
        self.running = RunningTests(self._experiments_of, clock, session.server.clock_offset)
        self._database = database
        self._run_ids = {run_id for run_id, name in (runs or {}).items() if maker_of(name) == test_id}
        self._experiment_ids = experiment_ids
        self._namespaces = [
            name for name in session.server.namespaces if experiment_ids is None or name in experiment_ids
        ]
        self._session = session
        self._clock = clock
        self._test_id = test_id
        self._dry_run = dry_run
        self._progress = progress
        self._found = found
        self._deletions = Deletions(clock, dry_run=dry_run, changed=self._count)
        self._empty_runs: set[str] = set()
        self._schedule_ids: set[str] = set()
        self._disabled: set[str] = set()
        self._counted_copies: set[str] = set()
        self._with_copies: set[str | None] = set()
        # Whether unanswered calls may still create something.
        self._watching = False
        # Why this pass has kept something.
        self._problems: list[str] = []

    def run(self, watch_until: float = 0.0) -> Cleanup:
        """Repeats until the monotonic time `watch_until`. `report` is always up to date, so this may be killed."""
        if self._test_id is None:
            try:
                self.running.watch(self._progress)
            except CallFailed as failure:
                self.report.problems = [self._give_up(failure)]
                return self.report
        while True:
            self._watching = self._clock.monotonic() < watch_until
            problems = [problem for name in self._namespaces for problem in self._clean(name)]
            if not (self._watching and self.saw_everything):
                break
            self._progress("watching for objects that unanswered calls may still create")
            self._clock.sleep(min(3.0, max(0.0, watch_until - self._clock.monotonic())))
        problems += self._after_runs()
        self.report.problems = problems[:_MOST_PROBLEMS]
        if not problems:
            self.report.status, self.report.command = "done", None
        return self.report

    def _count(self, kind: str, deleted: Named | None) -> None:
        self.report.deleted = {each: count for each, count in self._deletions.counts.items() if count > 0}
        if deleted:
            self._found(kind, deleted.name)
        if deleted and not self._dry_run:
            self._progress(f"{text.plural(self._deletions.counts.total(), 'object')} deleted")

    def _removable(self, found: Named) -> bool:
        return owns(self._test_id, found) and not (self._test_id is None and self.running.spares(found))

    def _experiments_of(self, test_id: str | None) -> list[Named]:
        found: list[Named] = []
        for namespace in self._namespaces:
            kfp, search = self._search_in(namespace)
            found += owned(test_id, search.listed("experiments", kfp.list_experiments, named=search_for(test_id)))
            if search.endless:
                raise search.endless["experiments"]
        return found

    def _give_up(self, failure: CallFailed) -> str:
        self.saw_everything = False
        if isinstance(failure, EndlessList):
            return f"the list of experiments did not end ({failure})"
        self.lost_access |= failure.wants_login or failure.error_class in (REFUSED, UNREACHABLE, TLS, RESET)
        cause = "returned an error" if failure.status else "did not answer"
        return f"the server {'refused our login or its rights' if failure.wants_login else cause} ({failure})"

    def _search_in(self, namespace: str) -> tuple[Kfp, LeftoverSearch]:
        kfp = self._session.kfp("cleanup", namespace, attempts=3)
        return kfp, LeftoverSearch(
            kfp,
            self._session.server,
            self._test_id,
            self._deletions,
            self._clock,
            dry_run=self._dry_run,
            progress=self._progress,
            experiment_ids=None if self._experiment_ids is None else self._experiment_ids[namespace],
            removable=self._removable,
        )

    def _clean(self, namespace: str) -> list[str]:
        (kfp, search), deletions = self._search_in(namespace), self._deletions
        good_passes = 0
        for _ in range(_PASSES):
            self._problems = []
            deletions.begin_pass()
            search.endless.clear()
            try:
                self._pass(kfp, search)
            except CallFailed as failure:
                return [self._give_up(failure), *deletions.problems(), *self._problems]
            if not (deletions.tried or deletions.failed):
                self.saw_everything &= not search.endless
                endless = [f"the list of {kind} did not end ({failure})" for kind, failure in search.endless.items()]
                return [*deletions.problems(), *endless, *self._problems]
            if (good_passes := good_passes + (not deletions.failed)) == _GOOD_PASSES:
                break
            self._clock.sleep(1 if deletions.failed or deletions.repeated else 0)
        return ["new objects kept appearing, as they do while a test is still running", *deletions.problems()]

    def _pass(self, kfp: Kfp, search: LeftoverSearch) -> None:
        schedules = search.ours("recurring runs", kfp.list_recurring_runs)
        self._disable(kfp, schedules)
        own = search.ours("experiments", kfp.list_experiments)
        pipelines = search.ours("pipelines", kfp.list_pipelines)
        experiments = [each for each in own if self._remove_copies(search, each)]
        # A test whose copies stay keeps its real runs too: only they lead the next cleanup to their metadata.
        emptied = {each.id for each in experiments}
        self._with_copies = {owner_of(each) for each in own if each.id not in emptied and not self._dry_run}
        theirs: dict[str, list[Run]] = {}
        listed: set[str] = set()
        with_runs: set[str] = set()

        def delete_runs(runs: Iterable[Run]) -> None:
            """While the list goes on, so that few are held at once. KFP's page tokens name a row, not a position."""
            new = (run for run in runs if run.id not in listed)
            while some := list(islice(new, _RUNS_AT_ONCE)):
                listed.update(run.id for run in some)
                with_runs.update(run.recurring_run_id for run in some)
                self._delete_runs(kfp, some)

        delete_runs(self._our_runs_in(kfp, search, experiments, theirs))
        delete_runs(search.runs_elsewhere(own, schedules, copies_stay=len(experiments) < len(own)))
        # A list that was cut short may hide what depends on the rest.
        if self._deletions.failed or "runs" in search.endless:
            return
        # Deleting a schedule strands the runs that it still has, so that waits for a pass without any.
        idle = [each for each in schedules if each.id not in with_runs]
        self._deletions.delete("recurring runs", idle, kfp.delete_recurring_run)
        if not (pipelines or experiments) or (schedules and self._deletions.tried):
            return
        remaining = list(search.listed("recurring runs", kfp.list_recurring_runs))
        if "recurring runs" in search.endless:
            return
        users: list[Run | RecurringRun] = [*remaining, *(run for runs in theirs.values() for run in runs)]
        for_each(pipelines, partial(self._delete_pipeline, kfp, search, users))
        # A run that appears after its experiment is gone could never be deleted.
        if self._watching:
            return
        delete = partial(self._delete_experiment, kfp, search, remaining, theirs)
        for_each([each for each in experiments if not is_first_experiment(each)], delete)
        # A test's first experiment goes last, so that a later cleanup can tell when someone else has deleted it.
        later = [each for each in (experiments if self._dry_run else own) if not is_first_experiment(each)]
        rest = (("experiments", later), ("pipelines", pipelines))
        unfinished = {
            owner_of(each) for kind, some in rest for each in some if not self._deletions.is_gone(kind, each.id)
        }
        for each in filter(is_first_experiment, experiments):
            delete(each, wait=owner_of(each) in unfinished)

    def _disable(self, kfp: Kfp, schedules: list[RecurringRun]) -> None:
        def disable(schedule: RecurringRun) -> None:
            try:
                kfp.disable_recurring_run(schedule.id)
            except CallFailed as failure:
                # Where it is refused for good, deleting it still stops it.
                if failure.transient or failure.wants_login:
                    self._deletions.note_failure(failure)
                    return
            self._disabled.add(schedule.id)

        self._schedule_ids.update(each.id for each in schedules)
        if not self._dry_run and (enabled := [each for each in schedules if each.id not in self._disabled]):
            for_each(enabled, disable)
            # A run that the controller has just made gets its row a moment later.
            self._clock.sleep(0 if self._session.server.simulated else 2)

    def _our_runs_in(
        self, kfp: Kfp, search: LeftoverSearch, experiments: list[Named], theirs: dict[str, list[Run]]
    ) -> Iterator[Run]:
        """Those of others are added to `theirs`, by experiment."""
        for experiment in experiments:
            with self._unless_deleted_meanwhile():
                for run in search.listed("runs", kfp.list_runs, experiment_id=experiment.id):
                    if self._removable(run) or run.recurring_run_id in self._schedule_ids:
                        yield run
                    else:
                        theirs.setdefault(experiment.id, []).append(run)

    def _delete_runs(self, kfp: Kfp, runs: list[Run]) -> None:
        """The metadata goes first, because only the run leads to it if this is interrupted."""
        for_each([run for run in runs if owner_of(run) in self._with_copies and not run.ended], partial(self._end, kfp))
        runs = [run for run in runs if owner_of(run) not in self._with_copies]
        self._empty_runs.update(run.id for run in runs if started_no_pod(run.name))
        ended = [run.id for run in runs if run.ended]
        try:
            if ended and self._database and self._database.may_write and not self._dry_run:
                self._database.clean_metadata(ended, only_deleted=False)
        except DatabaseError as error:
            self._problems.append(f"ended runs were kept, to remove their metadata later. {error}".rstrip("."))
            runs = [run for run in runs if not run.ended]
        if self._database and not self._dry_run and not self._session.server.simulated:
            self._database.note_artifacts([run.id for run in runs])
        self._deletions.delete("runs", runs, kfp.delete_run)

    def _end(self, kfp: Kfp, run: Run) -> None:
        """It may have ended meanwhile, and the cleanup is incomplete anyway."""
        with suppress(CallFailed):
            kfp.terminate_run(run.id)

    def _delete_pipeline(
        self, kfp: Kfp, search: LeftoverSearch, users: list[Run | RecurringRun], pipeline: Named
    ) -> None:
        """`users` are the runs and schedules that stay, and may refer to it."""
        with self._unless_deleted_meanwhile():
            versions = list(search.listed("versions", kfp.list_versions, pipeline.id))
            ours = list(filter(self._removable, versions))
            needed = {each.id: user for user in users for each in ours if _refers_to(user, pipeline, each)}
            unused = [each for each in ours if each.id not in needed]
            self._deletions.delete("versions", unused, partial(kfp.delete_version, pipeline.id))
            if len(ours) < len(versions):
                self._keep(pipeline, "it has a version of someone else's")
            elif needed:
                self._keep(pipeline, f"{_described(next(iter(needed.values())))} uses it")
            else:
                # 1.8 would delete with it a version that has just been added.
                left = next(search.listed("versions", kfp.list_versions, pipeline.id), None)
                if left is None and "versions" not in search.endless:
                    self._deletions.delete("pipelines", [pipeline], kfp.delete_pipeline)
                elif not self._deletions.tried:
                    self._keep(pipeline, "it still has versions")

    def _delete_experiment(
        self,
        kfp: Kfp,
        search: LeftoverSearch,
        schedules: list[RecurringRun],
        theirs: dict[str, list[Run]],
        experiment: Named,
        *,
        wait: bool = False,
    ) -> None:
        """Only just after a list has shown it empty: a run whose experiment is gone can never be deleted."""
        with self._unless_deleted_meanwhile():
            held: list[Run | RecurringRun] = [each for each in schedules if each.experiment_id == experiment.id]
            held += theirs.get(experiment.id, [])
            if first := next(chain(held, search.listed("runs", kfp.list_runs, experiment_id=experiment.id)), None):
                self._keep(experiment, f"it holds {_described(first)}")
            elif not wait and "runs" not in search.endless:
                self._deletions.delete("experiments", [experiment], kfp.delete_experiment)

    def _keep(self, kept: Named, why: str) -> None:
        self._problems.append(f"{text.one_line(kept.name)} was kept: {why}")

    @contextmanager
    def _unless_deleted_meanwhile(self) -> Iterator[None]:
        """Someone else may delete the pipeline or experiment whose contents we list. The next pass tells."""
        try:
            yield
        except CallFailed as failure:
            if failure.status != 404:
                raise
            self._deletions.note_failure(failure)

    def _remove_copies(self, search: LeftoverSearch, experiment: Named) -> bool:
        """Whether it has none left. Through the API it would take hours, and leave their metadata."""
        test_id, counts = owner_of(experiment) or "", self._deletions.counts
        if experiment.name != history_experiment(test_id):
            return True
        count = search.count_runs(experiment.id)
        # Copies that someone else has deleted still have their metadata.
        if not count and (self._dry_run or not (self._database and self._database.may_write)):
            return True
        if self._dry_run:
            if experiment.id not in self._counted_copies:
                self._counted_copies.add(experiment.id)
                counts["copied runs"] += count
                self._count("copied runs", Named(experiment.id, f"{count:,} in {experiment.name}"))
            return False
        if not (self._database and self._database.may_write):
            self.report.command = self._session.cleanup_command(self._test_id, database_writes=True)
            self._problems.append(
                f"{experiment.name} holds {count:,} copied runs. They and the test's real runs go only with "
                f"--allow-database-writes and {VARIABLE}, so that their metadata goes too"
            )
            return False
        try:
            for removed in self._database.remove_copies(experiment.id, test_id):
                counts["copied runs"] += removed
                self._count("copied runs", None)
                self._progress(f"{text.plural(counts['copied runs'], 'copied run')} deleted")
        except DatabaseError as error:
            self._problems.append(f"copied runs are left. {error}".rstrip("."))
            return False
        return True

    def _after_runs(self) -> list[str]:
        """Runs that were still going, or that the load has deleted, have their metadata yet."""
        run_ids = self._run_ids | self._deletions.gone("runs")
        if self._dry_run or self._session.server.simulated or not run_ids:
            return []
        self.report.left = left = Leftovers(runs=len(run_ids), runs_without_files=len(run_ids & self._empty_runs))
        if not (database := self._database):
            return []
        try:
            left.metadata_rows = database.clean_metadata(run_ids, only_deleted=True)
        except DatabaseError as error:
            return [f"some of the runs' metadata may stay for good. {error}".rstrip(".")] if database.may_write else []
        finally:
            left.object_prefixes = database.object_prefixes
            self.report.deleted |= {"metadata rows": database.removed_rows} if database.removed_rows else {}
        return []


def _refers_to(user: Run | RecurringRun, pipeline: Named, version: Named) -> bool:
    """A reference without a version stands for the pipeline's latest."""
    if (reference := user.pipeline_version_reference) is None:
        return False
    return reference.pipeline_version_id == version.id or (
        not reference.pipeline_version_id and reference.pipeline_id == pipeline.id
    )


def _described(found: Run | RecurringRun) -> str:
    return f"the {'run' if isinstance(found, Run) else 'recurring run'} {text.one_line(found.name)!r}"
