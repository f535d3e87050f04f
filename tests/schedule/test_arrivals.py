from collections import Counter
from itertools import pairwise
from math import inf
from statistics import fmean, pvariance

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfp_users.errors import InputError
from kfp_users.scenario.model import Load, Preload, Rate, Scenario, Stage
from kfp_users.schedule.arrivals import Arrivals
from kfp_users.schedule.in_flight import InFlight
from kfp_users.schedule.mix import choose
from kfp_users.schedule.periods import Burst, groups_of, periods_of, stages_of, with_time_limit
from kfp_users.schedule.timetable import Timetable


def scenario(*rates, per_user=False, bursts=(), **keys):
    load = [Load(name=f"op{n}", do="x", rate=Rate(rate, per_user)) for n, rate in enumerate(rates)]
    load += [Load(name=f"burst{n}", do="x", count=count, at=at) for n, (at, count) in enumerate(bursts)]
    return Scenario(name="s", load=load, **keys)


def test_an_idle_line_gets_no_calls_and_makes_none_up_later():
    load = scenario(2, 2, bursts=[(1, 5)], duration=10)
    periods, timetable = periods_of(load, stages_of(load), range(1), 0.0), Timetable(load.load)
    arrivals = Arrivals(load, "a")
    arrivals.update(timetable.plan(0, periods, 1, ["a"], idle={1, 2}))
    arrivals.update(timetable.plan(6, periods, 1, ["a"]))
    assert Counter(each.line for each in arrivals.take(10, 100)) == {0: 20, 1: 8}


def play(scenario, changes, lead=0.2, most=10**9):
    """Who sends what when, if at each (time, users, workers) the master plans anew."""
    stages = stages_of(scenario)
    periods, timetable = periods_of(scenario, stages, range(len(stages)), 0.0), Timetable(scenario.load)
    workers, sent = {}, []

    def advance(now):
        for name, arrivals in workers.items():
            while arrivals.next_due <= now:
                sent.extend((each.due, each.line, each.number, name) for each in arrivals.take(now, most))
            arrivals.take(now, most)

    for at, users, count in changes:
        advance(at)
        names = [f"w{n}" for n in range(count)]
        segments = timetable.plan(at + lead if at else 0.0, periods, users, names)
        for name in names:
            workers.setdefault(name, Arrivals(scenario, name))
        for arrivals in workers.values():
            arrivals.update(segments)
    advance(periods[-1].end + 1)
    return sorted(sent)


rates = st.lists(st.floats(1 / 60, 40), min_size=1, max_size=3)
stages = st.lists(
    st.builds(Stage, duration=st.integers(1, 8), scale=st.sampled_from([0, 0.5, 1, 3])), min_size=1, max_size=3
)
changes = st.lists(st.tuples(st.floats(0.01, 20), st.integers(1, 8)), max_size=6).map(sorted)


@given(rates, stages, st.sampled_from(["even", "poisson"]), changes, st.integers(1, 8), st.sampled_from([1, 10**9]))
def test_workers_coming_and_going_never_add_lose_or_move_an_arrival(rates, stages, arrivals, changes, first, most):
    mix = scenario(*rates, stages=stages, arrivals=arrivals, bursts=[(0.5, 5)])
    alone = play(mix, [(0, 1, 1)])
    shared = play(mix, [(0, 1, first), *((at, 1, count) for at, count in changes)], most=most)
    assert sorted(each[1:3] for each in shared) == sorted(each[1:3] for each in alone)
    assert [each[0] for each in shared] == pytest.approx([each[0] for each in alone])


@given(rates, stages, st.integers(1, 8))
def test_even_arrivals_are_within_one_call_of_the_rate(rates, stages, workers):
    counts = Counter(line for _, line, _, _ in play(scenario(*rates, stages=stages), [(0, 1, workers)]))
    for line, rate in enumerate(rates):
        assert abs(counts[line] - rate * sum(stage.duration * stage.scale for stage in stages)) <= 1


@pytest.mark.parametrize(
    ("rate", "seconds", "calls"), [(100, 12, 1200), (10 / 60, 300, 50), (1 / 60, 10, 1), (0.1, 30, 3)]
)
def test_a_whole_number_of_intervals_gives_exactly_that_many(rate, seconds, calls):
    assert Counter(each[1] for each in play(scenario(rate, rate, duration=seconds), [(0, 1, 3)])) == {
        0: calls,
        1: calls,
    }


def test_a_per_user_rate_follows_the_user_count_and_a_total_does_not():
    ramp = [(0, 10, 2), (9.8, 30, 2)]
    assert len(play(scenario(0.5, per_user=True, duration=20), ramp)) == 0.5 * (10 * 10 + 30 * 10)
    assert len(play(scenario(0.5, duration=20), ramp)) == 10


def test_poisson_counts_have_the_mean_and_the_variance_of_the_rate_and_follow_the_seed():
    one, same, other = (
        play(scenario(20, duration=1000, arrivals="poisson", seed=seed), [(0, 1, 1)]) for seed in (1, 1, 2)
    )
    per_second = Counter(int(due) for due, *_ in one).values()
    assert fmean(per_second) == pytest.approx(20, rel=0.03) and pvariance(per_second) == pytest.approx(20, rel=0.15)
    assert one == same != other


def test_a_plan_that_comes_late_loses_no_burst():
    mix = scenario(bursts=[(0, 4)])
    arrivals = Arrivals(mix, "w")
    arrivals.take(5.0, 100)
    arrivals.update(Timetable(mix.load).plan(0, periods_of(mix, stages_of(mix), range(1), 0), 1, ["w"]))
    assert (len(arrivals.take(5.0, 100)), arrivals.next_due) == (4, inf)


@pytest.mark.parametrize("calls", [7, 1000])
def test_a_burst_is_spread_evenly_and_sent_once_through_changes_of_plan(calls):
    load = [Load(name="burst", do="x", count=calls, at=1, over=4)]
    mix = Scenario(name="s", load=load, duration=10)
    periods, timetable = periods_of(mix, stages_of(mix), range(1), 0.0), Timetable(load)
    workers, sent = [Arrivals(mix, name) for name in "ab"], []
    for now in (0, 2, 3.5):
        segments = timetable.plan(now, periods, 1, ["a", "b"])
        for arrivals in workers:
            arrivals.update(segments)
            sent += arrivals.take(10 if now == 3.5 else now + 1.2, 10**6)
    assert sorted(each.number for each in sent) == list(range(calls))
    assert all(each.due == pytest.approx(1 + 4 * each.number / calls, abs=0.021) for each in sent)


def test_a_search_s_random_arrivals_keep_to_their_rate():
    mix = scenario(1, arrivals="poisson", find="capacity", duration=80)
    arrivals = Arrivals(mix, "w")
    arrivals.update(Timetable(mix.load).plan(0, periods_of(mix, stages_of(mix), range(1), 0), 1, ["w"]))
    times = [each.due for each in arrivals.take(80, 1000)]
    assert set(Counter(int(each // 8) for each in times).values()) == {8}
    assert pvariance([later - earlier for earlier, later in pairwise(times)]) > 0.5


def test_a_pause_for_preload_moves_neither_bursts_nor_the_warm_up_out_of_their_stage():
    mix = scenario(1, bursts=[(12, 1)], warmup=11, stages=[Stage(duration=10), Stage(duration=5, preload=Preload())])
    assert groups_of(mix.stages, one_by_one=False) == [range(1), range(1, 2)]
    warm, measured = periods_of(mix, mix.stages, range(1, 2), 100)
    assert (warm.start, warm.end, warm.warmup, measured.end, measured.bursts) == (
        100,
        101,
        True,
        105,
        [Burst(1, 102, 1)],
    )


@pytest.mark.parametrize(("limit", "lengths"), [(4, [4]), (10, [10]), (12, [10, 2]), (60, [10, 50])])
def test_a_time_limit_cuts_the_stages_or_lengthens_the_last(limit, lengths):
    limited = with_time_limit(scenario(1, stages=[Stage(duration=10), Stage(duration=5)]), limit)
    assert [stage.duration for stage in limited.stages] == lengths
    with pytest.raises(InputError, match="warm-up"):
        with_time_limit(scenario(1, warmup=limit), limit)


@given(st.integers(3, 40), st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=200))
def test_calls_in_flight_stay_within_the_limit_and_an_idle_line_always_has_a_place(limit, steps):
    in_flight, counts = InFlight(3), [0, 0, 0]
    in_flight.resize(limit, 0, 1)
    for line, leaves in steps:
        if leaves and counts[line]:
            in_flight.leave(line)
            counts[line] -= 1
        else:
            counts[line] += in_flight.enter(line)
            assert counts[line] > 0 and sum(counts) <= limit


@pytest.mark.parametrize("calls", [10, 20, 100, 1000])
def test_a_mix_keeps_close_to_its_weights(calls):
    assert abs([choose({"hello": 9, "train": 1}, number) for number in range(calls)].count("train") - calls / 10) <= 1
