"""--set and --scale."""

import json

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from kfp_users.cli.scenarios import scenarios
from kfp_users.errors import InputError
from kfp_users.scenario.loader import load_scenario
from kfp_users.scenario.model import Rate, Recorded
from kfp_users.scenario.scaling import scale_option, scaled
from kfp_users.scenario.schema import schema
from tests.support.messages import naming

BASE = """\
pipelines:
  wide: &wide {source: fanout, params: {width: 3}}
  twin: *wide
  plain: sleep
stages: [{duration: 1m}, {duration: 2m, scale: 2}]
load:
  start_run: {rate: 6/min, pipeline: wide}
  list_runs: 1/s/user
  race: {do: upload_version, count: 5, at: 1s}
observe: [pods]
abort: never
expect:
  run: failed == 0
  run.wide: peak_pods >= 3
"""


@pytest.fixture
def read(tmp_path):
    def read(*overrides, text=BASE):
        (tmp_path / "s.yaml").write_text(text)
        return load_scenario(str(tmp_path / "s.yaml"), overrides=overrides)

    return read


def meaning(scenario):
    return replace(scenario, overrides=[], pipelines={k: replace(v, origin="") for k, v in scenario.pipelines.items()})


@pytest.mark.parametrize(
    ("override", "old", "new"),
    [
        ("load.start_run=2/s", "6/min", "2/s"),
        ("Load.Start-Run.rate = 2/s", "6/min", "2/s"),
        ("load.start_run={rate: 2/s}", "{rate: 6/min, pipeline: wide}", "2/s"),
        ("load.start_run.count=4", "rate: 6/min", "count: 4"),
        ("load.race=1/s", "count: 5, at: 1s", "rate: 1/s"),
        ("load.list_runs.page_size=7", "1/s/user", "{rate: 1/s/user, page_size: 7}"),
        ("load.start_run.pipeline.plain=3", "pipeline: wide", "pipeline: {wide: 1, plain: 3}"),
        ("load.list_runs=null", "  list_runs: 1/s/user\n", ""),
        ("load.get_run=1/s", "observe:", "  get_run: 1/s\nobserve:"),
        ("pipelines.twin.params.width=6", "*wide", "{source: fanout, params: {width: 6}}"),
        ("pipelines.plain.resources.nvidia.com/gpu=1", "sleep", "{source: sleep, resources: {nvidia.com/gpu: 1}}"),
        ("stages.2.scale=5", "scale: 2", "scale: 5"),
        ("stages.1=null", "{duration: 1m}, ", ""),
        ("stages.1.preload.runs=9", "{duration: 1m}", "{duration: 1m, preload: {runs: 9}}"),
        ("observe.apiserver=true", "[pods]", "[pods, apiserver]"),
        ("observe.pods=false", "[pods]", "[]"),
        ("abort.after=5s", "never", "{after: 5s}"),
        ("expect.run.wide=peak_pods >= 6", ">= 3", ">= 6"),
        ("expect.run.twin=[failed == 0, p50 < 1m]", ">= 3\n", ">= 3\n  run.twin: [failed == 0, p50 < 1m]\n"),
        ("find=capacity", "abort:", "find: capacity\nabort:"),
    ],
)
def test_an_override_means_what_the_same_edit_of_the_file_does(read, override, old, new):
    changed = read(override)
    assert meaning(changed) == meaning(read(text=BASE.replace(old, new))) != meaning(read())
    assert changed.overrides == [override]


def test_the_last_override_wins(read):
    assert read("users=3", "users=4").users == 4


def test_a_path_is_relative_to_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "mine.yaml").write_text("")
    monkeypatch.chdir(tmp_path)
    scenario = load_scenario("smoke", overrides=["load.start_run.pipeline=mine.yaml"])
    assert scenario.pipelines["mine"].source == str(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("load.start_run=10", "--set load.start_run: rate: `10` has no unit. Write `10/s`"),
        ("user=5", "--set user: `user` isn't a key of a scenario. Did you mean `users`?"),
        ("limits.active=5", "--set limits.active: `active` isn't a key of `limits`. Did you mean `active_runs`?"),
        ("load.start_runs=1/s", "--set load.start_runs: `start_runs` isn't an operation. Did you mean `start_run`?"),
        ("duration=1m", "--set duration: duration: the stages already set the length."),
        ("users", "--set users: this isn't KEY=VALUE."),
        ("=3", "--set: this isn't KEY=VALUE."),
        ("load..x=3", "--set load..x: this isn't KEY=VALUE."),
        ("users=", "--set users: the value is empty; is a shell variable unset?"),
        ("users=[1", "--set users: this isn't valid YAML"),
        ("users=\udcff", "--set users: this isn't UTF-8"),
        ("users.x=1", "--set users.x: users: this is a mapping."),
        ("stages.0.scale=1", "--set stages.0.scale: `stages` has 2 items. Name one by its number, from 1"),
        ("stages.scale=1", "--set stages.scale: `stages` has 2 items."),
        ("stages[0].scale=1", "--set stages[0].scale: an item of a list has no brackets"),
        ("load.list_run=null", "--set load.list_run: there is no `list_run` to remove. Did you mean `list_runs`?"),
        ("a." * 40 + "a=1", "this is too long"),
    ],
)
def test_a_bad_override_is_named_with_its_cause(read, override, message):
    with pytest.raises(InputError) as refusal:
        read(override)
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_problems_of_the_file_and_of_overrides_come_together(read):
    with pytest.raises(InputError) as refusal:
        read("seed=x", "users", text="load: {start_run: 10}")
    assert len(str(refusal.value).split("\n")) == 3


def test_scale_multiplies_rates_and_bursts_and_nothing_else(read):
    before = read()
    after = scaled(before, 2.5)
    assert [(load.rate, load.count) for load in after.load] == [(Rate(0.25), 0), (Rate(2.5, True), 0), (None, 13)]
    assert after.scale == 2.5
    assert replace(after, load=before.load, scale=1.0) == before
    assert scaled(before, 0.01).load[2].count == 1


def test_scale_stays_within_the_limits_of_a_file(read):
    for override in ("load.list_runs=11/s", "load.race.count=101"):
        with pytest.raises(InputError, match="over the limit"):
            scaled(read(override), 10_000)


def test_a_typed_scale():
    assert [scale_option(typed) for typed in ("3", "0.5", "3x", "x2", "1,5")] == [3, 0.5, 3, 2, 1.5]
    for typed in ("0", "-1", "", "nan", "inf", "many", "10001", "1,500"):
        with pytest.raises(InputError, match=r"^--scale: "):
            scale_option(typed)


def test_recorded(read):
    assert read().recorded is None
    assert read("recorded={}").recorded == Recorded()
    whole = read("recorded={period: the busiest hour, stored_runs: 1200, new_runs_per_day: 40.5}")
    assert whole.recorded == Recorded(period="the busiest hour", stored_runs=1200, new_runs_per_day=40.5)
    assert read("recorded.date=2026-01-31").recorded.date == "2026-01-31"
    with pytest.raises(InputError, match="isn't a date"):
        read("recorded.date=2026-02-31")


@pytest.mark.parametrize(
    ("overrides", "widths", "least"),
    [
        ([], [20, 20, 20, 4], 18),
        (["width=55"], [55, 55, 55, 4], 50),
        (["pipelines.long.params.width=6"], [20, 20, 6, 4], 6),
        (["pipelines.long.params.parallelism=10"], [20, 20, 20, 4], 9),
    ],
)
def test_the_width_of_parallelism_is_one_setting_and_its_expectation_follows(overrides, widths, least):
    scenario = load_scenario("parallelism", overrides=overrides)
    assert [pipeline.params["width"] for pipeline in scenario.pipelines.values()] == widths
    assert [expectation.value for expectation in scenario.expect] == [least, 2]


@pytest.mark.parametrize(("comparison", "pods"), [(">=", 2), ("<", 2), (">", 1), ("<=", 1)])
def test_a_share_of_the_width_is_rounded_so_that_the_condition_stays_the_same(read, comparison, pods):
    assert read(f"expect.run.wide=peak_pods {comparison} 50%").expect[1].value == pods


def test_a_width_that_would_change_nothing_is_refused(read):
    with pytest.raises(InputError, match=naming("--set width:", "fanout")):
        read("width=5")
    assert read("width=5", "load.start_run.pipeline=fanout").pipelines["fanout"].params == {"width": 5}


def test_a_printed_scenario_and_the_schema_are_the_shipped_ones(read):
    printed = CliRunner().invoke(scenarios, ["Parallelism"]).stdout
    assert meaning(read(text=printed)).pipelines == meaning(load_scenario("parallelism")).pipelines and "# " in printed
    assert json.loads(CliRunner().invoke(scenarios, ["--schema"]).stdout) == schema()
    with pytest.raises(InputError, match="Did you mean `smoke`"):
        CliRunner().invoke(scenarios, ["smok"], catch_exceptions=False)


def test_a_removed_line_takes_the_files_expectations_with_it(read):
    text = f"{BASE}  list_runs: p95 < 2s\n"
    assert read("load.list-runs=null", text=text).expect == read().expect
    assert read("load.list_runs=null", "expect.list_runs=null", text=text).expect == read().expect
    assert read("load.list_runs=null", "load.list_runs=2/s", text=text).expect == read(text=text).expect
    only = "load: {get_run: 1/s, list_runs: 1/s}\nexpect: {list_runs: p95 < 2s}\n"
    assert read("load.list_runs=null", text=only).expect == []
    with pytest.raises(InputError, match="`list_runs` isn't in `load`"):
        read("load.list_runs=null", "expect.list_runs=p95 < 1s")
