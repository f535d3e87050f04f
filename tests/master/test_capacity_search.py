"""The whole search on a virtual clock, against a server that runs a few 30-second runs at a time."""

import heapq

import pytest
from msgspec import structs

from kfp_users.questions import question_of
from kfp_users.schedule.mix import choose
from tests.support import fake_master
from tests.support.fake_master import FakeMaster
from tests.support.tracked import load_request, scenario_of

SCENARIO = {
    "find": "capacity",
    "duration": "30m",
    "load": {"start_run": "15/min"},
    "limits": {"active_runs": 200},
    "expect": {"start_run": "p95 < 1s", "run": "unfinished == 0"},
}


def search(folder, slots, run_seconds=30, **changes):
    master = FakeMaster(folder, question=question_of, **SCENARIO | changes)
    server, add_run, free_at = master.server, master.server.add_run, [0.0] * slots

    def add_queued_run(*args):
        run = add_run(*args)
        seconds = run_seconds(run) if callable(run_seconds) else run_seconds
        run.ends = max(heapq.heappop(free_at), server.clock.time()) + seconds
        heapq.heappush(free_at, run.ends)
        return run

    server.add_run = add_queued_run
    return master, master.run()


@pytest.mark.parametrize("slots", [2, 5, 11, 20])
def test_it_finds_the_capacity_above_or_below_the_first_rate(tmp_path, slots):
    master, result = search(tmp_path, slots)
    (finding,) = result.findings
    sustained, failing = finding.figures["sustained_rate"], finding.figures["failing_rate"]
    assert 0.8 <= sustained / (slots / 30) <= 1.1 and sustained < failing <= 1.25 * sustained
    assert finding.figures["concurrent_runs"] == pytest.approx(30 * sustained, rel=0.25, abs=1)
    assert (result.verdict, result.ended_by) == ("failed", "answer found")
    assert result.stages[0].probe and result.stages[0].runs.accepted == 1
    assert master.server.objects == {}


def search_mix(folder, monkeypatch, slots, mix, seconds):
    """`seconds` gives a run's length from its pipeline and the number of runs so far."""
    pipelines = {}

    def request_of_mix(number, *args, **fields):
        request = load_request(number, *args, **fields)
        pipelines[request.name] = choose(mix, number)
        return structs.replace(request, pipeline=pipelines[request.name])

    monkeypatch.setattr(fake_master, "load_request", request_of_mix)
    load = {"start_run": {"rate": "5/min", "pipeline": mix}}
    return search(folder, slots, lambda run: seconds(pipelines[run.name], len(pipelines)), load=load, duration="50m")[1]


@pytest.mark.parametrize("slots", [3, 8])
@pytest.mark.parametrize("weights", [(1, 1, 1), (6, 3, 1), (1, 0.01, 1)])
def test_a_mix_of_short_and_long_pipelines_is_no_queue(tmp_path, monkeypatch, slots, weights):
    lengths = {"noop": 10, "sleep": 25, "chain": 45}
    mix = dict(zip(lengths, weights, strict=True))
    result = search_mix(tmp_path, monkeypatch, slots, mix, lambda pipeline, _: lengths[pipeline])
    capacity = slots * sum(weights) / sum(lengths[name] * weight for name, weight in mix.items())
    assert 0.75 <= result.findings[0].figures["sustained_rate"] / capacity <= 1.15


def test_runs_that_only_a_custom_operation_starts_are_searched_too(tmp_path, monkeypatch):
    def with_custom_operation(**keys):
        scenario, packages = scenario_of(**keys)
        load = [structs.replace(each, replaces_built_in=True) for each in scenario.load]
        return structs.replace(scenario, load=load), packages

    monkeypatch.setattr(fake_master, "scenario_of", with_custom_operation)
    _, result = search(tmp_path, 3, run_seconds=2)
    assert result.ended_by == "answer found", result.reasons
    assert 0.75 <= result.findings[0].figures["sustained_rate"] / (3 / 2) <= 1.15


def test_an_overloaded_trial_ends_early(tmp_path):
    master, result = search(tmp_path, 1)
    first = result.stages[1]
    assert first.overloaded_at and first.verdict == "failed" and first.end - first.start < 110
    assert master.server.peak_active_runs <= 24


def test_a_trial_of_a_mix_ends_early_when_the_server_breaks_down(tmp_path, monkeypatch):
    lengths = {"noop": 20, "sleep": 30}

    def seconds(pipeline, so_far):
        return lengths[pipeline] if so_far < 50 else 300

    result = search_mix(tmp_path, monkeypatch, 100, {"noop": 1, "sleep": 1}, seconds)
    failed = next(stage for stage in result.stages if stage.verdict == "failed")
    assert failed.overloaded_at


def test_a_percentile_with_too_few_samples_is_reported_and_not_judged(tmp_path):
    _, result = search(tmp_path, 2)
    assert all(each.samples >= 20 for each in result.expectations if each.text == "p95 < 1s")
    assert any(line.startswith("Not judged: start_run: p95 < 1s") for line in result.findings[0].evidence)


def test_it_keeps_to_its_time_budget_and_says_so(tmp_path):
    _, result = search(tmp_path, 100, duration="7m")
    (finding,) = result.findings
    assert result.stages[-1].end < 420 and result.ended_by == "time limit"
    assert finding.headline.startswith("Capacity: at least 30 runs a minute") and "(now 7m)" in finding.advice


def test_it_starts_no_more_runs_than_plan_says(tmp_path):
    _, result = search(tmp_path, 100, search={"max_runs": 120})
    assert 90 < result.runs.accepted <= 120 and "search.max_runs (now 120)" in result.findings[0].advice


def test_a_budget_too_short_for_any_trial_does_not_pass(tmp_path):
    _, result = search(tmp_path, 5, duration="1m")
    assert result.verdict == "failed" and "sustained_rate" not in result.findings[0].figures


@pytest.mark.parametrize("run_seconds", [30, 1e6], ids=["too slow", "never ends"])
def test_runs_that_miss_the_objective_even_alone_give_no_figure(tmp_path, run_seconds):
    _, result = search(tmp_path, 50, run_seconds, drain="2m", expect={"run": "p95 < 10s"})
    assert result.verdict == "failed" and "start_run fails even alone" in result.findings[0].headline
    assert "sustained_rate" not in result.findings[0].figures and len(result.stages) <= 3
