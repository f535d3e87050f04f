"""kfp-load cluster"""

import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kfp_users.errors import InputError

if TYPE_CHECKING:
    from kfp_users.cluster.config import DeploymentConfig
    from kfp_users.cluster.layout import Object
    from kfp_users.cluster.namespace import Namespace
    from kfp_users.scenario.model import Scenario

Command = Callable[..., None]
# For finding the installation.
_LOOK_S = 30


def _options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_CLUSTER = _options(
    click.option("-n", "--namespace", help="Where the pods run.  [default: the context's]"),
    click.option("--kubeconfig", metavar="FILE", help="[default: $KUBECONFIG or ~/.kube/config]"),
    click.option("--context", metavar="NAME", help="[default: the current one]"),
)
_RESULTS = click.option(
    "--results", type=click.Path(path_type=Path), metavar="DIR", help="Where results go.  [default: results/TEST]"
)
_TEST = _options(
    click.argument("scenario"),
    click.argument("locust_options", nargs=-1, metavar="[-- LOCUST_OPTIONS]"),
    click.option("-H", "--host", required=True, metavar="URL", help="KFP's address inside the cluster."),
    click.option("--image", required=True, metavar="IMAGE", help="Built from deploy/Dockerfile."),
    click.option(
        "--workers", type=click.IntRange(1, 1000), metavar="N", default=2, show_default=True, help="Worker pods."
    ),
    click.option("-u", "--users", type=click.IntRange(1), metavar="N", help="Overrides the scenario's users."),
    click.option(
        "-r", "--spawn-rate", type=click.FloatRange(0, min_open=True), metavar="N", help="Users started a second."
    ),
    click.option("-t", "--run-time", metavar="TIME", help="Overrides the scenario's duration."),
    click.option("--scale", metavar="N", help="Multiply every rate and burst."),
    click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a value. Repeatable."),
    click.option("--web", is_flag=True, help="Keep the master up with Locust's web UI."),
    click.option("--keep", is_flag=True, help="Leave the test's objects on KFP."),
    click.option("--insecure", is_flag=True, help="Don't verify KFP's certificate."),
    click.option(
        "--include",
        multiple=True,
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Also send this file, for your user classes to read. Repeatable.",
    ),
    click.option("--multi-user", is_flag=True, help="Log in with a projected token, and grant it KFP's rights."),
    click.option("--istio", is_flag=True, help="Run with Istio's sidecar."),
    click.option("--service-account", metavar="NAME", help="Use this account, and create no roles."),
    click.option("--no-cluster", is_flag=True, help="Don't read Kubernetes, and create no roles for that."),
    click.option(
        "--allow-node-proxy",
        is_flag=True,
        help="Let the master read the kubelets, for CPU throttling. That right amounts to control of every node.",
    ),
    click.option("--secret", metavar="NAME", help="A Secret with KFP's credentials."),
    click.option("--worker-cpu", metavar="CPU", default="1", show_default=True, help="Request and limit."),
    click.option("--worker-memory", metavar="BYTES", default="512Mi", show_default=True, help="Likewise."),
    click.option("--master-cpu", metavar="CPU", default="500m", show_default=True, help="Likewise."),
    click.option("--master-memory", metavar="BYTES", default="1Gi", show_default=True, help="Likewise."),
    click.option("--node-selector", multiple=True, metavar="KEY=VALUE", help="Repeatable."),
    click.option("--toleration", multiple=True, metavar="KEY[=VALUE][:EFFECT]", help="Repeatable."),
    click.option("--pod-label", multiple=True, metavar="KEY=VALUE", help="Repeatable."),
    click.option("--pod-annotation", multiple=True, metavar="KEY=VALUE", help="Repeatable."),
    click.option(
        "--run-as-user",
        type=click.IntRange(1, 2**31 - 1),
        metavar="UID",
        help="The pods' user.  [default: the image's, or the one that the cluster assigns]",
    ),
    click.option("--pull-secret", multiple=True, metavar="NAME", help="Repeatable."),
    click.option(
        "--pull-policy",
        type=click.Choice(["Always", "IfNotPresent", "Never"], case_sensitive=False),
        help="For the image.",
    ),
    click.option(
        "--start-timeout", metavar="TIME", default="5m", show_default=True, help="How long pods may take to start."
    ),
)


@click.group()
def cluster() -> None:
    """Run a test in Kubernetes, with a master pod and worker pods."""


@cluster.command()
@_TEST
@_CLUSTER
@_RESULTS
@click.option("--detach", is_flag=True, help="Return once the pods run; see status, fetch and stop.")
def run(kubeconfig: str | None, context: str | None, results: Path | None, detach: bool, **given: Any) -> None:
    """Run SCENARIO in the cluster, fetch its results and remove the pods.

    The other options of `kfp-load run` follow `--`. The exit code is the test's. Ctrl-C stops the test gracefully.
    """
    from kfp_users.api.names import new_test_id
    from kfp_users.cluster import commands

    if detach and results:
        raise InputError("--results has no effect with --detach. Give it to `kfp-load cluster fetch` or `stop`.")
    test_id = new_test_id()
    # Even a detached test is fetched at once if it ends, or is stopped, while its pods start.
    folder = Path("results", test_id) if detach else commands.results_folder(results, test_id)
    namespace = _connect(kubeconfig, context, given["namespace"])
    config, objects = _objects(given | {"namespace": namespace.name}, test_id, test_id, namespace)
    try:
        _exit(commands.run(namespace, config, objects, folder, detach, _say))
    except commands.LostTrack as error:
        click.echo(str(error), err=True)
        _exit(3)


@cluster.command()
@_TEST
@click.option("-n", "--namespace", required=True, help="Where the pods run.")
@click.option("--kubeconfig", metavar="FILE", help="With this or --context, the roles fit that cluster's KFP.")
@click.option("--context", metavar="NAME", help="Likewise.")
@click.option("--name", help="Used in the objects' names.  [default: a new name]")
@click.option("--schedule", metavar="CRON", help="Make CronJobs, such as '0 2 * * *'. Needs --name.")
def render(kubeconfig: str | None, context: str | None, name: str | None, **given: Any) -> None:
    """Print the manifests that `run` would create. No cluster is read unless you name one."""
    from kfp_users.cluster.config import MAX_NAME, checked_name
    from kfp_users.cluster.manifests import as_yaml

    if given["schedule"] is not None and (name is None or given["web"]):
        raise InputError("--schedule needs --name, such as --name nightly, and doesn't go with --web.")
    instance = f"test-{secrets.token_hex(3)}" if name is None else checked_name(name, "--name", MAX_NAME)
    namespace = None if kubeconfig is None and context is None else _connect(kubeconfig, context, given["namespace"])
    # No test ID, because manifests can be applied twice, and the second test must not show the first one's results.
    _, objects = _objects(given, instance, "", namespace)
    click.echo(as_yaml(objects), nl=False)


@cluster.command()
@click.argument("test", required=False)
@_CLUSTER
def status(test: str | None, **where: Any) -> None:
    """List the tests in a namespace, or show the pods and progress of one."""
    from kfp_users.cluster import commands

    _exit(commands.status(_connect(**where), test, _say))


@cluster.command()
@click.argument("test")
@_CLUSTER
@_RESULTS
@click.option("--wait", is_flag=True, help="Show progress until the test has ended.")
def fetch(test: str, results: Path | None, wait: bool, **where: Any) -> None:
    """Copy the results of TEST, and change nothing in the cluster.

    The exit code is the test's, or 3 while it is running.
    """
    from kfp_users.cluster import commands

    _exit(commands.fetch(_connect(**where), test, results, wait, _say))


@cluster.command()
@click.argument("test")
@_CLUSTER
@_RESULTS
@click.option("--force", is_flag=True, help="Don't wait for runs, and remove it even if fetching or cleaning fails.")
def stop(test: str, results: Path | None, force: bool, **where: Any) -> None:
    """Stop TEST gracefully, fetch its results, and remove it from KFP and Kubernetes.

    The exit code is 0 when nothing is left, whatever the verdict.
    """
    from kfp_users.cluster import commands

    _exit(commands.stop(_connect(**where), test, results, force, _say))


def _connect(kubeconfig: str | None, context: str | None, namespace: str | None) -> "Namespace":
    from kfp_users.cluster.config import checked_name
    from kfp_users.cluster.namespace import Namespace

    # An unset shell variable must not send load to whichever cluster is the current one.
    for option, value in (("--kubeconfig", kubeconfig), ("--context", context)):
        if value is not None and not value.strip():
            raise InputError(f"{option} is empty. Name one, or leave the option out.")
    return Namespace(kubeconfig, context, None if namespace is None else checked_name(namespace, "--namespace"))


def _objects(
    given: dict[str, Any], instance: str, test_id: str, namespace: "Namespace | None"
) -> "tuple[DeploymentConfig, list[Object]]":
    from kfp_users.cluster import bundle, config, manifests, obstacles, places, rbac

    chosen = config.DeploymentConfig(
        instance=instance,
        test_id=test_id,
        namespace=config.checked_name(given["namespace"], "--namespace"),
        host=config.checked_host(given["host"]),
        image=config.checked_image(given["image"]),
        workers=given["workers"],
        options=_run_options(given),
        start_timeout=config.parse_seconds(given["start_timeout"], "--start-timeout"),
        schedule=config.checked_schedule(given.get("schedule")),
        multi_user=given["multi_user"],
        istio=given["istio"],
        service_account=config.checked_reference(given["service_account"], "--service-account"),
        allow_node_proxy=given["allow_node_proxy"],
        secret=config.checked_reference(given["secret"], "--secret"),
        master=config.parse_resources(given["master_cpu"], given["master_memory"], "master"),
        worker=config.parse_resources(given["worker_cpu"], given["worker_memory"], "worker"),
        pull_policy=given["pull_policy"],
        pull_secrets=list(given["pull_secret"]),
        node_selector=config.parse_node_selector(given["node_selector"]),
        tolerations=[config.parse_toleration(text) for text in given["toleration"]],
        pod_labels=config.parse_pod_labels(given["pod_label"]),
        pod_annotations=config.parse_pod_annotations(given["pod_annotation"]),
        run_as_user=given["run_as_user"],
    )
    if chosen.allow_node_proxy and (chosen.service_account or "--no-cluster" in chosen.options):
        other = "--service-account" if chosen.service_account else "--no-cluster"
        raise InputError(f"--allow-node-proxy grants a role, and {other} leaves the roles out. Use only one of them.")
    scenario = _scenario(given)
    packed, found = bundle.pack(scenario, given["include"]), None
    if namespace and "--no-cluster" not in chosen.options:
        kube = namespace.kube.within(_LOOK_S)
        found = places.look(kube, chosen, scenario)
        for warning in obstacles.warnings(kube, chosen, found) if found else ():
            click.echo(warning, err=True)
        if not found and not test_id:
            click.echo("KFP was not found with your rights, so the roles are those for KFP's own manifests.", err=True)
    where = places.places(chosen, scenario, found)
    where = rbac.grantable(namespace.kube, chosen, where) if namespace else where
    return chosen, manifests.manifests(chosen, scenario, where, packed)


def _scenario(given: dict[str, Any]) -> "Scenario":
    """--set is applied here, since it may name local files or need other rights. The master applies --scale."""
    from msgspec.structs import replace

    from kfp_users.scenario.loader import load_scenario
    from kfp_users.scenario.scaling import scale_option, scaled

    if misplaced := {word.partition("=")[0] for word in given["locust_options"]} & {"--set", "--scale"}:
        raise InputError(f"{min(misplaced)} is checked before any pod starts. Put it before `--`.")
    scenario = load_scenario(given["scenario"], overrides=given["overrides"])
    if given["scale"] is not None:
        scaled(scenario, scale_option(given["scale"]))
    # With its path, a shipped scenario would be taken from the image, as it was shipped.
    return replace(scenario, path="") if scenario.overrides else scenario


def _run_options(given: dict[str, Any]) -> list[str]:
    from kfp_users.cluster.config import checked_options, parse_seconds

    run_time = None if given["run_time"] is None else f"{parse_seconds(given['run_time'], '--run-time')}s"
    values = {"-u": given["users"], "-r": given["spawn_rate"], "-t": run_time, "--scale": given["scale"]}
    options = [word for option, value in values.items() if value is not None for word in (option, str(value))]
    options += [f"--{flag}" for flag in ("web", "keep", "insecure", "no-cluster") if given[flag.replace("-", "_")]]
    return options + checked_options(given["locust_options"])


def _say(line: str) -> None:
    try:
        click.echo(line)
    except BrokenPipeError:
        # Ctrl-C also ends a `| tee`, and the test must still be stopped and fetched.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _exit(code: int) -> None:
    click.get_current_context().exit(code)
