"""The one rule for what a test may change or delete.

The server's search by name also finds "Clone of kfp-load-…", and anyone can add to a test's experiment. So neither a
search nor a place makes an object ours: whatever is listed goes through `owns` before anything is written to it.
"""

from collections.abc import Iterable
from typing import TypeVar

from kfp_users.api.names import STEM, maker_of, prefix_of
from kfp_users.api.objects import Named, Run

N = TypeVar("N", bound=Named)

# KFP names a schedule's runs after this much of the schedule's name, which is our stem and the test's ID.
_SCHEDULE_STEM = 25


def owner_of(found: Named) -> str | None:
    """The ID of the test that made it, itself or through a schedule."""
    scheduled = isinstance(found, Run) and found.recurring_run_id
    return maker_of(f"{found.name[:_SCHEDULE_STEM]}-" if scheduled else found.name)


def owns(test_id: str | None, found: Named) -> bool:
    """None stands for any test."""
    owner = owner_of(found)
    return owner is not None and test_id in (None, owner)


def owned(test_id: str | None, listed: Iterable[N]) -> list[N]:
    return [each for each in listed if owns(test_id, each)]


def search_for(test_id: str | None) -> str:
    """What the name of everything that it owns contains."""
    return prefix_of(test_id)[:_SCHEDULE_STEM] if test_id else STEM
