"""A test doesn't pass on what it could not see."""

import pytest

from kfp_users.api.failures import CallFailed
from kfp_users.questions import Question
from kfp_users.schedule.periods import Trial
from tests.support.fake_master import FakeMaster
from tests.support.messages import names


def failing_lists(master, phases):
    def fail():
        if master.phase in phases:
            raise CallFailed("http 500", "on purpose", 500)

    master.server.before["list_runs"] = fail


@pytest.mark.parametrize("checks", [True, False])
def test_runs_that_were_never_polled_make_the_test_invalid(tmp_path, checks):
    master = FakeMaster(tmp_path, duration="3s", drain="4s", checks=checks, expect={"run": "lost == 0"})
    failing_lists(master, ("load", "drain", "checks"))
    result = master.run()
    assert result.verdict == "invalid" and "http 500: on purpose" in result.reasons[0]
    assert [(each.status, each.checked) for each in result.checks] == [("not available", 0)] * checks


def test_a_last_count_that_fails_makes_the_test_invalid(tmp_path):
    master = FakeMaster(tmp_path, duration="3s")
    failing_lists(master, ("checks",))
    result = master.run()
    assert result.verdict == "invalid" and [names(each, "counted", "http 500") for each in result.reasons] == [True]


def test_polls_that_recover_leave_a_note_and_a_pass(tmp_path):
    master = FakeMaster(tmp_path, duration="3s")
    failing_lists(master, ("load",))
    result = master.run()
    assert result.verdict == "passed" and any(names(note, "Polling", "http 500") for note in result.notes)


def test_a_clone_does_not_hide_a_run_that_vanished_after_its_end(tmp_path):
    master = FakeMaster(tmp_path, duration="10s")
    master.server.run_seconds = (1, 1)

    def replace():
        run = master.server.objects.pop(master.server.all("run")[0].id)
        master.server.add_run(f"Clone of {run.name}", experiment=run.parent)

    master.during("load", replace, after=8)
    assert names(master.run().reasons[0], 9, "10 runs")


def test_an_expectation_that_no_trial_sampled_fails(tmp_path):
    class OneTrial(Question):
        chooses_stages = True

        def run(self, test):
            assert test.run_trial(Trial(seconds=3, scales=[1.0, 0.0])) and test.settle()
            return "answer found"

    load = {"start_run": "1/s", "list_pipelines": "1/min"}
    master = FakeMaster(tmp_path, question=OneTrial, load=load, expect={"list_pipelines": "p95 < 1s"})
    missed = [(each.subject, each.text, each.shown) for each in master.run().expectations if not each.passed]
    assert missed == [("list_pipelines", "p95 < 1s", "no samples")]
