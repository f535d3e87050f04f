"""One process's access to the server under test."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from gevent.pool import Pool

from kfp_users.api.client import Kfp
from kfp_users.api.server import Api, Server, connect
from kfp_users.api.transport import Errand, Target, Transport
from kfp_users.api.v1 import KfpV1

T = TypeVar("T")

# Few enough to be gentle on a server that others use.
_PARALLEL_ERRANDS = 4


class Site:
    def __init__(self, transport: Transport, server: Server, counts: Counter[str]) -> None:
        self.transport = transport
        self.server = server
        self.counts = counts

    @classmethod
    def open(
        cls, target: Target, namespaces: Sequence[str], timeout: float, counts: Counter[str], api: Api | None = None
    ) -> "Site":
        return cls(*connect(target, namespaces, timeout, counts, api), counts)

    def kfp(self, purpose: str, namespace: str, attempts: int = 5) -> Kfp:
        """A client whose requests are counted under `purpose`, apart from the load."""
        return self.server.client(Errand(self.transport, self.counts, purpose, attempts), namespace)

    def v1(self, purpose: str, namespace: str) -> KfpV1:
        return KfpV1(Errand(self.transport, self.counts, purpose), namespace)

    def scrape(self) -> bytes:
        self.counts["observing"] += 1
        return self.transport.fetch("GET", "/metrics", b"", "", 10.0).body

    def cleanup_command(self, test_id: str | None) -> str:
        target = self.server.target
        words = ["kfp-load", "cleanup", "-H", target.url, *(("--test-id", test_id) if test_id else ("--all",))]
        for namespace in filter(None, self.server.namespaces):
            words += ["--namespace", namespace]
        return shlex.join([*words, "--insecure"] if target.insecure else words)


def for_each(items: Iterable[T], work: Callable[[T], object]) -> None:
    """A few at a time. The first exception ends it, once the work under way is done."""
    queue = iter(items)
    failures: list[Exception] = []

    def serve() -> None:
        try:
            for item in queue:
                work(item)
                if failures:
                    return
        except Exception as failure:
            failures.append(failure)

    pool = Pool()
    for _ in range(_PARALLEL_ERRANDS):
        pool.spawn(serve)
    try:
        pool.join()
    finally:
        pool.kill()
    if failures:
        raise failures[0]
