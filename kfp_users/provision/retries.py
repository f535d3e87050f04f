"""Repeats a create that failed."""

from collections.abc import Callable
from typing import TypeVar

from kfp_users.api.failures import CallFailed
from kfp_users.clock import Clock

T = TypeVar("T")

_ATTEMPTS = 5


def create_with_retries(create: Callable[[str], T], name: str, clock: Clock) -> T:
    """Tries again under a new name, since a create that failed may have taken the old one."""
    for attempt in range(1, _ATTEMPTS):
        try:
            return create(name if attempt == 1 else f"{name}-{attempt}")
        except CallFailed as failure:
            if not (failure.transient and failure.may_have_applied):
                raise
        clock.sleep(0.1 * 2**attempt)
    return create(f"{name}-{_ATTEMPTS}")
