"""Set-up: the experiment and the pipelines that a test uses in each namespace."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from kfp_users.api.client import Kfp, Launch
from kfp_users.api.failures import BAD_REPLY, CallFailed
from kfp_users.api.names import prefix_of
from kfp_users.api.objects import VersionRef
from kfp_users.api.paging import every
from kfp_users.api.session import Session
from kfp_users.clock import SYSTEM_CLOCK, Clock
from kfp_users.errors import KfpFailed, ServerError
from kfp_users.pipelines.package import Package
from kfp_users.provision.claim import claim, reused_experiment, reusing_experiment
from kfp_users.provision.retries import create_with_retries
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import Trait
from kfp_users.scenario.requirements import pipelines_stored
from kfp_users.text import one_line


class Fixture(Struct, kw_only=True):
    """What a test has in one namespace."""

    namespace: str
    experiment_id: str
    # Schedules have their own, so that finding their runs takes one short list.
    schedules_experiment_id: str = ""
    versions: dict[str, VersionRef] = {}
    # How many runs preload has stored here, and some of them for operations to act on.
    stored_runs: int = 0
    run_ids: list[str] = []
    # Beside those, in an experiment of their own.
    copied_runs: int = 0
    # Ended runs of the built-in `metrics`.
    metrics_run_ids: list[str] = []
    # The IDs of the experiments that lines of `load` name.
    existing_experiments: dict[str, str] = {}


def launch_of(package: Package, version: VersionRef | None) -> Launch:
    return Launch(
        version=version,
        inline=package.inline,
        v2=package.format == "v2",
        parameters=package.parameters,
        service_account=package.service_account,
    )


def prepare_fixture(
    session: Session,
    namespace: str,
    scenario: Scenario,
    packages: Mapping[str, Package],
    clock: Clock,
    *,
    test_id: str,
    reuse: str | None,
    claimed: dict[str, set[str]],
    on_claimed: Callable[[str], None] = lambda namespace: None,
) -> Fixture:
    """Adds the namespace to `claimed` once it may hold something of this test's."""
    kfp, prefix = session.kfp("setup", namespace), prefix_of(test_id)
    where = f" in {namespace}" if namespace else ""
    doing = "list the experiments"
    try:
        existing = _existing_experiments(kfp, scenario, where)
        reused = reused_experiment(kfp, reuse) if reuse else None
        doing = "create an experiment"
        first = reusing_experiment(test_id, reuse) if reuse else prefix + scenario.experiment
        own = claim(kfp, test_id, first, clock, claimed)
        on_claimed(namespace)
        fixture = Fixture(namespace=namespace, experiment_id=reused or own.id, existing_experiments=existing)
        if scenario.lines_with(Trait.SCHEDULES_RUNS):
            fixture.schedules_experiment_id = create_with_retries(kfp.create_experiment, f"{prefix}schedules", clock).id
        for number, name in enumerate(pipelines_stored(scenario)):
            doing = f"upload the pipeline {name} ({packages[name].format} format)"
            fixture.versions[name] = store_pipeline(kfp, f"{prefix}base-{number}", packages[name], clock)
    except CallFailed as failure:
        fix = "See the API server's log."
        if failure.wants_login:
            fix = "Give the account the role kubeflow-pipelines-edit."
        elif session.server.api == "v1beta1" and doing.startswith("upload"):
            fix = "If this is kfp-tekton, put `format: tekton` in the scenario; if not, see the API server's log."
        raise KfpFailed(f"Set-up could not {doing}{where}: {failure}. {fix}", str(failure)) from None
    return fixture


def store_pipeline(kfp: Kfp, name: str, package: Package, clock: Clock = SYSTEM_CLOCK) -> VersionRef:
    pipeline = create_with_retries(lambda unique: kfp.upload_pipeline(unique, package), name, clock)
    # The reply lacks the first version's ID, and the Kubernetes store lists from a cache that lags.
    for pause in (0.2, 0.5, 1, 2, 4, 0):
        for version in kfp.list_versions(pipeline.id).items:
            return VersionRef(pipeline.id, version.id)
        clock.sleep(pause)
    raise CallFailed(BAD_REPLY, "the pipeline was accepted, but lists no version")


def _existing_experiments(kfp: Kfp, scenario: Scenario, where: str) -> dict[str, str]:
    found = {}
    for load in scenario.lines_with(Trait.LISTS_RUNS):
        if wanted := load.options.get("experiment"):
            matches = (each.id for each in every(kfp.list_experiments) if wanted in (each.name, each.id))
            if not (experiment_id := next(matches, None)):
                raise ServerError(
                    f"{load.name}: the server has no experiment {one_line(wanted)!r}{where}. "
                    "Write its name as KFP's UI shows it, or its ID."
                )
            found[wanted] = experiment_id
    return found
