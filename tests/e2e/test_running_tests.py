import re

from tests.support.messages import names
from tests.support.product import leftovers
from tests.support.waiting import wait_until


def test_cleanup_all_skips_a_test_that_only_reads_and_says_how_to_force_it(product, sim):
    test = product.run({"duration": "5m", "load": {"list_runs": "2/s"}}, "-H", sim.url)
    wait_until((test.results / "result.json").exists)
    skipped = product.command("cleanup", "-H", sim.url, "--all").ends_with(0).stdout
    assert names(skipped, test.result["test_id"], "running") and test.code is None and leftovers(sim)
    product.command(*re.search("kfp-load (cleanup .*)", skipped)[1].split()).ends_with(0)
    assert test.ends_with(3).result["reasons"][0].startswith("Someone deleted") and leftovers(sim) == {}
