"""What `kfp_users` exports, and the options that importing it adds to Locust."""

import json
import re

import pytest

from tests.surface.harness import HERE, differences, probe, released, signature_changes

THEN = released("exports.json")


@pytest.fixture(scope="module")
def now(tmp_path_factory, slow):
    return probe("exports.py", cwd=tmp_path_factory.mktemp("exports"), stdin=json.dumps(list(THEN["signatures"])))


def test_every_name_is_exported_with_its_base_classes(now):
    for name, bases in THEN["exports"].items():
        assert set(bases) <= set(now["exports"][name]), name


def test_importing_the_package_alone_does_not_import_locust(now):
    assert not now["imports_locust_at_once"]


def test_every_released_call_still_fits_its_signature(now):
    assert signature_changes(now["signatures"], THEN["signatures"]) == []


def test_the_events_are_also_locusts(now):
    assert {"run_finished", "test_judged"} <= set(now["locust_events"])


def test_the_options_keep_their_variables_defaults_and_choices(now):
    assert differences(now["options"], THEN["options"]) == []


def test_these_tests_import_nothing_that_the_release_lacks():
    """Otherwise they would no longer run on it, and would pin only what the code does today."""
    imported = set()
    for file in HERE.rglob("*.py"):
        imported |= set(re.findall(r"^\s*(?:from|import) ((?:kfp_users|tests)\b[\w.]*)", file.read_text(), re.M))
    helpers = {"tests.surface.harness", "tests.support.loopback", "tests.support.waiting"}
    assert imported == {"kfp_users", "kfp_users.results.store", *helpers}
