"""The check that what the load created can be read."""

from typing import get_args

from kfp_users.api.client import Kfp, Kind
from kfp_users.api.failures import CallFailed
from kfp_users.api.session import Session
from kfp_users.results import checks
from kfp_users.results.delta import Made
from kfp_users.results.measurements import Measurements


def check_readable(session: Session, measurements: Measurements) -> None:
    """Reads a sample, after the load, so that the check adds nothing to it."""
    for made in [made for kind in get_args(Kind) for made in measurements.made[kind]]:
        tally = measurements.checks[checks.READABLE]
        try:
            _read(session.kfp("checks", made.namespace), made)
        except CallFailed as failure:
            if failure.status != 404:
                tally.miss(f"what the load created could not be read back ({failure})")
                return
            tally.note(f"{made.kind.replace('_', ' ')} {made.id} was created, and is not found")
        else:
            tally.note(None)


def _read(kfp: Kfp, made: Made) -> None:
    if made.kind == "version":
        kfp.get_version(made.pipeline_id, made.id)
    else:
        getters = {
            "pipeline": kfp.get_pipeline,
            "experiment": kfp.get_experiment,
            "recurring_run": kfp.get_recurring_run,
        }
        getters[made.kind](made.id)
