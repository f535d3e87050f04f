import json
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner
from rich.console import Console

from kfp_users.cli.tune import tune
from kfp_users.errors import InputError
from kfp_users.results.cost import Need, Sizing
from kfp_users.tune import outputs
from kfp_users.tune.model import Figures, Tried, Tuning
from tests.observe.test_totals import cost
from tests.report.test_pages import FOREIGN
from tests.support.browser import PHONE, chromium, tab  # noqa: F401
from tests.support.messages import names

# ruff: noqa: F811


def tuning(**fields):
    def tried(step, kept, outcome, gain):
        setting = f"workflow-controller/parallelism{FOREIGN}"
        return Tried(setting=setting, before=1, to=10, step=step, kept=kept, outcome=outcome, why=FOREIGN, gain=gain)

    usual = {
        "before": Figures(test="01-before", sustained_rate=0.05, load="3 runs a minute", run_s=31.6),
        "after": Figures(test="03-x", sustained_rate=0.25, load="15 runs a minute", run_s=22.0, cost=cost()),
        "changes": [tried(1, True, "gain", 5.0), tried(2, False, "no gain", 1.0)],
        "sizing": Sizing(rate=2, measured_rate=0.25, margin=1.25, needs=[Need(name="cores", needs=18, has=4)]),
        "ended_by": "no setting",
        "installation": "restored",
        "component": "component",
    }
    return Tuning(version="1", started_at=0, url="u", context="c", scenario="s", goal="capacity", **usual | fields)


def test_the_file_has_the_names_of_the_contract(tmp_path):
    outputs.write(tuning(), tmp_path, "undo")
    stored = json.loads((tmp_path / "tuning.json").read_text())
    assert [(stored[side]["sustained_rate"], stored[side]["run_s"]) for side in ("before", "after")] == [
        (0.05, 31.6),
        (0.25, 22),
    ]
    assert stored["changes"][0].items() >= {"from": 1, "to": 10, "kept": True, "gain": 5}.items()


def test_a_stored_file_of_format_1_opens():
    stored = msgspec.json.decode(Path(__file__).with_name("tuning.json").read_bytes(), type=Tuning)
    assert stored.after.sustained_rate > stored.before.sustained_rate and stored.changes


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({}, 0),
        ({"target_met": False}, 1),
        ({"ended_by": "broken", "before": None, "after": None, "changes": []}, 1),
        ({"installation": "changed"}, 2),
        ({"ended_by": "others at work", "target_met": True}, 3),
    ],
)
def test_every_ending_has_its_exit_code_a_page_and_a_summary(fields, code, tmp_path):
    found, console = tuning(**fields), Console(record=True, width=200)
    outputs.write(found, tmp_path, "the-undo")
    for part in outputs.summary(found, tmp_path, "the-undo"):
        console.print(part)
    assert (found.exit_code, "the-undo" in console.export_text()) == (code, code == 2)


@pytest.mark.browser
def test_the_page_leads_with_before_and_after_and_keeps_foreign_text_as_text(tab, tmp_path):
    outputs.write(tuning(), tmp_path, "undo")
    tab.page.set_viewport_size(PHONE)
    tab.page.goto((tmp_path / "tuning.html").as_uri())
    page = tab.page
    assert names(page.inner_text("h1"), "3 to 15")
    assert all(FOREIGN in page.inner_text(f"#{name}") for name in ("kept", "not-kept"))
    assert "8 times" in page.inner_text("#sizing") and page.locator("main img, a[href='//x']").count() == 0
    assert not tab.scrolls_sideways() and tab.errors == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "Name a scenario"),
        ("--undo", "--context NAME"),
        ("smoke -H x --target 100", "--target: .*no unit"),
        ("smoke -H x --goal run-time --target 5/min", "--target"),
        ("smoke -H x --try qps=5", "--try qps=5"),
        ("pipelines -H x --goal run-time", "starts no runs"),
        ("smoke -H x --results tests", "not empty"),
    ],
)
def test_bad_options_are_refused_before_the_server_is_asked(arguments, words):
    with pytest.raises(InputError, match=words):
        CliRunner().invoke(tune, arguments.split(), catch_exceptions=False)
