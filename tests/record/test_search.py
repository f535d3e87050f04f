"""Counting runs and finding the busiest window, against lists of times."""

import random
from bisect import bisect_left
from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from kfp_users.api.objects import Page
from kfp_users.record.busiest import busier_windows, time_of_run
from kfp_users.record.counting import Created, RunCounter
from kfp_users.record.lists import Scope
from kfp_users.record.period import Period
from tests.record.sites import DAY, HOUR, START


class Stored:
    def __init__(self, times):
        self.times = sorted(times)
        self.requests = self.rows = self.largest = 0

    def within(self, period):
        return bisect_left(self.times, period.end) - bisect_left(self.times, period.start)

    def first_page(self, scope, period, size):
        self.largest = max(self.largest, self.within(period) if period else 0)
        period = period or Period(0, 2 * START)
        first = bisect_left(self.times, period.start)
        times = self.times[first : first + min(size, self.within(period))]
        self.requests += 1
        self.rows += len(times)
        return Page([Created(datetime.fromtimestamp(time, UTC).isoformat()) for time in times], self.within(period))

    def counter(self, now):
        return RunCounter(Scope(), now, self.first_page)


offsets = st.lists(st.integers(0, 999), max_size=80)


@given(offsets, st.lists(st.integers(-5, 1005), max_size=30))
def test_counts_are_exact_in_any_order_of_questions(created, asked):
    stored = Stored(START + each for each in created)
    counter = stored.counter(START + 1000)
    assert [counter.before(START + each) for each in asked] == [
        stored.within(Period(0, START + each)) for each in asked
    ]


def test_runs_that_are_deleted_meanwhile_never_make_a_count_negative():
    stored = Stored(range(START, START + 100))
    counter = stored.counter(START + 100)
    counter.before(START + 50)
    del stored.times[::2]
    counts = [counter.before(START + each) for each in range(0, 101, 5)]
    assert counts == sorted(counts) and counts[-1] == 100


@given(offsets.filter(bool), st.integers(1, 1200))
def test_no_window_that_starts_at_a_half_length_is_busier(created, length):
    stored, period = Stored(START + each for each in created), Period(START, START + 1000)
    *_, best = busier_windows(stored.counter(period.end).before, period, length)
    assert period.start <= best.period.start and best.period.end <= period.end
    assert (best.period.seconds, best.runs) == (min(length, 1000), stored.within(best.period))
    starts = range(period.start, period.end, max(1, best.period.seconds // 2))
    assert best.runs >= max(stored.within(Period(start, start + length)) for start in starts)


@given(offsets.filter(bool), st.data())
def test_the_time_of_any_run(created, data):
    stored, number = Stored(START + each for each in created), data.draw(st.integers(1, len(created)))
    period = Period(START, START + 1000)
    assert time_of_run(stored.counter(period.end).before, number, period) == stored.times[number - 1]


def test_100000_runs_are_searched_without_being_read():
    rng, month = random.Random(0), Period(START, START + 30 * DAY)
    peak = START + 17 * DAY + 4321
    stored = Stored(
        [*(rng.randrange(*month) for _ in range(99_800)), *(peak + rng.randrange(HOUR) for _ in range(200))]
    )
    *_, best = busier_windows(stored.counter(month.end).before, month, HOUR)
    assert abs(best.period.start - peak) < 180
    assert stored.requests < 1500 and stored.rows < 2000
    # MySQL reads every stored run to count more.
    assert stored.largest < 10_000


def test_a_long_history_is_counted_exactly_in_parts():
    rng = random.Random(0)
    stored = Stored(START - int(rng.expovariate(1 / (60 * DAY))) - 1 for _ in range(40_000))
    counter = stored.counter(START)
    for days in (30, 400, 3, 90, 1000):
        period = Period(START - days * DAY, START)
        assert counter.within(period) == stored.within(period)
    assert stored.largest < 4000 and stored.requests < 70


def test_a_quiet_weekend_does_not_make_the_next_part_large():
    stored = Stored(
        START + day * DAY + place * 20 for day in range(28) for place in range(4000 if day % 7 < 5 else 100)
    )
    assert stored.counter(START + 28 * DAY).within(Period(START, START + 28 * DAY)) == len(stored.times)
    assert stored.largest < len(stored.times) / 10


def test_runs_that_come_during_the_count_belong_to_no_period():
    counter = Stored(range(START, START + 103)).counter(START + 100)
    assert [counter.within(Period(START + first, START + 100)) for first in (-50, 0, 95)] == [100, 100, 5]
