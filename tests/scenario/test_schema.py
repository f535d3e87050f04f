"""The schema says what the parser does."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from kfp_users.scenario.load_section import LOAD_KEYS
from kfp_users.scenario.loader import shipped_scenarios
from kfp_users.scenario.operations import OPERATIONS
from kfp_users.scenario.parser import SCENARIO_KEYS
from kfp_users.scenario.pipelines_section import PIPELINE_KEYS
from kfp_users.scenario.schema import schema
from kfp_users.scenario.sections import ABORT_KEYS, LIMIT_KEYS, PRELOAD_KEYS, STAGE_KEYS
from tests.scenario.samples import FULL, LOAD, SHORT

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLES = [SHORT, FULL]


def objections(text):
    return [error.message for error in Draft7Validator(schema()).iter_errors(yaml.safe_load(text))]


def test_the_published_schema_is_current():
    Draft7Validator.check_schema(schema())
    published = json.loads((DOCS / "scenario.schema.json").read_text())
    assert published == schema(), "run: python -m kfp_users.scenario.schema > docs/scenario.schema.json"


def test_the_schema_has_the_keys_of_the_parser():
    top, parts = schema()["properties"], schema()["definitions"]
    assert top.keys() == SCENARIO_KEYS.keys()
    assert parts["pipeline"]["anyOf"][1]["properties"].keys() == PIPELINE_KEYS.keys()
    for name, keys in {"preload": PRELOAD_KEYS, "stage": STAGE_KEYS, "limits": LIMIT_KEYS, "abort": ABORT_KEYS}.items():
        assert parts[name]["properties"].keys() == keys.keys()
    for name, operation in OPERATIONS.items():
        keys = {*LOAD_KEYS, *operation.takes, *(["pipeline"] if operation.pipeline else [])}
        assert top["load"]["properties"][name]["anyOf"][1]["properties"].keys() == keys


@pytest.mark.parametrize("name", shipped_scenarios())
def test_a_shipped_scenario_fits_the_schema(name):
    assert objections(shipped_scenarios()[name].read_text()) == []


@pytest.mark.parametrize("text", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_parses_and_fits_the_schema(text, load):
    assert [line.name for line in load(text).load] == list(yaml.safe_load(text)["load"])
    assert objections(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "users: 1",
        "load: {start_run: 10}",
        "load: {start_run: {rate: 1/s, count: 1}}",
        "load: {list_runs: {rate: 1/s, page_size: 201}}",
        LOAD + "duration: 300",
        LOAD + "host: x",
        LOAD + "duration: 1m\nstages: [{duration: 1m}]",
    ],
)
def test_the_schema_objects_where_the_parser_does(text, problems):
    assert objections(text)
    assert problems(text)
