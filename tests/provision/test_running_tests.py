"""`cleanup --all` beside tests that are running, have ended, or were killed."""

import pytest
from msgspec import structs

from kfp_users.api.names import prefix_of
from kfp_users.provision.claim import reusing_experiment
from kfp_users.provision.cleanup import Cleaner
from kfp_users.provision.heartbeat import Heartbeat
from tests.provision.test_cleanup import fill
from tests.support.clock import VirtualClock
from tests.support.fake_kfp import FakeServer

LIVE, DEAD, KEPT = (f"260131-0915-{letter * 4}" for letter in "abc")


def start(server, test_id, on_deleted=lambda: None):
    """The IDs of a running test's objects, and its heartbeat."""
    made, heartbeat = fill(server, prefix_of(test_id)), Heartbeat(server, test_id, server.clock, on_deleted)
    for namespace in server.server.namespaces:
        heartbeat.begin_in(namespace)
    return made, heartbeat


def kill(heartbeat):
    heartbeat._greenlet.kill()


def clean_all(server, **options):
    cleaner = Cleaner(server, None, clock=server.clock, **options)
    assert cleaner.run().status == "done"
    return cleaner.running.spared


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_a_running_test_is_spared_and_a_killed_one_is_cleaned(seed):
    server = FakeServer(VirtualClock(), seed=seed, namespaces=("a", "b"))
    # The clock of the machine that cleans up may be wrong, beyond what the server's replies have told it.
    server.server = structs.replace(server.server, clock_offset=(0, 3600, -3600)[seed % 3])

    def story():
        fill(server, prefix_of(KEPT))
        (ours, heartbeat), (_, doomed) = start(server, LIVE), start(server, DEAD)
        server.clock.sleep(server.random.uniform(0, 300))
        kill(doomed)
        server.clock.sleep(server.random.choice([0, 10, 1000]))
        began = server.clock.monotonic()
        assert set(clean_all(server)) == {LIVE} and server.clock.monotonic() - began < 90
        heartbeat.end()
        assert set(server.objects) == ours and all(each.enabled for each in server.all("schedule"))
        assert clean_all(server) == {} == server.objects

    server.clock.run(story)


def test_a_test_is_spared_just_after_an_outage_in_which_its_heartbeat_expired():
    server = FakeServer(VirtualClock())

    def story():
        ours, heartbeat = start(server, LIVE)
        server.down = True
        server.clock.sleep(600)
        server.down = False
        assert set(clean_all(server)) == {LIVE}
        heartbeat.end()
        assert set(server.objects) == ours

    server.clock.run(story)


@pytest.mark.parametrize("delay", [0, 0.3, 0.6, 1, 2, 2.5, 3])
def test_a_test_that_begins_during_the_cleanup_is_spared(delay):
    server = FakeServer(VirtualClock())
    fill(server, prefix_of(KEPT))

    def story():
        server.clock.sleep(60)
        cleanup = server.clock.spawn(clean_all, server)
        server.clock.sleep(delay)
        ours, heartbeat = start(server, LIVE)
        cleanup.join()
        heartbeat.end()
        assert set(server.objects) == ours and all(each.enabled for each in server.all("schedule"))

    server.clock.run(story)


def test_the_preload_that_a_running_test_reuses_is_spared():
    server = FakeServer(VirtualClock())
    kept = fill(server, prefix_of(KEPT))

    def story():
        server.clock.sleep(60)
        server.add("experiment", reusing_experiment(LIVE, KEPT))
        _, heartbeat = start(server, LIVE)
        assert LIVE in clean_all(server)[KEPT] and kept <= set(server.objects)
        heartbeat.end()

    server.clock.run(story)


def test_tests_that_ended_are_cleaned_without_a_wait():
    server = FakeServer(VirtualClock())

    def story():
        start(server, KEPT)[1].end()
        server.clock.sleep(10)
        said = []
        assert clean_all(server, progress=said.append) == {} == server.objects
        assert not any("Waiting" in line for line in said)

    server.clock.run(story)


@pytest.mark.parametrize("failures", [0, 0.4])
def test_only_someone_elses_deletion_of_a_heartbeat_is_reported(failures):
    server, told = FakeServer(VirtualClock(), failures=failures), []

    def story():
        _, heartbeat = start(server, LIVE, lambda: told.append(True))
        server.clock.sleep(900)
        server.failures = 0
        server.clock.sleep(20)
        assert not told
        Cleaner(server, LIVE, clock=server.clock).run()
        heartbeat.end()
        assert told == [True]

    server.clock.run(story)


def test_many_namespaces_add_at_most_one_request_a_second():
    server = FakeServer(VirtualClock(), namespaces=[f"team-{number}" for number in range(40)])
    heartbeat = Heartbeat(server, LIVE, server.clock, lambda: None)

    def story():
        for namespace in server.server.namespaces:
            heartbeat.begin_in(namespace)
        server.clock.sleep(800)
        assert 600 < len(server.requests) - 40 <= 800 and len(server.objects) == 40
        heartbeat.end()

    server.clock.run(story)
