"""Retries a step while the Kubernetes API is unavailable."""

import time
from collections.abc import Callable
from typing import TypeVar

from kfp_users.kube.client import KubeError
from kfp_users.text import duration

T = TypeVar("T")

INTERVAL_S = 2.0
TIMEOUT_S = 300.0


def with_retries(step: Callable[[], T], say: Callable[[str], None], give_up: Callable[[], bool]) -> T:
    since = None
    while True:
        try:
            return step()
        except KubeError as error:
            if not error.retryable or give_up() or (since and time.monotonic() - since > TIMEOUT_S):
                raise
            if not since:
                since = time.monotonic()
                say(f"{error} Retrying for up to {duration(TIMEOUT_S)}.")
            time.sleep(INTERVAL_S)
