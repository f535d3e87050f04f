"""Fills the server with history before a stage, and with the runs that operations act on."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from time import monotonic
from typing import Literal

import gevent

from kfp_users import text
from kfp_users.api.client import Launch, every
from kfp_users.api.failures import UNANSWERED, CallFailed
from kfp_users.errors import ServerError
from kfp_users.lifecycle.names import stored_prefix
from kfp_users.lifecycle.needs import runs_to_act_on, runs_to_retry, uses
from kfp_users.lifecycle.remedies import remedy_for
from kfp_users.lifecycle.runs import RunDesk
from kfp_users.lifecycle.site import Site, for_each
from kfp_users.lifecycle.spaces import Space, created, launch_of, store_pipeline
from kfp_users.lifecycle.tickets import Ticket
from kfp_users.pipelines.package import Package
from kfp_users.results.model import Stored
from kfp_users.scenario.model import Preload, Scenario

_RUNS_TO_ACT_ON = 200
_MOST_FAILURES_IN_A_ROW = 10
_LEAST_PATIENCE = 60.0


class Preloader:
    """Its methods block, and raise ServerError. To stop one, kill its greenlet."""

    def __init__(
        self,
        site: Site,
        scenario: Scenario,
        packages: Mapping[str, Package],
        desk: RunDesk,
        *,
        owner: str,
        reusing: bool,
        progress: Callable[[str], None],
    ) -> None:
        """`owner` is the test whose name the stored objects carry."""
        self._site = site
        self._scenario = scenario
        self._packages = packages
        self._desk = desk
        self._prefix = stored_prefix(owner)
        self._reusing = reusing
        self._progress = progress
        # Unique even when a later test adds to the same history.
        self._names = (f"{self._prefix}{tag}-{number}" for tag in [secrets.token_hex(2)] for number in count())
        self._failures = 0

    def fill(self, spaces: list[Space], wanted: Preload, *, first: bool) -> None:
        """Adds what is missing to reach the totals, spread evenly over the namespaces."""
        try:
            for place, space in enumerate(spaces):
                pipelines, runs = (len(range(place, total, len(spaces))) for total in (wanted.pipelines, wanted.runs))
                if pipelines:
                    self._fill_pipelines(space, pipelines, wanted)
                if runs := max(runs, runs_to_act_on(self._scenario)):
                    self._fill_runs(space, runs, wanted if wanted.runs else Preload(), first)
                if first and uses(self._scenario, "retry_run"):
                    self._stock_failed_runs(space, len(spaces))
        except CallFailed as failure:
            raise self._gave_up(spaces[0], failure) from None
        # The load should meet a quiet server. Metrics need no run that has ended.
        if (wanted.runs and self._scenario.find != "metrics") or uses(self._scenario, "retry_run"):
            self._wait_while(lambda: self._desk.follower.count("setup", "retry"), "waiting for {} to end")

    def count_stored(self, spaces: list[Space], metrics_per_run: int) -> Stored:
        stored = Stored(metrics_per_run=0 if self._desk.metrics.limit.why_unavailable else metrics_per_run)
        clients = [self._site.kfp("setup", space.namespace, attempts=2) for space in spaces]
        with suppress(CallFailed):
            stored.runs = sum(kfp.list_runs(page_size=1).total_size for kfp in clients)
            stored.pipelines = sum(kfp.list_pipelines(page_size=1).total_size for kfp in clients)
        return stored

    def narrow_metrics_limit(self, space: Space) -> None:
        pipeline = self._scenario.preloads[-1].pipeline
        with suppress(CallFailed):
            if run_id := self._try_run(space, pipeline, self._launch(space, pipeline), "setup"):
                self._desk.metrics.narrow_limit(space.namespace, run_id)

    def _gave_up(self, space: Space, failure: CallFailed) -> ServerError:
        try:
            # A run that can't be read is "not found" to other calls; only a list says why.
            self._site.kfp("setup", space.namespace, attempts=1).list_runs(experiment_id=space.experiment_id)
        except CallFailed as listing:
            failure = listing if remedy_for(listing) else failure
        fix = remedy_for(failure) or "With --keep, a later test with --reuse goes on from where this one ended."
        return ServerError(f"Preload failed: {failure}. {fix}")

    def _fill_pipelines(self, space: Space, total: int, wanted: Preload) -> None:
        kfp, package = self._site.kfp("setup", space.namespace), self._packages[wanted.pipeline]
        ours = [each.id for each in every(kfp.list_pipelines, named=self._prefix) if each.name.startswith(self._prefix)]
        done = count(1)

        def fill(pipeline_id: str | None) -> None:
            versions = 1
            if pipeline_id is None:
                pipeline_id = created(lambda name: kfp.upload_pipeline(name, package), next(self._names)).id
            elif wanted.versions_per_pipeline > 1:
                versions = kfp.list_versions(pipeline_id, page_size=1).total_size
            for _ in range(versions, wanted.versions_per_pipeline):
                created(partial(kfp.upload_version, pipeline_id, package=package), next(self._names))
            self._progress(f"{next(done):,} of {text.plural(total, 'pipeline')}")

        for_each([*ours[:total], *[None] * (total - len(ours))], fill)

    def _fill_runs(self, space: Space, total: int, wanted: Preload, first: bool) -> None:
        metrics = self._desk.metrics
        run_ids = self._stored_runs(space)
        if len(run_ids) < total:
            launch, done = self._launch(space, wanted.pipeline), count(len(run_ids) + 1)

            def add(_: int) -> None:
                self._try_run(space, wanted.pipeline, launch, "setup")
                self._progress(f"{min(next(done), total):,} of {text.plural(total, 'run')}")

            while len(run_ids) < total:
                for_each(range(len(run_ids), total), add)
                # A create that failed may have made its run.
                self._wait_while(lambda: not self._desk.follower.settled, "looking up failed creates")
                if len(found := self._stored_runs(space)) <= len(run_ids) and not self._failures:
                    raise ServerError("Preload failed: the server accepts runs, and then doesn't list them.")
                run_ids = found
        space.stored_runs, space.run_ids = len(run_ids), run_ids[:_RUNS_TO_ACT_ON]
        for run_id in space.run_ids:
            metrics.know(space.namespace, run_id)
        listed = [run_id for run_id in run_ids if first and metrics.chooses(space.namespace, run_id)]
        if wanted.metrics_per_run:
            seeded = count(1)

            def seed(run_id: str) -> None:
                metrics.seed(space.namespace, run_id, wanted.metrics_per_run)
                self._progress(f"metrics on {next(seeded):,} of {text.plural(len(run_ids), 'run')}")

            for_each(run_ids, seed)
        else:
            for_each(listed, partial(metrics.seed_quietly, space.namespace))

    def _stored_runs(self, space: Space) -> list[str]:
        kfp = self._site.kfp("setup", space.namespace)
        runs = every(kfp.list_runs, experiment_id=space.experiment_id, named=self._prefix)
        return list(dict.fromkeys(run.id for run in runs))

    def _stock_failed_runs(self, space: Space, spaces: int) -> None:
        launch = self._launch(space, "fail")
        for _ in range(runs_to_retry(self._scenario, spaces)):
            self._try_run(space, "fail", launch, "retry")

    def _launch(self, space: Space, pipeline: str) -> Launch:
        package, version = self._packages[pipeline], space.versions.get(pipeline)
        if self._reusing and package.inline is None:
            # Stored runs must refer to a version that outlives this test.
            name = next(self._names).replace("-stored-", "-source-", 1)
            version = store_pipeline(self._site.kfp("setup", space.namespace), name, package)
        return launch_of(package, version)

    def _try_run(self, space: Space, pipeline: str, launch: Launch, purpose: Literal["setup", "retry"]) -> str | None:
        name = next(self._names)
        if purpose == "retry":
            name = name.replace("-stored-", "-failing-", 1)
        ticket = Ticket(
            name=name, namespace=space.namespace, experiment_id=space.experiment_id, pipeline=pipeline, purpose=purpose
        )
        follower = self._desk.follower
        self._wait_while(lambda: not follower.admit(ticket), "")
        try:
            run = self._site.kfp("setup", space.namespace).create_run(name, space.experiment_id, launch)
        except CallFailed as failure:
            follower.failed(name, may_exist=failure.may_have_applied, may_come=failure.error_class in UNANSWERED)
            self._failures += 1
            if self._failures >= _MOST_FAILURES_IN_A_ROW or not failure.transient:
                raise
            gevent.sleep(0.1 * self._failures)
            return None
        self._failures = 0
        follower.created(name, run.id)
        return run.id

    def _wait_while(self, condition: Callable[[], int], activity: str) -> None:
        follower, began = self._desk.follower, monotonic()
        patience = max(self._scenario.drain, _LEAST_PATIENCE)
        while left := condition():
            if activity:
                self._progress(activity.format(text.plural(left, "run")))
            if self._desk.server_gone:
                failure = follower.last_failure
                raise ServerError(f"Preload failed: its runs can't be followed ({failure}). {remedy_for(failure)}")
            if monotonic() - max(began, follower.gate.last_release) > patience:
                raise ServerError(
                    f"Preload gave up: none of its runs ended in {text.duration(patience)}. "
                    "Check that the cluster runs the pipeline (can it pull the image?), or raise `drain`."
                )
            gevent.sleep(0.1)
