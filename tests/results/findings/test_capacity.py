"""A client limit is told from other causes of slow creates by the beat on which they end."""

import random
from itertools import accumulate

import pytest

from kfp_users.results.findings.beat import find_beat
from kfp_users.results.findings.capacity import explain_capacity
from kfp_users.results.judge import Evidence
from kfp_users.results.model import Judgement, OperationResult, RunRecord, StageResult, Timeline
from kfp_users.results.stages import JudgedStage
from kfp_users.results.tally import CallTally
from kfp_users.scenario.model import Load, Rate, Scenario

# Milliseconds of successive creates at 2/s on multi-user KFP 2.17.0 with the default CLIENTQPS.
LIMITED = """61 72 53 49 57 115 68 84 80 162 48 70 72 39 37 124 424 533 833 919 839 904 860 933 819 925 809 917 833 953
827 933 823 921 817 919 821 927 816 919 816 958 820 1154 862 1168 1058 957 1049 967 857 961 856 765 860 757 678 777 666
755"""
# The same on a single-user one with CLIENTQPS=100 and a slow database.
SLOW_DATABASE = """634 654 922 1267 1125 1682 1111 945 774 578 716 669 688 1463 2122 1546 2071 1323 1349 1350 1220 779
409 812 440 528 481 359 400 629 431 717 506 681 762 989 645 519 634 833 400 168 291 583 405 230 258 406 323 245 269 500
332 311 209 355 197 307 264 297"""


def records(dues, ends, **fields):
    fields = {"run_id": "", "name": "", "operation": "start_run", "pipeline": "noop"} | fields
    return [RunRecord(start=due, submit_s=end - due, **fields) for due, end in zip(dues, ends, strict=True)]


def recorded(milliseconds, **fields):
    times = [(index / 2, index / 2 + int(each) / 1000) for index, each in enumerate(milliseconds.split())]
    return records(*zip(*times, strict=True), **fields)


def finding(runs, cpu=(0.05,), slow_alone=False):
    slow = Judgement(subject="start_run", text="p95 < 1s", passed=False)
    evidence = Evidence(calls={"start_run": CallTally(ok=60)}, readings={"apiserver.cpu": list(cpu)})
    operations = {"start_run": OperationResult(scheduled=60, dropped=0, ok=60, failed=0)}
    result = StageResult(scale=1, verdict="failed", start=0, end=30, operations=operations)
    stage = JudgedStage(index=0, result=result, evidence=evidence, judgements=[slow])
    trial = StageResult(scale=1, verdict="failed" if slow_alone else "passed", start=30, end=60, probe=True)
    alone = JudgedStage(index=1, result=trial, evidence=evidence, judgements=[slow] * slow_alone)
    scenario = Scenario(name="s", load=[Load(name="start_run", do="start_run", rate=Rate(2))])
    return explain_capacity(scenario, [stage, alone], Timeline(), [], True, False, runs)


@pytest.mark.parametrize("slow_alone", [False, True])
def test_slow_creates_on_the_beat_point_to_the_client_limit(slow_alone):
    found = finding(recorded(LIMITED), slow_alone=slow_alone)
    assert found.cause == "configured limit" and "beat of 5/s" in found.headline and "CLIENTQPS" in found.advice
    assert any("were a multiple of 200 ms" in line for line in found.evidence)


@pytest.mark.parametrize(
    ("runs", "cpu", "cause"),
    [
        (recorded(SLOW_DATABASE), [0.05], "can't tell"),
        (recorded(LIMITED, stage=1), [0.05], "can't tell"),
        (recorded(LIMITED, operation="burst"), [0.05], "can't tell"),
        (recorded(LIMITED), [0.95], "resources"),
        ([], [0.05], "can't tell"),
    ],
    ids=["a slow database", "another stage", "another operation", "a busy server", "no runs"],
)
def test_other_slow_creates_do_not(runs, cpu, cause):
    assert finding(runs, cpu).cause == cause


def queue(dues, service):
    return list(accumulate(dues, lambda free, due: max(free, due) + service(), initial=0.0))[1:]


def limited(dues, dice):
    """Each create takes the next free beat, after up to two reports."""
    beats = accumulate(dues, lambda free, due: max(free, due // 0.2 + 1) + dice.randint(1, 3), initial=0)
    return [beat * 0.2 + dice.uniform(0.01, 0.04) for beat in beats][1:]


OTHER_CAUSES = {
    "healthy": lambda dues, dice: [due + dice.uniform(0.02, 0.04) for due in dues],
    "slow": lambda dues, dice: [due + dice.gauss(1, 0.07) for due in dues],
    "erratic": lambda dues, dice: [due + dice.expovariate(1) for due in dues],
    "overloaded": lambda dues, dice: queue(dues, lambda: dice.expovariate(1 / 0.6)),
    "a steady queue": lambda dues, dice: queue(dues, lambda: dice.gauss(0.6, 0.005)),
    "a lock": lambda dues, dice: [(due // 5 + 1) * 5 + dice.uniform(0, 0.02) for due in dues],
    "a CPU limit": lambda dues, dice: [(due // 0.1 + dice.randint(1, 6)) * 0.1 + dice.uniform(0, 0.01) for due in dues],
}


def arrivals(rate, poisson, dice):
    return list(accumulate(dice.expovariate(rate) if poisson else 1 / rate for _ in range(int(30 * rate))))


@pytest.mark.parametrize(("rate", "poisson"), [(1.5, False), (2, False), (3, False), (3, True), (8, False)])
def test_the_beat_is_found_whatever_the_arrivals(rate, poisson):
    dice = random.Random(0)
    dues = arrivals(rate, poisson, dice)
    assert find_beat(records(dues, limited(dues, dice)))


@pytest.mark.parametrize("cause", OTHER_CAUSES)
def test_no_other_delay_keeps_the_beat(cause):
    dice = random.Random(0)
    for rate in (0.5, 1, 1.5, 2, 2.5, 3, 5, 8) * 25:
        for poisson in (False, True):
            dues = arrivals(rate, poisson, dice)
            assert find_beat(records(dues, OTHER_CAUSES[cause](dues, dice))) is None, (rate, poisson)
