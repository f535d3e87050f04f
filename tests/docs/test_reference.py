"""The reference says what the code does."""

import re
import subprocess
import sys

import click
import msgspec
import pytest

from kfp_users.cli import commands as program
from kfp_users.sim.settings import SimSettings
from kfp_users.tune.bounds import BOUNDS
from tests.docs.examples import PAGES, blocks, commands
from tests.support.product import ROOT

# The options that the manual mentions of pytest, the simulator's module, KFP's components and other programs.
OF_OTHERS = {"--kfp-url", "--exit-with-stdin", "--audience", *(name.partition("/")[2] for name in BOUNDS)}


def options_of(command):
    own = {name for option in command.params for name in option.opts}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


@pytest.fixture(scope="module")
def of_locust():
    """With kfp-load's own additions."""
    code = "import kfp_users.plugin.public, locust.argument_parser as a; a.get_parser().print_help()"
    command = [sys.executable, "-c", code]
    return set(re.findall(r"(?<![\w-])--?\w[\w-]*", subprocess.check_output(command, cwd=ROOT, text=True)))


@pytest.mark.slow
def test_the_generated_parts_are_current():
    subprocess.run([sys.executable, "-m", "docs.generate", "--check"], cwd=ROOT, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_options_that_a_page_names_exist(page, of_locust):
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))
    for text in [*spans, *(command.line for block in blocks(page) for command in commands(block))]:
        command, words = program, text.split()
        if words[0] == "kfp-load" and not words[-1].startswith("<"):
            while isinstance(command, click.Group) and (words := words[1:]):
                command = command.commands[words[0]]
        known = options_of(command) | (of_locust if command.name in ("commands", "run", "plan", "worker") else set())
        assert set(re.findall(r"(?<![\w-])--\w[\w-]*", text)) <= known | OF_OTHERS, text


def test_every_setting_of_the_simulator_is_documented():
    page = (ROOT / "docs" / "simulator.md").read_text()
    assert [field.name for field in msgspec.structs.fields(SimSettings) if f"`{field.name}`" not in page] == []
