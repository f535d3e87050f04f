"""Steps fill one run after another, and the master is asked for no more runs than they need."""

import gevent
import msgspec
import pytest

from kfp_users.api.steps import StepRun
from kfp_users.messages import TakeStepRun
from kfp_users.worker.step_places import StepPlaces


class Runs(list):
    """The master's side: it has the questions, and answers each with a new run."""

    def __call__(self, question):
        self.append(question)
        run = StepRun(str(len(self)), question.pipeline, "parent")
        gevent.sleep(0)
        return msgspec.json.encode(run).decode()


def test_a_run_takes_its_number_of_steps():
    places = StepPlaces(Runs())
    assert [places.take("", "noop", 2).id for _ in range(5)] == list("11223")


def test_steps_that_come_at_once_share_a_run():
    places = StepPlaces(asked := Runs())
    steps = [gevent.spawn(places.take, "", "noop", 3) for _ in range(6)]
    assert sorted(step.get(timeout=30).id for step in steps) == list("111222") and len(asked) == 2


def test_namespaces_and_pipelines_have_their_own_runs():
    places = StepPlaces(asked := Runs())
    kinds = [("a", "noop"), ("b", "noop"), ("a", "chain")]
    assert [places.take(*kind, 2).id for kind in kinds * 2] == list("123123")
    assert asked == [TakeStepRun(*kind) for kind in kinds]


@pytest.mark.parametrize("refusal", [None, False])
def test_without_a_run_there_is_no_place_and_the_next_step_asks_again(refusal):
    answers = iter([refusal, msgspec.json.encode(run := StepRun("r", "noop", "parent")).decode()])
    places = StepPlaces(lambda question: next(answers))
    assert [places.take("", "noop", 5) for _ in range(2)] == [None, run]
