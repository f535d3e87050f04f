"""Commands, flags, login variables, and the exit codes of the commands that send no load."""

import json
import re
import sys
from importlib.metadata import entry_points

import pytest

from tests.support.loopback import fetch, free_port
from tests.surface.harness import RELEASED, commands, differences, released, run, simulator

pytestmark = pytest.mark.slow

FLAGS = released("flags.json")
SMOKE = RELEASED / "scenarios" / "shipped" / "smoke.yaml"
_OPTION = re.compile(r"^  (-[\w-]+(?:, -[\w-]+)*)( \S)?", re.MULTILINE)


def flags_in(help_text):
    """Whether each flag takes a value."""
    return {flag: bool(value) for flags, value in _OPTION.findall(help_text) for flag in flags.split(", ")}


@pytest.fixture(scope="module")
def helps(tmp_path_factory, slow):
    return commands({name: [*name.split()[1:], "--help"] for name in FLAGS}, cwd=tmp_path_factory.mktemp("help"))


def test_the_command_is_installed():
    assert entry_points(group="console_scripts", name="kfp-load")


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(helps, command):
    assert helps[command].code == 0, helps[command].stderr
    assert differences(flags_in(helps[command].stdout), FLAGS[command]) == []


def test_bad_input_and_an_unreachable_server_exit_with_2(tmp_path):
    (tmp_path / "bad.yaml").write_text("load: {start_run: 10}")
    cases = {
        "an unknown command": ["nonsense"],
        "a missing scenario": ["plan", "missing.yaml"],
        "a bad scenario": ["plan", "bad.yaml"],
        "a missing result": ["report", "missing"],
        "a bad simulator setting": ["sim", "--port", "0", "--set", "latency=slow"],
        "a closed port": ["plan", SMOKE, "-H", f"127.0.0.1:{free_port()}"],
    }
    assert {name: each.code for name, each in commands(cases, cwd=tmp_path).items()} == dict.fromkeys(cases, 2)


def test_each_login_variable_logs_in(tmp_path):
    (tmp_path / "token").write_text("a-token\n")
    logins = {
        "none": {},
        "token": {"KFP_TOKEN": "a-token"},
        "token file": {"KFP_TOKEN_FILE": "token"},
        "projected token": {"KF_PIPELINES_SA_TOKEN_PATH": "token"},
        "cookie": {"KFP_COOKIE": "session=a-cookie"},
        "password": {"KFP_USERNAME": "ada", "KFP_PASSWORD": "a-password"},
    }
    with simulator("tokens=a-token", "cookies=session=a-cookie", "dex_user=ada", "dex_password=a-password") as url:
        outcomes = commands({name: [each, "plan", SMOKE, "-H", url] for name, each in logins.items()}, cwd=tmp_path)
    assert {name: each.code for name, each in outcomes.items()} == dict.fromkeys(logins, 0) | {"none": 2}, outcomes


def test_the_simulator_keeps_its_settings_and_control_routes():
    then = released("simulator.json")
    with simulator() as url:
        assert differences(json.loads(fetch(f"{url}/sim/settings")), then["settings"]) == []
        fetch(f"{url}/sim/settings", json.dumps({"faults": then["faults"]}))
        assert differences(json.loads(fetch(f"{url}/sim/settings"))["faults"], then["faults"]) == []
        assert set(then["state"]) <= set(json.loads(fetch(f"{url}/sim/state")))
        assert {"counts", "requests"} <= set(json.loads(fetch(f"{url}/sim/log")))


def test_the_simulator_module_exits_with_2_on_a_bad_setting(tmp_path):
    outcome = run(sys.executable, "-m", "kfp_users.sim", "--exit-with-stdin", "--set", "latency=slow", cwd=tmp_path)
    assert outcome.code == 2
