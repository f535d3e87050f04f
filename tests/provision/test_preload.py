import pytest

from kfp_users.api.failures import CallFailed
from kfp_users.errors import ServerError
from kfp_users.provision.fixtures import prepare_fixture
from kfp_users.provision.preload import Preloader
from kfp_users.results.observations import Observations
from kfp_users.scenario.model import Preload
from tests.support.clock import VirtualClock
from tests.support.fake_kfp import FakeKfp, FakeServer
from tests.support.messages import naming
from tests.support.tracked import TEST_ID, Tracked


def preload(server, *totals, observations=None):
    test = Tracked(server, limits={"active_runs": 4}, preload={"runs": 1}, drain="90s")
    setup = (test.scenario, test.packages)
    options = {"owner": TEST_ID, "reusing": False, "waits_for_runs": True, "progress": lambda _: None}
    preloader = Preloader(server, *setup, test.tracker, test.clock, **options, observations=observations)

    def work():
        failures, server.failures = server.failures, 0
        fixtures = [
            prepare_fixture(server, name, *setup, test.clock, test_id=TEST_ID, reuse=None, claimed={})
            for name in server.server.namespaces
        ]
        server.failures = failures
        for number, wanted in enumerate(totals):
            preloader.fill(fixtures, wanted, first=number == 0)

    test.run(work)
    return test


@pytest.mark.parametrize("seed", range(10))
def test_exactly_the_missing_runs_are_added_within_the_run_limit_through_failures(seed):
    server = FakeServer(VirtualClock(), seed=seed, namespaces=("a", "b"), failures=seed % 2 * 0.2, run_seconds=(0, 2))
    test = preload(server, Preload(runs=5), Preload(runs=21))
    assert [sum(run.namespace == name for run in server.all("run")) for name in "ab"] == [11, 10]
    assert server.peak_active_runs <= 4 and not server.active_runs()
    assert (test.measurements.setup_runs, test.accepted) == (21, [])


def test_a_later_preload_adds_only_the_missing_pipelines_and_versions():
    server = FakeServer(VirtualClock())
    preload(server, Preload(pipelines=3, versions_per_pipeline=2), Preload(pipelines=10, versions_per_pipeline=3))
    stored = [pipeline.id for pipeline in server.all("pipeline") if "-stored-" in pipeline.name]
    assert [sum(version.parent == each for version in server.all("version")) for each in stored] == [3] * 10


def test_runs_that_never_end_fail_the_preload_after_the_drain_time():
    server = FakeServer(VirtualClock(), run_seconds=(1e6, 1e6))
    with pytest.raises(ServerError, match=naming("Preload", "ended", "image")):
        preload(server, Preload(runs=10))
    assert len(server.all("run")) == 4 and 1090 < server.clock.monotonic() < 1095


@pytest.mark.parametrize(("stuck", "symptom"), [(False, "none of its runs ended"), (True, "NotReported")])
def test_runs_that_the_server_can_no_longer_read_fail_the_preload_with_the_setting(monkeypatch, stuck, symptom):
    server = FakeServer(VirtualClock(), run_seconds=(1e6, 1e6))
    seen, list_runs = Observations(why_stuck="NotReported"), FakeKfp.list_runs

    def list_with_truncated_tasks(kfp, **conditions):
        # Most polls ask for ended runs alone and succeed, so the server doesn't count as gone.
        if conditions.get("ids") and not conditions.get("ended"):
            seen.stuck_runs.update(conditions["ids"] if stuck else ())
            raise CallFailed("http 500", "Failed to parse task details: unexpected end of JSON input", 500)
        return list_runs(kfp, **conditions)

    monkeypatch.setattr(FakeKfp, "list_runs", list_with_truncated_tasks)
    with pytest.raises(ServerError, match=f"{symptom}.*Failed to parse task details.*GroupConcatMaxLen") as error:
        preload(server, Preload(runs=2), observations=seen)
    assert "pull the image" not in str(error.value)


def test_a_server_that_goes_down_fails_the_preload():
    server = FakeServer(VirtualClock())
    server.before["create_run"] = lambda: setattr(server, "down", True)
    with pytest.raises(ServerError, match=naming("Preload", "connection refused")):
        preload(server, Preload(runs=100))
    assert sum(method == "create_run" for *_, method in server.requests) < 15
