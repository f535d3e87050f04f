"""The parts of the live page."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from kfp_users.compare.comparability import differences
from kfp_users.diagnose.live import live_causes
from kfp_users.report import live_page
from kfp_users.report.live import Status
from kfp_users.report.progress import Progress
from kfp_users.results.model import ScaleChange
from kfp_users.results.store import load_result
from tests.support.explained import explained_result, quota_cause
from tests.support.results import make_result

RECORDED = Path(__file__).parents[1] / "diagnose" / "recorded"
FOREIGN = "<img src=x>"


def under_way(name):
    return replace(load_result(RECORDED / f"{name}.json"), complete=False)


@pytest.mark.parametrize(("name", "component"), [("quota", "quota"), ("oom", "step"), ("readonly", "database")])
def test_a_cause_appears_before_the_test_ends(name, component):
    assert live_causes(under_way(name))[0].component == component


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDED.glob("healthy-*.json")))
def test_runs_that_are_still_going_are_no_cause(name):
    result = under_way(name)
    result.stages[-1].runs.unfinished = 3
    assert live_causes(result) == []


@pytest.mark.parametrize("state", ["running", "ended", "not run"])
def test_foreign_text_stays_text(state):
    result = explained_result(FOREIGN)
    status = Status(stages=1, length=60, phase="load", detail=FOREIGN, run_states={FOREIGN: 1})
    now = {
        "running": Progress(status=status, result=replace(result, complete=False), causes=[quota_cause(FOREIGN)]),
        "ended": Progress(result=result),
        "not run": Progress(problem=FOREIGN),
    }[state]
    now.head, now.notice, now.said = result, FOREIGN, [FOREIGN]
    past = [live_page.listed(result, now.problem, saved=True)] * 2
    parts = live_page.parts(now, past, FOREIGN) | live_page.bar_parts(now)
    assert "&lt;img" in parts["figures"] and "<img" not in "".join(parts.values()) + live_page.plan_part([FOREIGN])


def test_a_test_whose_scale_changed_is_unlike_one_whose_scale_did_not():
    plain = make_result(duration=20)
    changed = replace(plain, scale_changes=[ScaleChange(at_s=5, scale=3)])
    assert differences(plain, changed) == ["changes during the test: none against the scale to 3 at 5 s"]


def test_scale_changes_that_differ_in_a_late_digit_are_not_alike():
    one, other = (replace(make_result(), scale_changes=[ScaleChange(at_s=5, scale=each)]) for each in (1.231, 1.234))
    assert len(differences(one, other)) == 1
