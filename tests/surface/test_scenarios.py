"""A scenario that the release read means the same today.

`kfp-load cluster render` shows the meaning without a test: it packs the scenario as result.json would store it.
"""

import base64
import io
import json
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.surface.harness import RELEASED, commands, differences, released

FOLDER = RELEASED / "scenarios"
MEANINGS = released("scenarios/meanings.json")
SHIPPED = sorted(path.stem for path in (FOLDER / "shipped").glob("*.yaml"))

DESCRIPTION = "Une journée chargée, très tôt le matin: café à 2 €"
PLAIN = f'description: "{DESCRIPTION}"\nusers: 3\nload:\n  list_runs: 2/s\n'
SAVED_AS = {
    **{encoding: PLAIN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "cp1252")},
    **{
        encoding: f"\ufeff{PLAIN}".encode(encoding) for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
    },
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "cr": PLAIN.replace("\n", "\r").encode(),
    "json": json.dumps(yaml.safe_load(PLAIN)).encode(),
    "fenced": f"```yaml\n{PLAIN}```\n".encode(),
    "non-breaking-spaces": PLAIN.replace("  ", "\u00a0\u00a0").replace("s: ", "s:\u00a0").encode(),
    "curly-quotes": PLAIN.replace(' "', " \u201c").replace('"', "\u201d").encode(),
}
REFUSED = {
    "a rate without a unit": "load: {list_runs: 2}",
    "a time without a unit": "{duration: 30, load: {list_runs: 2/s}}",
    "an ambiguous time": "{duration: '1:30', load: {list_runs: 2/s}}",
    "an ambiguous number": "load: {list_runs: '1,500/s'}",
    "an ambiguous share": "{load: {list_runs: 2/s}, expect: {api: failed < 0.01}}",
    "an unknown key": "{userz: 2, load: {list_runs: 2/s}}",
    "a key given twice": "{users: 2, users: 3, load: {list_runs: 2/s}}",
}


def render(path):
    return ["cluster", "render", path, "-H", "http://ml-pipeline:8888", "--image", "kfp-load:1", "-n", "load"]


def meaning(outcome):
    """The resolved scenario, without the places of its files."""
    assert outcome.code == 0, outcome.stderr
    parts = {}
    for each in yaml.load_all(outcome.stdout, yaml.CSafeLoader):
        parts |= each.get("binaryData", {})
    with zipfile.ZipFile(io.BytesIO(b"".join(base64.b64decode(parts[key]) for key in sorted(parts)))) as bundle:
        (name,) = (name for name in bundle.namelist() if name.endswith(".resolved.json"))
        scenario = json.loads(bundle.read(name))
    del scenario["path"]
    scenario["users_from"] = [Path(file).name for file in scenario["users_from"]]
    for pipeline in scenario["pipelines"].values():
        del pipeline["origin"]
        pipeline["source"] = Path(pipeline["source"]).name
    return scenario


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, slow):
    folder = tmp_path_factory.mktemp("scenarios")
    wanted = {name: render(FOLDER / name) for name in MEANINGS}
    for name, data in SAVED_AS.items():
        (folder / f"{name}.yaml").write_bytes(data)
        wanted[name] = render(f"{name}.yaml")
    for name, text in REFUSED.items():
        (folder / f"{name}.yaml").write_text(text)
        wanted[name] = ["plan", f"{name}.yaml"]
    wanted |= {f"plan {name}": ["plan", name] for name in SHIPPED}
    return commands(wanted | {"list": ["scenarios"]}, cwd=folder)


@pytest.mark.parametrize("name", MEANINGS)
def test_a_released_scenario_means_the_same(outcomes, name):
    assert differences(meaning(outcomes[name]), MEANINGS[name]) == []


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_is_read_however_it_was_saved(outcomes, name):
    expected = {"description": DESCRIPTION, "users": 3, "load": [{"do": "list_runs", "rate": {"per_second": 2}}]}
    assert differences(meaning(outcomes[name]), expected) == []


@pytest.mark.parametrize("name", REFUSED)
def test_what_could_mean_two_things_is_refused(outcomes, name):
    assert outcomes[name].code == 2


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_scenario_is_still_shipped(outcomes, name):
    assert outcomes[f"plan {name}"].code == 0, outcomes[f"plan {name}"].stderr
    assert name in outcomes["list"].stdout.split()
