"""Each patch of Locust has a test under its own name, which fails when Locust changes under it."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.product import ROOT


def public_names(path):
    for node in ast.parse(path.read_text()).body:
        name = node.targets[0].id if isinstance(node, ast.Assign) else getattr(node, "name", "_")
        if not name.startswith("_"):
            yield name


PATCHES = list(public_names(ROOT / "kfp_users" / "plugin" / "patches.py"))
# These replace nothing in Locust, but rely on what it doesn't document.
ASSUMPTIONS = ["user_start", "runner_attributes"]


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patches")
    command = [sys.executable, Path(__file__).with_name("locust_checks.py"), "failures.json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "failures.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", PATCHES + ASSUMPTIONS)
def test_locust_still_works_as_the_patch_expects(failures, name):
    assert name in failures, f"Add check_{name} to locust_checks.py."
    assert failures[name] is None, failures[name]


def test_only_the_tested_series_of_locust_is_allowed():
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line)
    major, minor, _ = map(int, pins["locust"].split("."))
    assert f'"locust>={major}.{minor},<{major}.{minor + 1}"' in (ROOT / "pyproject.toml").read_text()
