"""Whatever happens around a test: no false pass, no false "done", and no change to what isn't ours."""

import os

import pytest

from kfp_users.errors import KfpLoadError
from kfp_users.provision.cleanup import Cleaner
from tests.model.schedule import ACTIONS, RandomTest
from tests.support.tracked import PREFIX, TEST_ID

FIRST, _, LAST = os.environ.get("MODEL_SEEDS", "0-79").partition("-")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_a_random_schedule(seed, tmp_path, record_property):
    test = RandomTest(seed, tmp_path / "results")
    try:
        result = test.master.run()
    except KfpLoadError:
        result = None
    cleanup = test.master.test.builder.head.cleanup
    record_property("outcome", f"{result.verdict if result else 'refused'}, {cleanup.status}")

    if result:
        assert not any("kfp-load itself failed" in reason for reason in result.reasons)
    if result and result.verdict == "passed":
        assert not reasons_to_fail(test, result)
    if cleanup.status == "done":
        assert not test.ours()
    else:
        assert cleanup.problems and TEST_ID in cleanup.command
    if not test.events:
        # A drain of 2 s can end before a schedule has shown that it works.
        too_soon = result.scenario.drain == 2 and all("`drain`" in reason for reason in result.reasons)
        assert cleanup.status == "done" and result.verdict in (("passed", "invalid") if too_soon else ("passed",))
    assert not test.server.scans
    assert_others_unharmed(test)

    test.heal()
    for _ in range(2):
        clean_up_by_command(test)
    assert_others_unharmed(test)
    if not test.foreign and not any(each.kind == "experiment" for each in test.deleted):
        assert not test.ours()


def reasons_to_fail(test, result):
    """From the server's own records."""
    wrong = [f"{run.id} failed" for run in test.failed_early if run.id in test.acknowledged]
    accepted = {run.run_id for run in result.run_sample}
    wrong += [f"{run_id} was never seen" for run_id in accepted - test.server.polled]
    load_runs = (each for each in test.deleted_early if each.name.startswith(f"{PREFIX}run-"))
    wrong += [f"{run.id} vanished" for run in load_runs if run.id in test.acknowledged]
    return wrong + [
        f"{method} of {found.id} was ignored"
        for method, purpose, found in test.server.ignored
        if method in ACTIONS and purpose == "load" and found.id in test.acknowledged and found not in test.deleted
    ]


def clean_up_by_command(test):
    server = test.server
    report = server.clock.run(Cleaner(server, TEST_ID, clock=server.clock).run)
    assert not server.scans
    assert report.status != "done" or not test.ours()


def assert_others_unharmed(test):
    server = test.server
    assert not [each for each in server.touched if each.id in test.foreign]
    # One that is added during cleanup can always come between a list and a delete.
    for made in (made for made, phase in test.foreign.values() if phase != "cleanup"):
        needed = {made.parent, server.uses[made.id].id if made.id in server.uses else ""} - {""}
        if made.kind == "run" and any(each.id == made.parent for each in test.deleted):
            continue
        assert needed <= {*server.objects, *(each.id for each in test.deleted)}
