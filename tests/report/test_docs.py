"""The documented format and scripts are the real ones."""

import os
import re
import subprocess
from pathlib import Path

import msgspec
import pytest

from kfp_users.compare.model import Comparison
from kfp_users.results.exports import RUN_COLUMNS
from kfp_users.results.model import Result
from kfp_users.scenario.model import Scenario

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(("page", "root"), [("result-format.md", Result), ("result-format.md", Comparison)])
def test_every_field_is_documented(page, root):
    def structs(kind):
        return msgspec.json.schema(kind)["$defs"]

    own = [schema for name, schema in structs(root).items() if name not in structs(Scenario)]
    fields = {field for schema in own for field in schema.get("properties", ())}
    assert fields - set(re.findall(r"`(\w+)`", (DOCS / page).read_text())) == set()


def test_the_columns_of_runs_csv_are_documented():
    assert f"\n{','.join(RUN_COLUMNS)}\n" in (DOCS / "result-format.md").read_text()


def run_script(name, folder, run, compare):
    """Run a script of the docs with a kfp-load that only exits as told."""
    pages = (DOCS / "compare.md").read_text() + (DOCS / "cluster.md").read_text()
    script = re.search(rf"```bash\n(#!/bin/bash\n# {name}\n.*?)```", pages, re.DOTALL)[1]
    stub = f'#!/bin/sh\ncase $1 in run) mkdir -p "$6"; exit {run} ;; compare) exit {compare} ;; esac\n'
    for file, content in ((name, script), ("kfp-load", stub), ("deploy.sh", "#!/bin/sh\n")):
        (folder / file).write_text(content)
        (folder / file).chmod(0o755)
    environment = {"PATH": f"{folder}:{os.defpath}", "TMPDIR": str(folder)}
    return subprocess.run([folder / name], cwd=folder, env=environment, check=False).returncode


@pytest.mark.parametrize(
    ("run", "compare", "code"),
    [(0, 0, 0), (0, 1, 1), (1, 0, 0), (1, 1, 1), (0, 2, 125), (0, 3, 125), (1, 3, 125), (2, 1, 125), (3, 1, 125)],
)
def test_the_bisect_script_skips_what_it_cannot_tell(tmp_path, run, compare, code):
    assert run_script("bisect.sh", tmp_path, run, compare) == code


@pytest.mark.parametrize(
    ("run", "compare", "code"),
    [(0, 0, 0), (0, 1, 1), (0, 2, 2), (0, 3, 3), (1, 0, 1), (1, 2, 1), (1, 3, 1), (2, 0, 2), (3, 0, 3)],
)
def test_the_nightly_script_keeps_only_good_nights(tmp_path, run, compare, code):
    (tmp_path / "history" / "earlier").mkdir(parents=True)
    assert run_script("nightly.sh", tmp_path, run, compare) == code
    assert len(os.listdir(tmp_path / "history")) == (2 if code == 0 else 1)
