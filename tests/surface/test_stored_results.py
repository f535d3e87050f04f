"""Results that the release stored open whole, and `report` and `compare` work on them."""

import ast
import json
import shutil
from pathlib import Path

import pytest

import kfp_users
from kfp_users.results.store import load_result
from tests.surface.harness import RELEASED, commands, differences, field_types, released

RESULTS = RELEASED / "results"
NAMES = sorted(path.stem for path in RESULTS.glob("*.json"))
BEFORE, AFTER = RESULTS / "before.json", RESULTS / "after.json"
STRINGS = released("strings.json")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    (folder / "monday").mkdir()
    shutil.copyfile(BEFORE, folder / "monday" / "result.json")
    return folder


@pytest.fixture(scope="module")
def outcomes(folder, slow):
    files = ["--json", "slower.json", "--markdown", "slower.md", "--html", "slower.html"]
    wanted = {
        **{name: ["report", RESULTS / f"{name}.json", "-o", f"{name}.html"] for name in NAMES},
        "folder": ["report", "monday"],
        "trend": ["report", BEFORE, AFTER],
        "slower": ["compare", "monday", "--to", AFTER, *files],
        "faster": ["compare", AFTER, "--to", BEFORE, "--json", "-"],
        "small effect": ["compare", BEFORE, "--to", AFTER, "--min-effect", "5000%"],
        "stages": ["compare", RESULTS / "capacity.json", "--to", RESULTS / "capacity.json", "--json", "-"],
        "other load": ["compare", BEFORE, "--to", RESULTS / "history.json"],
        "invalid": ["compare", RESULTS / "stopped.json", "--to", RESULTS / "stopped.json"],
    }
    return commands(wanted, cwd=folder)


@pytest.mark.parametrize("name", NAMES)
def test_a_result_opens_with_every_field_and_string(name):
    assert differences(load_result(RESULTS / f"{name}.json"), released(f"results/{name}.json")) == []


def test_a_folder_opens_and_gives_percentiles_in_seconds(folder):
    operation = load_result(folder_or_file=str(folder / "monday")).operations["list_runs"]
    assert operation.measured.latency.percentile(95) * 1000 == pytest.approx(operation.latency_ms.p95, rel=0.01)


def test_unknown_fields_are_ignored(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps(released("results/before.json") | {"from_a_later_release": 1}))
    assert load_result(tmp_path).format == 1


@pytest.mark.parametrize("name", NAMES)
def test_a_result_is_reported(outcomes, folder, name):
    assert outcomes[name].code == 0, outcomes[name].stderr
    assert released(f"results/{name}.json")["test_id"] in (folder / f"{name}.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "file"), [("folder", "monday/report.html"), ("trend", "trend.html")])
def test_a_report_has_its_default_place(outcomes, folder, name, file):
    assert outcomes[name].code == 0, outcomes[name].stderr
    assert "<html" in (folder / file).read_text(encoding="utf-8")


def test_compare_keeps_its_exit_codes(outcomes):
    codes = {"slower": 1, "faster": 0, "small effect": 0, "stages": 0, "other load": 2, "invalid": 2}
    assert {name: outcomes[name].code for name in codes} == codes


def test_compare_writes_markdown_and_html(outcomes, folder):
    assert "list_runs" in (folder / "slower.md").read_text(encoding="utf-8")
    assert "<html" in (folder / "slower.html").read_text(encoding="utf-8")


def test_a_comparison_keeps_its_fields_and_figures(outcomes, folder):
    now, then = json.loads((folder / "slower.json").read_text(encoding="utf-8")), released("comparison.json")
    assert field_types(then) - field_types(now) == set()
    assert differences(now, {key: then[key] for key in then.keys() - {"rows", "warnings", "candidate"}}) == []
    rows = {(row["subject"], row["phase"], row["stage"], row["figure"]): row for row in now["rows"]}
    for old in then["rows"]:
        row = rows[old["subject"], old["phase"], old["stage"], old["figure"]]
        # The intervals, and the verdicts of close cases, belong to the method and may improve.
        for key in ("baseline", "candidate", "baseline_samples", "candidate_samples"):
            assert row[key] == pytest.approx(old[key], rel=0.01), old
    assert rows["list_runs", None, None, "median"]["verdict"] == "slower"
    assert {row["verdict"] for row in now["rows"]} == {"slower", "unchanged", "inconclusive"}


def test_a_comparison_on_standard_output_is_only_json(outcomes):
    assert json.loads(outcomes["faster"].stdout)["verdict"] == "faster"
    assert {0, 1} <= {row["stage"] for row in json.loads(outcomes["stages"].stdout)["rows"]}


@pytest.fixture(scope="module")
def literals(slow):
    trees = (ast.parse(path.read_bytes()) for path in Path(kfp_users.__file__).parent.rglob("*.py"))
    return {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}


@pytest.mark.parametrize("kind", STRINGS)
def test_the_package_still_spells_each_released_string(literals, kind):
    """Many take a cluster or a rare fault to produce. This catches their rewording, wherever their code has moved."""
    assert [each for each in STRINGS[kind] if each not in literals] == []
