"""Walks a list page by page: within a bound, and with smaller pages where large ones fail."""

import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, TypeVar

from kfp_users.api.client import MAX_PAGE
from kfp_users.api.failures import BAD_REPLY, TOO_LARGE, CallFailed
from kfp_users.api.objects import Page

T = TypeVar("T")

_MOST_PAGES_WITHOUT_NEWS = 10
# A list may grow while it is walked, and a server may leave out its total.
_SPARE_PAGES = 1000
_LARGEST_TOTAL = 5_000_000
_PAGES_BEFORE_GROWING = 20
# KFP's gateway gives 429 for a reply over gRPC's limit, so only its words tell that from a rate limit.
_OVER_SIZE = re.compile("larger than max|too large|size limit", re.IGNORECASE)


class EndlessList(CallFailed):
    """Asking again would not help."""

    def __init__(self, message: str) -> None:
        super().__init__(BAD_REPLY, message)

    @property
    def transient(self) -> bool:
        return False


class PageSize:
    """How many rows to ask for. Walks that share one don't each have to find it out."""

    def __init__(self) -> None:
        self.rows = MAX_PAGE
        self._good_pages = 0

    def can_shrink_for(self, failure: CallFailed) -> bool:
        too_large = failure.error_class == TOO_LARGE or failure.status == 413 or _OVER_SIZE.search(failure.message)
        return self.rows > 1 and bool(too_large)

    def shrink(self) -> None:
        self.rows, self._good_pages = max(1, self.rows // 4), 0

    def worked(self) -> None:
        """It grows back, because the cause may have been a few large rows."""
        self._good_pages += 1
        if self._good_pages % _PAGES_BEFORE_GROWING == 0:
            self.rows = min(MAX_PAGE, self.rows * 2)


def every(lister: Callable[..., Page[T]], *args: Any, size: PageSize | None = None, **conditions: Any) -> Iterator[T]:
    """All the items of a list, each once. Raises EndlessList, after the items so far, if it doesn't end."""
    size = size or PageSize()
    token, tokens, seen = "", set[str](), set[object]()
    without_news = most_pages = 0
    for pages in count(1):
        page = _page(lister, size, *args, page_token=token, **conditions)
        most_pages = most_pages or _SPARE_PAGES + 2 * min(max(page.total_size, 0), _LARGEST_TOTAL)
        without_news += 1
        for item in page.items:
            # Tasks and metrics are decoded without an ID.
            if (key := getattr(item, "id", None) or object()) not in seen:
                seen.add(key)
                without_news = 0
                yield item
        if not (token := page.next_page_token):
            return
        if token in tokens:
            raise EndlessList("the server gave the same page token twice")
        if without_news >= _MOST_PAGES_WITHOUT_NEWS:
            raise EndlessList(f"the server named a next page {without_news} times, and listed nothing new")
        if pages >= most_pages:
            raise EndlessList(f"the list had not ended after {pages:,} pages, far more than the server counted")
        tokens.add(token)


def _page(lister: Callable[..., Page[T]], size: PageSize, *args: Any, **conditions: Any) -> Page[T]:
    while True:
        try:
            page = lister(*args, page_size=size.rows, **conditions)
        except CallFailed as failure:
            if not size.can_shrink_for(failure):
                raise
            size.shrink()
        else:
            size.worked()
            return page
