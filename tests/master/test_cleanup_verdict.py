"""The returned result, result.json and junit.xml agree on what the cleanup did to the verdict."""

from xml.etree import ElementTree

import pytest

from kfp_users.api.failures import AUTH, REFUSED, CallFailed
from kfp_users.provision.cleanup import Cleaner
from tests.support.fake_master import FakeMaster
from tests.support.messages import names
from tests.support.tracked import TEST_ID


def stored_verdicts(master):
    case = ElementTree.parse(master.folder / "junit.xml").find(".//testcase[@name='verdict']")
    in_junit = {"failure": "failed", "error": "invalid"}.get(next((each.tag for each in case), None), "passed")
    return master.saved()["verdict"], in_junit


def failing_deletes(master, failure):
    def fail():
        raise failure

    master.server.before["delete_run"] = fail


@pytest.mark.parametrize(
    ("failure", "verdict"),
    [
        (CallFailed("http 500", "error", 500), "failed"),
        (CallFailed("http 400", "no", 400), "failed"),
        (CallFailed(AUTH, "HTTP 401", 401), "invalid"),
        (CallFailed(REFUSED, "nothing listens"), "invalid"),
    ],
)
def test_a_test_whose_cleanup_failed_does_not_pass(tmp_path, failure, verdict):
    master = FakeMaster(tmp_path, duration="3s")
    failing_deletes(master, failure)
    result = master.run()
    assert (result.verdict, *stored_verdicts(master)) == (verdict,) * 3
    assert [reason.startswith("Cleanup is incomplete") for reason in result.reasons] == [True]


def test_a_lost_login_in_cleanup_takes_no_failure_back(tmp_path):
    master = FakeMaster(tmp_path, duration="3s", expect={"run": ["succeeded == 99"]})
    failing_deletes(master, CallFailed(AUTH, "HTTP 401", 401))
    assert master.run().verdict == "failed"


@pytest.mark.parametrize("cleanup", ["always", "never"])
def test_nothing_on_disk_says_passed_until_the_cleanup_has_ended(tmp_path, cleanup):
    master, during = FakeMaster(tmp_path, duration="3s", cleanup=cleanup), set()
    master.server.before["delete_run"] = lambda: during.update(stored_verdicts(master))
    assert (master.run().verdict, *stored_verdicts(master)) == ("passed",) * 3
    assert during == ({"invalid"} if cleanup == "always" else set())


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["load", "drain"])
def test_cleanup_all_leaves_a_running_test_alone(tmp_path, phase):
    master = FakeMaster(tmp_path, duration="100s", drain="10m", load={"start_run": "6/min"})
    master.server.run_seconds = (400, 400)
    cleaner = Cleaner(master.server, None, clock=master.clock)
    master.during(phase, cleaner.run, after=70)
    assert master.run().verdict == "passed"
    assert (cleaner.report.status, cleaner.report.deleted, list(cleaner.running.spared)) == ("done", {}, [TEST_ID])


def test_a_test_that_is_cleaned_up_by_its_id_stops_and_does_not_blame_kfp(tmp_path):
    master = FakeMaster(tmp_path, duration="10m", load={"start_run": "6/min"})
    master.during("load", Cleaner(master.server, TEST_ID, clock=master.clock).run, after=22)
    result = master.run()
    assert result.verdict == "invalid" and names(result.reasons[0], "deleted")
    assert result.duration_s < 60 and not master.server.objects
