"""Everything that can be found wrong before the first object is created."""

from collections.abc import Sequence
from math import inf
from pathlib import Path

from locust.env import Environment
from msgspec import Struct, structs

from kfp_users.api.failures import CallFailed
from kfp_users.api.host import parse_host
from kfp_users.api.server import explain
from kfp_users.api.transport import Target
from kfp_users.errors import InputError, ServerError
from kfp_users.lifecycle.names import new_test_id, prefix_of
from kfp_users.lifecycle.needs import load_packages, refuse_what_it_lacks
from kfp_users.lifecycle.site import Site
from kfp_users.load.classes import UserClass, known_classes, narrow, operations_of, read_sources
from kfp_users.load.options import Settings
from kfp_users.load.simulator import SIMULATED, simulator_url
from kfp_users.pipelines.package import Package
from kfp_users.results.ledger import Ledger
from kfp_users.scenario.loader import load_scenario, shipped_scenarios
from kfp_users.scenario.model import Scenario, Stage
from kfp_users.scenario.operations import OPERATIONS
from kfp_users.scenario.words import quote, suggest
from kfp_users.schedule.periods import UNATTENDED_SECONDS, only_bursts, stages_of, with_time_limit

# Locust warns above this.
_FASTEST_SPAWN = 100.0


class Order(Struct, kw_only=True):
    """What was asked for, on the command line or in the web form. None leaves it to the scenario."""

    scenario: str
    host: str | None
    users: int | None
    spawn_rate: float | None
    run_time: float | None
    # Empty when no class was named.
    classes: Sequence[str] = ()
    test_id: str | None = None


class Prepared(Struct, kw_only=True):
    test_id: str
    scenario: Scenario
    stages: list[Stage]
    # Whether an end was asked for, so that stopping earlier cuts the test short.
    timed: bool
    classes: list[UserClass]
    sources: dict[str, bytes]
    packages: dict[str, Package]
    site: Site
    ledger: Ledger
    results: Path


def read_scenario(environment: Environment, name: str) -> Scenario:
    return load_scenario(name, set(operations_of(known_classes(environment, {}))) - set(OPERATIONS))


def usual_spawn_rate(users: int) -> float:
    return min(max(float(users), 1.0), _FASTEST_SPAWN)


def prepare(environment: Environment, settings: Settings, order: Order) -> Prepared:
    """Raises KfpLoadError."""
    scenario = _overridden(read_scenario(environment, order.scenario), settings, order)
    sources = read_sources(scenario)
    known = known_classes(environment, sources)
    options = environment.parsed_options
    tags = (options.tags, options.exclude_tags) if options else (None, None)
    scenario, classes = narrow(scenario, known, _named(order.classes, known) or known, *tags)
    # Before the server is asked anything, so that a mistake in a file is reported even when it is down.
    packages = load_packages(scenario, None)
    ledger = Ledger()
    target = _target(settings, order.host)
    site = Site.open(target, scenario.namespaces, scenario.limits.timeout, ledger.other_requests, settings.api)
    if site.server.api != "v2beta1":
        packages = load_packages(scenario, site.server)
    refuse_what_it_lacks(scenario, site.server)
    if order.test_id:
        _refuse_id_in_use(site, order.test_id)
    test_id = order.test_id or new_test_id()
    has_tasks = any(each.tasks for each in classes)
    unattended = UNATTENDED_SECONDS if settings.headless and environment.shape_class is None else inf
    if has_tasks and only_bursts(scenario):
        # Plain tasks go on after the bursts.
        scenario = structs.replace(scenario, duration=UNATTENDED_SECONDS + max(load.at for load in scenario.load))
    return Prepared(
        test_id=test_id,
        scenario=scenario,
        stages=stages_of(scenario, unattended),
        timed=bool(scenario.stages or scenario.duration or only_bursts(scenario)),
        classes=classes,
        sources=sources,
        packages=packages,
        site=site,
        ledger=ledger,
        results=Path(settings.results).expanduser() if settings.results else Path("results", test_id),
    )


def _named(names: Sequence[str], known: Sequence[UserClass]) -> list[UserClass]:
    by_name = {each.__name__: each for each in known}
    for name in names:
        if name not in by_name:
            scenario = name in shipped_scenarios() or name.endswith((".yaml", ".yml", ".json"))
            fix = "For a scenario, put --scenario before it." if scenario else suggest(name, by_name)
            raise InputError(f"{quote(name)} on the command line isn't a user class. {fix}")
    return [each for name, each in by_name.items() if name in names]


def _refuse_id_in_use(site: Site, test_id: str) -> None:
    """This test's cleanup would delete the other's objects."""
    for namespace in site.server.namespaces:
        kfp = site.kfp("preflight", namespace)
        try:
            taken = any(lister(named=prefix_of(test_id)).items for lister in (kfp.list_experiments, kfp.list_pipelines))
        except CallFailed as failure:
            raise ServerError(explain(failure, site.transport)) from None
        if taken:
            raise InputError(
                f"--test-id: the server holds objects of {test_id}. Leave it out, or did you mean --reuse?"
            )


def _overridden(scenario: Scenario, settings: Settings, order: Order) -> Scenario:
    if order.users is not None and order.users < 1:
        raise InputError(f"The number of users is {order.users}. Give at least 1.")
    if order.spawn_rate is not None and not 0 < order.spawn_rate < inf:
        raise InputError(f"The spawn rate is {order.spawn_rate}. Give a number above 0.")
    scenario = structs.replace(
        scenario,
        users=order.users or scenario.users,
        namespaces=settings.namespaces or scenario.namespaces,
        cleanup="never" if settings.keep else scenario.cleanup,
    )
    scenario = structs.replace(
        scenario, spawn_rate=order.spawn_rate or scenario.spawn_rate or usual_spawn_rate(scenario.users)
    )
    return with_time_limit(scenario, order.run_time) if order.run_time else scenario


def _target(settings: Settings, host: str | None) -> Target:
    if host is None or (settings.host is None and host.strip() in ("", SIMULATED)):
        return Target(url=simulator_url(), simulated=True)
    address = parse_host(host, "The host")
    trusted = settings.host is not None and parse_host(settings.host).origin == address.origin
    return Target(url=address.url, trusted=trusted, insecure=settings.insecure)
