import pytest

from kfp_users.questions.pod_startup import explain_pod_startup
from kfp_users.results.model import Judgement, PodsResult
from kfp_users.results.pods import PodRecord, summarise_pods


def pod(scheduling=0, pull=None, starting=1, reporting=0.5):
    started = scheduling + (pull or 0) + starting
    times = {"scheduled": scheduling, "started": started, "seen_created": 0, "seen_running": started + reporting}
    return PodRecord(name="pod", created=0, pull_s=pull, **times)


def explain(records, passed):
    judgements = [
        Judgement(subject="run", text="failed < 1%", passed=False),
        Judgement(subject="pod_startup", text="p99 < 5s", passed=passed),
    ]
    return explain_pod_startup(summarise_pods(records), judgements)


def test_a_healthy_cluster_gets_no_cause():
    finding = explain([pod()] * 100, passed=True)
    assert finding.headline == "100 pods started in 1.5 s at the median and 1.5 s at p99, within the objective."
    assert (finding.cause, finding.advice) == (None, None)


@pytest.mark.parametrize(
    ("slow", "cause"),
    [
        (pod(scheduling=20), "scheduling"),
        (pod(pull=20), "image pulls"),
        (pod(starting=20), "container start"),
        (pod(reporting=20), "status reporting"),
    ],
)
def test_a_missed_objective_names_what_held_the_slowest_pods(slow, cause):
    finding = explain([pod(starting=2)] * 95 + [slow] * 5, passed=False)
    assert finding.cause == cause
    assert "misses p99 < 5s" in finding.headline


def test_pods_that_never_started_lead_the_finding():
    finding = explain([pod()] * 8 + [PodRecord(name="a", created=0, waiting="ImagePullBackOff")] * 2, passed=False)
    assert (finding.headline, finding.cause) == ("2 of 10 pods never started: ImagePullBackOff.", "never started")


@pytest.mark.parametrize("pods", [None, PodsResult()])
def test_without_pods_it_says_what_access_it_needs(pods):
    finding = explain_pod_startup(pods, [])
    assert "not available" in finding.headline
    assert "--kubeconfig" in finding.advice
    assert finding.figures == {}


def test_pods_that_a_stop_cut_short_are_not_said_never_to_start():
    finding = explain_pod_startup(summarise_pods([pod(), PodRecord(name="a", created=0)]), [], stopped=True)
    assert finding.cause == "can't tell" and "never" not in " ".join([finding.headline, *finding.evidence])


def test_a_few_pods_show_no_p99():
    thin = Judgement(subject="pod_startup", text="p99 < 5s", passed=True, note="only 6 samples; p99 needs 100")
    finding = explain_pod_startup(summarise_pods([pod()] * 6), [thin])
    assert finding.headline == "6 pods started in 1.5 s at the median and 1.5 s at most."


def test_a_miss_in_one_stage_is_given_with_that_stages_figure():
    missed = Judgement(subject="pod_startup", text="p50 < 5s", passed=False, shown="21.5 s", stage=1)
    finding = explain_pod_startup(summarise_pods([pod()] * 95 + [pod(pull=20)] * 5), [missed])
    assert "Stage 2, with 21.5 s, misses p50 < 5s." in finding.headline
