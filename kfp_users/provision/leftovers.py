"""Finds what a test has left in one namespace, without making the database read every stored run."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import pairwise
from math import inf
from typing import Any, TypeVar

from kfp_users.api.client import Kfp
from kfp_users.api.failures import TIMEOUT, CallFailed
from kfp_users.api.names import time_of
from kfp_users.api.objects import Named, Page, RecurringRun, Run, unix_time
from kfp_users.api.ownership import search_for
from kfp_users.api.paging import EndlessList, PageSize, every
from kfp_users.api.server import Server
from kfp_users.batches import batches
from kfp_users.clock import Clock
from kfp_users.provision.claim import is_first_experiment
from kfp_users.provision.deletions import RETRY_SECONDS, Deletions

N = TypeVar("N", bound=Named)

# These keep a URL under the 8 KiB that proxies allow.
_EXPERIMENTS_AT_ONCE, _EXCLUDED_AT_ONCE = 100, 40
# For replicas of the API server whose clocks differ.
_CLOCK_SLACK = 600
# How far back to search other people's experiments, when nothing on the server tells when the test began.
_LOOK_BACK = 24 * 3600


class LeftoverSearch:
    def __init__(
        self,
        kfp: Kfp,
        server: Server,
        test_id: str | None,
        deletions: Deletions,
        clock: Clock,
        *,
        dry_run: bool,
        progress: Callable[[str], None],
        experiment_ids: Collection[str] | None,
        removable: Callable[[Named], bool],
    ) -> None:
        """`experiment_ids` are those that the test started runs in, if it is the test itself that asks."""
        # The kinds whose list did not end, with the failure.
        self.endless: dict[str, CallFailed] = {}
        self._kfp = kfp
        self._test_id = test_id
        self._removable = removable
        self._deletions = deletions
        self._clock = clock
        self._dry_run = dry_run
        self._progress = progress
        self._size = PageSize()
        self._experiment_ids = set(experiment_ids or ())
        self._has_records = experiment_ids is not None
        self._clock_offset = server.clock_offset
        # 1.8 has no filter on the experiment, and 2.0 answers one with an error.
        self._can_filter = server.api != "v1beta1" and not (server.version or "").removeprefix("v").startswith("2.0.")
        # Whether the test's first experiment was there. Cleanup deletes that last, and it predates all the runs.
        self._saw_first = False
        # When the test created its first object, on the server's clock.
        self._began = inf
        # The experiments that had gone missing when a search elsewhere last found nothing.
        self._nothing_elsewhere: set[str] | None = None

    def ours(self, kind: str, lister: Callable[..., Page[N]]) -> list[N]:
        found = list(filter(self._removable, self.listed(kind, lister, named=search_for(self._test_id))))
        self._began = min([self._began, *filter(None, (unix_time(each.created_at) for each in found))])
        return found

    def listed(self, kind: str, lister: Callable[..., Page[N]], *args: Any, **conditions: Any) -> Iterator[N]:
        """Everyone's. A dry run leaves out what it would have deleted by now."""
        try:
            for each in every(self._waiting_out_failures(lister), *args, size=self._size, **conditions):
                if not (self._dry_run and self._deletions.is_gone(kind, each.id)):
                    yield each
        except EndlessList as failure:
            self.endless[kind] = failure

    def count_runs(self, experiment_id: str) -> int:
        return self._waiting_out_failures(self._kfp.list_runs)(experiment_id=experiment_id, page_size=1).total_size

    def runs_elsewhere(self, own: list[Named], schedules: list[RecurringRun], *, copies_stay: bool) -> list[Run]:
        """Ours outside the `own` experiments: in someone else's, or in one that someone has deleted."""
        own_ids = {each.id for each in own}
        self._saw_first |= self._test_id is not None and any(map(is_first_experiment, own))
        self._experiment_ids |= own_ids | {each.experiment_id for each in schedules if each.experiment_id}
        missing = self._experiment_ids - own_ids - self._deletions.gone("experiments")
        if missing == self._nothing_elsewhere:
            return []
        found = list(filter(self._removable, self._candidates(own_ids, missing, copies_stay=copies_stay)))
        self._nothing_elsewhere = None if found or schedules else missing
        return found

    def _candidates(self, own_ids: set[str], missing: set[str], *, copies_stay: bool) -> Iterator[Run]:
        runs = partial(self.listed, "runs", self._kfp.list_runs, named=search_for(self._test_id))
        others = {each.id for each in self.listed("experiments", self._kfp.list_experiments)} - own_ids
        if self._can_filter:
            for some in batches(sorted(others), _EXPERIMENTS_AT_ONCE):
                yield from runs(experiment_ids=some, created_after=self._since())
            if self._has_records:
                for some in batches(sorted(missing - others), _EXPERIMENTS_AT_ONCE):
                    yield from runs(experiment_ids=some)
            elif "experiments" not in self.endless:
                yield from self._without_experiment(own_ids | others)
        elif missing - others or not (self._has_records or self._saw_first):
            # Only a search of all runs finds those of a deleted experiment here. With copies, that would take hours,
            # and the cleanup is incomplete anyway.
            yield from () if copies_stay else runs()
        else:
            for experiment_id in sorted(others):
                try:
                    yield from runs(experiment_id=experiment_id, created_after=self._since())
                except CallFailed as failure:
                    # Its owner may have deleted it meanwhile.
                    if failure.status != 404:
                        raise

    def _without_experiment(self, existing: set[str]) -> Iterator[Run]:
        """Only the test itself knows the ID of an experiment that is gone, so this asks for the gaps between IDs."""
        parts = batches(sorted(existing), _EXCLUDED_AT_ONCE) or [[]]
        bounds = ["", *(part[-1] for part in parts[:-1]), ""]
        lister, named = self._kfp.list_runs_outside, search_for(self._test_id)
        for part, (above, below) in zip(parts, pairwise(bounds), strict=True):
            yield from self.listed("runs", lister, part, above=above, below=below, named=named)

    def _since(self) -> int:
        """A time on the server's clock before which the test started no run. A chosen ID may have any time."""
        began, now = self._began, self._clock.time() + self._clock_offset
        if not self._saw_first or began == inf:
            named = time_of(self._test_id or "")
            began = min(began, named if now - _LOOK_BACK < named <= now else now - _LOOK_BACK)
        return max(0, int(began) - _CLOCK_SLACK)

    def _waiting_out_failures(self, lister: Callable[..., Page[N]]) -> Callable[..., Page[N]]:
        def list_page(*args: Any, page_size: int, **conditions: Any) -> Page[N]:
            deadline = self._clock.monotonic() + RETRY_SECONDS
            while True:
                try:
                    return lister(*args, page_size=min(page_size, self._size.rows), **conditions)
                except CallFailed as failure:
                    ask_for_less = page_size > 1 and self._size.can_shrink_for(failure)
                    if ask_for_less or not failure.transient or self._clock.monotonic() > deadline:
                        raise
                    # Large pages also fail in words that don't say so.
                    if failure.status or failure.error_class == TIMEOUT:
                        self._size.shrink()
                    self._progress(f"waiting for the server ({failure.error_class})")
                self._clock.sleep(1)

        return list_page
