import pytest

from tests.support.metadata import MetadataServer
from tests.support.product import product
from tests.support.sim import Sim

__all__ = ["product"]


@pytest.fixture
def sim(slow):
    with Sim(run_seconds=0.3) as sim:
        yield sim


@pytest.fixture
def metadata(metadata_server_command, mysql, tmp_path):
    with MetadataServer(metadata_server_command, mysql, tmp_path) as server:
        yield server
