"""The order of a tune's steps, with its tests and its changes scripted."""

import time
from unittest.mock import MagicMock

import pytest
from msgspec.structs import replace

from kfp_users.installation.changes import Patch
from kfp_users.results.fix import Change
from kfp_users.tune import loop
from kfp_users.tune.model import Tuning
from tests.model.conftest import quick_saving  # noqa: F401
from tests.tune.test_decisions import ANY, limited_by, rough_search

pytestmark = pytest.mark.slow

SETTING = "workflow-controller/parallelism"


@pytest.fixture
def search(tmp_path):
    result, _ = rough_search(0, tmp_path)
    return replace(result, causes=[])


@pytest.fixture
def tuned(monkeypatch):
    def patch_for(idea, *_, **__):
        return Patch(changes=[Change(setting=name, before=1, to=to) for name, to in idea.values.items()], edits=[])

    monkeypatch.setattr(loop, "describe", MagicMock())
    monkeypatch.setattr(loop, "patch_for", patch_for)
    for touches_the_cluster in ("_apply", "_put_back", "_finish"):
        monkeypatch.setattr(loop.Tuner, touches_the_cluster, MagicMock())

    def tune(results, ideas=(), target=None, seconds=1e6):
        watcher = MagicMock(steps=[], test=MagicMock(side_effect=results))
        tuning = Tuning(version="", started_at=0, url="", context="", scenario="", goal="capacity", target=target)
        loop.Tuner(
            tuning=tuning,
            scenario=results[0].scenario,
            watcher=watcher,
            deadline=time.monotonic() + seconds,
            ideas=list(ideas),
            keep=False,
            may_index=False,
            save=MagicMock(),
        ).run()
        return replace(tuning, installation="restored")

    return tune


def test_a_limit_that_only_the_whole_search_names_is_tried(search, tuned):
    limited = limited_by(search, SETTING)
    tuning = tuned([search, limited, limited])
    assert [(each.setting, each.outcome) for each in tuning.changes] == [(SETTING, "no gain")]
    assert (tuning.ended_by, tuning.exit_code) == ("no setting", 0)


@pytest.mark.parametrize("ideas", [[], [ANY]])
def test_a_change_that_could_not_be_measured_gives_no_answer(search, tuned, ideas):
    tuning = tuned([limited_by(search, SETTING), replace(search, verdict="invalid")], ideas)
    assert [each.outcome for each in tuning.changes] == ["not measured"]
    assert (tuning.ended_by, tuning.exit_code) == ("can't tell", 3)


@pytest.mark.parametrize("target", [None, 1000.0])
def test_a_search_that_ran_out_of_time_below_any_limit_gives_no_answer(search, tuned, target):
    stages = [replace(each, verdict="passed") for each in search.stages]
    tuning = tuned([replace(search, stages=stages, ended_by="time limit")], target=target)
    assert (tuning.ended_by, tuning.target_met, tuning.exit_code) == ("can't tell", None, 3)


@pytest.mark.parametrize("ideas", [[], [ANY]])
def test_a_tune_that_had_no_time_for_any_change_gives_no_answer(search, tuned, ideas):
    tuning = tuned([limited_by(search, SETTING)], ideas, seconds=60)
    assert (tuning.changes, tuning.exit_code) == ([], 3) and "-t" in tuning.ending


def test_a_target_above_a_limit_is_not_met(search, tuned):
    tuning = tuned([search, search], target=1000.0)
    assert (tuning.target_met, tuning.exit_code) == (False, 1)


def test_time_that_is_spent_with_the_target_undecided_is_no_pass():
    tuning = Tuning(version="", started_at=0, url="", context="", scenario="", goal="capacity", target=1.0)
    assert replace(tuning, ended_by="time spent", installation="restored").exit_code == 3
