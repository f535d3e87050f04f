"""Stages whose scale goes linearly from one value to another."""

from math import sqrt

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfp_users.errors import InputError
from kfp_users.provision.estimate import estimate
from kfp_users.scenario.loader import load_scenario
from kfp_users.scenario.model import Load, Rate, Scenario, Stage
from kfp_users.scenario.quantities import rate, spelled_rate
from kfp_users.schedule.arrivals import Arrivals
from kfp_users.schedule.periods import periods_of, with_time_limit
from kfp_users.schedule.timetable import Timetable


def ramping(*stages, **keys):
    return Scenario(name="s", load=[Load(name="a", do="x", rate=Rate(10))], stages=list(stages), **keys)


def arrivals_of(scenario):
    periods = periods_of(scenario, scenario.stages, range(len(scenario.stages)), 0.0)
    arrivals = Arrivals(scenario, "w")
    arrivals.update(Timetable(scenario.load).plan(0, periods, 1, ["w"]))
    return arrivals.take(1e9, 10**9)


def read(tmp_path, text):
    (tmp_path / "s.yaml").write_text(text + "\nload: {list_runs: 120 rpm}")
    return load_scenario(str(tmp_path / "s.yaml"))


def test_the_calls_of_a_ramp_come_when_its_integral_says():
    times = [each.due for each in arrivals_of(ramping(Stage(duration=100, scale=2, ramp_from=0)))]
    assert len(times) == 1000
    assert times[10:] == pytest.approx([sqrt(10 * number) for number in range(10, 1000)], abs=0.02)


@given(st.integers(0, 9), st.integers(0, 9), st.integers(2, 40), st.floats(0, 1.9))
def test_the_plan_counts_what_is_sent_whatever_the_warmup(first, last, seconds, warmup):
    scenario = ramping(Stage(duration=seconds, scale=last, ramp_from=first), warmup=warmup)
    sent = arrivals_of(scenario)
    assert len(sent) == estimate(scenario, scenario.stages).calls["a"] == 5 * seconds * (first + last)
    assert all(each.segment.warmup == (each.due < warmup) for each in sent)


@pytest.mark.parametrize(("limit", "scale"), [(25, 2), (100, 5), (200, 5)])
def test_a_time_limit_never_steepens_a_ramp_or_takes_it_past_its_end(limit, scale):
    scenario = with_time_limit(ramping(Stage(duration=100, scale=5, ramp_from=1)), limit)
    assert scenario.stages == [Stage(duration=limit, scale=scale, ramp_from=1)]


def test_a_ramp_starts_from_the_stage_before_it(tmp_path):
    stages = "stages: [{duration: 1m, scale: 3, ramp: yes}, {duration: 1m, scale: 4}, {duration: 1m, ramp: true}]"
    assert [(each.ramp_from, each.scale) for each in read(tmp_path, stages).stages] == [(0, 3), (None, 4), (4, 1)]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("stages: [{duration: 1m, target: 120}]", "`scale`.*`ramp: true`"),
        ("stages: [{duration: 1m, rmap: true}]", "`rmap`.*`ramp`"),
        ("stages: [{duration: 1m, ramp: true}]\nfind: capacity", "`find`.*`ramp`"),
    ],
)
def test_a_stage_that_cannot_run_names_the_key_to_use(tmp_path, text, named):
    with pytest.raises(InputError, match=f"s.yaml:1: .*{named}"):
        read(tmp_path, text)


@given(st.floats(1e-7, 1e5), st.booleans())
def test_a_spelled_rate_reads_back(per_second, per_user):
    again = rate(spelled_rate(Rate(per_second, per_user)))
    assert (again.per_second, again.per_user) == (pytest.approx(per_second, rel=1e-5), per_user)
