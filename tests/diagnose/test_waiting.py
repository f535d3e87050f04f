import pytest

from kfp_users.diagnose.waiting import requeue_seconds, requeue_sentence, waiting_note
from kfp_users.results import figures
from kfp_users.results.installation import Installation, Setting, Workload
from kfp_users.results.measurements import Measurements
from kfp_users.results.model import RunRecord
from kfp_users.results.run_evidence import RunProblem
from tests.support.messages import names
from tests.support.results import make_result

NOOP = {"controller_wait": 16, "drivers": 8, "pod_overhead": 6, "reporting": 1}


def result_of(handovers=(6, 6, 4), requeue=None, **changes):
    parts, measurements, result = NOOP | changes, Measurements(), make_result(duration=2)
    run = RunRecord(run_id="a", name="", operation="", pipeline="p", start=0, outcome="succeeded")
    run.end_to_end_s = sum(parts.values())
    measurements.close_run(run)
    measurements.add_breakdown(run, parts, handovers)
    result.runs, result.installation = figures.runs(measurements, figures.everything), None
    if requeue:
        settings = {"DEFAULT_REQUEUE_TIME": requeue}
        controller = Workload(role="workflow-controller", namespace="a", name="workflow-controller", settings=settings)
        result.installation = Installation(workloads=[controller])
    return result


def test_the_requeue_is_named_with_its_value():
    said = requeue_sentence(result_of(requeue=Setting("10s", default=True)))
    assert names(said, "16 s", "31 s", "DEFAULT_REQUEUE_TIME", "10s", "default", "deployment/workflow-controller")


@pytest.mark.parametrize("setting", [None, Setting(None)])
def test_a_value_that_could_not_be_read_is_said_to_be_assumed(setting):
    assert names(requeue_sentence(result_of(requeue=setting)), "assumes", "10 s")


def test_only_up_to_its_value_of_each_wait_is_the_requeue():
    result = result_of([1, 60, 30], Setting("2s"), controller_wait=200)
    assert requeue_seconds(result) == pytest.approx(5, abs=0.5)


def test_a_small_share_and_a_result_without_parts_get_no_sentence():
    assert requeue_sentence(result_of(user_code=600)) is None
    result = result_of()
    result.runs = figures.runs(Measurements(), figures.everything)
    assert (requeue_sentence(result), waiting_note(result)) == (None, None)


def test_waiting_that_dwarfs_the_work_is_named_with_its_reason():
    result = result_of(scheduling=300)
    result.run_problems = [RunProblem(effect="delayed", state="Unschedulable", message="1 Insufficient cpu.")]
    assert names(waiting_note(result), "5m1s", "14 s", "5m", "Unschedulable", "1 Insufficient cpu")


def test_the_requeue_alone_or_a_wait_beside_long_work_gets_no_note():
    assert waiting_note(result_of([9] * 20, controller_wait=180)) is None
    assert waiting_note(result_of(scheduling=300, user_code=600)) is None
