"""Checks the scenario, the pipelines and the server before anything is created."""

from collections.abc import Sequence
from math import inf
from pathlib import Path

from locust.env import Environment
from msgspec import Struct, structs

from kfp_users.api.failures import CallFailed
from kfp_users.api.host import parse_host
from kfp_users.api.names import new_test_id, prefix_of
from kfp_users.api.server import explain
from kfp_users.api.session import Session
from kfp_users.api.transport import Target
from kfp_users.database.connection import Address, address_from
from kfp_users.errors import InputError, ServerError
from kfp_users.installation.discovery import server_of
from kfp_users.kube.cluster import Cluster
from kfp_users.master.options import TestOptions
from kfp_users.master.simulator import SIMULATED, simulator_url
from kfp_users.master.start_failure import diagnosed
from kfp_users.pipelines.image import with_images
from kfp_users.pipelines.package import Package
from kfp_users.provision.copies import writable_database
from kfp_users.provision.metadata_address import find_metadata_store
from kfp_users.provision.requirements import load_packages, refuse_what_it_lacks
from kfp_users.provision.steps import check_step_store, require_consent
from kfp_users.questions import Question, question_of
from kfp_users.results.measurements import Measurements
from kfp_users.scenario.loader import load_scenario, shipped_scenarios
from kfp_users.scenario.model import Scenario, Stage
from kfp_users.scenario.operations import Trait
from kfp_users.scenario.scaling import scaled
from kfp_users.scenario.words import quote, suggest
from kfp_users.schedule.periods import UNATTENDED_SECONDS, only_bursts, stages_of, with_time_limit
from kfp_users.users.discovery import UserClass, known_classes, narrow, own_operations, read_sources

# Locust warns above this.
_FASTEST_SPAWN = 100.0


class TestRequest(Struct, kw_only=True):
    """What was asked for, on the command line or in the web form. None leaves it to the scenario."""

    scenario: str
    host: str | None
    users: int | None
    spawn_rate: float | None
    run_time: float | None
    # Empty when no class was named.
    classes: Sequence[str] = ()
    test_id: str | None = None
    # From the web form. None leaves it to --scale.
    scale: float | None = None
    # From the web form too, as --set would give them.
    overrides: Sequence[str] = ()


def request_of(options: TestOptions) -> TestRequest:
    return TestRequest(
        scenario=options.scenario,
        host=options.host,
        users=options.users,
        spawn_rate=options.spawn_rate,
        run_time=options.run_time,
        classes=options.classes,
    )


class PreparedTest(Struct, kw_only=True):
    test_id: str
    scenario: Scenario
    stages: list[Stage]
    # Whether the test has a set length, so that stopping earlier makes it invalid.
    timed: bool
    classes: list[UserClass]
    sources: dict[str, bytes]
    packages: dict[str, Package]
    session: Session
    measurements: Measurements
    results: Path
    question: Question
    cluster: Cluster
    # The database of KFP_DB_URL, and whether the test may write to it.
    database: Address | None = None
    database_writes: bool = False

    @property
    def cleanup_command(self) -> str:
        return self.session.cleanup_command(self.test_id, database_writes=self.database_writes)


def read_scenario(environment: Environment, name: str, overrides: Sequence[str] = ()) -> Scenario:
    return load_scenario(name, own_operations(known_classes(environment, {})), overrides)


def usual_spawn_rate(users: int) -> float:
    return min(max(float(users), 1.0), _FASTEST_SPAWN)


def requested_scenario(environment: Environment, options: TestOptions, request: TestRequest) -> Scenario:
    scenario = read_scenario(environment, request.scenario, [*options.overrides, *request.overrides])
    return _overridden(scenario, options, request)


def choose_load(
    environment: Environment, options: TestOptions, request: TestRequest
) -> tuple[Scenario, list[UserClass], dict[str, bytes]]:
    """The scenario with every option applied, its user classes, and the sources of `users_from`. Asks no server."""
    scenario = requested_scenario(environment, options, request)
    sources = read_sources(scenario)
    known = known_classes(environment, sources)
    parsed = environment.parsed_options
    tags = (parsed.tags, parsed.exclude_tags) if parsed else (None, None)
    scenario, classes = narrow(scenario, known, _named(request.classes, known) or known, *tags)
    if any(each.tasks for each in classes) and only_bursts(scenario):
        # Plain tasks go on after the bursts.
        scenario = structs.replace(scenario, duration=UNATTENDED_SECONDS + max(load.at for load in scenario.load))
    return scenario, classes, sources


def prepare(environment: Environment, options: TestOptions, request: TestRequest) -> PreparedTest:
    """Raises KfpLoadError."""
    scenario, classes, sources = choose_load(environment, options, request)
    # Before the server is asked anything, so that a mistake in a file is reported even when it is down.
    packages = load_packages(scenario, None)
    measurements, database = Measurements(), address_from()
    target = _target(options, request.host, scenario)
    with diagnosed(target, scenario.namespaces, options):
        session = Session.open(
            target, scenario.namespaces, scenario.limits.timeout, measurements.other_requests, options.api
        )
    assumed, scenario = with_images(scenario, None), with_images(scenario, session.server.version)
    if session.server.api != "v2beta1" or scenario != assumed:
        packages = load_packages(scenario, session.server)
    refuse_what_it_lacks(scenario, session.server)
    find_metadata_store(scenario, session)
    allowed = options.allow_database_writes
    require_consent(scenario, session.server, allowed=allowed)
    check_step_store(scenario, session)
    # Steps are written through KFP, so only their cleanup wants the database.
    only_steps = scenario.lines_with(Trait.WRITES_STEPS) and not any(each.copy for each in scenario.preloads)
    writes = bool(database or not only_steps) and writable_database(scenario, session, allowed=allowed) is not None
    if request.test_id:
        _refuse_id_in_use(session, request.test_id)
    test_id = request.test_id or new_test_id()
    default_length = UNATTENDED_SECONDS if options.headless and environment.shape_class is None else inf
    question = question_of(scenario)
    scenario = question.scenario
    return PreparedTest(
        test_id=test_id,
        scenario=scenario,
        stages=stages_of(scenario, default_length),
        timed=bool(scenario.stages or scenario.duration or only_bursts(scenario)),
        classes=classes,
        sources=sources,
        question=question,
        cluster=_cluster(options, scenario, session),
        database=None if session.server.simulated else database,
        database_writes=writes,
        packages=packages,
        session=session,
        measurements=measurements,
        results=Path(options.results).expanduser() if options.results else Path("results", test_id),
    )


def _cluster(options: TestOptions, scenario: Scenario, session: Session) -> Cluster:
    simulated, server = session.server.simulated, server_of(session)
    cluster = Cluster(
        options.kubeconfig, options.context, simulated=simulated, disabled=options.no_cluster, server=server
    )
    if scenario.wait_for or scenario.observe.pods:
        cluster.insist()
    else:
        cluster.check()
    if scenario.find == "pod-startup":
        # Its runs would load the cluster for nothing.
        cluster.check(timeout=None)
        if cluster.absent:
            fix = cluster.fix or "Give the address of a real KFP with -H."
            raise InputError(f"`find: pod-startup` watches pods, but {cluster.why_absent}. {fix}")
    return cluster


def _named(names: Sequence[str], known: Sequence[UserClass]) -> list[UserClass]:
    by_name = {each.__name__: each for each in known}
    for name in names:
        if name not in by_name:
            scenario = name in shipped_scenarios() or name.endswith((".yaml", ".yml", ".json"))
            fix = "For a scenario, put --scenario before it." if scenario else suggest(name, by_name)
            raise InputError(f"{quote(name)} on the command line isn't a user class. {fix}")
    return [each for name, each in by_name.items() if name in names]


def _refuse_id_in_use(session: Session, test_id: str) -> None:
    """This test's cleanup would delete the other's objects."""
    for namespace in session.server.namespaces:
        kfp = session.kfp("preflight", namespace)
        try:
            taken = any(lister(named=prefix_of(test_id)).items for lister in (kfp.list_experiments, kfp.list_pipelines))
        except CallFailed as failure:
            raise ServerError(explain(failure, session.transport)) from None
        if taken:
            raise InputError(
                f"--test-id: the server already has objects of test {test_id}. Leave --test-id out, or use --reuse."
            )


def _overridden(scenario: Scenario, options: TestOptions, request: TestRequest) -> Scenario:
    if request.users is not None and request.users < 1:
        raise InputError(f"The number of users is {request.users}. Give at least 1.")
    if request.spawn_rate is not None and not 0 < request.spawn_rate < inf:
        raise InputError(f"The spawn rate is {request.spawn_rate}. Give a number above 0.")
    scenario = structs.replace(
        scaled(scenario, request.scale or options.scale),
        users=request.users or scenario.users,
        namespaces=options.namespaces or scenario.namespaces,
        cleanup="never" if options.keep else scenario.cleanup,
    )
    scenario = structs.replace(
        scenario, spawn_rate=request.spawn_rate or scenario.spawn_rate or usual_spawn_rate(scenario.users)
    )
    return with_time_limit(scenario, request.run_time) if request.run_time else scenario


def _target(options: TestOptions, host: str | None, scenario: Scenario) -> Target:
    if host is None or (options.host is None and host.strip() in ("", SIMULATED)):
        # The simulator has no metadata store.
        url = simulator_url("next") if scenario.lines_with(Trait.WRITES_STEPS) else simulator_url()
        return Target(url=url, simulated=True)
    address = parse_host(host, "The host")
    trusted = options.host is not None and parse_host(options.host).origin == address.origin
    return Target(url=address.url, trusted=trusted, insecure=options.insecure)
