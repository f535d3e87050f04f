"""A scale that changes during a test, and a search that is stopped, on a virtual clock."""

import pytest

from kfp_users.master import result_builder
from kfp_users.results.model import ScaleChange
from tests.support.fake_master import FakeMaster


@pytest.fixture(autouse=True)
def short_report(monkeypatch):
    monkeypatch.setattr(result_builder, "report_page", lambda result: b"report")


def test_each_scale_applies_from_its_recorded_time_and_on_top_of_the_stages(tmp_path):
    stages = [{"duration": "10s"}, {"duration": "10s", "scale": 2}]
    master = FakeMaster(tmp_path, stages=stages, load={"start_run": "1/s"})
    head = master.test.builder.head
    changes = [ScaleChange(at_s=5, scale=3), ScaleChange(at_s=15, scale=0.5), ScaleChange(at_s=20.2, scale=9)]
    for change in changes:
        master.during("load", lambda change=change: head.scale_changes.append(change), after=change.at_s - 1)
    result = master.run()
    assert [stage.operations["start_run"].scheduled for stage in result.stages] == [5 + 15, 30 + 5]
    assert result.scale_changes == changes[:2] and "from 1 to 3 to 0.5" in " ".join(result.notes)
