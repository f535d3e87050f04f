"""Set-up: the experiment and the pipelines that a test uses in each namespace."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import gevent
from msgspec import Struct

from kfp_users.api.client import Kfp, Launch, every
from kfp_users.api.failures import BAD_REPLY, CallFailed
from kfp_users.api.objects import VersionRef
from kfp_users.errors import ServerError
from kfp_users.lifecycle.names import prefix_of
from kfp_users.lifecycle.needs import pipelines_stored, uses
from kfp_users.lifecycle.site import Site
from kfp_users.pipelines.package import Package
from kfp_users.scenario.model import Scenario

T = TypeVar("T")

_ATTEMPTS = 5


class Space(Struct, kw_only=True):
    """What a test has in one namespace."""

    namespace: str
    experiment_id: str
    # Schedules have their own, so that finding their runs takes one short list.
    schedules_experiment_id: str = ""
    versions: dict[str, VersionRef] = {}
    # How many runs preload has stored here, and some of them for operations to act on.
    stored_runs: int = 0
    run_ids: list[str] = []


def launch_of(package: Package, version: VersionRef | None) -> Launch:
    return Launch(
        version=version,
        inline=package.inline,
        v2=package.format == "v2",
        parameters=package.parameters,
        service_account=package.service_account,
    )


def prepare_space(
    site: Site,
    namespace: str,
    scenario: Scenario,
    packages: Mapping[str, Package],
    *,
    test_id: str,
    reuse: str | None,
) -> Space:
    kfp, prefix = site.kfp("setup", namespace), prefix_of(test_id)
    where = f" in {namespace}" if namespace else ""
    doing = "create an experiment"
    try:
        experiment = _reused(kfp, reuse) if reuse else created(kfp.create_experiment, prefix + scenario.experiment).id
        space = Space(namespace=namespace, experiment_id=experiment)
        if uses(scenario, "create_recurring_run"):
            space.schedules_experiment_id = created(kfp.create_experiment, f"{prefix}schedules").id
        for number, name in enumerate(pipelines_stored(scenario)):
            doing = f"upload the pipeline {name} ({packages[name].format} format)"
            space.versions[name] = store_pipeline(kfp, f"{prefix}base-{number}", packages[name])
    except CallFailed as failure:
        fix = "See the API server's log."
        if failure.wants_login:
            fix = "Give the account the role kubeflow-pipelines-edit."
        elif site.server.api == "v1beta1" and doing.startswith("upload"):
            fix = "If this is kfp-tekton, put `format: tekton` in the scenario; if not, see the API server's log."
        raise ServerError(f"Set-up could not {doing}{where}: {failure}. {fix}") from None
    return space


def store_pipeline(kfp: Kfp, name: str, package: Package) -> VersionRef:
    pipeline = created(lambda unique: kfp.upload_pipeline(unique, package), name)
    # The reply lacks the first version's ID, and the Kubernetes store lists from a cache that lags.
    for pause in (0.2, 0.5, 1, 2, 4, 0):
        for version in kfp.list_versions(pipeline.id).items:
            return VersionRef(pipeline.id, version.id)
        gevent.sleep(pause)
    raise CallFailed(BAD_REPLY, "the pipeline was accepted, but lists no version")


def created(create: Callable[[str], T], name: str) -> T:
    """Tries again under a new name, since a create that failed may have taken the old one."""
    for attempt in range(1, _ATTEMPTS):
        try:
            return create(name if attempt == 1 else f"{name}-{attempt}")
        except CallFailed as failure:
            if not (failure.transient and failure.may_have_applied):
                raise
        gevent.sleep(0.1 * 2**attempt)
    return create(f"{name}-{_ATTEMPTS}")


def _reused(kfp: Kfp, test_id: str) -> str:
    prefix = prefix_of(test_id)
    for experiment in every(kfp.list_experiments, named=prefix):
        if experiment.name.startswith(prefix) and not experiment.name.startswith(
            (f"{prefix}schedules", f"{prefix}exp-")
        ):
            return experiment.id
    raise ServerError(f"--reuse: the server holds nothing of test {test_id}. That test must have run with --keep.")
