"""Our command-line options, and their values as they were at start."""

import os
from argparse import Namespace
from typing import Any, cast

from kfp_users.api.host import parse_host
from kfp_users.api.names import checked_namespaces, checked_test_id
from kfp_users.api.server import Api
from kfp_users.errors import InputError
from kfp_users.master.options import TestOptions
from kfp_users.plugin import patches
from kfp_users.scenario.scaling import scale_option

LOOPBACK = "127.0.0.1"


def add_options(parser: Any) -> None:
    if parser.prog.startswith(("__main__", "python")):
        parser.prog = "kfp-load run"
    parser.set_defaults(web_host=LOOPBACK, master_bind_host=LOOPBACK, named_classes=[])
    group = parser.add_argument_group("kfp-load options")

    def option(name: str, help: str, *, in_form: bool = False, **kwargs: Any) -> None:
        variable = "LOCUST_" + name.upper().replace("-", "_")
        action = group.add_argument(f"--{name}", help=help, env_var=variable, **kwargs)
        patches.set_web_form_flags(action, in_form=in_form)

    option("scenario", "A scenario file, or the name of a shipped one.", default="default", in_form=True)
    # As text, so that a bad value gets our message, from the command line and from the web form.
    option("scale", "Multiply every rate and burst of the scenario by this.", default="1", metavar="N", in_form=True)
    option("set", "Override a value of the scenario. Repeatable.", action="append", metavar="KEY=VALUE")
    option("results", "The folder for the results. Defaults to results/<test id>.", metavar="DIR")
    option("namespace", "A namespace to use, instead of the scenario's. Repeatable.", action="append", metavar="NAME")
    option("insecure", "Don't verify the server's TLS certificate.", action="store_true")
    option("api", "Use this API version, not the newest that the server has.", choices=("v2beta1", "v1beta1"))
    option("keep", "Keep what the test created on the server, as `cleanup: never` does.", action="store_true")
    option("reuse", "Reuse the objects that an earlier test preloaded and kept with --keep.", metavar="TEST_ID")
    option("test-id", "The ID of the first test, instead of a new one.", metavar="TEST_ID")
    option("prometheus", "The Prometheus that answers the scenario's queries.", metavar="URL")
    option("metrics-port", "Serve the test's live figures at /metrics on this port.", type=int, metavar="PORT")
    option("kubeconfig", "The kubeconfig of KFP's cluster, instead of the usual one.", metavar="FILE")
    option("context", "The context of that kubeconfig.", metavar="NAME")
    option("no-cluster", "Don't read Kubernetes, even if there is a kubeconfig.", action="store_true")
    option(
        "allow-database-writes",
        "Let `preload` copy runs in the database of KFP_DB_URL, run_step write steps, and cleanup delete their rows.",
        action="store_true",
    )


def read_options(parsed: Namespace) -> TestOptions:
    host = os.environ.get("LOCUST_HOST") if parsed.host is None else parsed.host
    if parsed.results == "":
        raise InputError("--results is empty; is a shell variable unset? Name a folder, or leave the option out.")
    if parsed.run_time == 0:
        raise InputError("--run-time is 0. Give a time such as 5m, or leave the option out.")
    return TestOptions(
        host=None if host is None else parse_host(host).url,
        scenario=parsed.scenario,
        results=parsed.results,
        namespaces=checked_namespaces(parsed.namespace or ()),
        insecure=parsed.insecure,
        api=cast("Api | None", parsed.api),
        keep=parsed.keep,
        reuse=None if parsed.reuse is None else checked_test_id(parsed.reuse, "--reuse"),
        test_id=None if parsed.test_id is None else checked_test_id(parsed.test_id, "--test-id"),
        prometheus=parsed.prometheus,
        metrics_port=parsed.metrics_port,
        kubeconfig=parsed.kubeconfig,
        context=parsed.context,
        no_cluster=parsed.no_cluster,
        allow_database_writes=parsed.allow_database_writes,
        scale=scale_option(parsed.scale),
        overrides=list(parsed.set or ()),
        users=parsed.num_users,
        spawn_rate=parsed.spawn_rate,
        run_time=parsed.run_time,
        classes=parsed.named_classes,
        headless=parsed.headless,
        exit_code_on_error=parsed.exit_code_on_error,
    )
