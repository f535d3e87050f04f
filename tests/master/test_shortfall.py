from types import SimpleNamespace

import pytest

from kfp_users.provision.requirements import why_unanswerable
from kfp_users.questions import Question
from kfp_users.results.model import Finding
from tests.support.fake_master import FakeMaster
from tests.support.tracked import scenario_of


@pytest.mark.parametrize(
    ("finding", "verdict"),
    [
        (dict, "passed"),
        (lambda: {"cause": "can't tell", "figures": {"peak": 9}}, "passed"),
        (lambda: {"cause": "can't tell"}, "invalid"),
        (lambda: 1 / 0, "invalid"),
    ],
    ids=["answered", "no cause", "no answer", "the answer raises"],
)
def test_a_question_needs_its_answer(tmp_path, finding, verdict):
    class Asked(Question):
        def answer(self, result, details):
            return Finding(question="?", headline="So.", **finding())

    master = FakeMaster(tmp_path, question=Asked, find="history", duration="2s")
    assert master.run().verdict == master.saved()["verdict"] == verdict


@pytest.mark.parametrize(
    ("rate", "tasks", "expect", "verdict"),
    [
        ("1/s", [], {}, "passed"),
        ("1/s", ["a task"], {}, "invalid"),
        ("1/s/user", [], {}, "invalid"),
        ("1/s/user", [], {"start_run": "p50 < 1ms"}, "failed"),
    ],
)
def test_users_that_never_started_rule_out_a_pass_if_the_load_rests_on_them(tmp_path, rate, tasks, expect, verdict):
    master = FakeMaster(tmp_path, users=4, spawn_rate=0.1, duration="5s", load={"start_run": rate}, expect=expect)
    master.test.builder.users_as_planned = True
    master.test.prepared.classes = [SimpleNamespace(tasks=tasks, __name__="Mine")]
    result = master.run()
    assert result.verdict == verdict
    assert any("Only 1 of 4 users" in reason for reason in result.reasons) == (verdict != "passed")


@pytest.mark.parametrize("find", ["metrics", "history", "parallelism", "pod-startup"])
def test_a_scenario_without_what_its_question_measures_is_refused(find):
    scenario, _ = scenario_of(find=find, load={"list_runs": "1/s"})
    (why,) = why_unanswerable(scenario, SimpleNamespace(why_no_metric_writes=None))
    assert why.startswith(f"`find: {find}`")
