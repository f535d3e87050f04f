import subprocess
import sys

import pytest

from kfp_users.errors import KfpLoadError, ServerError
from kfp_users.master import phases, result_builder
from kfp_users.questions import Question
from kfp_users.schedule.periods import Trial
from tests.e2e.counts import assert_balanced
from tests.support.fake_master import FakeMaster
from tests.support.messages import names

TWO_STAGES = {"stages": [{"duration": "5s"}, {"duration": "5s", "preload": {"runs": 3}}]}
AFTER_SET_UP = ["load", "settling", "preload", "drain", "checks", "cleanup"]


class EachStage(Question):
    judges_each_stage = True


def fail(*_):
    raise ZeroDivisionError("on purpose")


@pytest.fixture
def cleanups(monkeypatch):
    calls, clean_up = [], phases.clean_up
    monkeypatch.setattr(phases, "clean_up", lambda *args: calls.append(args) or clean_up(*args))
    return calls


def assert_saved_and_cleaned_up(master, result, cleanups):
    saved = master.saved()
    assert (saved["complete"], saved["verdict"], saved["cleanup"]["status"]) == (True, result.verdict, "done")
    assert_balanced(saved)
    assert (len(cleanups), master.server.objects, master.server.misordered) == (1, {}, [])


def test_an_undisturbed_test_passes_and_counts_every_run(tmp_path, cleanups):
    master = FakeMaster(tmp_path, question=EachStage, **TWO_STAGES)
    result = master.run()
    assert (result.verdict, result.ended_by, result.runs.succeeded, result.setup_runs) == (
        "passed",
        "time limit",
        10,
        3,
    )
    assert_saved_and_cleaned_up(master, result, cleanups)


@pytest.mark.parametrize("presses", [1, 2])
@pytest.mark.parametrize("phase", AFTER_SET_UP)
def test_a_stop_in_any_phase_saves_the_result_and_cleans_up_once(tmp_path, cleanups, phase, presses):
    master = FakeMaster(tmp_path, question=Question if phase == "drain" else EachStage, **TWO_STAGES)
    master.server.before["list_runs"] = lambda: master.clock.sleep(0.05)
    master.during(phase, lambda: [master.test.press_stop() for _ in range(presses)])
    result = master.run()
    assert master.test.stop.requested.is_set()
    early = phase in ("load", "settling", "preload")
    unchecked = early or phase in ("drain", "checks")
    assert result.ended_by == ("stopped" if early else "time limit")
    assert result.verdict == ("invalid" if unchecked else "passed")
    assert_saved_and_cleaned_up(master, result, cleanups)


@pytest.mark.parametrize("seed", range(15))
def test_stops_at_random_times_on_a_failing_server_save_the_result_and_clean_up_once(tmp_path, cleanups, seed):
    master = FakeMaster(tmp_path, question=EachStage, seed=seed, **TWO_STAGES)
    master.during("load", lambda: setattr(master.server, "failures", 0.2))
    for _ in range(2):
        master.during("load", master.test.press_stop, after=master.server.random.uniform(0, 30))
    assert_saved_and_cleaned_up(master, master.run(), cleanups)


@pytest.mark.parametrize("error", [ZeroDivisionError("on purpose"), ServerError("on purpose")], ids=["bug", "server"])
@pytest.mark.parametrize("phase", ["load", "settling", "preload", "drain", "checks"])
def test_an_exception_in_any_phase_saves_an_invalid_result_and_cleans_up_once(tmp_path, cleanups, phase, error):
    master = FakeMaster(tmp_path, question=Question if phase == "drain" else EachStage, **TWO_STAGES)
    errors = [error]

    def raise_once():
        if master.phase == phase and errors:
            raise errors.pop()

    master.server.before["list_runs"] = raise_once
    result = master.run()
    assert result.verdict == "invalid" and "on purpose" in result.reasons[0]
    assert_saved_and_cleaned_up(master, result, cleanups)


@pytest.mark.parametrize("phase", ["load", "drain"])
def test_an_outage_aborts_the_test_and_cleanup_waits_for_the_server(tmp_path, cleanups, phase):
    master = FakeMaster(tmp_path, duration="20s", abort={"after": "6s"})
    master.server.run_seconds = (30, 30)
    master.during(phase, lambda: setattr(master.server, "down", True), after=2)
    master.during("cleanup", lambda: setattr(master.server, "down", False), after=5)
    result = master.run()
    assert (result.ended_by, result.verdict) == ("aborted", "failed") and result.runs.unfinished
    assert_saved_and_cleaned_up(master, result, cleanups)


@pytest.mark.parametrize("cause", ["stop", "exception"])
def test_a_set_up_that_does_not_finish_is_cleaned_up_and_leaves_no_result(tmp_path, cleanups, cause):
    master = FakeMaster(tmp_path / "results", duration="5s")
    master.server.before["upload_pipeline"] = master.test.press_stop if cause == "stop" else fail
    with pytest.raises(KfpLoadError if cause == "stop" else ZeroDivisionError):
        master.run()
    assert master.server.history and (len(cleanups), master.server.objects) == (1, {})
    assert not master.folder.exists()


def test_a_third_stop_skips_cleanup_and_saves_its_command(tmp_path):
    master = FakeMaster(tmp_path, duration="5s")
    master.during("cleanup", lambda: [master.test.press_stop() for _ in range(3)])
    master.run()
    cleanup = master.saved()["cleanup"]
    assert master.server.objects and cleanup["status"] == "incomplete" and "kfp-load cleanup" in cleanup["command"]


@pytest.mark.parametrize("what", ["answer", "report_page", "junit_xml"])
def test_the_result_is_saved_when_something_made_from_it_raises(tmp_path, cleanups, monkeypatch, what):
    monkeypatch.setattr(Question if what == "answer" else result_builder, what, fail)
    master = FakeMaster(tmp_path, duration="5s")
    result = master.run()
    assert result.verdict == "passed" and sum("on purpose" in note for note in master.saved()["notes"]) == 1
    assert_saved_and_cleaned_up(master, result, cleanups)


def test_the_drain_ends_at_its_limit_and_active_runs_count_as_unfinished(tmp_path):
    master, drained = FakeMaster(tmp_path, duration="5s", drain="20s"), []
    master.server.run_seconds = (1e6, 1e6)
    master.during("checks", lambda: drained.append(master.test.builder.now()))
    master.server.before["list_runs"] = lambda: master.clock.sleep(0.05)
    assert master.run().runs.unfinished == 5 and drained == [pytest.approx(25, abs=0.5)]


def test_a_lost_worker_makes_the_test_invalid_and_its_runs_still_count(tmp_path, cleanups):
    master = FakeMaster(tmp_path, duration="10s")
    master.during("load", lambda: setattr(master.workers, "disconnected", True), after=2.5)
    result = master.run()
    assert (result.verdict, result.runs.succeeded) == ("invalid", 3)
    assert [names(line, "Worker one", "lost") for line in master.said] == [True]
    assert_saved_and_cleaned_up(master, result, cleanups)


def test_a_worker_without_a_final_report_makes_the_test_invalid(tmp_path):
    master = FakeMaster(tmp_path, duration="3s", limits={"timeout": "2s"})
    master.workers.sends_final_report = False
    result = master.run()
    assert result.verdict == "invalid" and [names(each, "Worker one", "report") for each in result.reasons] == [True]


def test_a_question_can_add_a_trial_and_end_the_test(tmp_path):
    active_after_settling = []

    class OneTrial(EachStage):
        def after_stage(self, test):
            assert test.run_trial(Trial(seconds=3, scales=[1.0], probe=True)) and test.settle()
            active_after_settling.append(master.server.active_runs())
            return True

    master = FakeMaster(tmp_path, question=OneTrial, **TWO_STAGES)
    result = master.run()
    assert (result.ended_by, [stage.probe for stage in result.stages]) == ("answer found", [False, True])
    assert (result.runs.succeeded, active_after_settling) == (8, [[]])


@pytest.mark.slow
def test_the_phases_do_not_import_locust():
    code = "import sys, kfp_users.master.phases; print('locust' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "False\n"
