"""Causes and the capacity lead the terminal's summary, JUnit and the web UI's tab."""

import io
from xml.etree.ElementTree import fromstring

import pytest
from rich.console import Console

from kfp_users.questions.capacity.figure import found_capacity
from kfp_users.report import tab
from kfp_users.report.live import Display
from kfp_users.report.progress import Progress
from kfp_users.results.exports import junit_xml
from kfp_users.results.installation import MissingAccess
from tests.support.explained import COMMAND, explained_result, quota_cause, search_result
from tests.support.results import make_result


def summary(result, width=80):
    stream = io.StringIO()
    display = Display(stream, progress=False)
    display._console = Console(file=stream, width=width, markup=False)
    display.conclude(result, None, later=False)
    return [line.rstrip() for line in stream.getvalue().strip().splitlines()]


def test_the_cause_comes_first_and_again_with_the_verdict():
    lines, cause = summary(explained_result()), quota_cause()
    assert lines[:8] == [
        "Why it failed",
        f"{cause.summary} [quota, configured limit]",
        f"  {cause.evidence[0]}",
        "  Next: Raise that quota's pods (now 10).",
        "  To do that:",
        f"    {COMMAND}",
        "  To undo it:",
        f"    {cause.fix.undo[0]}",
    ]
    assert lines[-3:-1] == ["Verdict: failed", f"  Cause: {cause.summary}"]


def test_only_run_problems_that_no_cause_quotes_are_listed():
    output = "\n".join(summary(explained_result()))
    assert output.count("PodNotCreated") == 1
    assert "3 runs failed at step `report` of pipeline hello: Error, exit code 3" in output


def test_an_unknown_cause_is_said_with_what_would_tell():
    result = make_result(duration=20, verdict="failed", unexplained=["Runs failed.", "Add --kubeconfig."])
    assert summary(result)[:3] == ["Why it failed", "Runs failed. The cause is not known.", "  Add --kubeconfig."]
    assert fromstring(junit_xml(result)).find(".//failure").text == "Runs failed.\nAdd --kubeconfig."


def test_the_cause_is_not_called_unknown_above_an_answer_that_names_one():
    result = search_result()
    result.causes, result.unexplained, result.findings[0].cause = [], ["Runs were slow."], "configured limit"
    assert not any("not known" in line for line in summary(result))


def test_a_healthy_test_has_no_cause_and_one_line_on_missing_access():
    missing = [MissingAccess(evidence=each, why="Forbidden", fix="--x") for each in ("usage", "logs")]
    lines = summary(make_result(duration=20, missing_access=missing))
    assert lines[0].startswith("operation") and lines[-1] == "Verdict: passed"
    assert sum("Not monitored: CPU and memory use, pod logs." in line for line in lines) == 1
    assert not any("cause" in line.lower() or "Forbidden" in line for line in lines)


def test_the_breakdown_replaces_the_medians():
    result = make_result(duration=20)
    assert any(line.startswith("Median times") for line in summary(result))
    result.runs.breakdown_s = {"controller_wait": 15.0, "image_pull": 0.0, "drivers": 5.0}
    output = " ".join(" ".join(summary(result)).split())
    assert "waiting for Argo 15.0 s 75% KFP's driver pods 5.0 s 25% total 20.0 s" in output
    assert "Median times" not in output


def test_a_search_leads_with_its_figure_and_says_each_thing_once():
    lines = summary(search_result())
    assert lines[1] == "Capacity: 24 runs a minute. Above that, the queue grew."
    assert lines[-3:] == [
        "Capacity: 24 to 30 runs a minute",
        f"  Limit: {quota_cause().summary}",
        "Verdict: failed, with exit code 1, only because a higher rate failed.",
    ]
    assert sum(COMMAND in line for line in lines) == 1
    assert [line for line in lines if "FAIL" in line] == ["  FAIL  stage 5: run: p95 < 1m, measured 75 s"]
    assert "pod scheduling 0.1 s 0% 40.0 s 56%" in [" ".join(line.split()) for line in lines]


def test_a_search_that_failed_for_another_reason_too_leads_with_the_failure():
    result = search_result()
    result.reasons.append("list_runs fails even alone, at a low rate.")
    assert found_capacity(result) is None
    assert summary(result)[0] == "Why it failed"


def test_a_search_without_a_figure_gives_the_reasons_of_its_lowest_trial():
    assert summary(search_result(limit=0.5))[-1] == "  run: expected p95 < 1m in stage 3, measured 30 s."


def test_junit_gives_the_cause_in_the_verdicts_case():
    case = fromstring(junit_xml(explained_result("\x1b<a>"))).find(".//testcase")
    assert case.get("name") == "verdict"
    assert case[0].get("message").startswith(quota_cause().summary)
    assert case[0].text.splitlines()[3].startswith(COMMAND)


@pytest.mark.parametrize(("result", "first"), [(explained_result, []), (search_result, ["Capacity"])])
def test_the_tab_begins_with_the_answer(result, first):
    rows = list(tab.rows(Progress(result=result(), saved=True)))
    expected = [*first, "Cause", "Evidence", "Next step", "To do that", "To undo it", "Verdict"]
    assert [row["what"] for row in rows[: len(expected)]] == expected
    assert rows[len(first) + 3]["detail"] == COMMAND


def test_foreign_text_cannot_control_the_terminal():
    output = "\n".join(summary(explained_result("\x1b[2J\n[red]x"), width=200))
    assert "\x1b" not in output and "\n[red]" not in output and "[red]x" in output
