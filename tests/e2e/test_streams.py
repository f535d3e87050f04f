"""Commands whose output is closed, full or unread."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.product import KFP_LOAD, ROOT, leftovers

RESULT = ROOT / "tests" / "surface" / "released" / "results" / "before.json"
needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
FULL = "Standard output can't be written: No space left on device. Send it elsewhere.\n"


def redirected(product, redirection, *arguments):
    return product.spawn("sh", "-c", f'exec "$@" {redirection}', "sh", *KFP_LOAD, *arguments)


@needs_dev_full
@pytest.mark.parametrize("command", [("--help",), ("plan", "smoke"), ("compare", RESULT, "--to", RESULT, "--json=-")])
def test_lost_output_is_said_once_and_exits_2(product, command):
    assert redirected(product, ">/dev/full", *command).ends_with(2).stderr.count(FULL) == 1


@needs_dev_full
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_a_mistake_exits_2_even_if_it_cannot_be_told(product, redirection):
    assert redirected(product, redirection, "plan", "nowhere.yaml").ends_with(2).stdout == ""


@pytest.mark.slow
def test_a_comparison_without_a_reader_keeps_its_verdict_and_writes_its_files(tmp_path):
    read, write = os.pipe()
    os.close(read)
    command = [*KFP_LOAD, "compare", RESULT, "--to", RESULT, "--markdown", tmp_path / "comment.md"]
    done = subprocess.run(command, stdout=write, stderr=subprocess.PIPE, timeout=120)
    os.close(write)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "comment.md").read_text()


@pytest.mark.parametrize("redirection", ["<&- >&- 2>&-", pytest.param(">/dev/full 2>&1", marks=needs_dev_full)])
def test_a_test_keeps_its_verdict_and_cleans_up(product, sim, redirection):
    scenario = product.scenario({"load": {"create_pipeline": {"count": 2}}})
    test = redirected(product, redirection, "run", scenario, "-H", sim.url, "--results", "{results}").ends_with(0)
    assert test.result["operations"]["create_pipeline"]["ok"] == 2
    assert leftovers(sim) == {}
