"""A Service chooses a replica for each connection, so the load needs many, and the scrapes one."""

import random
from collections import Counter
from statistics import median

import gevent
import pytest

from kfp_users.api import pool
from kfp_users.api.transport import Target, Transport
from tests.support.raw_http import client, reply, transport_to


class Network:
    """Connections that answer at once, and a clock that moves only between calls."""

    def __init__(self, monkeypatch):
        self.now, self.calls, self.opened, self.open, self.opened_by_calls = 0.0, [], 0, set(), 0
        network, caller = self, gevent.getcurrent()

        class Connection:
            keep_alive = True

            def __init__(self, route):
                self.number, network.opened = network.opened, network.opened + 1
                network.opened_by_calls += gevent.getcurrent() is caller
                network.open.add(self)

            def exchange(self, request):
                network.calls.append(self.number)
                return self

            def closed_by_peer(self):
                return False

            def close(self):
                network.open.remove(self)

        monkeypatch.setattr(pool, "Connection", Connection)
        monkeypatch.setattr(pool, "monotonic", lambda: self.now)
        self.pool = pool.SpreadingPool(transport_to("kfp.test").route)

    def send(self, rate, seconds):
        self.calls, self.open_after_calls = [], []
        for _ in range(round(rate * seconds)):
            self.pool.request("GET", "/", "", b"", 30)
            gevent.sleep(0)
            self.open_after_calls.append(len(self.open))
            self.now += 1 / rate
        return self.calls


@pytest.mark.parametrize("rate", [10, 50, 500])
def test_calls_that_never_overlap_still_reach_every_replica(monkeypatch, rate):
    shares = Counter(number % 3 for number in Network(monkeypatch).send(rate, 150 / min(rate, 50)))
    assert min(shares[replica] for replica in range(3)) > 0.25 * shares.total()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rate", "wanted"), [(0.4, 1), (2, 4), (8, 16), (50, 50)])
def test_connections_are_bounded_replaced_and_never_waited_for(monkeypatch, rate, wanted, seed):
    random.seed(seed)
    network = Network(monkeypatch)
    early = set(network.send(rate, 5))
    assert max(network.open_after_calls) == wanted
    network.send(rate, 95)
    assert max(network.open_after_calls) == wanted == median(network.open_after_calls)
    assert not early & set(network.send(rate, 5))
    assert network.opened_by_calls == 1 and network.opened <= 5 * wanted
    network.pool.close()
    assert not network.open


def test_a_server_that_takes_no_more_connections_fails_no_call(serve):
    mock = serve(reply())
    transport = Transport(Target(url=mock.url), 30, spread=True)
    client(transport).get_run("r1")
    transport.route.host = transport.route.host._replace(port=(closed := serve(reply())).port)
    closed.close()
    for _ in range(3):
        assert client(transport).get_run("r1").id == "r1"
        gevent.sleep(0.05)
    transport.close()


def test_scrapes_keep_a_connection_of_their_own_however_long_the_pause(serve, monkeypatch):
    mock = serve(reply())
    transport = transport_to(mock.url)
    for hour, reconnect in enumerate((False, False, True)):
        monkeypatch.setattr(pool, "monotonic", lambda hour=hour: hour * 3600.0)
        transport.scrape(30, reconnect=reconnect)
        client(transport).get_run("r1")
    assert [seen.connection for seen in mock.seen if seen.path == "/metrics"] == [0, 0, 3]
