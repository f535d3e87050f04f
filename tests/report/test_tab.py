"""The KFP tab's rows."""

import io

import pytest
from msgspec.structs import replace

from kfp_users.report import live, progress, tab
from kfp_users.report.live import Status
from kfp_users.report.progress import Progress
from kfp_users.results.model import Judgement, Slice, Step
from kfp_users.scenario.model import Expectation, Rate, Stage
from tests.support.results import full_result, make_result


def shown(result, phase="load", users=10):
    status = Status(stages=len(result.stages), length=60, phase=phase, users=users)
    return {row["what"]: row for row in tab.rows(Progress(status=status, result=result))}


def rates(result, **status):
    row = shown(result, **status)["a"]
    return row["target"], row["measured"]


def under_way(seconds):
    """At 2/s, and from second 20 on at 8/s."""
    result = make_result(rates={"a": 2}, duration=40, scales=(1, 4), complete=False)
    del result.timeline.steps[seconds:]
    return result


@pytest.mark.parametrize(("seconds", "measured"), [(21, ""), (23, "8/s"), (27, "8/s"), (40, "8/s")])
def test_an_earlier_stage_does_not_lower_the_achieved_rate(seconds, measured):
    assert rates(under_way(seconds)) == ("8/s", measured)


def test_fewer_users_before_an_edit_do_not_lower_it_either():
    result = under_way(27)
    del result.stages[1:]
    result.scenario = replace(result.scenario, load=[replace(result.scenario.load[0], rate=Rate(0.2, per_user=True))])
    for step in result.timeline.steps[19:]:
        step.users = 40
    assert rates(result, users=40) == ("8/s", "8/s")


def test_a_server_that_falls_behind_shows_in_the_targets_unit():
    result = under_way(31)
    result.timeline.steps += [Step(users=10) for _ in range(11)]
    assert rates(result) == ("8/s", "0.8/s")


def test_a_trial_shows_the_rate_that_it_tries_however_few_calls_were_due():
    result = under_way(27)
    result.stages[-1].operations["a"].target_rate = 7.3
    assert rates(result, phase="trial") == ("8/s", "8/s")


def test_between_stages_the_rates_are_the_latest_stages():
    assert rates(under_way(40), phase="settling") == ("8/s", "8/s")


def test_expectations_name_their_stage_and_stay_during_a_probe():
    result = replace(full_result(), complete=False)
    result.stages.append(replace(result.stages[0], probe=True))
    assert shown(result, "trying it alone")["Expect list_runs"]["detail"] == "failed in stage 4"


@pytest.mark.parametrize(
    ("text", "measured", "state"),
    [("unfinished == 0", 5, "waiting"), ("p95 < 2m", None, "waiting"), ("failed < 1%", 0.2, "failed")],
)
def test_runs_that_are_still_going_miss_no_expectation(text, measured, state):
    result = under_way(40)
    result.expectations = [Judgement(subject="run", text=text, passed=False, measured=measured, samples=9)]
    assert shown(result)["Expect run"]["detail"] == state
    assert shown(replace(result, complete=True))["Expect run"]["detail"] == "failed"


def test_a_ramp_is_held_against_the_calls_that_were_due_in_the_same_seconds():
    result = under_way(27)
    result.scenario = replace(result.scenario, stages=[Stage(duration=20), Stage(duration=20, scale=9, ramp_from=1)])
    result.stages[-1].scale = 5
    assert rates(result) == ("8/s", "8/s")


@pytest.mark.parametrize(("limit", "state"), [(0.5, "overdue"), (30, "passed")])
def test_calls_without_a_reply_keep_a_latency_from_passing(limit, state):
    result = under_way(30)
    result.timeline.steps += [Step({"a": Slice(scheduled=8)}) for _ in range(7)]
    wanted = Expectation(subject="a", metric="p95", comparison="<", value=limit, unit="seconds", text="p95 < x")
    result.scenario = replace(result.scenario, expect=[wanted])
    result.expectations = [Judgement(subject="a", text=wanted.text, passed=True)]
    assert progress.waiting(result) == (56, 5)
    assert [each for _, each in progress.expectations(result)] == [state]


def test_the_terminal_shows_a_trials_own_figures(monkeypatch):
    result, out = under_way(27), io.StringIO()
    result.stages[-1].trial = True
    monkeypatch.setattr(live, "_LINE_SECONDS", 0)
    display = live.Display(out, progress=True)
    for _ in range(2):
        display.show(live.Status(stages=1, length=60, phase="trial"), result)
    assert f"calls {result.stages[-1].operations['a'].ok} ok" in out.getvalue().splitlines()[1]
