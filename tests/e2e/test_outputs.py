"""A test that could not write what was asked for exits 2, and leaves no part of a file."""

import errno
import os
import resource
from pathlib import Path

import pytest

from tests.support.product import KFP_LOAD, leftovers
from tests.support.waiting import wait_until

SHORT = {"load": {"create_pipeline": {"count": 1}}}
needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")


@needs_dev_full
def test_locusts_own_files_on_a_full_disk(product, sim):
    for name in ("page.html", "figures.json", "table_stats.csv"):
        (product.folder / name).symlink_to("/dev/full")
    options = ("--html", "page.html", "--json-file", "figures", "--csv", "table")
    test = product.run(SHORT, "-H", sim.url, *options).ends_with(2)
    assert test.stderr.count(os.strerror(errno.ENOSPC)) == 3
    assert not list(product.folder.glob("table_*")) and test.result["verdict"] == "passed" and leftovers(sim) == {}


@needs_dev_full
def test_json_on_a_full_standard_output(product, sim):
    command = (*KFP_LOAD, "run", product.scenario(SHORT), "-H", sim.url, "--json")
    assert (
        "Standard output can't" in product.spawn("sh", "-c", 'exec "$@" >/dev/full', "sh", *command).ends_with(2).stderr
    )


@needs_dev_full
def test_a_batch_whose_output_fails_keeps_the_rows_in_its_results(product, sim):
    test = product.command("batch", "noop", "-H", sim.url, "-o", "/dev/full", "--results", "{results}").ends_with(2)
    assert "/dev/full can't be written" in test.stdout
    assert [row["Status"] for row in test.rows("batch.csv")] == ["Succeeded"]


def test_a_report_that_does_not_fit(product, sim):
    scenario = {"duration": "3s", "load": {"list_runs": "3/s"}}
    test = product.run(scenario, "-H", sim.url, env={"TMPDIR": str(product.folder)})
    wait_until((test.results / "runs.csv").exists)
    resource.prlimit(test.process.pid, resource.RLIMIT_FSIZE, (500_000, 500_000))
    assert test.ends_with(2).result["verdict"] == "passed"
    assert {path.name for path in test.results.iterdir()} == {"result.json", "runs.csv", "junit.xml"}


@pytest.mark.parametrize("command", [("run", "smoke"), ("batch", "noop")])
def test_another_programs_junit_is_neither_moved_nor_replaced(product, sim, command):
    theirs = product.folder / "artifacts" / "junit.xml"
    theirs.parent.mkdir()
    theirs.write_text("theirs")
    test = product.command(*command, "-H", sim.url, "--results", "artifacts").ends_with(2)
    assert "such as artifacts/kfp-load" in test.stderr
    assert (list(theirs.parent.iterdir()), theirs.read_text(), leftovers(sim)) == ([theirs], "theirs", {})
