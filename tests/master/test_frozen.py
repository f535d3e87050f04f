"""A test during which the master stood still says nothing about the server."""

import pytest

from kfp_users.master import result_builder
from tests.support.fake_master import FakeMaster


@pytest.fixture
def master(tmp_path, monkeypatch):
    monkeypatch.setattr(result_builder, "report_page", lambda result: b"report")
    return FakeMaster(tmp_path, duration="5s")


@pytest.mark.parametrize("machine_sleeps", [False, True])
@pytest.mark.parametrize("phase", ["load", "drain"])
def test_a_freeze_while_something_is_measured_makes_the_test_invalid(master, phase, machine_sleeps):
    master.during(phase, lambda: master.clock.freeze(30, machine_sleeps=machine_sleeps))
    result = master.run()
    assert (result.verdict, result.stages[0].verdict, result.cleanup.status) == ("invalid", "invalid", "done")
    assert "frozen for" in result.reasons[0] and "stays awake" in result.reasons[0]
    assert result.causes[0].component == "generator"


def test_a_short_pause_does_not(master):
    master.during("drain", lambda: master.clock.freeze(1))
    assert master.run().verdict == "passed"


def test_nor_does_a_freeze_before_the_load(master):
    master.server.before["create_experiment"] = lambda: master.phase == "set-up" and master.clock.freeze(30)
    assert master.run().verdict == "passed"
    assert master.clock.monotonic() > 1030
