"""Our command-line options, and their values as they were at start."""

import os
from argparse import Namespace
from typing import Any, cast

from msgspec import Struct

from kfp_users.api.host import parse_host
from kfp_users.api.server import Api
from kfp_users.errors import InputError
from kfp_users.lifecycle.names import checked_namespaces, checked_test_id

LOOPBACK = "127.0.0.1"


def add_options(parser: Any) -> None:
    if parser.prog.startswith(("__main__", "python")):
        parser.prog = "kfp-load run"
    parser.set_defaults(web_host=LOOPBACK, master_bind_host=LOOPBACK, named_classes=[])
    group = parser.add_argument_group("kfp-load options")

    def option(name: str, help: str, *, in_form: bool = False, **kwargs: Any) -> None:
        variable = "LOCUST_" + name.upper().replace("-", "_")
        action = group.add_argument(f"--{name}", help=help, env_var=variable, **kwargs)
        # What Locust's own add_argument sets, which a group's doesn't.
        action.include_in_web_ui, action.is_secret, action.is_required, action.is_multiple = (
            in_form,
            False,
            False,
            False,
        )

    option("scenario", "A scenario file, or the name of a shipped one.", default="default", in_form=True)
    option("results", "The folder for the results. Defaults to results/<test id>.", metavar="DIR")
    option("namespace", "A namespace to use, in place of the scenario's. Repeatable.", action="append", metavar="NAME")
    option("insecure", "Don't verify the server's TLS certificate.", action="store_true")
    option("api", "Use this API version, not the newest that the server has.", choices=("v2beta1", "v1beta1"))
    option("keep", "Leave what the test made on the server, as `cleanup: never` does.", action="store_true")
    option("reuse", "Build on what an earlier test with --keep preloaded.", metavar="TEST_ID")
    option("test-id", "The ID of the first test, in place of a new one.", metavar="TEST_ID")
    option("prometheus", "The Prometheus that answers the scenario's queries.", metavar="URL")
    option("metrics-port", "Serve the test's live figures at /metrics on this port.", type=int, metavar="PORT")
    option("kubeconfig", "The kubeconfig with which to observe pods.", metavar="FILE")
    option("context", "The context of that kubeconfig.", metavar="NAME")


class Settings(Struct, frozen=True, kw_only=True):
    """A copy, because whoever reaches the web UI can overwrite Locust's own options."""

    # None for the simulator.
    host: str | None
    scenario: str
    results: str | None
    namespaces: list[str]
    insecure: bool
    api: Api | None
    keep: bool
    reuse: str | None
    test_id: str | None
    prometheus: str | None
    metrics_port: int | None
    kubeconfig: str | None
    context: str | None
    users: int | None
    spawn_rate: float | None
    run_time: float | None
    # Empty when none was named.
    classes: list[str]
    headless: bool
    exit_code_on_error: int


def read_settings(options: Namespace) -> Settings:
    host = os.environ.get("LOCUST_HOST") if options.host is None else options.host
    if options.results == "":
        raise InputError("--results is empty; is a shell variable unset? Name a folder, or leave the option out.")
    if options.run_time == 0:
        raise InputError("--run-time is 0. Give a time such as 5m, or leave the option out.")
    return Settings(
        host=None if host is None else parse_host(host).url,
        scenario=options.scenario,
        results=options.results,
        namespaces=checked_namespaces(options.namespace or ()),
        insecure=options.insecure,
        api=cast("Api | None", options.api),
        keep=options.keep,
        reuse=None if options.reuse is None else checked_test_id(options.reuse, "--reuse"),
        test_id=None if options.test_id is None else checked_test_id(options.test_id, "--test-id"),
        prometheus=options.prometheus,
        metrics_port=options.metrics_port,
        kubeconfig=options.kubeconfig,
        context=options.context,
        users=options.num_users,
        spawn_rate=options.spawn_rate,
        run_time=options.run_time,
        classes=options.named_classes,
        headless=options.headless,
        exit_code_on_error=options.exit_code_on_error,
    )
