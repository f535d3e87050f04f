from itertools import count
from types import SimpleNamespace

import gevent
import pytest

from kfp_users.api import loop_watch, route
from kfp_users.api.failures import CallFailed
from kfp_users.api.transport import Target, Transport


@pytest.fixture
def on(monkeypatch):
    """A watch whose timer the test fires, by calling `start`, and the call that is being made."""
    on = SimpleNamespace(now=0.0, call=SimpleNamespace(waited=0.0, measuring=True), watch=loop_watch.LoopWatch())
    monkeypatch.setattr(loop_watch, "monotonic", lambda: on.now)
    monkeypatch.setattr(gevent.getcurrent(), "kfp_call", on.call, raising=False)
    on.watch.start()
    yield on
    on.watch.close()


@pytest.mark.parametrize(("turn", "charged"), [(0.021, 0.0), (0.525, 5.0)])
def test_a_handshake_is_charged_only_while_the_loop_is_behind(on, turn, charged):
    with on.watch.charge_wait(True):
        for _ in range(10):
            on.now += turn
            on.watch.start()
    assert on.call.waited == pytest.approx(charged)


@pytest.mark.parametrize(("measuring", "charged"), [(True, 2.0), (False, 0.0)])
def test_a_lookup_is_never_the_servers_time(on, monkeypatch, measuring, charged):
    def slow_lookup(*_):
        for _ in range(100):
            on.now += 0.02
            on.watch.start()
        return []

    monkeypatch.setattr(route.socket, "getaddrinfo", slow_lookup)
    on.call.measuring = measuring
    with pytest.raises(CallFailed, match="no address"):
        Transport(Target(url="http://127.0.0.1:1"), 1, waiting=on.watch.charge_wait).route.connect()
    assert on.call.waited == pytest.approx(charged)


def test_the_timer_waits_its_interval_each_time(monkeypatch):
    """A timer of libev that is started again has no time left, and would keep a core busy."""
    readings = count()
    monkeypatch.setattr(loop_watch, "monotonic", lambda: next(readings))
    watch = loop_watch.LoopWatch()
    watch.start()
    gevent.sleep(0.1)
    watch.close()
    assert 2 < next(readings) <= 20
