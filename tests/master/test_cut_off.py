"""A test whose login or port-forward gives out can't tell how KFP did."""

import pytest
from msgspec import structs

from kfp_users.api.failures import AUTH, REDIRECT, REFUSED, RESET, CallFailed
from kfp_users.api.transport import Target
from kfp_users.master import result_builder
from kfp_users.questions import Question
from kfp_users.results.installation import Fault
from kfp_users.results.stages import Observed
from kfp_users.schedule.periods import Trial
from tests.support import fake_master
from tests.support.fake_kfp import FakeServer
from tests.support.fake_master import FakeMaster

EXPIRED = CallFailed(AUTH, "HTTP 401: Jwt is expired", 401)
NO_LISTENER = CallFailed(REFUSED, "nothing listens at localhost:8888")
REMOTE, FORWARDED = "http://kfp.invalid", "http://localhost:8888"


@pytest.fixture
def master_at(tmp_path, monkeypatch):
    monkeypatch.setattr(result_builder, "report_page", lambda result: b"report")

    def make(url, failure, after=5, seconds=1e9, **keys):
        """Every request fails from `after` seconds into the load."""

        def server_at(*args, **kwargs):
            server = FakeServer(*args, **kwargs)
            server.server = structs.replace(server.server, target=Target(url=url))
            return server

        monkeypatch.setattr(fake_master, "FakeServer", server_at)
        master = FakeMaster(tmp_path, **{"duration": "2m", "drain": "20s"} | keys)

        def fail():
            if after <= master.test.builder.now() < after + seconds:
                raise failure

        master.server.before.default_factory = lambda: fail
        return master

    return make


@pytest.mark.parametrize(
    ("url", "failure"),
    [
        (REMOTE, EXPIRED),
        (REMOTE, CallFailed(REDIRECT, "HTTP 302 to /dex/auth", 302)),
        (FORWARDED, NO_LISTENER),
        (FORWARDED, CallFailed(RESET, "Connection reset by peer")),
    ],
)
@pytest.mark.parametrize("duration", ["2m", "4s"], ids=["during the load", "during the drain"])
def test_lost_access_is_invalid_and_not_the_server_s_fault(master_at, url, failure, duration):
    result = master_at(url, failure, duration=duration).run()
    assert (result.verdict, result.stages[0].verdict) == ("invalid", "invalid")
    assert result.reasons[0] == result.stages[0].cut_off and str(failure) in result.reasons[0]
    assert not any("protect the server" in reason for reason in result.reasons)
    assert [cause.component for cause in result.causes] == ["gateway"]


@pytest.mark.parametrize(
    ("url", "failure", "seconds"),
    [
        (REMOTE, NO_LISTENER, 1e9),
        (FORWARDED, NO_LISTENER, 10),
        (FORWARDED, CallFailed("http 503", "no healthy upstream", 503), 1e9),
        (REMOTE, CallFailed(AUTH, "HTTP 403: not allowed to create runs", 403), 1e9),
    ],
    ids=["not a port-forward", "it came back", "a gateway answers", "a missing permission"],
)
def test_other_outages_are_failures(master_at, url, failure, seconds):
    result = master_at(url, failure, seconds=seconds).run()
    assert (result.verdict, result.stages[0].cut_off) == ("failed", None)


@pytest.mark.parametrize(("role", "verdict"), [("api-server", "failed"), ("ui", "invalid")])
def test_a_port_forward_that_ends_with_the_api_server_is_a_failure(master_at, monkeypatch, role, verdict):
    faults = [Fault(role=role, object="deployment/x", state="restarted", reason="OOMKilled", start=10, end=10)]
    monkeypatch.setattr(result_builder, "Observed", lambda **fields: Observed(**fields | {"faults": faults}))
    assert master_at(FORWARDED, NO_LISTENER).run().verdict == verdict


def test_a_login_that_comes_back_after_the_abort_is_still_the_cause(master_at):
    master = master_at(REMOTE, EXPIRED)
    master.during("drain", lambda: master.server.before.update(dict.fromkeys(master.server.before, lambda: None)))
    result = master.run()
    assert (result.verdict, result.ended_by) == ("invalid", "aborted") and result.stages[0].cut_off


def test_runs_that_look_slow_because_polling_was_refused_are_not_a_failure(master_at):
    result = master_at(REMOTE, EXPIRED, seconds=12, duration="4s", expect={"run": "max < 10s"}).run()
    assert result.verdict == "invalid" and result.stages[0].cut_off


def test_a_login_that_came_back_does_not_take_back_another_failure(master_at):
    result = master_at(REMOTE, EXPIRED, seconds=12, duration="4s", expect={"run": ["max < 10s", "failed > 0"]}).run()
    assert (result.verdict, result.stages[0].cut_off) == ("failed", None)


def test_a_refusal_that_harmed_nothing_passes(master_at):
    assert master_at(REMOTE, EXPIRED, seconds=2, duration="4s").run().verdict == "passed"


def test_only_the_trial_that_lost_its_login_is_cut_off_and_the_search_is_invalid(master_at):
    class TwoTrials(Question):
        chooses_stages = True

        def run(self, test):
            for seconds in (3, 20):
                assert test.run_trial(Trial(seconds=seconds, scales=[1.0])) and test.settle(5)
            return "answer found"

    master = master_at(REMOTE, EXPIRED, after=15, question=TwoTrials, abort="never")
    master.server.run_seconds = (1, 2)
    result = master.run()
    assert [stage.verdict for stage in result.stages] == ["passed", "invalid"] and result.verdict == "invalid"
