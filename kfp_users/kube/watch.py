"""A Kubernetes watch that resumes after expiry and disconnects."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import gevent
import msgspec
from msgspec import Raw, Struct, field

from kfp_users.kube.client import Kube, KubeError

_PAGE = 100
_GONE = 410
# After a reconnect the server first replays missed events. For this long, arrival times are not event times.
_CATCH_UP = 1.0
_LONGEST_PAUSE = 10.0
# An event is handled at most this long after it arrives.
_BATCH_SECONDS = 0.05
# A read that takes longer has waited for the server.
_READ_SECONDS = 0.001
_LONGEST_WITHOUT_YIELD = 0.005


class Sink(Protocol):
    # What each object is decoded into.
    item_type: Any

    def changed(self, item: Any, /, *, added: bool, deleted: bool, live: bool) -> None:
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
    object: _Header


def _in_batches(lines: Iterator[bytes]) -> Iterator[bytes]:
    """Waking for an event costs more than handling it, so a watch that has caught up lets the next ones collect."""
    asked = yielded = time.monotonic()
    for line in lines:
        caught_up = time.monotonic() - asked > _READ_SECONDS
        yield line
        # A socket that always has data never yields by itself.
        if caught_up or time.monotonic() - yielded > _LONGEST_WITHOUT_YIELD:
            gevent.sleep(_BATCH_SECONDS if caught_up else 0)
            yielded = time.monotonic()
        asked = time.monotonic()


class Watch:
    def __init__(self, kube: Kube, path: str, selector: dict[str, str], sink: Sink) -> None:
        self._kube = kube
        self._path = path
        self._selector = selector
        self._sink = sink
        self._decode_event = msgspec.json.Decoder(
            msgspec.defstruct("Event", [("type", str), ("object", sink.item_type)])
        ).decode
        # Where to resume. None when a new listing is needed.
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
            # Back off when attempts end at once, so as not to overload the server.
            pause = min(max(pause * 2, 0.2), _LONGEST_PAUSE) if time.monotonic() - began < 5 else 0.0
            gevent.sleep(pause)

    def step(self) -> None:
        """List if needed, and follow one watch to its end."""
        try:
            if self.version is None:
                self._list()
            self._follow()
        except msgspec.DecodeError as error:
            self.version = None
            raise KubeError(f"{self._kube.host} sent an invalid watch event: {error}") from error

    def _follow(self) -> None:
        events = self._kube.watch(self._path, resourceVersion=self.version or "", **self._selector)
        live_from = time.monotonic() + _CATCH_UP if self.problem else 0.0
        self.problem = None
        last = None
        try:
            for line in _in_batches(events):
                event = self._decode(line)
                if event.type == "ERROR":
                    status = msgspec.json.decode(line, type=_Event).object
                    raise KubeError(f"{self._kube.host} ended the watch: {status.message}", status.code)
                if event.type != "BOOKMARK":
                    live = time.monotonic() >= live_from
                    self._sink.changed(
                        event.object, added=event.type == "ADDED", deleted=event.type == "DELETED", live=live
                    )
                last = line
        finally:
            # Only the last version is needed, and reading each would parse every object once more.
            if last is not None:
                self.version = msgspec.json.decode(last, type=_Event).object.metadata.version

    def _decode(self, line: bytes) -> Any:
        try:
            return self._decode_event(line)
        except msgspec.ValidationError:
            # These two carry no whole object.
            if (event := msgspec.json.decode(line, type=_Event)).type in ("ERROR", "BOOKMARK"):
                return event
            raise

    def _list(self) -> None:
        self._sink.listing()
        page = self._page(limit=_PAGE, **self._selector)
        while True:
            for raw in page.items or []:
                item = msgspec.json.decode(raw, type=self._sink.item_type)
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
