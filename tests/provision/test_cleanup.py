import pytest

from kfp_users.api.failures import AUTH, CallFailed
from kfp_users.api.names import prefix_of
from kfp_users.provision.cleanup import Cleaner
from tests.support.clock import VirtualClock
from tests.support.fake_kfp import FakeServer
from tests.support.tracked import PREFIX, TEST_ID

OTHER_TEST = prefix_of("260131-0915-aaaa")
# Names that the server's substring search finds too.
LOOKALIKES = ("kfp-load-demo-", f"copy-of-{PREFIX}")


def fill(server, prefix):
    """Stores some of everything, and returns the IDs."""
    before = set(server.objects)

    def some():
        return range(server.random.randint(1, 4))

    for namespace in server.server.namespaces:
        for number in some():
            experiment = server.add("experiment", prefix + ("load" if number == 0 else f"exp-0-{number}"), namespace)
            pipeline = server.add("pipeline", f"{prefix}pipeline-{number}", namespace)
            for child in some():
                server.add_run(f"{prefix}run-{number}-{child}", namespace, experiment.id)
                server.add("version", f"{prefix}version-{child}", namespace, parent=pipeline.id)
        experiment = server.add("experiment", f"{prefix}schedules", namespace)
        for number in some():
            schedule = server.add("schedule", f"{prefix}schedule-{number}", namespace)
            for _ in some():
                server.add_run("named-by-the-server", namespace, experiment.id, schedule.id)
    return set(server.objects) - before


def clean(server, test_id=TEST_ID, watch_for=0, **options):
    cleaner = Cleaner(server, test_id, clock=server.clock, **options)
    return server.clock.run(lambda: cleaner.run(server.clock.monotonic() + watch_for))


@pytest.mark.parametrize("seed", range(24))
def test_all_of_ours_and_nothing_else_is_deleted_in_a_valid_order_through_failures(seed):
    server = FakeServer(VirtualClock(), seed=seed, namespaces=("a", "b"), failures=seed % 3 * 0.15)
    every_test = seed % 2
    fill(server, PREFIX)
    other_test, others = fill(server, OTHER_TEST), set().union(*(fill(server, name) for name in LOOKALIKES))
    report = clean(server, None if every_test else TEST_ID)
    assert (report.status, report.problems, server.misordered) == ("done", [], [])
    assert set(server.objects) == (others if every_test else others | other_test)
    assert all(schedule.enabled for schedule in server.all("schedule"))


@pytest.mark.parametrize("seed", range(12))
def test_a_cleanup_that_is_interrupted_leaves_nothing_that_the_next_cannot_remove(seed):
    server = FakeServer(VirtualClock(), seed=seed, failures=0.3)
    fill(server, PREFIX)
    server.clock.run(
        lambda: (server.clock.spawn(Cleaner(server, TEST_ID, clock=server.clock).run), server.clock.sleep(2 + seed / 8))
    )
    assert (clean(server).status, server.objects, server.misordered) == ("done", {}, [])


def test_a_dry_run_counts_what_a_cleanup_deletes_and_changes_nothing():
    server = FakeServer(VirtualClock())
    ours = fill(server, PREFIX)
    counted = clean(server, dry_run=True).deleted
    assert set(server.objects) == ours and all(schedule.enabled for schedule in server.all("schedule"))
    assert counted == clean(server).deleted and sum(counted.values()) == len(ours)


def test_what_contains_someone_elses_object_is_kept_and_reported():
    server = FakeServer(VirtualClock())
    fill(server, PREFIX)
    experiment, pipeline = server.all("experiment")[0], server.all("pipeline")[0]
    run, version = server.add_run("theirs", "", experiment.id), server.add("version", "theirs", parent=pipeline.id)
    report = clean(server)
    assert {experiment.id, pipeline.id, run.id, version.id} == set(server.objects)
    assert report.status == "incomplete" and len(report.problems) == 2


def test_an_object_that_appears_while_cleanup_watches_is_deleted():
    server = FakeServer(VirtualClock())
    server.clock.spawn(lambda: (server.clock.sleep(14.5), server.add_run(f"{PREFIX}late")))
    assert (clean(server, watch_for=15).deleted, server.objects) == ({"runs": 1}, {})


@pytest.mark.parametrize(("outage", "status"), [(25, "done"), (600, "incomplete")])
def test_a_short_outage_is_waited_out_and_a_long_one_gives_the_command(outage, status):
    server = FakeServer(VirtualClock())
    fill(server, PREFIX)
    server.down, began = True, server.clock.monotonic()
    server.clock.spawn(lambda: (server.clock.sleep(outage), setattr(server, "down", False)))
    report = clean(server)
    assert report.status == status and server.clock.monotonic() - began < 40
    assert bool(server.objects) == (TEST_ID in (report.command or "")) == (status == "incomplete")


def test_a_refused_login_is_not_retried():
    def refuse():
        raise CallFailed(AUTH, "HTTP 401", 401)

    server = FakeServer(VirtualClock())
    server.before["list_recurring_runs"] = refuse
    assert "refused our login" in clean(server).problems[0] and len(server.requests) == 1
