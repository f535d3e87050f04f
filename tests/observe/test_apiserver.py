import random
from types import SimpleNamespace

import pytest

from kfp_users.exposition import samples
from kfp_users.observe import apiserver
from kfp_users.observe.apiserver import ApiServer, ApiServerObserver

BEGAN = 1_800_000_000


def scrape(cpu=1.0, started=BEGAN - 9000, calls=(), limit="9.223372036854776e+18"):
    lines = [
        f"go_gc_gomemlimit_bytes {limit}",
        "go_sched_gomaxprocs_threads 4",
        "# HELP process_cpu_seconds_total Total user and system CPU time spent in seconds.",
        f"process_cpu_seconds_total {cpu}",
        "process_resident_memory_bytes 9.9e+07",
        f"process_start_time_seconds {started}",
    ]
    for method, (seconds, count) in enumerate(calls):
        lines += [
            f'grpc_server_handling_seconds_bucket{{grpc_method="{method}",le="+Inf"}} {count}',
            f'grpc_server_handling_seconds_sum{{grpc_method="{method}"}} {seconds}',
            f'grpc_server_handling_seconds_count{{grpc_method="{method}"}} {count}',
        ]
    return "\n".join(lines).encode()


def test_rates_come_from_two_scrapes():
    server = ApiServer(BEGAN)
    first = server.read(scrape(cpu=10, calls=[(1, 10)]), 0)
    assert first == {"apiserver.memory": 9.9e7, "apiserver.cores": 4, "apiserver.restarts": 0}
    second = server.read(scrape(cpu=13, calls=[(2, 12), (2, 8)], limit="2e+09"), 2)
    assert second == first | {"apiserver.cpu": 1.5, "apiserver.handling_time": 0.3, "apiserver.memory_limit": 2e9}


def test_without_calls_there_is_no_handling_time():
    server = ApiServer(BEGAN)
    server.read(scrape(calls=[(1, 10)]), 0)
    assert "apiserver.handling_time" not in server.read(scrape(calls=[(1, 10)]), 2)


def test_a_restart_is_counted_and_leaves_a_gap_in_the_rates():
    server = ApiServer(BEGAN)
    server.read(scrape(cpu=500), 0)
    after = server.read(scrape(cpu=1, started=BEGAN + 1), 2)
    assert after["apiserver.restarts"] == 1
    assert "apiserver.cpu" not in after
    assert server.read(scrape(cpu=2, started=BEGAN + 1), 4)["apiserver.cpu"] == 0.5
    assert not server.replicated


def test_replicas_behind_one_service_are_not_restarts():
    server = ApiServer(BEGAN)
    server.read(scrape(cpu=500), 0)
    assert server.read(scrape(cpu=20, started=BEGAN - 4000), 2) is None
    again = server.read(scrape(cpu=502), 4)
    assert (again["apiserver.restarts"], again["apiserver.cpu"], server.replicated) == (0, 0.5, True)


@pytest.mark.parametrize("body", [b"", b"<html>Sign in</html>", b"\xff\xfe", b"process_resident_memory_bytes NaN"])
def test_a_page_that_is_not_metrics_gives_nothing_rather_than_zeros(body):
    assert ApiServer(BEGAN).read(body, 0) == {}


def test_samples_reads_only_the_named_metric():
    body = b'up 1\nup_total 7\nup{a="} 9"} 2.5 1700000000\r\n# up 8\nup 1e999\nup 1.2.3\n'
    assert [each.value for each in samples(body.decode(), "up")] == [1, 2.5]


class Service:
    """Chooses a replica for each connection, or for each request as a mesh does. A replica is its start time."""

    def __init__(self, replicas, seed, *, each_request=False):
        self.replicas, self.recorded, self.notes, self.scrapes = replicas, [], {}, 0
        self._dice, self._each_request, self._connected = random.Random(seed), each_request, None
        self._server, self.now = ApiServer(BEGAN), 0.0

    def scrape(self, reconnect):
        self.scrapes += 1
        if reconnect or self._each_request or self._connected not in self.replicas:
            self._connected = self._dice.choice(self.replicas)
        return scrape(started=self._connected, limit=self._connected)

    def record(self, figures, series):
        self.recorded += [figures] if figures else []

    def note(self, topic, message):
        self.notes[topic] = message

    def observe(self, monkeypatch, samples):
        """The replicas that gave the samples, and the last count of restarts."""
        monkeypatch.setattr(apiserver, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.recorded = []
        for _ in range(samples):
            ApiServerObserver(self)._sample(self._server)
            self.now += 2
        return {each["apiserver.memory_limit"] for each in self.recorded}, self.recorded[-1]["apiserver.restarts"]


@pytest.mark.parametrize("each_request", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_all_samples_are_of_one_replica_and_a_young_one_is_no_restart(monkeypatch, seed, each_request):
    service = Service([BEGAN - 9000, BEGAN - 20, BEGAN - 19], seed, each_request=each_request)
    sampled, restarts = service.observe(monkeypatch, 30)
    assert (len(sampled), restarts, list(service.notes)) == (1, 0, ["replicas"])
    assert len(service.recorded) >= 20


def test_a_single_server_is_scraped_once_a_sample(monkeypatch):
    service = Service([BEGAN - 9000], 0)
    service.observe(monkeypatch, 10)
    assert (service.scrapes, len(service.recorded), service.notes) == (10, 10, {})


@pytest.mark.parametrize("comes_back", [False, True])
def test_when_the_followed_replica_ends_another_is_followed(monkeypatch, comes_back):
    service = Service([BEGAN - 9000, BEGAN - 8000, BEGAN - 20], 1)
    (followed,), _ = service.observe(monkeypatch, 10)
    service.replicas.remove(followed)
    service.replicas += [BEGAN + 21] * comes_back
    sampled, restarts = service.observe(monkeypatch, 20)
    assert (len(sampled), restarts) == (1, comes_back)
