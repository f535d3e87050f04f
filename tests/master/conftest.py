import pytest
from gevent.threadpool import ThreadPool


@pytest.fixture(autouse=True)
def files_are_saved_without_a_thread(monkeypatch):
    """The virtual clock would take a greenlet that waits for a thread to be idle."""
    monkeypatch.setattr(ThreadPool, "apply", lambda _, work, args: work(*args))
