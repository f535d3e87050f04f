"""One process's access to the server under test."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import TypeVar

from gevent.pool import Pool

from kfp_users.api.client import Kfp
from kfp_users.api.server import Api, Server, connect
from kfp_users.api.transport import Target, Transport, UnmeasuredCaller
from kfp_users.api.v1 import KfpV1

T = TypeVar("T")

# Kept low, because others use the server too.
_PARALLEL_CALLS = 4


class Session:
    def __init__(self, transport: Transport, server: Server, counts: Counter[str]) -> None:
        self.transport = transport
        self.server = server
        self.counts = counts

    @classmethod
    def open(
        cls, target: Target, namespaces: Sequence[str], timeout: float, counts: Counter[str], api: Api | None = None
    ) -> "Session":
        return cls(*connect(target, namespaces, timeout, counts, api), counts)

    def kfp(self, purpose: str, namespace: str, attempts: int = 5) -> Kfp:
        """A client whose requests are counted under `purpose`, separately from the load."""
        return self.server.client(UnmeasuredCaller(self.transport, self.counts, purpose, attempts), namespace)

    def v1(self, purpose: str, namespace: str) -> KfpV1:
        return KfpV1(UnmeasuredCaller(self.transport, self.counts, purpose), namespace)

    def scrape(self, *, reconnect: bool = False) -> bytes:
        self.counts["observing"] += 1
        return self.transport.scrape(10.0, reconnect=reconnect)

    def cleanup_command(self, test_id: str | None, *, database_writes: bool = False) -> str:
        target = self.server.target
        words = ["kfp-load", "cleanup", "-H", target.url, *(("--test-id", test_id) if test_id else ("--all",))]
        for namespace in filter(None, self.server.namespaces):
            words += ["--namespace", namespace]
        words += ["--allow-database-writes"] if database_writes else []
        return shlex.join([*words, "--insecure"] if target.insecure else words)


def for_each(items: Iterable[T], work: Callable[[T], object]) -> None:
    """Works on a few items at a time. The first exception is raised once the work in progress is done."""
    queue = iter(items)
    first = list(islice(queue, 2))
    if len(first) < 2:
        # Starting the greenlets would cost more than the call.
        for item in first:
            work(item)
        return
    queue = chain(first, queue)
    failures: list[Exception] = []

    def work_through_queue() -> None:
        try:
            for item in queue:
                work(item)
                if failures:
                    return
        except Exception as failure:
            failures.append(failure)

    pool = Pool()
    for _ in range(_PARALLEL_CALLS):
        pool.spawn(work_through_queue)
    try:
        pool.join()
    finally:
        pool.kill()
    if failures:
        raise failures[0]
