import pytest

from tests.contract.plain import VERSIONS, Kfp
from tests.support.sim import Sim


@pytest.fixture(scope="session")
def namespaces(request):
    """Those of a multi-user server; none on a single-user one."""
    return [name.strip() for name in request.config.getoption("--kfp-namespaces").split(",") if name.strip()]


@pytest.fixture(scope="session")
def namespace(namespaces):
    return namespaces[0] if namespaces else ""


@pytest.fixture(scope="session")
def kfp_url(request, namespaces, slow):
    """The server under test. Without --kfp-url it is a simulator, multi-user if --kfp-namespaces is given."""
    if url := request.config.getoption("--kfp-url"):
        yield url.rstrip("/")
    else:
        with Sim(run_seconds=0.2, multi_user=bool(namespaces), namespaces=namespaces) as sim:
            yield sim.url


@pytest.fixture(params=VERSIONS)
def kfp(request, kfp_url, namespace):
    with Kfp(kfp_url, request.param, namespace) as server:
        if server.get("healthz").status_code == 404:
            pytest.skip(f"the server has no {request.param}")
        yield server


@pytest.fixture
def experiment(kfp):
    return kfp.experiment()


@pytest.fixture
def source(kfp):
    return kfp.source()
