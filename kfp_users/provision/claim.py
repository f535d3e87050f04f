"""A test's first experiment in a namespace, which makes the test's ID its own there."""

import re
from contextlib import suppress

from kfp_users.api.client import Kfp
from kfp_users.api.failures import CallFailed
from kfp_users.api.names import prefix_of
from kfp_users.api.objects import Named
from kfp_users.api.ownership import owned, owner_of
from kfp_users.api.paging import every
from kfp_users.clock import Clock
from kfp_users.errors import InputError, ServerError
from kfp_users.provision.retries import create_with_retries

# How the names of a test's later experiments end.
_LATER = re.compile(r"(schedules|exp-history)(-\d)?|exp-\d+-\d+|running-\d+-valid-\d+s")


class IdInUse(InputError):
    def __init__(self, test_id: str) -> None:
        super().__init__(
            f"--test-id: another test has just begun with the ID {test_id}. Give each its own, or leave --test-id out."
        )


def claim(kfp: Kfp, test_id: str, name: str, clock: Clock, claimed: dict[str, set[str]]) -> Named:
    """Creates the experiment, or raises IdInUse. `claimed` has the namespace whenever cleanup should look there.

    Two tests with one ID can both pass the preflight. The server refuses the second experiment of one name. With
    different names, at least one of the tests sees the other's.
    """
    tried: list[str] = []

    def create(unique: str) -> Named:
        tried.append(unique)
        return kfp.create_experiment(unique)

    claimed[kfp.namespace] = set()
    try:
        experiment = create_with_retries(create, name, clock)
    except CallFailed as failure:
        if len(tried) == 1 and (failure.status == 409 or not failure.may_have_applied):
            del claimed[kfp.namespace]
            if failure.status == 409:
                raise IdInUse(test_id) from None
        raise
    if any(each.name not in tried for each in owned(test_id, kfp.list_experiments(named=prefix_of(test_id)).items)):
        del claimed[kfp.namespace]
        # If this fails, the other test's cleanup finds it.
        with suppress(CallFailed):
            kfp.delete_experiment(experiment.id)
        raise IdInUse(test_id)
    return experiment


def reusing_experiment(test_id: str, reused: str) -> str:
    """The first experiment of a test that runs in another's. It stays empty."""
    return f"{prefix_of(test_id)}exp-reuses-{reused}"


def reused_by(experiment: Named) -> str | None:
    """The ID of the test that this experiment's test builds on, if its name gives one."""
    test_id = owner_of(experiment) or ""
    marker = reusing_experiment(test_id, "")
    return experiment.name.removeprefix(marker)[: len(test_id)] if experiment.name.startswith(marker) else None


def is_first_experiment(experiment: Named) -> bool:
    """Whether it can be the one with which a test claimed its ID."""
    return not _LATER.fullmatch(experiment.name.removeprefix(prefix_of(owner_of(experiment) or "")))


def reused_experiment(kfp: Kfp, test_id: str) -> str:
    experiments = owned(test_id, every(kfp.list_experiments, named=prefix_of(test_id)))
    for each in experiments:
        if first := reused_by(each):
            raise ServerError(
                f"--reuse: test {test_id} built on test {first}, which has the preload. Pass --reuse {first}."
            )
    for each in experiments:
        if is_first_experiment(each):
            return each.id
    raise ServerError(
        f"--reuse: the server has no experiment with the runs of test {test_id}. That test must have run with --keep."
    )
