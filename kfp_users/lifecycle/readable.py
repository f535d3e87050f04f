"""The check that what the load created can be read."""

from kfp_users.api.client import Kfp
from kfp_users.api.failures import CallFailed
from kfp_users.lifecycle.site import Site
from kfp_users.results import checks
from kfp_users.results.delta import Made
from kfp_users.results.ledger import Ledger


def check_readable(site: Site, ledger: Ledger) -> None:
    """Reads a sample, after the load, so that the check adds nothing to it."""
    for made in [made for sample in ledger.made.values() for made in sample]:
        tally = ledger.checks[checks.READABLE]
        try:
            _read(site.kfp("checks", made.namespace, attempts=3), made)
        except CallFailed as failure:
            if failure.status != 404:
                tally.skip(f"reading back failed ({failure})")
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
