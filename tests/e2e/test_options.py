"""Locust's own options. A mistake in one gives exit 2 and a message, before anything is created."""

import contextlib
import errno
import os
import socket

import pytest

from tests.support.loopback import free_port
from tests.support.messages import names

BRIEF = {"duration": "1s", "load": {"list_runs": "4/s"}}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("RunBrowsr",), "Did you mean `RunBrowser`?"),
        (("capacity",), "put --scenario before it"),
        (("--master", "--processes", 2), "Leave --master out"),
        (("--master", "--worker"), "exclude each other"),
        (("--autoquit", 3), "needs --autostart"),
        (("--csv", "file/stats"), "--csv: can't write to file/stats_stats.csv ("),
        (("--html", "."), "--html: can't write to . (it is a folder)"),
        (("--json-file", "file/deep/stats"), "--json-file: can't write"),
        (("--logfile", "file/log"), "--logfile: can't write"),
        (("--web", "--tls-cert", "none.pem", "--tls-key", "file"), "--tls-cert: can't read none.pem"),
        (("--web", "--web-port", 70000), "port must be 0-65535"),
    ],
)
def test_a_mistake_is_refused_before_the_load(product, sim, options, words):
    (product.folder / "file").touch()
    assert words in product.run(BRIEF, "-H", sim.url, *options).ends_with(2).stderr
    assert not sim.counts()


@pytest.mark.parametrize(
    "options", [("--web", "--web-port"), ("--master", "--master-bind-port"), ("--processes", 1, "--master-bind-port")]
)
def test_a_port_in_use_is_named_with_its_option(product, options):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        said = product.run(BRIEF, *options, port).ends_with(2).stderr
    assert names(said, f"127.0.0.1:{port}", os.strerror(errno.EADDRINUSE), options[-1])


def test_exit_code_on_error_replaces_the_code_of_a_failed_test(product, sim):
    test = product.run(BRIEF | {"expect": {"list_runs": "ok > 99"}}, "-H", sim.url, "--exit-code-on-error", 0)
    assert test.ends_with(0).result["verdict"] == "failed"


def test_workers_that_never_connect_give_exit_2(product):
    options = ("--master", "--master-bind-port", free_port(), "--expect-workers", 2, "--expect-workers-max-wait", 1)
    assert names(product.run(BRIEF, *options).ends_with(2).stderr, "0 of 2", "1 s")


def test_processes_stay_out_of_another_test_on_the_same_machine(product, sim):
    with contextlib.ExitStack() as stack:
        # If the usual port is taken already, that serves as well.
        with contextlib.suppress(OSError):
            stack.enter_context(socket.create_server(("127.0.0.1", 5557)))
        test = product.command(
            "run", product.scenario(BRIEF), "-H", sim.url, "--results", "{results}", "--processes", 2
        )
        assert len(test.ends_with(0).result["generator"]["workers"]) == 2
