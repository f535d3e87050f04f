from dataclasses import replace as changed
from math import exp, log
from random import Random

import pytest
from msgspec.structs import replace

from kfp_users.compare import comparability, judge, statistics, wording
from kfp_users.compare.model import Effect
from kfp_users.errors import InputError
from kfp_users.results.histogram import Histogram
from kfp_users.scenario.model import Expectation, Pipeline, Preload, Rate
from tests.compare.busy_node import busy_result
from tests.compare.error_rates import busy, exit_codes, steady
from tests.support.golden import golden
from tests.support.results import Server, make_result

CALM = Server(median_s=0.5, drift=0, wander=0.02)


def compare(baseline, candidate, **options):
    def named(side, results):
        return [comparability.Test(side, result) for result in (results if isinstance(results, list) else [results])]

    return judge.compare(named("before", baseline), named("after", candidate), **options)


def row(comparison, subject, figure, phase=None, stage=None):
    (found,) = [
        r for r in comparison.rows if (r.subject, r.figure, r.phase, r.stage) == (subject, figure, phase, stage)
    ]
    return found


def golden_comparisons(name, comparisons):
    """One file with the answer of each of the comparisons, which are given by what they are a case of."""
    cases = (
        "\n".join([f"# {case}", f"{each.verdict}: {wording.headline(each)}", *wording.to_settle(each), ""])
        for case, each in comparisons.items()
    )
    golden(f"compare/{name}.txt", "\n".join(cases))


@pytest.mark.slow
def test_error_rates_on_a_node_that_is_starting_pods():
    unchanged = exit_codes(busy(), busy(), trials=50)
    assert unchanged[0] >= 40 and unchanged[1] == 0
    assert exit_codes(busy(), busy(run_s=60), trials=20) == {1: 20}


@pytest.mark.slow
def test_error_rates_where_a_median_jumps_between_two_peaks():
    assert exit_codes(busy(late=0.5), busy(late=0.5), trials=50)[1] == 0


@pytest.mark.slow
def test_error_rates_on_a_server_that_wanders_and_drifts():
    assert exit_codes(steady(), steady(), trials=30)[1] == 0
    slower = exit_codes(steady(), steady(slower={"list_runs": 1.25}), trials=30)
    assert slower[1] >= 24 and slower[0] == 0


@pytest.mark.parametrize(
    ("risk", "freedom", "expected"),
    [(0.025, 1, 12.706), (0.025, 2, 4.303), (0.005, 3, 5.841), (0.05, 4, 2.132), (0.001, 9, 4.297), (0.025, 120, 1.98)],
)
def test_students_t_matches_the_tables(risk, freedom, expected):
    assert statistics.t_quantile(risk, freedom) == pytest.approx(expected, abs=0.001)


def test_the_figures_match_the_raw_samples():
    random = Random(1)
    values = [random.lognormvariate(-3, 1) for _ in range(2000)]
    blocks = [Histogram.of(values[start : start + 200]) for start in range(0, 2000, 200)]
    values.sort()
    assert exp(statistics.estimate(blocks, statistics.median, 1).value) == pytest.approx(values[1000], rel=0.01)
    assert statistics.estimate(blocks, statistics.tail, 1).value == pytest.approx(
        sum(map(log, values[-100:])) / 100, abs=0.005
    )


def test_the_interval_holds_the_true_ratio_and_the_verdict_has_a_direction():
    usual, slow = make_result(1, CALM), make_result(2, changed(CALM, slower={"list_runs": 1.5}))
    found = row(compare(usual, slow), "list_runs", "median")
    assert (found.verdict, found.baseline_samples) == ("slower", 600)
    assert 1.3 < found.low < 1.5 < found.high < 1.7
    assert found.baseline == pytest.approx(usual.operations["list_runs"].latency_ms.p50 / 1000, rel=0.01)
    assert row(compare(slow, usual), "list_runs", "median").verdict == "faster"


def test_precise_and_equal_tests_are_unchanged():
    a, b = (make_result(seed, changed(CALM, spread=0.1), rates={"get_run": 10}) for seed in (1, 2))
    assert compare(a, b).verdict == "unchanged"


def test_a_change_under_the_minimum_effect_does_not_count():
    a, b = make_result(1, CALM), make_result(2, changed(CALM, slower={"list_runs": 1.3}))
    assert row(compare(a, b, effect=Effect(0.1)), "list_runs", "median").verdict == "slower"
    assert row(compare(a, b, effect=Effect(0.6)), "list_runs", "median").verdict == "unchanged"


@pytest.mark.parametrize(
    ("before", "after", "effect", "verdict"),
    [
        (0.003, 0.004, Effect(), "unchanged"),
        (0.003, 0.004, Effect(seconds=0), "slower"),
        (0.01, 0.02, Effect(), "unchanged"),
        (0.01, 0.02, Effect(seconds=0.005), "slower"),
        (0.05, 0.1, Effect(), "slower"),
        (0.1, 0.05, Effect(), "faster"),
    ],
)
def test_a_few_milliseconds_do_not_count(before, after, effect, verdict):
    a, b = (make_result(1, changed(CALM, median_s=s, spread=0.1), rates={"get_run": 5}) for s in (before, after))
    assert compare(a, b, effect=effect).verdict == verdict


def test_the_bounds_hold_the_true_difference():
    a, b = (make_result(seed, changed(CALM, median_s=s)) for seed, s in ((1, 0.02), (2, 0.05)))
    found = row(compare(a, b), "list_runs", "median")
    assert 0.027 < found.at_least < 0.03 < found.at_most < 0.033


def test_samples_that_are_correlated_in_time_widen_the_interval():
    def width(memory_s):
        server = Server(drift=0, wander=0.3, memory_s=memory_s)
        found = row(compare(make_result(1, server), make_result(2, server)), "list_runs", "median")
        return log(found.high / found.low)

    assert width(memory_s=30) > 2 * width(memory_s=0.1)


def test_a_change_within_the_spread_of_the_repeats_is_inconclusive():
    def tests(*factors):
        return [make_result(round(f * 100), changed(CALM, slower={"list_runs": f})) for f in factors]

    assert row(compare(tests(0.99, 1, 1.01), tests(1.29, 1.3, 1.31)), "list_runs", "median").verdict == "slower"
    assert row(compare(tests(0.7, 1, 1.4), tests(0.9, 1.3, 1.8)), "list_runs", "median").verdict == "inconclusive"


def test_new_failures_are_a_regression():
    comparison = compare(make_result(1, CALM), make_result(2, changed(CALM, failing={"get_run": 0.05})))
    found = row(comparison, "get_run", "failure rate")
    assert (comparison.verdict, found.verdict, found.baseline, found.ratio, found.high) == (
        "slower",
        "slower",
        0,
        None,
        None,
    )


def test_an_operation_that_always_fails_has_no_latency_and_is_a_regression():
    comparison = compare(make_result(1, CALM), make_result(2, changed(CALM, failing={"start_run": 1})))
    assert comparison.verdict == "slower"
    assert row(comparison, "start_run", "median").candidate is None
    assert row(comparison, "run.hello", "median", "end_to_end").verdict == "inconclusive"


def test_failing_runs_are_a_regression():
    comparison = compare(make_result(1, CALM), make_result(2, changed(CALM, failing_runs=0.6)))
    assert row(comparison, "run.hello", "failure rate", "end_to_end").verdict == "slower"


@pytest.mark.slow
def test_equal_failure_rates_are_seldom_called_different():
    server = Server(failing={"get_run": 0.03})
    results = [make_result(seed, server, rates={"get_run": 2}, duration=100) for seed in range(120)]
    verdicts = [
        row(compare(a, b), "get_run", "failure rate").verdict for a, b in zip(results[::2], results[1::2], strict=True)
    ]
    assert verdicts.count("slower") + verdicts.count("faster") <= 2


@pytest.mark.parametrize(
    ("before", "after", "polling", "verdict"),
    [
        (0.25, 1.25, 1, "unchanged"),
        (31, 33, 1, "unchanged"),
        (2, 5, 1, "slower"),
        (2, 5, 4, "inconclusive"),
        (32, 60, 4, "slower"),
        # One slow round of polling must not excuse a change.
        (32, 60, 40, "inconclusive"),
    ],
)
def test_a_runs_time_is_only_as_exact_as_polling(before, after, polling, verdict):
    a, b = make_result(1, CALM), make_result(1, CALM)
    for result, seconds in ((a, before), (b, after)):
        result.generator.polling_resolution_s = polling
        for run in result.run_sample:
            run.end_to_end_s = seconds
    assert row(compare(a, b), "run.hello", "median", "end_to_end").verdict == verdict


@pytest.mark.parametrize(("after", "verdict"), [(0, "unchanged"), (2, "unchanged"), (5, "slower")])
def test_the_parts_of_a_runs_time_only_explain(after, verdict):
    a, b = make_result(1, CALM), make_result(1, CALM)
    for result, wait in ((a, 0), (b, after)):
        for run in result.run_sample:
            run.wait_s = wait
    comparison = compare(a, b, effect=Effect(0.2))
    found = row(comparison, "run.hello", "median", "wait")
    assert (found.verdict, found.baseline, found.candidate) == (verdict, 0, pytest.approx(after))
    assert (found in wording.judged(comparison)) == (verdict == "slower")
    assert comparison.verdict == "unchanged"


@pytest.mark.parametrize(
    ("baseline_ms", "candidate_ms", "verdict"),
    [(1, 1, "slower"), (1, 120, "inconclusive"), (120, 120, "slower"), (120, 1, "slower")],
)
def test_a_busier_generator_is_not_a_slower_server(baseline_ms, candidate_ms, verdict):
    a, b = make_result(1, CALM), make_result(2, changed(CALM, slower={"list_runs": 1.25}))
    for result, late in ((a, baseline_ms), (b, candidate_ms)):
        result.generator.lateness_ms = Histogram.of([late]).summary()
    found = row(compare(a, b), "list_runs", "median")
    assert (found.verdict, "generator" in found.note) == (verdict, verdict != "slower")
    assert (row(compare(b, a), "list_runs", "median").verdict == "faster") == (verdict == "slower")


def test_the_headline_names_the_clearest_change_and_not_the_noisiest():
    comparison = compare(make_result(1, CALM), make_result(2, changed(CALM, slower={"list_runs": 2})))
    tail = row(comparison, "list_runs", "tail")
    tail.ratio, tail.low, tail.candidate = 3, 1.1, 3 * tail.baseline
    assert "median" in wording.headline(comparison) and "tail" not in wording.headline(comparison)


def test_a_pass_says_what_it_rules_out():
    comparison = compare(busy_result(1), busy_result(2))
    assert comparison.verdict == "unchanged"
    golden_comparisons("unchanged", {"a busy node, twice": comparison})


def test_the_warm_up_is_left_out():
    a, b = make_result(1, CALM, warmup=100), make_result(2, changed(CALM, slower_warmup=20), warmup=100)
    comparison = compare(a, b)
    assert comparison.verdict != "slower"
    assert row(comparison, "list_runs", "median").candidate_samples == 400
    assert row(comparison, "run.hello", "median", "submit").candidate_samples == 40


def test_stages_are_compared_one_by_one_without_probes():
    a = make_result(1, CALM, scales=(1, 2, 4))
    b = make_result(2, changed(CALM, slower_stages={1: 2, 2: 9}), scales=(1, 2, 4))
    b.stages[2].probe = True
    comparison = compare(a, b)
    assert {r.stage for r in comparison.rows if r.verdict == "slower"} == {1}
    assert row(comparison, "list_runs", "median", stage=1).candidate_samples == 400
    assert ["stage 3" in doubt for doubt in comparison.doubts] == [True]
    assert "stage 3" in compare(b, a).warnings[0]


@pytest.mark.parametrize(
    ("before", "after", "verdict"), [(0.01, 0.01, "unchanged"), (0.01, 1, "inconclusive"), (1, 1, "inconclusive")]
)
def test_three_calls_pass_only_far_under_the_minimum_effect_and_are_never_slower(before, after, verdict):
    a, b = (make_result(1, changed(CALM, median_s=s), rates={"get_run": 1}, duration=3) for s in (before, after))
    assert compare(a, b).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "unchanged"), (2, "slower")])
def test_a_burst_of_calls_gets_a_verdict(factor, verdict):
    a, b = (make_result(f, changed(CALM, median_s=0.1 * f), rates={"get_run": 80}, duration=1) for f in (1, factor))
    assert compare(a, b).verdict == verdict


def test_tests_without_samples_are_refused():
    with pytest.raises(InputError, match="share no calls or runs"):
        compare(make_result(1, rates={}), make_result(2, rates={}))


def with_scenario(seed=2, **changes):
    result = make_result(seed, duration=30)
    result.scenario = replace(result.scenario, **changes)
    return result


def with_line(seed=2, users=10, **changes):
    first, *rest = make_result(duration=1).scenario.load
    return with_scenario(seed, users=users, load=[replace(first, **changes), *rest])


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (lambda: make_result(duration=30, simulated=True), "the server: real against simulated"),
        (lambda: make_result(duration=30, verdict="invalid", complete=False), "after is incomplete"),
        (lambda: with_line(rate=Rate(4)), "list_runs: 2/s against 4/s"),
        (lambda: with_line(rate=Rate(2, per_user=True)), "list_runs: 2/s against 2/s/user"),
        (lambda: with_line(options={"page_size": 100}), "page_size of list_runs: 20 against 100"),
        (lambda: make_result(duration=30, rates={"get_run": 2, "start_run": 0.2}), "list_runs: 2/s against absent"),
        (lambda: make_result(duration=30, scales=(1, 2)), "number of stages: 1 against 2"),
        (lambda: with_scenario(pipelines={"hello": Pipeline(source="noop")}), "hello: sleep against noop"),
        (
            lambda: with_scenario(pipelines={"hello": Pipeline(source="sleep", params={"seconds": 5})}),
            "seconds of pipeline hello: 20 against 5",
        ),
    ],
)
def test_unlike_tests_are_refused_with_the_difference(candidate, message):
    with pytest.raises(InputError, match=message):
        compare(make_result(1, duration=30), candidate())


def test_users_matter_only_where_rates_are_per_user():
    assert compare(with_line(1), with_line(users=50)).warnings == []
    with pytest.raises(InputError, match="users, with rates per user: 10 against 50"):
        compare(with_line(1, rate=Rate(1, True)), with_line(users=50, rate=Rate(1, True)))


def test_repeats_must_be_alike_too():
    with pytest.raises(InputError, match="the scale of stage 2: 2 against 3"):
        compare([make_result(s, duration=30, scales=(1, s)) for s in (2, 3)], make_result(duration=30, scales=(1, 2)))


def test_paths_names_seeds_and_expectations_may_differ():
    def train(folder):
        return {"hello": Pipeline(source=f"/{folder}/train.py", python=f"/{folder}/python", origin=f"{folder}.yaml:3")}

    expect = [Expectation(subject="api", metric="p95", comparison="<", value=1, unit="seconds", text="p95 < 1s")]
    a = with_scenario(1, pipelines=train("a"))
    b = with_scenario(pipelines=train("b"), path="/b/other.yaml", name="other", seed=9, expect=expect)
    assert compare(a, b).warnings == []


@pytest.mark.parametrize(("stored", "warned"), [(1400, False), (None, False), (50_000, True), (0, True)])
def test_a_very_different_number_of_stored_runs_is_named(stored, warned):
    candidate = make_result(2, duration=30)
    candidate.server.stored_runs = stored
    warnings = compare(make_result(1, duration=30), candidate).warnings
    assert [f"stored runs: 1,000 against {stored:,}" in warning for warning in warnings] == [True] * warned


def test_another_preload_is_named():
    (warning,) = compare(with_scenario(1), with_scenario(preload=Preload(metrics_per_run=500))).warnings
    assert "preload.metrics_per_run: 0 against 500" in warning


def test_a_tail_that_may_be_slower_blocks_only_when_asked():
    a, b = (make_result(seed, changed(CALM, median_s=0.04), rates={"get_run": 5}, duration=30) for seed in (1, 2))
    for step in b.timeline.steps[::8]:
        step.operations["get_run"].latency.add(4)
    assert compare(a, b).verdict == "unchanged"
    assert "tail" not in wording.headline(compare(a, b))
    comparison = compare(a, b, tails=True)
    assert comparison.verdict == "inconclusive"
    assert [(each.subject, each.figure) for each in comparison.open_rows] == [("get_run", "tail")]
