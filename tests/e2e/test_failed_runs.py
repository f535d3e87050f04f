"""Why runs failed, as far as KFP's API tells."""

import pytest

from tests.support.sim import Sim


@pytest.mark.parametrize("flavour", ["1.8", "tekton", "2.17"])
def test_only_the_simulators_failed_runs_are_read_for_their_reason(product, flavour):
    load = {name: {"do": "start_run", "count": 1, "pipeline": name} for name in ("fail", "noop")}
    with Sim(flavour=flavour, run_seconds=0.5) as sim:
        result = (
            product.run({"load": load} | ({"format": "tekton"} if flavour == "tekton" else {}), "-H", sim.url)
            .ends_with(0)
            .result
        )
    assert [(each["pipeline"], each["effect"], each["source"]) for each in result["run_problems"]] == [
        ("fail", "failed", "api")
    ]
    assert result["generator"]["other_requests"]["observing"] == 1
    assert not result["runs"].get("breakdown_s")
