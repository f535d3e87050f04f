"""Each page leads with its answer, and so do the terminal's last lines."""

import re
from xml.etree.ElementTree import fromstring

import pytest
from msgspec.structs import replace

from kfp_users.compare import comparability
from kfp_users.compare.trend import trend_page
from kfp_users.questions import question_of
from kfp_users.questions.capacity.charts import capacity_charts
from kfp_users.questions.capacity.figure import capacity_of, leading_capacity
from kfp_users.questions.capacity.wording import load_of
from kfp_users.report import explanation
from kfp_users.report.html import report_page
from kfp_users.results import checks
from kfp_users.results.exports import junit_xml
from kfp_users.results.model import RateChange
from kfp_users.results.store import load_result
from kfp_users.scenario.model import Rate, Stage
from tests.report.outputs import opened, result_of, searched, summary, without_charts
from tests.support.browser import PHONE, chromium, tab  # noqa: F401
from tests.support.explained import quota_cause, search_result
from tests.support.results import Server, make_result, save_result
from tests.support.tracked import scenario_of

# ruff: noqa: F811


def numbers_of_trials(text):
    return {int(number) for number in re.findall(r"\btrial (\d+)", text, re.IGNORECASE)}


@pytest.mark.browser
@pytest.mark.parametrize(("gate", "word"), [(None, "Capacity"), (("capacity", ">= 60/min"), "Failed")])
def test_a_search_leads_with_its_range_and_the_next_step_on_a_phone(tab, gate, word):
    result = replace(searched(gate), causes=[quota_cause()])
    tab.page.set_viewport_size(PHONE)
    page = without_charts(tab, report_page(result))
    assert page.inner_text("h1 .word") == word and page.inner_text("h1").endswith(capacity_of(result).range)
    assert page.inner_text("header .advice").endswith(quota_cause().advice)
    assert all(reason in page.inner_text("header") for reason in result.reasons)
    step = page.locator("header .advice").bounding_box()
    assert step["y"] + step["height"] < PHONE["height"]
    last = summary(result)[-4 - len(result.reasons) :]
    assert last[0].endswith(capacity_of(result).range) and last[2].endswith(quota_cause().advice)


@pytest.mark.browser
def test_a_searchs_trials_count_from_1_and_each_rate_has_one_figure(tab, tmp_path):
    result = searched()
    page = opened(tab, tmp_path, report_page(result))
    trials = [stage for stage in result.stages if not stage.probe]
    assert result.stages[0].probe and len(trials) >= 3
    shown = page.evaluate("""() => {
        document.querySelectorAll("script").forEach((script) => script.remove());
        return document.querySelector("main").textContent;
    }""")
    for output in (shown, "\n".join(summary(result)), junit_xml(result).decode()):
        assert numbers_of_trials(output) == set(range(1, len(trials) + 1))
        assert not re.search(r"\bstages?\b|\d/s\b|calls a second|\N{MULTIPLICATION SIGN}\d", output, re.IGNORECASE)

    rows = page.locator("#stages tbody tr:has(th)").evaluate_all(
        "rows => rows.map(row => [...row.cells].slice(0, 2).map(cell => cell.innerText.trim()))"
    )
    for number, rate in rows:
        assert any(line.startswith(f"Trial {number}, {rate}") for line in result.findings[0].evidence)
    drawn = page.locator("#answer .plot").first.evaluate("plot => plot.data[0].x")
    assert drawn == pytest.approx([float(re.search(r"[\d.]+", rate)[0]) for _, rate in rows], rel=0.005)


def test_the_charts_of_a_mix_show_the_range_in_the_multiples_that_the_answer_gives():
    load = {"start_run": "6/min", "other": {"do": "start_run", "rate": "4/min"}}
    result = result_of(4, find="capacity", duration="15m", load=load)
    figures, band = result.findings[0].figures, capacity_charts(result)[0].layout["shapes"][1]
    assert [band["x0"], band["x1"]] == pytest.approx([figures["sustained_multiple"], figures["failing_multiple"]], 1e-3)


@pytest.mark.parametrize(("rate", "unit"), [("2/s", "a second"), ("30/min", "a minute")])
def test_a_search_of_calls_keeps_its_unit_above_and_below_one_a_second(rate, unit):
    scenario, _ = scenario_of(find="capacity", load={"list_runs": rate})
    assert all(load_of(scenario, {"list_runs": each}).endswith(unit) for each in (0.2, 20))


def test_a_search_that_met_no_limit_names_none_and_says_how_to_go_higher():
    result = replace(searched(max_scale=1), unexplained=["A run was slow."])
    assert capacity_of(result).limit is None and "limit" not in explanation.heading(result)
    assert "search.max_scale" in explanation.next_step(result)


def test_a_search_that_went_wrong_beyond_its_gate_does_not_lead_with_its_range():
    result = searched(("capacity", ">= 60/min"))
    assert leading_capacity(result)
    assert leading_capacity(replace(result, reasons=[*result.reasons, "KFP had not recovered."])) is None


def test_the_trials_of_a_stored_search_are_numbered_anew(tmp_path):
    result = search_result()
    result.findings[0].evidence = ["Stage 2, 48 runs a minute, failed.", "Stage 3, 12 runs a minute, passed."]
    evidence = load_result(save_result(result, tmp_path)).findings[0].evidence
    assert [line.partition(",")[0] for line in evidence] == ["Trial 1", "Trial 2"]


@pytest.mark.browser
def test_the_trend_says_what_became_slower_and_when(tab):
    servers = [Server(spread=0.1, wander=0, drift=0, slower={"list_runs": factor}) for factor in (1, 1, 15, 15)]
    results = [make_result(seed, each, duration=40, rates={"list_runs": 2}) for seed, each in enumerate(servers)]
    page = without_charts(tab, trend_page([comparability.Test(f"night {n}", r) for n, r in enumerate(results, 1)]))
    change, onset = page.locator("header .answer").all_inner_texts()
    assert page.inner_text("h1 .word") == "Slower" and "list_runs" in change
    assert float(re.search(r"([\d.]+)\N{MULTIPLICATION SIGN}", change)[1]) == pytest.approx(15, rel=0.05)
    assert re.findall(r"test (\d)", onset) == ["3", "2"]
    assert page.inner_text("header code") == "kfp-load compare 'night 1' --to 'night 4'"


@pytest.mark.browser
def test_the_trend_draws_a_search_that_met_no_limit_apart_from_the_capacities(tab, tmp_path):
    results = [search_result(1), search_result(2, (5, 10), limit=99), search_result(3)]
    page = opened(tab, tmp_path, trend_page([comparability.Test("x", result) for result in results]))
    sustained, limit, at_least = page.locator(".plot").first.evaluate("plot => plot.data")
    assert (sustained["y"], limit["y"], at_least["y"]) == ([24, None, 24], [30, None, 30], [None, 120, None])
    assert at_least["mode"] == "markers" and "At least" in page.locator(".legend").first.inner_text()


def with_slots(good=0, missed=0, doubled=0, unseen=""):
    tally = checks.CheckTally(checked=good, unseen=unseen)
    for kind in [checks.MISSED] * missed + [checks.DOUBLED] * doubled:
        tally.note(f"a slot was {kind}", kind)
    result = make_result(duration=20, rates={"create_recurring_run": 1}, checks=[tally.result(checks.SLOTS)])
    result.verdict = "failed" if tally.violations else "invalid" if unseen else "passed"
    result.findings = [question_of(result.scenario).answer(result, None)]
    return result


@pytest.mark.browser
def test_a_test_of_schedules_leads_with_its_missed_and_doubled_slots(tab):
    result = replace(with_slots(good=7, missed=2, doubled=1), causes=[quota_cause()])
    (finding,) = result.findings
    assert finding.figures == {"slots": 10, "missed_slots": 2, "doubled_slots": 1}
    assert re.search(r"10 slots.* 2 \w+ missed.* 1 \w+ doubled", finding.headline)
    page = without_charts(tab, report_page(result))
    assert page.locator(".headline").all_inner_texts() == [finding.headline, quota_cause().summary]
    assert "2 missed, 1 doubled" in page.inner_text("#checks")
    assert summary(result)[1] == summary(result)[-2].strip() == finding.headline


def test_slots_that_are_still_due_give_no_answer_and_a_wider_load_asks_for_none():
    assert with_slots(good=4).findings[0].figures == {"slots": 4, "missed_slots": 0, "doubled_slots": 0}
    (open_ended,) = with_slots(good=4, unseen="one slot was still due").findings
    assert (open_ended.cause, open_ended.figures) == ("can't tell", {})
    wider = make_result(duration=5, checks=with_slots(good=4).checks)
    assert question_of(wider.scenario).answer(wider, None) is None


@pytest.mark.browser
def test_pods_that_were_not_seen_are_not_available_and_not_slow(tab):
    result = result_of(find="pod-startup", load={"start_run": "20/min"}, duration="20s")
    assert (result.verdict, result.stages[0].verdict, result.causes, result.unexplained) == (
        "invalid",
        "invalid",
        [],
        [],
    )
    page = without_charts(tab, report_page(result))
    assert "not available" in page.inner_text(".headline") and "--kubeconfig" in page.inner_text(".advice")
    objective = page.locator(".judged", has_text="pod_startup")
    assert objective.locator(".mark").get_attribute("aria-label") == objective.locator(".value").inner_text()
    assert page.locator("main .failed, main .bad").count() == 0
    assert not any("FAIL" in line for line in summary(result))
    assert fromstring(junit_xml(result)).find("testsuite").get("failures") == "0"


def test_pods_that_were_not_seen_do_not_excuse_another_failure():
    result = result_of(find="pod-startup", load={"start_run": "20/min"}, duration="20s", expect={"run": "p50 < 1s"})
    assert result.verdict == result.stages[0].verdict == "failed"


def test_junit_fails_a_search_only_when_its_exit_code_does():
    passed, gated = searched(), searched(("capacity", ">= 60/min"))
    assert passed.verdict == "passed" and not all(each.passed for each in passed.expectations)
    assert [fromstring(junit_xml(each)).find(".//failure") is None for each in (passed, gated)] == [True, False]


@pytest.mark.browser
def test_the_report_shows_a_ramps_ends_and_a_changed_rate(tab):
    result = make_result(rates={"a": 2}, duration=40, scales=(1, 4))
    result.scenario = replace(result.scenario, stages=[Stage(duration=20), Stage(duration=20, scale=7, ramp_from=1)])
    result.rate_changes = [RateChange(at_s=5, operation="a", rate=Rate(0.5))]
    page = without_charts(tab, report_page(result))
    assert re.findall(r"\N{MULTIPLICATION SIGN}(\d)", page.inner_text("#stages table")) == ["1", "1", "7"]
    assert "a to 30/min at 5 s" in page.text_content("main")
