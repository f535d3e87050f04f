"""Every example of the manual works."""

import itertools
import os
import re
import shlex
import subprocess

import pytest

from tests.docs.examples import NOT_RUN, PAGES, Block, Reader, blocks, commands, example
from tests.support.product import ROOT, product  # noqa: F401
from tests.support.sim import Sim

pytestmark = pytest.mark.slow

# ruff: noqa: F811
COMMANDS = [command for page in PAGES for block in blocks(page) for command in commands(block)]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_reader_can_follow_the_page(product, page):
    with Sim(run_seconds=0.1) as sim:
        reader = Reader(product, sim.url, IMAGE="example/kfp-load:1")
        for block in blocks(page):
            reader.follow(block)


@pytest.mark.parametrize(
    "block",
    [
        Block("toml", "a = 1"),
        Block("", "ls"),
        Block("sh", "helm list"),
        Block("sh", "kfp-load plan smoke -H $UNSET"),
    ],
)
def test_an_example_that_no_test_would_run_is_an_error(product, block):
    with pytest.raises(AssertionError):
        Reader(product, "").follow(block)
    assert not product.processes


@pytest.mark.parametrize("line", NOT_RUN)
def test_a_command_that_is_not_run_is_in_the_manual_and_names_what_exists(line):
    assert line in [command.line for command in COMMANDS]
    subprocess.run(["bash", "-n", "-c", line], check=True)
    words = shlex.split(line)
    for option, value in itertools.pairwise(words):
        assert option not in ("-c", "-f") or (ROOT / value).exists()
        assert option != "make" or re.search(rf"^{value}:", (ROOT / "Makefile").read_text(), re.MULTILINE)


@pytest.mark.parametrize(
    ("run", "compare", "code"),
    [(0, 0, 0), (0, 1, 1), (0, 2, 2), (0, 3, 3), (1, 0, 1), (1, 2, 1), (1, 3, 1), (2, 0, 2), (3, 0, 3)],
)
def test_the_nightly_script_keeps_only_good_nights(tmp_path, run, compare, code):
    (tmp_path / "history" / "earlier").mkdir(parents=True)
    stub = tmp_path / "kfp-load"
    stub.write_text(f'#!/bin/sh\ncase $1 in run) mkdir -p "$6"; exit {run} ;; compare) exit {compare} ;; esac\n')
    stub.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.defpath}"}
    done = subprocess.run(["bash", "-c", example("nightly.sh")], cwd=tmp_path, env=environment, check=False)
    assert done.returncode == code
    assert len(os.listdir(tmp_path / "history")) == (2 if code == 0 else 1)
