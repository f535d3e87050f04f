"""Which runs the master waits for."""

import pytest

from kfp_users import messages
from kfp_users.errors import ServerError
from kfp_users.questions import Question
from tests.support.fake_master import FakeMaster
from tests.support.messages import names, naming


class EachStage(Question):
    judges_each_stage = True


def endless(tmp_path, **scenario):
    master = FakeMaster(tmp_path, **scenario)
    master.server.run_seconds = (1e6, 1e6)
    return master


def report_stuck(master):
    """In place of the observer, which would overwrite this."""
    context = master.test.builder.observers.context
    context.greenlets.kill()
    context.observations.stuck_runs.update(run.id for run in master.server.active_runs())
    context.observations.why_stuck = "ImagePullBackOff"


@pytest.mark.parametrize("pressed", [True, False])
def test_only_a_person_who_stopped_it_is_told_how_to_skip_the_drain(tmp_path, pressed):
    master = endless(tmp_path, duration="1m", drain="5s")
    master.during("load", master.test.press_stop if pressed else master.test.stop.ask, after=3)
    master.run()
    assert any("Stop again" in line for line in master.said) == pressed


def test_the_drain_ends_when_every_run_is_stuck(tmp_path):
    master = endless(tmp_path, duration="5s", drain="10m")
    master.during("drain", lambda: report_stuck(master), after=10)
    result = master.run()
    assert result.runs.unfinished == 5 and master.test.builder.now() < 60
    assert any(names(note, "5 runs", "ImagePullBackOff") for note in result.notes)


def test_runs_that_outlast_one_wait_are_not_waited_for_again(tmp_path):
    master = endless(tmp_path, question=EachStage, stages=[{"duration": "3s"}] * 2, drain="60s")
    master.during("settling", lambda: setattr(master.server, "run_seconds", (2, 2)))
    result = master.run()
    assert (result.runs.unfinished, result.runs.succeeded) == (3, 3) and 60 < master.test.builder.now() < 110
    assert any(names(note, "3 runs", "again") for note in result.notes)


def test_a_preload_that_waits_for_stuck_runs_fails_at_once_with_the_reason(tmp_path):
    master = endless(tmp_path, duration="5s", drain="10m", preload={"runs": 5}, limits={"active_runs": 2})
    began = master.clock.monotonic()
    master.during("preload", lambda: report_stuck(master), after=5)
    with pytest.raises(ServerError, match=naming("2 runs", "ImagePullBackOff")):
        master.run()
    assert master.clock.monotonic() - began < 60


@pytest.mark.parametrize(("seconds", "started"), [(30, 3), (1e6, 1)])
def test_a_bursts_queued_runs_outlast_a_short_drain_unless_no_run_ends(tmp_path, monkeypatch, seconds, started):
    admit = messages.Admit
    monkeypatch.setattr(messages, "Admit", lambda request: admit(request, wait=True))
    limits = {"active_runs": 1, "when_full": "wait"}
    master = FakeMaster(tmp_path, load={"start_run": {"count": 3}}, drain="2s", limits=limits)
    master.server.run_seconds = (seconds, seconds)
    result = master.run()
    dropped = "The test dropped 2 queued runs, because no run ended for 10m. To wait longer, raise `drain`."
    assert (result.runs.accepted, dropped in result.notes) == (started, started == 1)
