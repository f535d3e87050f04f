"""Divides a server's runs into scopes that can be listed by time without reading every stored run."""

from collections.abc import Callable, Mapping, Sequence

from kfp_users.api.failures import CallFailed
from kfp_users.api.names import maker_of
from kfp_users.api.objects import Named
from kfp_users.api.server import Server
from kfp_users.record.counting import RunCounter
from kfp_users.record.lists import Lists, Scope
from kfp_users.record.pacing import SLOW, PacedCaller

_FEW_EXPERIMENTS = 2
# Of the runs. Some are deleted while we count.
_MAY_BE_MISSING = 0.001


def run_counters(
    server: Server,
    experiments: Mapping[str, Sequence[Named]],
    lists: Callable[[str], Lists],
    counter: Callable[[Scope], RunCounter],
    caller: PacedCaller,
) -> list[RunCounter]:
    """KFP indexes runs by experiment and time, and from 2.0 on by namespace and time too."""
    scopes = [
        Scope(namespace, experiment.id, own=maker_of(experiment.name) is not None)
        for namespace, found in experiments.items()
        for experiment in found
    ]
    theirs = [scope for scope in scopes if not scope.own]
    if server.api == "v2beta1" and len(theirs) > _FEW_EXPERIMENTS:
        if server.multi_user:
            wholes = [counter(Scope(namespace)) for namespace in experiments]
        else:
            wholes = _by_stored_namespace(lists(""), counter, caller)
        if wholes:
            return wholes + [counter(scope) for scope in scopes if scope.own]
    return [counter(scope) for scope in theirs]


def _by_stored_namespace(lists: Lists, counter: Callable[[Scope], RunCounter], caller: PacedCaller) -> list[RunCounter]:
    """A single-user server stores no namespace with a submitted run, and its own with a scheduled one.

    Empty unless those hold all the runs, and are quick to list.
    """
    counters = []
    try:
        missing = total = lists.count_runs()
        for name in dict.fromkeys(["", *lists.namespaces_of_schedules(), "kubeflow"]):
            counters.append(counter(Scope(stored_namespace=name)))
            if caller.last_seconds > SLOW:
                break
            missing -= counters[-1].total
            if missing <= total * _MAY_BE_MISSING:
                return counters
    except CallFailed as failure:
        if failure.status not in (400, 403):
            raise
    return []
