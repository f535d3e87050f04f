"""Fills the server with history before a stage, and with the runs that operations act on."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Literal

from kfp_users import text
from kfp_users.api.client import Launch
from kfp_users.api.failures import UNANSWERED, CallFailed, remedy_for, why_unlisted
from kfp_users.api.names import prefix_of, stored_prefix
from kfp_users.api.ownership import owned
from kfp_users.api.paging import every
from kfp_users.api.session import Session, for_each
from kfp_users.clock import Clock
from kfp_users.database.connection import Address
from kfp_users.errors import KfpFailed, ServerError
from kfp_users.pipelines.package import Package
from kfp_users.provision.copies import copy_runs, count_copies
from kfp_users.provision.fixtures import Fixture, launch_of, store_pipeline
from kfp_users.provision.retries import create_with_retries
from kfp_users.provision.steps import EMPTY_RUN
from kfp_users.results.model import Stored
from kfp_users.results.observations import Observations
from kfp_users.scenario.model import Preload, Scenario
from kfp_users.scenario.operations import EMPTY, Trait
from kfp_users.scenario.requirements import last_preloaded_pipeline, runs_to_act_on, runs_to_retry, runs_with_metrics
from kfp_users.tracking.run_request import RunRequest
from kfp_users.tracking.tracker import RunTracker

_RUNS_TO_ACT_ON = 200
_MOST_FAILURES_IN_A_ROW = 10
_SHORTEST_TIMEOUT = 60.0
# The server writes a run's tasks just after its end state.
_TASKS_DELAY = 2.0


class Preloader:
    """Its methods block, and raise ServerError. To stop one, kill its greenlet."""

    def __init__(
        self,
        session: Session,
        scenario: Scenario,
        packages: Mapping[str, Package],
        tracker: RunTracker,
        clock: Clock,
        *,
        owner: str,
        reusing: bool,
        waits_for_runs: bool,
        progress: Callable[[str], None],
        observations: Observations | None = None,
        database: Address | None = None,
        test_id: str | None = None,
    ) -> None:
        """`owner` is the test whose name the stored objects carry. Runs are copied in the `database`."""
        self._owner = owner
        self._own_prefix = prefix_of(test_id or owner)
        self._database = database
        self._session = session
        self._clock = clock
        self._scenario = scenario
        self._packages = packages
        self._tracker = tracker
        self._prefix = stored_prefix(owner)
        self._reusing = reusing
        self._waits_for_runs = waits_for_runs
        self._progress = progress
        self._observations = observations or Observations()
        # Unique even when a later test adds to the same history.
        self._names = (f"{self._prefix}{tag}-{number}" for tag in [secrets.token_hex(2)] for number in count())
        self._failures = 0

    def fill(self, fixtures: list[Fixture], wanted: Preload, *, first: bool) -> None:
        """Adds what is missing to reach the totals, spread evenly over the namespaces."""
        try:
            for index, fixture in enumerate(fixtures):
                pipelines, runs = (len(range(index, total, len(fixtures))) for total in (wanted.pipelines, wanted.runs))
                if pipelines:
                    self._fill_pipelines(fixture, pipelines, wanted)
                if first and self._reusing:
                    fixture.copied_runs = count_copies(self._session.kfp("setup", fixture.namespace), self._owner)
                if executed := max(
                    wanted.executed(runs if wanted.copy else runs - fixture.copied_runs), runs_to_act_on(self._scenario)
                ):
                    self._fill_runs(fixture, executed, wanted if wanted.runs else Preload(), first)
                if first:
                    self._execute_metrics_runs(fixture)
                if wanted.copy and runs > fixture.stored_runs:
                    self._copy_runs(fixture, runs - fixture.stored_runs)
                if first and self._scenario.lines_with(Trait.NEEDS_FAILED_RUNS):
                    self._create_failed_runs(fixture, len(fixtures))
        except CallFailed as failure:
            raise self._explain(fixtures[0], failure) from None
        # The load should start on an idle server.
        if (wanted.runs and self._waits_for_runs) or self._scenario.lines_with(Trait.NEEDS_FAILED_RUNS):
            ours = ("setup", "retry")
            self._wait_while(lambda: self._tracker.poller.count(*ours), "waiting for {} to end", ours)

    def count_stored(self, fixtures: list[Fixture], metrics_per_run: int) -> Stored:
        stored = Stored(metrics_per_run=0 if self._tracker.metrics.limit.why_unavailable else metrics_per_run)
        clients = [self._session.kfp("setup", fixture.namespace, attempts=2) for fixture in fixtures]
        with suppress(CallFailed):
            stored.runs = sum(kfp.count_runs() for kfp in clients)
            stored.pipelines = sum(kfp.list_pipelines(page_size=1).total_size for kfp in clients)
        return stored

    def make_step_runs(self, fixture: Fixture, pipeline: str, total: int, wait: bool) -> list[str]:
        """Fewer if a search may start no more. Also raises CallFailed."""
        run_ids: list[str] = []
        launch = EMPTY_RUN if pipeline == EMPTY else launch_of(self._packages[pipeline], fixture.versions.get(pipeline))

        def add(_: int) -> None:
            while not (run_id := self._try_run(fixture, pipeline, launch, "setup", pipeline)):
                continue
            run_ids.append(run_id)
            if wait:
                self._progress(f"{len(run_ids):,} of {text.plural(total, 'run')} for steps")

        for_each(range(int(min(total, self._tracker.poller.run_limit.left))), add)
        if wait:
            self._wait_while(lambda: self._tracker.poller.count("setup"), "waiting for {} to end", ("setup",))
        return run_ids

    def narrow_metrics_limit(self, fixture: Fixture) -> None:
        pipeline = last_preloaded_pipeline(self._scenario)
        launch = launch_of(self._packages[pipeline], fixture.versions.get(pipeline))
        with suppress(CallFailed):
            if run_id := self._try_run(fixture, pipeline, launch, "setup", "limit"):
                self._tracker.metrics.narrow_limit(fixture.namespace, run_id)

    def _explain(self, fixture: Fixture, failure: CallFailed) -> ServerError:
        try:
            # A run that can't be read is "not found" to other calls; only a list says why.
            self._session.kfp("setup", fixture.namespace, attempts=1).list_runs(experiment_id=fixture.experiment_id)
        except CallFailed as listing:
            failure = listing if remedy_for(listing) else failure
        fix = remedy_for(failure) or "With --keep, a later test with --reuse continues from where this one ended."
        return KfpFailed(f"Preload failed: {failure}. {fix}", str(failure))

    def _fill_pipelines(self, fixture: Fixture, total: int, wanted: Preload) -> None:
        kfp, package = self._session.kfp("setup", fixture.namespace), self._packages[wanted.pipeline]
        ours = [each.id for each in owned(self._owner, every(kfp.list_pipelines, named=self._prefix))]
        done = count(1)

        def fill(pipeline_id: str | None) -> None:
            versions = 1
            if pipeline_id is None:
                pipeline_id = create_with_retries(
                    lambda name: kfp.upload_pipeline(name, package), next(self._names), self._clock
                ).id
            elif wanted.versions_per_pipeline > 1:
                versions = kfp.list_versions(pipeline_id, page_size=1).total_size
            for _ in range(versions, wanted.versions_per_pipeline):
                create_with_retries(
                    partial(kfp.upload_version, pipeline_id, package=package), next(self._names), self._clock
                )
            self._progress(f"{next(done):,} of {text.plural(total, 'pipeline')}")

        for_each([*ours[:total], *[None] * (total - len(ours))], fill)

    def _fill_runs(self, fixture: Fixture, total: int, wanted: Preload, first: bool) -> None:
        metrics = self._tracker.metrics
        run_ids = self._stored_runs(fixture)
        if len(run_ids) < total:
            launch, done = self._launch(fixture, wanted.pipeline), count(len(run_ids) + 1)

            def add(_: int) -> None:
                self._try_run(fixture, wanted.pipeline, launch, "setup")
                self._progress(f"{min(next(done), total):,} of {text.plural(total, 'run')}")

            while len(run_ids) < total:
                for_each(range(len(run_ids), total), add)
                # A create that failed may have made its run.
                self._wait_while(lambda: not self._tracker.poller.creates_resolved, "looking up failed creates")
                if len(found := self._stored_runs(fixture)) <= len(run_ids) and not self._failures:
                    raise ServerError("Preload failed: the server accepts runs, and then doesn't list them.")
                run_ids = found
        fixture.stored_runs, fixture.run_ids = len(run_ids), run_ids[:_RUNS_TO_ACT_ON]
        for run_id in fixture.run_ids:
            metrics.add_run(fixture.namespace, run_id)
        listed = [run_id for run_id in run_ids if first and metrics.chooses(fixture.namespace, run_id)]
        if wanted.metrics_per_run:
            seeded = count(1)

            def seed(run_id: str) -> None:
                metrics.seed(fixture.namespace, run_id, wanted.metrics_per_run)
                self._progress(f"metrics on {next(seeded):,} of {text.plural(len(run_ids), 'run')}")

            for_each(run_ids, seed)
        else:
            for_each(listed, partial(metrics.try_to_seed, fixture.namespace))

    def _copy_runs(self, fixture: Fixture, total: int) -> None:
        assert self._database is not None
        self._wait_for_own_runs()
        kfp = self._session.kfp("setup", fixture.namespace)
        copy_runs(kfp, self._database, fixture, self._owner, total, self._progress)

    def _execute_metrics_runs(self, fixture: Fixture) -> None:
        if not (total := runs_with_metrics(self._scenario)):
            return
        launch = launch_of(self._packages["metrics"], fixture.versions.get("metrics"))
        while len(fixture.metrics_run_ids) < total:
            fixture.metrics_run_ids += filter(None, [self._try_run(fixture, "metrics", launch, "setup", "page")])
        self._wait_for_own_runs()
        for run in map(self._session.kfp("setup", fixture.namespace).get_run, fixture.metrics_run_ids):
            if not run.succeeded:
                raise KfpFailed(
                    f"Set-up failed: a run of the built-in `metrics` ended as {text.one_line(run.state)}. "
                    "To see why, start that pipeline in a test of its own."
                )

    def _wait_for_own_runs(self) -> None:
        self._wait_while(lambda: self._tracker.poller.count("setup"), "waiting for {} to end", ("setup",))
        self._clock.sleep(0 if self._session.server.simulated else _TASKS_DELAY)

    def _stored_runs(self, fixture: Fixture) -> list[str]:
        kfp = self._session.kfp("setup", fixture.namespace)
        runs = every(kfp.list_runs, experiment_id=fixture.experiment_id, named=self._prefix)
        return [run.id for run in owned(self._owner, runs)]

    def _create_failed_runs(self, fixture: Fixture, namespaces: int) -> None:
        launch = self._launch(fixture, "fail")
        for _ in range(runs_to_retry(self._scenario, namespaces)):
            self._try_run(fixture, "fail", launch, "retry", "failing")

    def _launch(self, fixture: Fixture, pipeline: str) -> Launch:
        package, version = self._packages[pipeline], fixture.versions.get(pipeline)
        if self._reusing and package.inline is None:
            # Stored runs must refer to a version that outlives this test.
            name = next(self._names).replace("-stored-", "-source-", 1)
            version = store_pipeline(self._session.kfp("setup", fixture.namespace), name, package, self._clock)
        return launch_of(package, version)

    def _try_run(
        self, fixture: Fixture, pipeline: str, launch: Launch, purpose: Literal["setup", "retry"], kind: str = "stored"
    ) -> str | None:
        name = next(self._names)
        if kind != "stored":
            # It is no part of the history, so it goes with this test.
            name = name.replace(self._prefix, f"{self._own_prefix}{kind}-", 1)
        request = RunRequest(
            name=name,
            namespace=fixture.namespace,
            experiment_id=fixture.experiment_id,
            pipeline=pipeline,
            purpose=purpose,
        )
        poller = self._tracker.poller
        self._wait_while(lambda: not poller.admit(request), "", ("setup", "retry", "load"))
        try:
            run = self._session.kfp("setup", fixture.namespace).create_run(name, fixture.experiment_id, launch)
        except CallFailed as failure:
            poller.failed(name, may_exist=failure.may_have_applied, may_come=failure.error_class in UNANSWERED)
            self._failures += 1
            if self._failures >= _MOST_FAILURES_IN_A_ROW or not failure.transient:
                raise
            self._clock.sleep(0.1 * self._failures)
            return None
        self._failures = 0
        poller.created(name, run.id)
        return run.id

    def _wait_while(self, condition: Callable[[], int], activity: str, purposes: tuple[str, ...] = ()) -> None:
        """`purposes` are those of the runs whose end it waits for."""
        poller, began = self._tracker.poller, self._clock.monotonic()
        timeout = max(self._scenario.drain, _SHORTEST_TIMEOUT)
        while left := condition():
            if activity:
                self._progress(activity.format(text.plural(left, "run")))
            if self._tracker.server_gone:
                failure = poller.last_failure
                raise ServerError(f"Preload failed: its runs can't be polled ({failure}). {remedy_for(failure)}")
            if stuck := self._observations.stuck_runs:
                awaited = poller.active_ids(*purposes)
                if awaited and awaited <= stuck:
                    raise self._gave_up(
                        f"it waits for {text.plural(len(awaited), 'run')} that can't progress "
                        f"({self._observations.why_stuck})",
                        "Fix that, and run the test again.",
                    )
            if self._clock.monotonic() - max(began, poller.run_limit.last_release) > timeout:
                raise self._gave_up(
                    f"none of its runs ended in {text.duration(timeout)}",
                    "Check that the cluster runs the pipeline (can it pull the image?), or raise `drain`.",
                )
            self._clock.sleep(0.1)

    def _gave_up(self, why: str, advice: str) -> ServerError:
        # A run that the server can't read never ends, and only the polls that list it say why.
        return KfpFailed(f"Preload failed: {why}. {why_unlisted(self._tracker.poller.last_failure) or advice}")
