"""Scales and rates that change during a test, on a virtual clock."""

import pytest
from msgspec.structs import replace

from kfp_users.errors import InputError
from kfp_users.master.changes import with_changes
from kfp_users.results.model import RateChange, ScaleChange
from kfp_users.scenario.model import Rate
from tests.support.fake_master import FakeMaster
from tests.support.results import make_result


def test_each_scale_applies_from_its_recorded_time_and_on_top_of_the_stages(tmp_path):
    stages = [{"duration": "10s"}, {"duration": "10s", "scale": 2}]
    master = FakeMaster(tmp_path, stages=stages, load={"start_run": "1/s"})
    head = master.test.builder.head
    changes = [ScaleChange(at_s=5, scale=3), ScaleChange(at_s=15, scale=0.5), ScaleChange(at_s=20.2, scale=9)]
    for change in changes:
        master.during("load", lambda change=change: head.scale_changes.append(change), after=change.at_s - 1)
    result = master.run()
    assert [stage.operations["start_run"].scheduled for stage in result.stages] == [5 + 15, 30 + 5]
    assert result.scale_changes == changes[:2] and len(result.notes) == 1


def test_one_lines_rate_changes_alone_and_the_scale_multiplies_it(tmp_path):
    master = FakeMaster(tmp_path, duration="20s", load={"start_run": "1/s", "more": {"do": "start_run", "rate": "1/s"}})
    head = master.test.builder.head

    def change(at, scale, rates):
        changed = with_changes(head, at, scale, rates)
        head.scale_changes, head.rate_changes = changed.scale_changes, changed.rate_changes

    master.during("load", lambda: change(5, 1, {"start_run": Rate(1), "more": Rate(3)}), after=4)
    master.during("load", lambda: change(15, 2, {"more": Rate(3)}), after=14)
    result = master.run()
    assert {name: each.scheduled for name, each in result.operations.items()} == {"start_run": 25, "more": 5 + 30 + 30}
    assert result.rate_changes == [RateChange(at_s=5, operation="more", rate=Rate(3))]
    assert result.scale_changes == [ScaleChange(at_s=15, scale=2)]


@pytest.mark.parametrize(
    ("scale", "rates"),
    [(None, {"b": Rate(1)}), (None, {"a": Rate(1, per_user=True)}), (2, {"a": Rate(60_000)}), (1e6, {})],
)
def test_a_change_that_cannot_be_made_names_its_line(scale, rates):
    with pytest.raises(InputError, match=r"`[ab]`|^a:"):
        with_changes(make_result(rates={"a": 2}), 5, scale, rates)


def test_a_question_keeps_its_rates():
    head = make_result(rates={"a": 2})
    head.scenario = replace(head.scenario, find="capacity")
    assert with_changes(head, 5, 1, {"a": Rate(2)}) == head
    with pytest.raises(InputError, match="find: capacity"):
        with_changes(head, 5, 1, {"a": Rate(3)})


def test_a_ramp_is_one_stage_at_its_mean_scale(tmp_path):
    stages = [{"duration": "10s", "scale": 4, "ramp": True}, {"duration": "10s", "scale": 2, "ramp": True}]
    result = FakeMaster(tmp_path, stages=stages, load={"start_run": "1/s"}).run()
    assert [(each.scale, each.operations["start_run"].scheduled) for each in result.stages] == [(2, 20), (3, 30)]
