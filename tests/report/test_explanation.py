"""Causes and the capacity lead the terminal's summary, JUnit and the web UI's tab."""

import re
from xml.etree.ElementTree import fromstring

import pytest

from kfp_users.questions.capacity.figure import found_capacity
from kfp_users.report import explanation, tab
from kfp_users.report.progress import Progress
from kfp_users.results.exports import junit_xml
from kfp_users.results.installation import MissingAccess
from kfp_users.results.model import CAUSE_NOT_KNOWN
from tests.report.outputs import summary
from tests.support.explained import COMMAND, explained_result, quota_cause, search_result
from tests.support.golden import golden
from tests.support.results import make_result


def unexplained():
    return make_result(duration=20, verdict="failed", unexplained=["Runs failed.", "Add --kubeconfig."])


def healthy():
    missing = [MissingAccess(evidence=each, why="Forbidden", fix="--x") for each in ("usage", "logs")]
    return make_result(duration=20, missing_access=missing)


@pytest.mark.parametrize("make", [explained_result, search_result, unexplained, healthy])
def test_the_wording_of_the_summary(make):
    golden(f"summary/{make.__name__.removesuffix('_result')}.txt", "\n".join(summary(make())) + "\n")


def test_the_cause_comes_first_and_again_with_the_verdict():
    lines, cause = summary(explained_result()), quota_cause()
    assert lines[1].startswith(cause.summary) and lines[-2].endswith(cause.summary)
    assert sum(COMMAND in line for line in lines) == 1


def test_only_run_problems_that_no_cause_quotes_are_listed():
    output = "\n".join(summary(explained_result()))
    assert output.count("PodNotCreated") == output.count("exit code 3") == 1


def test_junit_says_what_is_known_without_a_cause():
    assert fromstring(junit_xml(unexplained())).find(".//failure").text == "Runs failed.\nAdd --kubeconfig."


def test_the_cause_is_not_called_unknown_above_an_answer_that_names_one():
    result = search_result()
    result.causes, result.unexplained, result.findings[0].cause = [], ["Runs were slow."], "configured limit"
    assert not any(CAUSE_NOT_KNOWN in line for line in summary(result))


def test_the_breakdown_replaces_the_medians():
    result = healthy()
    medians = [line for line in summary(result) if line.startswith("Median")]
    result.runs.breakdown_s = {"controller_wait": 15.0, "image_pull": 0.0, "drivers": 5.0}
    lines = summary(result)
    assert medians and medians[0] not in lines
    assert re.findall(r"([\d.]+) s +(\d+)%", "\n".join(lines)) == [("15.0", "75"), ("5.0", "25")]


def test_a_search_that_failed_for_another_reason_too_leads_with_the_failure():
    result = search_result()
    result.reasons.append("list_runs fails even alone, at a low rate.")
    assert found_capacity(result) is None
    assert summary(result)[1].startswith(quota_cause().summary)


def test_a_search_without_a_figure_gives_the_reasons_of_its_lowest_trial():
    (reason,) = explanation.reasons(search_result(limit=0.5))
    assert "trial 2" in reason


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
    output = "\n".join(summary(explained_result("\x1b[2J\n[red]x")))
    assert "\x1b" not in output and "\n[red]" not in output and "[red]x" in output
