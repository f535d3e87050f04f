"""The whole search on a virtual clock, against servers with a known ceiling."""

import re
from itertools import count

import pytest
from msgspec import structs

from kfp_users.api.failures import AUTH, CallFailed
from kfp_users.master import result_builder
from kfp_users.questions import question_of
from kfp_users.questions.capacity.figure import found_capacity
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import Trait
from tests.diagnose.test_room import TRUE, installed
from tests.support import ceilings, fake_master
from tests.support.fake_master import FakeMaster
from tests.support.messages import names
from tests.support.tracked import scenario_of

pytestmark = pytest.mark.slow

SCENARIO = {
    "find": "capacity",
    "duration": "30m",
    "load": {"start_run": "15/min"},
    "limits": {"active_runs": 200},
    "expect": {"start_run": "p95 < 1s"},
}


@pytest.fixture(autouse=True)
def no_page(monkeypatch):
    monkeypatch.setattr(result_builder, "report_page", lambda result: b"report")


def master_of(folder, slots, seconds=30, installation=None, not_before=0.0, **changes):
    """Its server runs `slots` runs at a time."""
    master = FakeMaster(folder, question=question_of, **SCENARIO | changes)
    ceilings.with_slots(master.server, slots, seconds if callable(seconds) else lambda run: seconds, not_before)
    if installation:
        observers = master.test.builder.observers
        add_to = observers.add_to
        observers.add_to = lambda result: (add_to(result), setattr(result, "installation", installation))
    return master


def search(*args, **kwargs):
    return master_of(*args, **kwargs).run()


def per_minute(result):
    figures = result.findings[0].figures
    return tuple(60 * figures[name] if name in figures else None for name in ("sustained_rate", "failing_rate"))


def assert_holds(result, ceiling):
    lower, upper = per_minute(result)
    assert lower <= 1.02 * ceiling and ceiling <= upper <= 1.15 * lower
    assert (result.verdict, result.ended_by) == ("passed", "answer found")


def edit_scenario(monkeypatch, edit):
    def edited(**keys):
        scenario, packages = scenario_of(**keys)
        return edit(scenario), packages

    monkeypatch.setattr(fake_master, "scenario_of", edited)


@pytest.mark.parametrize("slots", [1, 5, 11, 36])
def test_it_confirms_the_capacity_with_a_bounded_queue(tmp_path, slots):
    master = master_of(tmp_path, slots)
    result = master.run()
    assert_holds(result, 2 * slots)
    assert master.server.peak_active_runs <= 3 * slots + 6 and master.server.objects == {}
    kinds = ["single" if each.probe else "rising" if each.rising else each.verdict for each in result.stages]
    assert kinds == ["single", "rising", "passed", "rising", "single"]
    assert result.findings[0].headline.startswith(f"Capacity: {found_capacity(result).range} (")
    assert master.said[-1].endswith("to be confirmed.") and " So far: " in master.said[-2]


@pytest.mark.parametrize("stray", [3, 40, 100, 150])
def test_one_stray_error_changes_nothing(tmp_path, stray):
    master, numbers = master_of(tmp_path, 12), count()
    ceilings.with_failures(master.server, "create_run", lambda: next(numbers) == stray)
    assert_holds(master.run(), 24)


def test_it_waits_for_a_server_that_is_slow_to_recover(tmp_path):
    master = master_of(tmp_path, 1000, 2, load={"start_run": "4/s"}, duration="20m", search={"max_runs": 10_000})
    ceilings.with_slow_recovery(master.server, ceilings.creates_exceed(master.server, 7.5, 4), 45)
    assert_holds(master.run(), 7.4 * 60)


def test_a_server_that_ends_fewer_runs_behind_a_queue_is_not_limited_to_that(tmp_path):
    master = FakeMaster(tmp_path, question=question_of, **SCENARIO | {"duration": "50m"})
    server = master.server
    ceilings.with_shared_cpu(server, 100, lambda run: 30, lambda active: 1.0 if active <= 12 else 8 / active)
    ceilings.with_slow_recovery(server, lambda: len(server.active_runs()) > 12, 1)
    lower, upper = per_minute(master.run())
    assert 20 < lower <= 24.5 and 23 < upper <= 1.15 * lower


def test_a_server_that_never_recovers_fails(tmp_path):
    master = master_of(tmp_path, 5)
    ceilings.with_slow_recovery(master.server, lambda: len(master.server.active_runs()) > 8, 1e6)
    result = master.run()
    assert result.verdict == "failed" and result.reasons[0].startswith("KFP had not recovered")
    assert per_minute(result)[1] is None


def test_a_lost_login_is_no_limit(tmp_path):
    master = master_of(tmp_path, 1000)
    for method in ("create_run", "list_runs", "get_run"):
        expired = CallFailed(AUTH, "HTTP 401: Jwt is expired", 401)
        ceilings.with_failures(master.server, method, lambda: master.test.builder.now() > 100, expired)
    result = master.run()
    assert result.verdict == "invalid" and per_minute(result) == (None, None)
    assert "cut short" in result.findings[0].advice and [each.component for each in result.causes] == ["gateway"]


def test_a_trial_that_is_stopped_has_not_passed(tmp_path):
    master = master_of(tmp_path, 1000, search={"max_scale": 1})
    master.during("trial", master.test.press_stop, after=50)
    result = master.run()
    assert result.verdict == result.stages[-1].verdict == "invalid" and per_minute(result) == (None, None)
    assert result.ended_by == "stopped" and names(result.findings[0].advice, "again")


def test_a_run_is_timed_only_once_kfp_advances_runs(tmp_path):
    master = master_of(tmp_path, 6, not_before=58)
    assert_holds(master.run(), 12)
    assert names(master.said[0], "another") and re.search(r"\b30\b", master.said[1])


@pytest.mark.parametrize("installation", [None, installed(parallelism="6")], ids=["limit unknown", "limit known"])
def test_with_little_time_it_still_gives_a_number(tmp_path, installation):
    result = search(tmp_path, 6, 32, installation, duration="6m")
    assert 9 < per_minute(result)[0] <= 11.25 and result.stages[-1].end < 360
    assert (result.verdict, result.ended_by) == ("passed", "time limit") and "(now 6m)" in result.findings[0].advice
    assert any("parallelism" in line for line in result.findings[0].evidence) == bool(installation)


def test_a_budget_too_short_for_any_trial_can_t_tell(tmp_path):
    result = search(tmp_path, 5, duration="1m")
    assert result.verdict == "invalid" and per_minute(result) == (None, None)


@pytest.mark.parametrize("weights", [(1, 1, 1), (6, 3, 1), (1, 0.01, 1)])
def test_a_mix_of_short_and_long_pipelines_is_no_queue(tmp_path, weights):
    lengths = {"noop": 10, "sleep": 25, "chain": 45}
    mix = dict(zip(lengths, weights, strict=True))
    load = {"start_run": {"rate": "5/min", "pipeline": mix}}
    master = master_of(tmp_path, 8, lambda run: lengths[master.workers.pipelines[run.name]], load=load, duration="50m")
    assert_holds(master.run(), 8 * 60 * sum(weights) / sum(lengths[name] * weight for name, weight in mix.items()))


@pytest.mark.parametrize(("slow", "verdict"), [({5}, "passed"), ({5, 7}, "failed")])
def test_among_a_few_calls_one_slow_one_is_reported_and_two_fail(tmp_path, slow, verdict):
    master, numbers = (
        master_of(tmp_path, 100, duration="10m", search={"max_scale": 1}, load={"start_run": "8/min"}),
        count(),
    )

    def delay():
        if len(master.test.prepared.measurements.stages) == 3 and next(numbers) in slow:
            master.clock.sleep(2)

    ceilings.before(master.server, "create_run", delay)
    trial = master.run().stages[2]
    assert trial.verdict == verdict and bool(trial.not_judged) == (verdict == "passed")


def as_custom(scenario):
    return structs.replace(scenario, load=[structs.replace(each, do="mine") for each in scenario.load])


def test_runs_that_only_a_custom_operation_starts_are_searched_too(tmp_path, monkeypatch):
    edit_scenario(monkeypatch, as_custom)
    assert_holds(search(tmp_path, 8, 10), 48)


@pytest.mark.parametrize("custom", [False, True])
@pytest.mark.parametrize("most", [10, 120])
def test_it_starts_no_more_runs_than_plan_says(tmp_path, monkeypatch, custom, most):
    edit_scenario(monkeypatch, as_custom if custom else lambda scenario: scenario)
    result = search(tmp_path, 100, 10, search={"max_runs": most})
    assert most / 3 < result.runs.accepted <= most and f"search.max_runs (now {most})" in result.findings[0].advice


def test_our_own_limit_on_active_runs_is_not_the_capacity(tmp_path):
    result = search(tmp_path, 1000, limits={"active_runs": 20})
    assert result.verdict == "passed" and per_minute(result)[1] is None
    assert "limits.active_runs (now 20)" in result.findings[0].advice


@pytest.mark.parametrize("seconds", [30, 1e6], ids=["too slow", "never ends"])
def test_runs_that_miss_the_objective_even_alone_give_no_figure(tmp_path, seconds):
    result = search(tmp_path, 50, seconds, drain="2m", expect={"run": "p95 < 10s"})
    assert result.verdict == "failed" and "start_run fails even alone" in result.findings[0].headline
    assert per_minute(result) == (None, None) and len(result.stages) <= 3


def test_a_server_that_fails_every_run_has_no_capacity(tmp_path):
    master = master_of(tmp_path, 50)
    ceilings.with_failing_runs(master.server, lambda: True)
    result = master.run()
    assert result.verdict == "failed" and per_minute(result) == (None, None)


@pytest.mark.parametrize(
    ("expect", "verdict"),
    [
        ({"capacity": ">= 10/min"}, "passed"),
        ({"capacity": ">= 30/min"}, "failed"),
        ({"capacity": ">= 20.5/min"}, "invalid"),
        ({"headroom": ">= 1.2"}, "passed"),
        ({"headroom": ">= 3"}, "failed"),
    ],
)
def test_an_expectation_on_the_answer_gates_the_search(tmp_path, expect, verdict):
    result = search(tmp_path, 10, expect=expect)
    assert result.verdict == verdict
    assert all(reason.startswith(f"{next(iter(expect))}: expected >= ") for reason in result.reasons)


def search_site(folder, monkeypatch, installation, slots):
    """One run of 304 s a minute, which `record` has shortened to 150 s."""

    def recorded(scenario):
        pipelines = {"sleep": structs.replace(scenario.pipelines["sleep"], recorded=TRUE)}
        return structs.replace(scenario, pipelines=pipelines)

    edit_scenario(monkeypatch, recorded)
    pipelines = {"sleep": {"source": "sleep", "params": {"seconds": 120}}}
    load = {"start_run": {"rate": "1/min", "pipeline": "sleep"}}
    site = {"recorded": {"period": "an hour"}, "pipelines": pipelines, "load": load, "duration": "40m"}
    result = search(folder, slots, 150, installation, **site)
    return result, result.findings[0]


@pytest.mark.parametrize(("slots", "verdict"), [(6, "passed"), (4, "failed")])
def test_headroom_is_what_the_limits_allow_for_the_true_runs(tmp_path, monkeypatch, slots, verdict):
    result, finding = search_site(tmp_path, monkeypatch, installed(parallelism=str(slots)), slots)
    truth = slots * 60 / 304
    assert finding.figures["sustained_multiple"] == finding.figures["failing_multiple"] == pytest.approx(truth, 0.01)
    assert names(finding.headline, f"parallelism {slots}", f"{truth:.2f}") and result.verdict == verdict


def test_without_the_limits_no_more_is_claimed_than_was_tested(tmp_path, monkeypatch):
    _, finding = search_site(tmp_path, monkeypatch, None, 6)
    assert 0.7 < finding.figures["sustained_multiple"] <= 1.185 and "could not be read" in finding.headline


def test_a_server_without_the_site_s_history_gives_no_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(Scenario, "lines_with", lambda scenario, traits: scenario.load * (Trait.LISTS_RUNS in traits))
    result = search(tmp_path, 10, recorded={"stored_runs": 40_000})
    assert result.verdict == "invalid" and "preload={runs: 40000, copy: true}" in result.reasons[0]


@pytest.mark.parametrize(("creates", "verdict"), [(2, "failed"), (12, "passed")])
def test_a_burst_bounds_the_headroom(tmp_path, creates, verdict):
    """A burst of n creates over 2 s waits up to n / `creates` - 2 s, and may wait for 1 s."""
    load = {"start_run": "3/min", "burst": {"do": "start_run", "count": 20, "over": "2s"}}
    master = master_of(tmp_path, 1000, 2, load=load, expect={"api": "p95 < 1s"}, recorded={"period": "an hour"})
    ceilings.with_create_limit(master.server, creates)
    result = master.run()
    figures, truth = result.findings[0].figures, 3 * creates / 20
    assert 0.75 * truth < figures["sustained_multiple"] < 1.1 * truth and "its bursts" in result.findings[0].headline
    assert result.verdict == verdict
