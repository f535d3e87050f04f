import os
import random
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.mysql import MariaDb, MySql

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# What `make unit` leaves out, besides tests that are marked `slow` themselves. Each is the start of FILE::TEST.
SLOW_TESTS = (
    # These start processes or servers, or wait in real time.
    "e2e/",
    "contract/",
    "sim/",
    "surface/",
    "api/test_dex.py",
    "api/test_failures.py",
    "cluster/test_bundle.py",
    "cluster/test_manifests.py",
    "cluster/test_pipeline.py",
    "compare/test_digests.py",
    "observe/runs/test_observer.py",
    "observe/test_observers.py",
    "observe/test_questions.py",
    "pipelines/test_builtin.py",
    "pipelines/test_python.py",
    "pipelines/test_users_files.py",
    # These compute for several seconds.
    "api/test_host.py::test_any_text_",
    "compare/test_commands.py",
    "compare/test_compare.py::test_error_rates_",
    "compare/test_settling.py",
    "master/test_capacity_search.py",
    "record/test_survey.py",
    "report/test_report.py",
    "scenario/test_bad_input.py::test_any_",
    "scenario/test_bad_input.py::test_past_a_limit_",
)
SLOW_FIXTURES = {"product", "chromium", "kubeconfig", "mysql", "mariadbd", "metadata_server_command"}
SLOW_MARKERS = {"browser", "cluster"}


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


def pytest_generate_tests(metafunc):
    if "mysql" in metafunc.fixturenames and (servers := metafunc.definition.get_closest_marker("servers")):
        metafunc.parametrize("mysql", servers.args, indirect=True)


# Before `-m` selects by marker.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        path = item.path.relative_to(Path(__file__).parent).as_posix()
        if (
            f"{path}::{item.name}".startswith(SLOW_TESTS)
            or SLOW_FIXTURES.intersection(item.fixturenames)
            or SLOW_MARKERS.intersection(marker.name for marker in item.iter_markers())
        ):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup():
    # The product draws pauses, lifetimes and stored runs from the shared generator.
    random.seed(0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def kubeconfig(request):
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
def mariadbd(request):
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
def mysql(request):
    """MySQL, or each of the servers that a test's `servers` marker names."""
    server = request.getfixturevalue(f"{getattr(request, 'param', 'mysql')}_server")
    server.reset()
    return server


@pytest.fixture
def mariadb(mariadb_server):
    mariadb_server.reset()
    return mariadb_server


@pytest.fixture(scope="session")
def metadata_server_command(request):
    command = request.config.getoption("--metadata-server")
    if not command:
        pytest.skip("no metadata server: pass --metadata-server=COMMAND")
    return shlex.split(command)
