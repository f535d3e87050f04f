import pytest

from kfp_users.questions.pod_startup import PodStartup, explain_pod_startup
from kfp_users.results.installation import MissingAccess
from kfp_users.results.model import Judgement, PodsResult
from kfp_users.results.pods import PodRecord, summarise_pods
from tests.questions.wording import golden_findings
from tests.support.results import make_result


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
    assert finding.figures == pytest.approx({"pods": 100, "never_started": 0, "p50_s": 1.5, "p99_s": 1.5})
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


def stuck():
    return explain([pod()] * 8 + [PodRecord(name="a", created=0, waiting="ImagePullBackOff")] * 2, passed=False)


def stopped():
    return explain_pod_startup(summarise_pods([pod(), PodRecord(name="a", created=0)]), [], stopped=True)


def without_pods(pods=None, **fields):
    result = make_result(duration=10, pods=pods, **fields)
    return PodStartup(result.scenario).answer(result, None)


FORBIDDEN = MissingAccess(evidence="pods", why="pods is forbidden", fix="Grant the account `watch` on pods.")


def test_pods_that_never_started_are_the_cause_unless_a_stop_cut_them_short():
    assert (stuck().cause, stuck().figures["never_started"], stopped().cause) == ("never started", 2, "can't tell")


@pytest.mark.parametrize("pods", [None, PodsResult()])
def test_without_pods_it_has_no_figures_and_says_what_access_it_needs(pods):
    finding = without_pods(pods, missing_access=[FORBIDDEN])
    assert (finding.cause, finding.figures, finding.advice) == ("can't tell", {}, FORBIDDEN.fix)


def test_a_stage_without_pods_neither_meets_nor_misses_the_objective():
    unseen = Judgement(subject="pod_startup", text="p99 < 5s", passed=False, shown="no samples", stage=1)
    pods = summarise_pods([pod()] * 100)
    assert explain_pod_startup(pods, [unseen]) == explain_pod_startup(pods, [])


def test_the_wording():
    thin = Judgement(subject="pod_startup", text="p99 < 5s", passed=True, note="only 6 samples; p99 needs 100")
    in_a_stage = Judgement(subject="pod_startup", text="p50 < 5s", passed=False, shown="21.5 s", stage=1)
    some_slow = [pod()] * 95 + [pod(pull=20)] * 5
    findings = {
        "healthy": explain([pod()] * 100, passed=True),
        "too few for a p99": explain_pod_startup(summarise_pods([pod()] * 6), [thin]),
        "missed": explain(some_slow, passed=False),
        "missed in one stage": explain_pod_startup(summarise_pods(some_slow), [in_a_stage]),
        "stuck": stuck(),
        "stopped": stopped(),
        "no pods": without_pods(),
        "no access": without_pods(missing_access=[FORBIDDEN]),
        "no runs": without_pods(rates={"get_run": 1}),
    }
    golden_findings("pod-startup", findings)
