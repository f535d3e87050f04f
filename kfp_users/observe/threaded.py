"""Lets greenlets read Kubernetes at the same time in a process that Locust has not patched, as that of `inspect`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from gevent.monkey import is_module_patched
from gevent.threadpool import ThreadPool

from kfp_users.kube.client import Kube
from kfp_users.kube.cluster import Cluster

T = TypeVar("T")


class ThreadedCluster(Cluster):
    def connect(self) -> Kube:
        self._kube = kube = self._kube or _in_thread(partial(_ThreadedKube, self._kubeconfig, self._context))
        return kube


class _ThreadedKube(Kube):
    def _open(self, *request: Any, **options: Any) -> Any:
        return _in_thread(partial(super()._open, *request, **options))

    def _read(self, reply: Any, max_bytes: int) -> bytes:
        return _in_thread(partial(super()._read, reply, max_bytes))


@cache
def _threads() -> ThreadPool:
    return ThreadPool(16)


def _in_thread(work: Callable[[], T]) -> T:
    def outcome() -> T | Exception:
        try:
            return work()
        except Exception as error:
            # Raised here, gevent would print it.
            return error

    found = outcome() if is_module_patched("socket") else _threads().apply(outcome)
    if isinstance(found, Exception):
        raise found
    return found
