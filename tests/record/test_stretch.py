"""Idle time doesn't thin a rate, and chance makes no burst."""

import random

import pytest
from pytest import approx

from kfp_users.record.period import Period
from kfp_users.record.stretch import Burst, busy_stretch, largest_burst

HOUR, LATER = Period(0, 3600), 100_000


def per_minute(created, run_seconds=30, now=LATER):
    stretch = busy_stretch(created, HOUR, run_seconds, now)
    return 60 * sum(map(stretch.holds, created)) / stretch.seconds


@pytest.mark.parametrize("runs", [2, 3, 5, 9, 11, 30, 50, 56, 60])
def test_one_run_a_minute_is_that_however_few_there_are(runs):
    assert per_minute([60 * number for number in range(runs)]) == approx(1)


def test_stray_runs_dont_thin_a_stretch():
    assert per_minute([5, *range(1500, 2160, 60), 3500]) == approx(1)


def test_a_stretch_that_ended_keeps_no_more_runs_active_than_it_started():
    created = list(range(0, 600, 60))
    assert per_minute(created, run_seconds=1800) * 30 == approx(10)
    assert per_minute(created, run_seconds=1800, now=570) == approx(1)


def test_bursts_are_no_stretch():
    created = sorted([*range(0, 3600, 120), *[700] * 30, *[2500] * 40])
    assert busy_stretch(created, HOUR, 30, LATER) == HOUR
    assert largest_burst(created, HOUR, HOUR) == Burst(40, Period(2500, 2501))


def test_a_sweep_keeps_its_spread():
    created = sorted([*range(0, 3600, 300), *range(1000, 1090, 2)])
    assert largest_burst(created, HOUR, HOUR) == Burst(45, Period(1000, 1089))


@pytest.mark.slow
@pytest.mark.parametrize("runs", [10, 60, 400])
def test_random_arrivals_have_no_burst_and_keep_their_rate(runs):
    rng = random.Random(runs)
    hours = [sorted(rng.choices(range(3600), k=runs)) for _ in range(30)]
    assert not any(largest_burst(created, HOUR, HOUR) for created in hours)
    assert sum(map(per_minute, hours)) / 30 == approx(runs / 60, rel=1.5 / runs)
