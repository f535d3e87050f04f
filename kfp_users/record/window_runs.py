"""Reads the runs of one window, or an even sample of them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from math import ceil

from msgspec import Raw

from kfp_users.record.lists import Lists, Scope
from kfp_users.record.pacing import SLOW, PacedCaller
from kfp_users.record.period import Period
from kfp_users.record.runs import SiteRun, read_run

MOST_RUNS = 2000
_MOST_SLICES = 20
_FIRST_PAGE, _LARGEST_PAGE = 10, 50
_PAGE_BYTES = 2_000_000


class WindowReader:
    def __init__(self, lists: Callable[[str], Lists], caller: PacedCaller, own_experiments: Collection[str]) -> None:
        self._lists = lists
        self._caller = caller
        self._own_experiments = own_experiments
        self._page_size = _FIRST_PAGE

    def read(self, window: Period, counts: Mapping[Scope, int], total: int) -> Iterator[SiteRun]:
        """`counts` has the window's runs in each scope, and `total` all of them but kfp-load's."""
        share = min(1.0, MOST_RUNS / total)
        for scope, count in counts.items():
            # A sample from the window's start alone would miss what ran later.
            slices = 1 if share == 1 else min(_MOST_SLICES, ceil(count * share / _LARGEST_PAGE))
            for period in _divided(window, slices):
                yield from self._read(scope, period, share)

    def _read(self, scope: Scope, period: Period, share: float) -> Iterator[SiteRun]:
        lists, token, rows = self._lists(scope.namespace), "", 0
        while True:
            page = lists.runs(scope, period, Raw, page_size=self._page_size, page_token=token)
            self._fit_page_size(len(page.items))
            wanted = ceil(page.total_size * share) - rows
            for row in islice(page.items, max(wanted, 0)):
                run = read_run(bytes(row), scope.namespace)
                if run and not run.own and run.experiment_id not in self._own_experiments:
                    yield run
            rows += len(page.items)
            if len(page.items) >= wanted or not page.items or not (token := page.next_page_token):
                return

    def _fit_page_size(self, rows: int) -> None:
        """A run may carry its whole spec and thousands of tasks."""
        if rows:
            by_size = _PAGE_BYTES * rows // self._caller.last_size
            by_time = self._page_size // 2 if self._caller.last_seconds > SLOW / 2 else 2 * self._page_size
            self._page_size = max(1, min(by_size, by_time, _LARGEST_PAGE))


def _divided(window: Period, slices: int) -> list[Period]:
    edges = sorted({window.start + window.seconds * number // slices for number in range(slices + 1)})
    return [Period(start, end) for start, end in pairwise(edges)]


def spread(runs: Sequence[SiteRun], most: int) -> list[SiteRun]:
    """A sample whose every beginning is spread over all the runs, and keeps step with no schedule."""
    golden = 0.6180339887498949
    return [runs[place] for place in sorted(range(len(runs)), key=lambda place: place * golden % 1)[:most]]
