"""Even arrivals are told from random ones, and a few runs are not taken for either."""

import random

import pytest

from kfp_users.record.burstiness import burstiness_of
from kfp_users.record.period import Period

HOUR = Period(0, 3600)


@pytest.mark.parametrize("runs", [8, 12, 20, 79, 80, 300, 2000])
def test_even_and_random_arrivals(runs):
    rng = random.Random(runs)
    assert burstiness_of([int(3600 * number / runs) for number in range(runs)], HOUR).even
    chance = [burstiness_of(sorted(rng.choices(range(3600), k=runs)), HOUR).even for _ in range(50)]
    assert sum(chance) <= 1


def test_even_runs_in_a_part_of_the_window_are_not_even():
    assert burstiness_of(range(0, 600, 50), HOUR).even is False


def test_too_few_runs_say_nothing():
    assert burstiness_of(range(0, 3600, 600), HOUR).even is None
