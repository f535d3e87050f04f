import os
from unittest import mock

import gevent
import pytest

# Locust would patch the standard library of pytest's own process. The worker's sockets are gevent's in any case.
with mock.patch.dict(os.environ, LOCUST_SKIP_MONKEY_PATCH="1"):
    from tests.worker.bench import Worker


@pytest.fixture(autouse=True)
def no_hang():
    with gevent.Timeout(30, AssertionError("still waiting")):
        yield


@pytest.fixture
def worker():
    """Makes workers, and ends their tests."""
    made = []

    def make(*arguments, **options):
        made.append(Worker(*arguments, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()
