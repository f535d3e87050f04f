import pytest

from tests.support.product import product
from tests.support.sim import Sim

__all__ = ["product"]


@pytest.fixture
def sim(slow):
    with Sim(run_seconds=0.3) as sim:
        yield sim
