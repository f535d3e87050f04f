"""The last count of the load's runs on the server, since one can also vanish after it was seen to end."""

from collections.abc import Mapping

from kfp_users.api.failures import CallFailed
from kfp_users.api.session import Session
from kfp_users.batches import batches
from kfp_users.results.checks import VANISHED, CheckTally

# 100 IDs keep a URL under the 8 KiB that proxies allow, and 100 calls take a multi-user server 20 s.
_IDS, _MOST_CALLS = 100, 100


def check_none_vanished(
    session: Session, expected: Mapping[tuple[str, str], set[str]], prefix: str, tallies: Mapping[str, CheckTally]
) -> None:
    """`expected` has their IDs by namespace and experiment.

    They are counted by ID, because a count by name includes clones. Of very many, that covers a sample.
    """
    step = 1 + sum(map(len, expected.values())) // (_IDS * _MOST_CALLS)
    for (namespace, experiment_id), run_ids in expected.items():
        kfp, sample = session.kfp("checks", namespace), sorted(run_ids)[::step]
        try:
            stored = sum(kfp.list_runs(ids=batch, page_size=1).total_size for batch in batches(sample, _IDS))
            wanted = len(sample)
            if step > 1 and stored == wanted:
                named = prefix.removesuffix("-")
                stored = kfp.list_runs(experiment_id=experiment_id, named=named, page_size=1).total_size
                wanted = len(run_ids)
        except CallFailed as failure:
            tallies[VANISHED].miss(f"the runs on the server could not be counted ({failure})")
            return
        if stored < wanted:
            tallies[VANISHED].note(f"the server lists {stored:,} of our {wanted:,} runs")
