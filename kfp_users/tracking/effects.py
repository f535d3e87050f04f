"""The check that an action which the server accepted took effect."""

from typing import get_args

from kfp_users import text
from kfp_users.api.client import Kfp
from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Named, Run, unix_time
from kfp_users.api.session import Session
from kfp_users.clock import Clock
from kfp_users.results.checks import EFFECTS, Action, CheckTally
from kfp_users.results.delta import Made
from kfp_users.results.measurements import Measurements

# How long a terminated run may take to end. Argo looks at a Workflow every 10 s, and a pod has 30 s to exit.
_GRACE, _SIMULATED_GRACE = 60.0, 5.0
# Timestamps have whole seconds, and come from two clocks.
_STAMP_SLACK = 2.0


def check_effects(session: Session, measurements: Measurements, clock: Clock) -> None:
    """Reads a sample, after the load, so that the check adds nothing to it."""
    grace = _SIMULATED_GRACE if session.server.simulated else _GRACE
    sample = [made for action in get_args(Action) for made in measurements.made[action]]
    terminations = CheckTally()
    for made in sorted(sample, key=lambda made: made.at):
        tally, kfp = measurements.checks[EFFECTS], session.kfp("checks", made.namespace)
        try:
            while True:
                overdue = clock.time() + session.server.clock_offset > made.at + grace
                found = _read(kfp, made)
                if overdue or not (made.kind == "terminate_run" and isinstance(found, Run) and not found.ended):
                    break
                clock.sleep(1)
        except CallFailed as failure:
            tally.miss(f"the effect of {made.kind} could not be read back ({failure})")
            break
        _judge(made, found, grace, terminations if made.kind == "terminate_run" and found else tally)
    if terminations.checked or terminations.detail:
        measurements.checks[EFFECTS].merge_required(terminations)


def check_retry(before: Run, after: Run, asked_at: float, tally: CheckTally) -> None:
    """The run is given as it had ended before the retry, and as it has ended after."""
    if (after.finished_at, after.state_history) != (before.finished_at, before.state_history):
        tally.note(None)
    elif asked_at > (unix_time(before.finished_at) or asked_at) + _STAMP_SLACK:
        tally.note(f"run {after.id} was retried, and did not run again")
    else:
        tally.skip("a retry came too soon after the run's end to tell whether it ran again")


def _read(kfp: Kfp, made: Made) -> Named | None:
    get = {"archive_experiment": kfp.get_experiment, "delete_pipeline": kfp.get_pipeline}.get(made.kind, kfp.get_run)
    try:
        return get(made.id)
    except CallFailed as failure:
        if failure.status != 404:
            raise
        return None


def _judge(made: Made, found: Named | None, grace: float, tally: CheckTally) -> None:
    verb, _, noun = made.kind.partition("_")
    what = f"{noun} {made.id}"
    if verb == "delete":
        tally.note(f"{what} was deleted, and is still there" if found else None)
    elif found is None:
        tally.skip(f"{what} was gone before it was read back")
    elif verb == "archive":
        tally.note(None if found.archived else f"{what} was archived, and is still listed as available")
    elif isinstance(found, Run) and not found.ended:
        tally.note(f"{what} was terminated, and was still {found.state or 'going'} {text.duration(grace)} later")
    elif isinstance(found, Run) and found.succeeded:
        if (unix_time(found.finished_at) or 0.0) > made.at + grace:
            tally.note(f"{what} was terminated, and went on to succeed")
        else:
            tally.skip(f"{what} succeeded before terminating it could take effect")
    else:
        tally.note(None)
