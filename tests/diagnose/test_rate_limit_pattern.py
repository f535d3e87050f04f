"""A client limit is told from other causes of slow creates by the times at which they end."""

import random
from itertools import accumulate

import pytest

from kfp_users.diagnose.rate_limit_pattern import find_pattern
from kfp_users.results.model import RunRecord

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


def test_real_creates_behind_the_limit_show_it_and_those_behind_a_slow_database_do_not():
    assert find_pattern(recorded(LIMITED), 5)
    assert find_pattern(recorded(SLOW_DATABASE), 5) is None


def queue(dues, service):
    return list(accumulate(dues, lambda free, due: max(free, due) + service(), initial=0.0))[1:]


def limited(dues, dice):
    """Each create takes the next free turn, after up to two reports."""
    turns = accumulate(dues, lambda free, due: max(free, due // 0.2 + 1) + dice.randint(1, 3), initial=0)
    return [turn * 0.2 + dice.uniform(0.01, 0.04) for turn in turns][1:]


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
def test_the_pattern_is_found_whatever_the_arrivals(rate, poisson):
    dice = random.Random(0)
    dues = arrivals(rate, poisson, dice)
    assert find_pattern(records(dues, limited(dues, dice)), 5)


@pytest.mark.parametrize("cause", OTHER_CAUSES)
def test_no_other_delay_leaves_the_pattern(cause):
    dice = random.Random(0)
    for rate in (0.5, 1, 1.5, 2, 2.5, 3, 5, 8) * 25:
        for poisson in (False, True):
            dues = arrivals(rate, poisson, dice)
            assert find_pattern(records(dues, OTHER_CAUSES[cause](dues, dice)), 5) is None, (rate, poisson)
