"""Set-up and cleanup on a server that others use too, and that may answer wrongly."""

import pytest
from msgspec import structs

from kfp_users.api.failures import CallFailed
from kfp_users.api.names import prefix_of
from kfp_users.errors import ServerError
from kfp_users.provision.claim import IdInUse, claim, reused_experiment, reusing_experiment
from kfp_users.provision.cleanup import Cleaner
from tests.support.clock import VirtualClock
from tests.support.messages import names
from tests.support.shared_kfp import SharedServer
from tests.support.tracked import PREFIX, TEST_ID


@pytest.fixture
def server():
    """With an experiment of five runs, and a pipeline."""
    server = SharedServer(VirtualClock())
    server.experiment, server.pipeline = server.add("experiment", f"{PREFIX}load"), server.add("pipeline", f"{PREFIX}p")
    server.version = server.add("version", f"{PREFIX}p", parent=server.pipeline.id)
    for number in range(5):
        server.add_run(f"{PREFIX}run-{number}", experiment=server.experiment.id)
    return server


def clean(server, watch_for=0, **options):
    cleaner = Cleaner(server, TEST_ID, clock=server.clock, **options)
    return server.clock.run(lambda: cleaner.run(server.clock.monotonic() + watch_for))


@pytest.mark.parametrize("kind", [{"version": "2.0.5"}, {"version": "2.17.0"}, {"api": "v1beta1"}])
@pytest.mark.parametrize("records", [None, {"": set()}])
def test_a_run_in_someone_elses_experiment_is_found_without_reading_every_run(server, kind, records):
    server.server = structs.replace(server.server, **kind)
    theirs = server.add("experiment", "theirs")
    server.add_run(f"{PREFIX}run-9", experiment=theirs.id)
    clone = server.add_run(f"Clone of {PREFIX}run-9", experiment=theirs.id)
    assert clean(server, experiment_ids=records).status == "done"
    assert (set(server.objects), server.scans) == ({theirs.id, clone.id}, [])


@pytest.mark.parametrize("kind", ["run", "schedule"])
def test_what_someone_elses_run_or_schedule_needs_is_kept_until_it_is_gone(server, kind):
    theirs = server.add(kind, f"Clone of {PREFIX}run-1", parent=server.experiment.id)
    server.uses[theirs.id] = server.version
    assert clean(server).status == "incomplete" and theirs not in server.touched
    assert set(server.objects) == {theirs.id, server.experiment.id, server.pipeline.id, server.version.id}
    del server.objects[theirs.id]
    assert (clean(server).status, server.objects, server.scans) == ("done", {}, [])


@pytest.mark.parametrize("kind", ["run", "version", "pipeline", "experiment"])
def test_a_deletion_that_is_accepted_and_ignored_is_not_counted(server, kind):
    server.ignores.add(f"delete_{kind}")
    report = clean(server)
    assert report.status == "incomplete" and "still lists it" in report.problems[0]
    assert f"{kind}s" not in report.deleted and not server.misordered


def test_the_test_finds_the_runs_of_a_deleted_experiment_by_its_id(server):
    del server.objects[server.experiment.id]
    report = clean(server, experiment_ids={"": {server.experiment.id}})
    assert names(report.problems[0], "5 runs") and not server.scans
    assert report.status == "incomplete" and names(report.problems[0], "experiment")


@pytest.mark.parametrize("test_id", [TEST_ID, None])
@pytest.mark.parametrize("others", [0, 1, 40, 41, 85])
def test_the_command_finds_the_runs_of_every_deleted_experiment_without_reading_every_run(server, others, test_id):
    for number in range(others):
        server.add("experiment", f"theirs-{number}")
        gone = server.add("experiment", f"{PREFIX}exp-0-{number}")
        server.add_run(f"{PREFIX}target-{number}", experiment=gone.id)
        del server.objects[gone.id]
    del server.objects[server.experiment.id]
    # The second time, the runs are all that is left.
    for _ in range(2):
        report = server.clock.run(Cleaner(server, test_id, clock=server.clock).run)
        assert names(report.problems[0], f"{5 + others} runs") and not server.scans


@pytest.mark.parametrize("test_id", [TEST_ID, "000000-0000-aaaa", "990101-0000-aaaa", None])
def test_a_cleanup_that_finds_nothing_else_reads_only_the_last_days_runs(test_id):
    server = SharedServer(VirtualClock())
    theirs = server.add("experiment", "theirs")
    old = server.add_run("theirs", experiment=theirs.id)
    old.created -= 2 * 24 * 3600
    server.add_run(f"{prefix_of(test_id or TEST_ID)}run-1", experiment=theirs.id)
    assert server.clock.run(Cleaner(server, test_id, clock=server.clock).run).status == "done"
    assert set(server.objects) == {theirs.id, old.id} and min(server.searched_since) > old.created and not server.scans


@pytest.mark.parametrize("old", [{"version": "2.0.5"}, {"api": "v1beta1"}])
@pytest.mark.parametrize("records", [False, True])
def test_a_server_without_the_filter_is_searched_by_name_only_for_a_deleted_experiment(server, old, records):
    server.server = structs.replace(server.server, **old)
    del server.objects[server.experiment.id]
    report = clean(server, experiment_ids={"": {server.experiment.id}} if records else None)
    assert names(report.problems[0], "5 runs") and not server.searched_since


@pytest.mark.parametrize("status", [413, 429, 500, 502])
def test_pages_get_smaller_until_they_work(server, status):
    server.most_rows, server.too_large = 2, CallFailed(f"http {status}", "no", status)
    assert (clean(server).status, server.objects) == ("done", {})


@pytest.mark.parametrize("token", ["same", "fresh"])
@pytest.mark.parametrize("kind", ["run", "version", "pipeline", "experiment", "schedule"])
def test_a_list_that_does_not_end_is_given_up(server, kind, token):
    server.endless[kind] = token
    report = clean(server)
    assert report.status == "incomplete" and "did not end" in report.problems[0] and len(server.requests) < 300


def test_the_experiment_stays_while_a_run_may_still_appear_in_it(server):
    server.clock.spawn(lambda: (server.clock.sleep(10), server.add_run(f"{PREFIX}late", "", server.experiment.id)))
    assert (clean(server, watch_for=15).status, server.objects) == ("done", {})


def test_an_id_in_use_under_another_experiments_name_is_refused_and_nothing_is_cleaned_up(server):
    before, claimed = set(server.objects), {}
    with pytest.raises(IdInUse):
        server.clock.run(lambda: claim(server.kfp("setup", ""), TEST_ID, f"{PREFIX}batch", server.clock, claimed))
    clean(server, experiment_ids=claimed)
    assert set(server.objects) == before


def test_reusing_a_test_that_reused_another_names_the_first(server):
    server.add("experiment", reusing_experiment("260131-0915-bbbb", TEST_ID))
    with pytest.raises(ServerError, match=f"Pass --reuse {TEST_ID}"):
        server.clock.run(lambda: reused_experiment(server.kfp("setup", ""), "260131-0915-bbbb"))
