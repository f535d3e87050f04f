import pytest
from gevent.threadpool import ThreadPool

from kfp_users.master import result_builder


@pytest.fixture(autouse=True)
def quick_saving(monkeypatch):
    """The virtual clock would take a greenlet that waits for a thread to be idle, and the real page is slow."""
    monkeypatch.setattr(ThreadPool, "apply", lambda _, work, args: work(*args))
    monkeypatch.setattr(result_builder, "report_page", lambda result: b"report")
