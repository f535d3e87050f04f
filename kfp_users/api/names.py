"""Test IDs, and the names by which cleanup knows what is ours."""

import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime

from kfp_users.errors import InputError
from kfp_users.scenario.operations import EMPTY
from kfp_users.scenario.words import DNS_LABEL
from kfp_users.text import one_line

STEM = "kfp-load-"
# Strict, so that someone's own `kfp-load-demo` pipeline is never taken for a leftover.
_TEST_ID = r"\d{6}-\d{4}-[a-z0-9]{4}"
_MAKER = re.compile(f"{STEM}({_TEST_ID})-")


def new_test_id() -> str:
    suffix = "".join(secrets.choice("abcdefghjkmnpqrstuvwxyz23456789") for _ in range(4))
    return f"{datetime.now(UTC):%y%m%d-%H%M}-{suffix}"


def checked_test_id(typed: str, place: str) -> str:
    test_id = typed.strip().lower().removeprefix(STEM).rstrip("/-")
    if not re.fullmatch(_TEST_ID, test_id):
        raise InputError(f"{place}: {one_line(typed)!r} is not a test ID. One looks like 260131-0915-k7xq.")
    return test_id


def prefix_of(test_id: str) -> str:
    return f"{STEM}{test_id}-"


def stored_prefix(test_id: str) -> str:
    """For what preload creates, which nothing deletes while a test goes on."""
    return f"{prefix_of(test_id)}stored-"


def history_experiment(test_id: str) -> str:
    """Copied runs have their own, so that lists of the test's other runs stay short."""
    return f"{prefix_of(test_id)}exp-history"


def copy_prefix(test_id: str) -> str:
    return f"{prefix_of(test_id)}copy-"


def started_no_pod(run_name: str) -> bool:
    return re.match(f"{STEM}{_TEST_ID}-{EMPTY}-", run_name) is not None


def maker_of(name: str) -> str | None:
    """The ID of the test that made an object, if one did."""
    found = _MAKER.match(name)
    return found[1] if found else None


def time_of(test_id: str) -> float:
    """When the test began, by its own clock; 0 if its digits are no time."""
    try:
        return datetime.strptime(test_id[:11], "%y%m%d-%H%M").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return 0.0


def checked_namespaces(typed: Iterable[str]) -> list[str]:
    """From repeated or comma-separated --namespace options."""
    names = [name.strip().lower() for value in typed for name in value.split(",")]
    for name in names:
        if not re.fullmatch(DNS_LABEL, name):
            raise InputError(f"--namespace: {one_line(name)!r} is not a namespace. Use letters, digits and dashes.")
    return list(dict.fromkeys(names))
