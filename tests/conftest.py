import compileall
import gc
import os
import random
import shlex
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

import kfp_users
from tests.support import unit_guard
from tests.support.mysql import MariaDb, MySql

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("brief", settings.get_profile("seeded"), max_examples=10)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kfp-url", help="run the contract suite against this server in place of the simulator")
    parser.addoption("--kfp-namespaces", default="", help="namespaces of a multi-user --kfp-url, comma-separated")
    parser.addoption("--kubeconfig", help="run the cluster tests on the cluster that this file names")
    parser.addoption("--image", help="the kfp-load image, present on that cluster")
    parser.addoption("--mysqld", help="MySQL 8.4's server program, of which tests start their own; by default on PATH")
    parser.addoption("--mariadbd", help="the same for MariaDB 10.11")
    parser.addoption(
        "--metadata-server",
        help="a command that serves ML Metadata's gRPC. Tests add three arguments to it: the ADDRESS:PORT to listen "
        "on, and the host and the port of a MySQL whose root has no password",
    )
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def pytest_configure(config):
    # A developer's own login, proxy or cluster must never reach a test.
    for name in list(os.environ):
        credential = name.startswith(("KFP_", "KF_PIPELINES_")) and not config.getoption("--kfp-url")
        if credential or name.startswith("LOCUST_"):
            del os.environ[name]
    os.environ["KUBECONFIG"] = os.devnull
    config.addinivalue_line("markers", "servers(*names): the fixture `mysql` is each of these: mysql, mariadb")
    # Under PYTHONDONTWRITEBYTECODE, each of several hundred processes would compile all that it imports.
    sys.dont_write_bytecode = False
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(kfp_users.__file__).parent, quiet=2)
    unit_guard.install()


def pytest_generate_tests(metafunc):
    if "mysql" in metafunc.fixturenames and (servers := metafunc.definition.get_closest_marker("servers")):
        metafunc.parametrize("mysql", servers.args, indirect=True)


# Before `-m` selects by marker, and before xdist reads the groups.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "slow" in item.fixturenames or item.get_closest_marker("browser") or item.get_closest_marker("cluster"):
            item.add_marker(pytest.mark.slow)
        if group := _group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))
    if hasattr(config, "workerinput"):
        # The quick ones fill the time in which the last long ones end.
        items.sort(key=lambda item: ("product" not in item.fixturenames, not item.get_closest_marker("slow")))


def _group_of(item):
    """Tests that share a server or a process go to one worker, so that it starts only once."""
    if {"mysql", "mariadb", "mariadbd"}.intersection(item.fixturenames):
        return "database"
    fixtures = [each for found in item._fixtureinfo.name2fixturedefs.values() for each in found]
    return item.path.stem if any(each.scope != "function" and "slow" in each.argnames for each in fixtures) else None


def pytest_collection_finish():
    unit_guard.take()
    # Otherwise garbage is collected often, and each full collection goes through thousands of tests' objects.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup():
    # The product draws pauses, lifetimes and stored runs from the shared generator.
    random.seed(0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (deeds := unit_guard.take()) and report.passed and not item.get_closest_marker("slow"):
        report.outcome = "failed"
        report.longrepr = (
            f"This test {' and '.join(deeds)}, so it is not for `make unit`. "
            "Mark it with @pytest.mark.slow, or have the fixture that does it use the fixture `slow`."
        )
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def slow():
    """For fixtures that start processes, wait or compute for long: their tests are marked `slow`."""


@pytest.fixture(scope="session")
def kubeconfig(request, slow):
    path = request.config.getoption("--kubeconfig")
    if not path:
        pytest.skip("no cluster named: pass --kubeconfig=FILE (the current context is never used)")
    return os.path.abspath(path)


@pytest.fixture(scope="session")
def mysql_server(request):
    mysqld = request.config.getoption("--mysqld") or shutil.which("mysqld")
    # MariaDB's package links that name to its own server.
    if not mysqld or Path(mysqld).resolve().name == "mariadbd":
        pytest.skip("no MySQL 8.4: put mysqld on PATH, or pass --mysqld=FILE")
    with closing(MySql(mysqld)) as server:
        yield server


@pytest.fixture(scope="session")
def mariadbd(request, slow):
    return (
        request.config.getoption("--mariadbd")
        or shutil.which("mariadbd")
        or pytest.skip("no MariaDB: put mariadbd on PATH, or pass --mariadbd=FILE")
    )


@pytest.fixture(scope="session")
def mariadb_server(mariadbd):
    with closing(MariaDb(mariadbd)) as server:
        yield server


@pytest.fixture
def mysql(request, slow):
    """MySQL, or each of the servers that a test's `servers` marker names."""
    server = request.getfixturevalue(f"{getattr(request, 'param', 'mysql')}_server")
    server.reset()
    return server


@pytest.fixture
def mariadb(mariadb_server):
    mariadb_server.reset()
    return mariadb_server


@pytest.fixture(scope="session")
def metadata_server_command(request, slow):
    command = request.config.getoption("--metadata-server")
    if not command:
        pytest.skip("no metadata server: pass --metadata-server=COMMAND")
    return shlex.split(command)
