"""A Kubernetes watch that goes on through expiry and disconnects."""

import time
from collections.abc import Callable
from typing import Protocol

import gevent
import msgspec
from msgspec import Raw, Struct, field

from kfp_users.observe.kube import Kube, KubeError

_PAGE = 100
_GONE = 410
# After a break the server first replays what we missed. For this long, an event's arrival says nothing of its time.
_CATCH_UP = 1.0
_LONGEST_PAUSE = 10.0


class Sink(Protocol):
    def changed(self, item: Raw, *, added: bool, deleted: bool, live: bool) -> None:
        """`live` says that the change has only just happened."""

    def listing(self) -> None:
        """Events were missed. All that still exists follows, and then `listed`."""

    def listed(self) -> None: ...


class _Meta(Struct, rename={"version": "resourceVersion", "next_page": "continue"}):
    version: str = ""
    next_page: str = ""


class _Header(Struct):
    metadata: _Meta = field(default_factory=_Meta)
    # Of a Status, which an ERROR event carries.
    code: int | None = None
    message: str = ""


class _Page(Struct):
    metadata: _Meta
    items: list[Raw] | None = None


class _Event(Struct):
    type: str
    object: Raw


class Watch:
    def __init__(self, kube: Kube, path: str, selector: dict[str, str], sink: Sink) -> None:
        self._kube = kube
        self._path = path
        self._selector = selector
        self._sink = sink
        # Where to go on from; None when only a new listing can tell.
        self.version: str | None = None
        # Why it isn't connected now.
        self.problem: KubeError | None = None

    def begin(self) -> None:
        """Start from now, without reading what exists: a namespace may hold many thousands of old pods."""
        self.version = self._page(limit=1).metadata.version

    def run(self, on_problem: Callable[[KubeError], None]) -> None:
        """Until the greenlet is killed."""
        pause = 0.0
        while True:
            began = time.monotonic()
            try:
                self.step()
            except KubeError as error:
                self.problem = error
                if error.status == _GONE:
                    self.version = None
                else:
                    on_problem(error)
            # Whatever ends each attempt at once must not make us hammer the server.
            pause = min(max(pause * 2, 0.2), _LONGEST_PAUSE) if time.monotonic() - began < 5 else 0.0
            gevent.sleep(pause)

    def step(self) -> None:
        """List if need be, and follow one watch to its end."""
        try:
            if self.version is None:
                self._list()
            self._follow()
        except msgspec.DecodeError as error:
            self.version = None
            raise KubeError(f"{self._kube.host} sent what Kubernetes doesn't: {error}") from error

    def _follow(self) -> None:
        events = self._kube.watch(self._path, resourceVersion=self.version or "", **self._selector)
        live_from = time.monotonic() + _CATCH_UP if self.problem else 0.0
        self.problem = None
        for line in events:
            event = msgspec.json.decode(line, type=_Event)
            header = msgspec.json.decode(event.object, type=_Header)
            if event.type == "ERROR":
                raise KubeError(f"{self._kube.host} ended the watch: {header.message}", header.code)
            if event.type != "BOOKMARK":
                live = time.monotonic() >= live_from
                self._sink.changed(
                    event.object, added=event.type == "ADDED", deleted=event.type == "DELETED", live=live
                )
            self.version = header.metadata.version
            # A socket that always has data never yields by itself.
            gevent.sleep(0)

    def _list(self) -> None:
        self._sink.listing()
        page = self._page(limit=_PAGE, **self._selector)
        while True:
            for item in page.items or []:
                self._sink.changed(item, added=False, deleted=False, live=False)
            if not page.metadata.next_page:
                break
            page = self._page(limit=_PAGE, **self._selector, **{"continue": page.metadata.next_page})
        self._sink.listed()
        self.version = page.metadata.version

    def _page(self, **query: str | int) -> _Page:
        try:
            return msgspec.json.decode(self._kube.get(self._path, **query), type=_Page)
        except msgspec.DecodeError as error:
            raise KubeError(f"{self._kube.host} doesn't answer as Kubernetes does: {error}") from error
