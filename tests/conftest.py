import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kfp-url", help="run the contract suite against this server in place of the simulator")
    parser.addoption("--kfp-namespaces", default="", help="namespaces of a multi-user --kfp-url, comma-separated")
    parser.addoption("--kubeconfig", help="run the cluster tests on the cluster that this file names")
    parser.addoption("--image", help="the kfp-load image, present on that cluster")
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def pytest_configure(config):
    # A developer's own login, proxy or cluster must never reach a test.
    for name in list(os.environ):
        credential = name.startswith(("KFP_", "KF_PIPELINES_")) and not config.getoption("--kfp-url")
        if credential or name.startswith("LOCUST_"):
            del os.environ[name]
    os.environ["KUBECONFIG"] = os.devnull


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
