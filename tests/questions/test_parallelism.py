import heapq
from random import Random

import pytest

from kfp_users.questions.parallelism.answer import explain_parallelism
from kfp_users.questions.parallelism.fanout import Fanout, FanoutRun
from kfp_users.results.model import Judgement, Span
from kfp_users.results.pods import PodRecord
from tests.questions.wording import golden_findings


def run_pods(width, seconds, random, *, rate=100.0, cap=1000, devices=1000, pull=None, node_rate=100.0):
    """A controller makes `rate` pods a second, `cap` at a time. Stamps are cut off to seconds, as Kubernetes' are."""
    slots, free_devices = [0.0] * cap, [0.0] * devices
    created = node_free = 1000 + random.random()
    pods = [PodRecord(name=f"driver-{n}", user_task=False, created=1000, started=1000, finished=2000) for n in range(9)]
    for number in range(width):
        created = max(created + 1 / rate, heapq.heappop(slots))
        scheduled = max(created, heapq.heappop(free_devices))
        node_free = max(scheduled, node_free) + 1 / node_rate
        started = node_free + random.uniform(0.5, 1.5) + (pull * number if pull else 0)
        heapq.heappush(slots, started + seconds + 1)
        heapq.heappush(free_devices, started + seconds + 1)
        times = {"created": created, "scheduled": scheduled, "started": started, "finished": started + seconds}
        pods.append(
            PodRecord(
                name=f"pod-{number}",
                unschedulable="Insufficient nvidia.com/gpu" if scheduled > created else "",
                pull_s=pull and pull * number,
                **{name: int(time) for name, time in times.items()},
            )
        )
    return pods


def explain(source="pods", lengths=(10, 20, 40), width=50, limit=None, seed=0, **faults):
    fanouts = []
    for seconds in lengths:
        pods = run_pods(width, seconds, Random(seed), **faults)
        tasks = [Span(pod.name, pod.created, pod.finished) for pod in pods if pod.user_task]
        run = FanoutRun(tasks, pods if source == "pods" else None)
        fanouts.append(Fanout(f"wide-{seconds}", width, limit, seconds, [run]))
    return explain_parallelism(fanouts)


@pytest.mark.parametrize("source", ["pods", "tasks"])
@pytest.mark.parametrize(
    ("planted", "cause"),
    [
        ({}, None),
        ({"limit": 9, "cap": 9}, None),
        ({"rate": 0.9}, "pod start rate"),
        ({"rate": 2}, "pod start rate"),
        ({"rate": 0.2}, "pod start rate"),
        ({"cap": 9}, "parallelism cap"),
        ({"cap": 1}, "parallelism cap"),
        ({"cap": 9, "limit": 50, "rate": 0.6}, "parallelism cap"),
        ({"devices": 9}, "pods waiting"),
        ({"devices": 9, "rate": 1}, "pods waiting"),
        ({"limit": 9}, "limit ignored"),
        ({"limit": 9, "cap": 10}, "limit ignored"),
        ({"cap": 9, "lengths": [10]}, "can't tell"),
        ({"rate": 0.9, "lengths": [10, 11]}, "can't tell"),
    ],
    ids=str,
)
def test_each_planted_fault_gets_its_cause(source, planted, cause):
    for seed in range(10):
        rows, finding = explain(source, seed=seed, **planted)
        assert finding.cause == cause, finding
        assert {row.source for row in rows} == {source}


def test_nine_pods_by_a_cap_and_by_a_rate_look_alike_at_one_length():
    capped, slow = explain(cap=9), explain(rate=0.9)
    assert [row.peak for row in capped[0]] == [9, 9, 9]
    assert [row.peak for row in slow[0]] == pytest.approx([9, 18, 36], abs=1)
    assert capped[1].figures["cap"] == 9
    assert slow[1].figures["starts_per_second"] == pytest.approx(0.9, rel=0.05)


def test_pods_that_never_start_are_waiting_pods():
    pods = [PodRecord(name="pod", created=0, scheduled=0, waiting="ImagePullBackOff")] * 20
    (row,), finding = explain_parallelism([Fanout("wide", 20, None, 10, [FanoutRun(None, pods)])])
    assert (row.peak, row.starts_per_second, finding.cause) == (0, None, "pods waiting")
    assert "ImagePullBackOff" in finding.headline


def test_the_figures_of_a_row():
    tasks = [Span("a", 0, 10), Span("b", 2, 12), Span("c", 30, 40)]
    (row,), _ = explain_parallelism([Fanout("wide", 3, 2, 10, [FanoutRun(tasks), FanoutRun()])])
    assert (row.runs, row.requested, row.peak, row.mean, row.longest_gap_s) == (1, 2, 2, 0.75, 18)
    assert row.starts_per_second == pytest.approx(2 / 30, abs=0.001)


def test_tasks_beside_the_loop_are_no_proof_that_its_limit_is_ignored():
    tasks = [Span("loop", start, start + 10) for start in (0, 0, 10, 10)] + [Span("beside", 0, 20)]
    assert explain_parallelism([Fanout("train", 4, 2, None, [FanoutRun(tasks)])])[1].cause != "limit ignored"


@pytest.mark.parametrize(
    ("width", "runs"),
    [(20, []), (20, [FanoutRun([], [])]), (20, [FanoutRun([Span("a", 0, 9)])]), (None, [FanoutRun([Span("a", 0, 9)])])],
    ids=["no runs", "no tasks", "runs cut short", "width unknown"],
)
def test_too_little_evidence_is_not_a_cap(width, runs):
    _, finding = explain_parallelism([Fanout(f"wide-{seconds}", width, None, seconds, runs) for seconds in (10, 40)])
    assert finding.cause == "can't tell"


def fanout(name="short", seconds=10, running=4, **run):
    return Fanout(name, 4, None, seconds, [FanoutRun([Span("task", 0, seconds or 10)] * running, **run)])


STARTING = [PodRecord(name="pod", created=0, scheduled=0, waiting="ContainerCreating")] * 4


UNMEASURED = {
    "never ran": Fanout("long", 4, None, 40, []),
    "no tasks": Fanout("long", 4, None, 40, [FanoutRun(ended=False)]),
    "stopped as its pods started": fanout("long", 40, 0, pods=STARTING, ended=False),
    "tasks of unknown length": fanout("own", None),
}


@pytest.mark.parametrize("other", UNMEASURED.values(), ids=UNMEASURED)
def test_a_fan_out_that_was_not_measured_leaves_no_answer(other):
    _, finding = explain_parallelism([fanout(), other])
    assert (finding.cause, finding.figures) == ("can't tell", {})


def test_a_pipeline_without_a_loop_is_not_waited_for():
    assert explain_parallelism([fanout(), Fanout("noop", None, None, None, [])])[1].cause is None


def test_an_unfinished_run_still_tells_what_its_pods_are_stuck_on():
    pods = [PodRecord(name="pod", created=0, scheduled=0, waiting="ImagePullBackOff")] * 4
    assert explain_parallelism([fanout(pods=pods, ended=False)])[1].cause == "pods waiting"


def test_the_wording():
    missed = Judgement(subject="run.short", text="peak_pods >= 4", passed=False, shown="2")
    answers = {str(planted): explain(**planted) for planted in ({"devices": 9}, {"pull": 3}, {"node_rate": 0.5})}
    answers |= {name: explain_parallelism([fanout(), other]) for name, other in UNMEASURED.items()}
    answers["a missed expectation"] = explain_parallelism([fanout()], [missed])
    golden_findings("parallelism", {name: finding for name, (_, finding) in answers.items()})
