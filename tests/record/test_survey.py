"""Known histories, recorded and read back as scenarios."""

import json
import random
from itertools import pairwise
from urllib.parse import unquote

import msgspec
import pytest
from pytest import approx

from kfp_users.api.client import Launch
from kfp_users.api.failures import TIMEOUT, CallFailed
from kfp_users.diagnose.room import room, shortening
from kfp_users.errors import ServerError
from kfp_users.record import window_runs
from kfp_users.record.period import Period
from kfp_users.scenario.loader import load_scenario
from tests.diagnose.test_room import installed
from tests.record.sites import DAY, HOUR, OURS, Site
from tests.support.golden import golden
from tests.support.messages import names, naming

pytestmark = pytest.mark.slow


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def three_shapes(site):
    short = site.pipeline("sleep", seconds=20)
    chain = site.pipeline("chain", length=4, seconds=15, pad_to=80_000)
    wide = site.pipeline("fanout", width=6, parallelism=3, seconds=30)
    return [short, chain, short, wide, short, chain]


def substitutes(found):
    weights = found.lines["start_run"].pipeline
    return [
        (round(weight), found.scenario.pipelines[name].source, found.scenario.pipelines[name].params)
        for name, weight in weights.items()
    ]


def params(found, name="shape-1"):
    return {key: float(value) for key, value in found.scenario.pipelines[name].params.items()}


def has_gap(found, subject):
    return any(names(gap, subject) and gap in found.printed for gap in found.recording.gaps)


def busy_hour_among_quiet_days(site, experiments, launches):
    """Gives when the hour began."""
    site.steady(12, 4 * HOUR, experiments, launches)
    site.now += 1234
    began = site.now
    site.steady(60, 60, experiments, launches)
    site.now += 2 * HOUR
    site.steady(12, 4 * HOUR, experiments, launches)
    return began


@pytest.mark.parametrize("flavour", ["2.17", "1.8", "tekton", "next"])
def test_the_busiest_hour_and_its_three_shapes(tmp_path, flavour):
    site = Site(tmp_path, flavour=flavour)
    began = busy_hour_among_quiet_days(site, [site.experiment(), site.experiment()], three_shapes(site))
    found = site.record()
    assert found.recording.window.start == approx(began, abs=60)
    assert (found.hourly["start_run"], found.scenario.duration, found.scenario.arrivals) == (approx(60), HOUR, "even")
    assert [share[:2] for share in substitutes(found)] == [(50, "sleep"), (33, "chain"), (17, "fanout")]
    assert params(found, "shape-1") == {"seconds": 20}
    assert params(found, "shape-2") == {"length": 4, "seconds": 15}
    assert params(found, "shape-3") == {"width": 6, "parallelism": 3, "seconds": 30}
    sizes = [pipeline.pad_to for pipeline in found.scenario.pipelines.values()]
    assert sizes[1] == approx(80_000, rel=0.05) and sizes[0] is None
    recorded = found.scenario.recorded
    assert (recorded.stored_runs, recorded.new_runs_per_day) == (84, approx(84 / 4.14, rel=0.02))
    assert recorded.date == "2027-01-19"
    if flavour == "2.17":
        golden("record.txt", found.summary)
    assert "secret" not in found.text + found.printed
    assert not found.recording.gaps
    assert {request.method for request in site.sent} == {"GET"}


@pytest.mark.parametrize(
    ("source", "form", "shape"),
    [
        ("chain", None, {"length": 1, "branches": 6}),
        ("chain", None, {"length": 5, "branches": 2}),
        ("chain", None, {"length": 3, "branches": 4, "total": 6}),
        ("chain", "argo", {"length": 3, "branches": 4, "total": 6}),
        ("fanout", None, {"width": 10, "after": 2}),
        ("fanout", None, {"width": 8, "parallelism": 3, "after": 1}),
        ("fanout", None, {"width": 3, "parallelism": 1}),
    ],
)
def test_branches_and_loops_are_told_apart_since_their_pods_differ(site, source, form, shape):
    site.steady(3, 600, [site.experiment()], [site.pipeline(source, form=form, seconds=20, **shape)])
    found = site.record()
    assert (found.scenario.pipelines["shape-1"].source, params(found)) == (source, shape | {"seconds": 20})
    # The simulator's iterations have no drivers.
    assert ("drivers differ" in found.words) == (source == "fanout")


def test_argo_format_and_inline_runs_keep_their_form(site):
    launches = [site.pipeline("chain", form="argo", length=3, seconds=10), site.pipeline("sleep", inline=True)]
    site.steady(40, 90, [site.experiment()], [launches[0], *launches])
    site.now += HOUR
    first, second, *_ = site.record().scenario.pipelines.values()
    assert (first.source, first.format, first.inline) == ("chain", "argo", False)
    assert (second.source, second.format, second.inline) == ("sleep", None, True)


@pytest.mark.parametrize("experiments", [2, 30])
def test_kfp_loads_own_objects_are_left_out(site, experiments):
    theirs, launch = [site.experiment() for _ in range(experiments)], site.pipeline("sleep", seconds=0)
    site.now += DAY
    site.steady(200, 1, [site.experiment(prefix=OURS)], [site.pipeline("sleep", prefix=OURS)], OURS)
    site.now += DAY
    for _ in range(30):
        site.steady(1, 60, theirs, [launch])
        site.steady(1, 60, [site.experiment(prefix=OURS)], [site.pipeline("sleep", prefix=OURS)], OURS)
    site.steady(1, DAY, theirs, [launch])
    found = site.record()
    assert (found.recording.runs, found.recording.stored_runs, found.recording.stored_pipelines) == (30, 31, 1)
    assert [each[:2] for each in substitutes(found)] == [(100, "noop")]
    assert not {"create_pipeline", "create_experiment"} & set(found.lines)


def test_many_experiments_cost_no_more_requests_and_every_list_has_an_index(site):
    experiments, launch = [site.experiment() for _ in range(150)], site.pipeline()
    site.kfp().create_recurring_run("nightly", experiments[0], launch, interval=DAY, start=site.now, end=site.now * 2)
    busy_hour_among_quiet_days(site, experiments, [launch])
    found = site.record()
    assert (found.recording.runs, found.recording.stored_runs) == (60, 88)
    lists = [unquote(request.path) for request in site.sent if request.name == "list_runs"]
    assert len(lists) < 50
    assert [path for path in lists if '"key":"namespace"' not in path and "page_token" not in path] == [
        "/apis/v2beta1/runs?page_size=1&sort_by=id"
    ]


def test_runs_in_an_unknown_namespace_are_found_by_experiment(site):
    experiments, launch = [site.experiment() for _ in range(20)], site.pipeline()
    site.simulator.store.experiments.get(experiments[3]).namespace = "moved"
    busy_hour_among_quiet_days(site, experiments, [launch])
    found = site.record()
    assert found.recording.stored_runs == 84
    assert found.hourly["start_run"] == approx(60, rel=0.15)
    assert has_gap(found, "largest experiments")


def test_schedules_uploads_and_experiments(site):
    experiment, launch = site.experiment(), site.pipeline()
    site.steady(1, DAY, [experiment], [launch])
    site.kfp().create_recurring_run(
        "often", experiment, launch, interval=300, start=site.now - 200, end=site.now + HOUR
    )
    for minute in range(60):
        site.start(experiment, launch)
        if minute % 10 == 5:
            site.kfp().upload_version(launch.version.pipeline_id, f"v{minute}", site.package("noop", pad_to=50_000))
        if minute % 20 == 5:
            site.pipeline(pad_to=50_000)
        if minute % 30 == 5:
            site.experiment()
        site.now += 60
    site.now += HOUR
    found = site.record()
    wanted = {"start_run": 60, "upload_version": 6, "create_pipeline": 3, "create_experiment": 2}
    assert {name: found.hourly[name] for name in wanted} == approx(wanted)
    assert found.hourly["create_recurring_run"] * found.lines["create_recurring_run"].options["slots"] == approx(12)
    assert found.scenario.pipelines["upload"].pad_to == approx(50_000, rel=0.05)


def test_random_arrivals_and_a_burst(site):
    experiment, launch, rng = site.experiment(), site.pipeline(), random.Random(1)
    began = site.now
    while site.now < began + HOUR:
        site.steady(1, rng.expovariate(1 / 40), [experiment], [launch])
    site.now += HOUR
    found = site.record()
    assert found.scenario.arrivals == "poisson" and "burst" not in found.lines
    site.steady(30, 30, [experiment], [launch])
    site.steady(100, 0.05, [experiment], [launch])
    site.now += 2 * HOUR
    found = site.record()
    assert (found.lines["burst"].count, found.lines["burst"].over, found.hourly["start_run"]) == (100, 6, approx(120))


def test_a_burst_is_started_once_and_a_search_sustains_its_runs_too(site):
    experiment, launch, began = site.experiment(), site.pipeline(), site.now
    for at in sorted([*range(0, HOUR, 60), *(1805 + number / 30 for number in range(120))]):
        site.now = began + at
        site.start(experiment, launch)
    site.now += HOUR
    found = site.record()
    burst = found.lines["burst"]
    assert (burst.count, burst.at, burst.over, found.scenario.arrivals) == (120, approx(1805, abs=60), 4, "even")
    assert found.hourly["start_run"] == approx(60)
    search = load_scenario(found.scenario.path, overrides=["find=capacity"])
    assert search.load[0].rate.per_second * HOUR == approx(180)


@pytest.mark.parametrize("flavour", ["2.17", "1.8", "next"])
@pytest.mark.parametrize("slots", [6, 3])
def test_eleven_minutes_of_long_runs_give_the_true_bound_even_if_they_queued(tmp_path, flavour, slots):
    site = Site(tmp_path, flavour=flavour, run_slots=slots)
    site.steady(11, 60, [site.experiment()], [site.pipeline("sleep", seconds=304)])
    found = site.record()
    bounds = room(installed(parallelism="6", nodes=[]), found.scenario).bounds
    assert (bounds[0].limit, bounds[0].multiple) == ("parallelism 6", approx(1.18, rel=0.05))
    assert shortening(found.scenario, {}) == approx(120 / 304, rel=0.02)


def test_a_stretch_of_work_in_a_longer_history_keeps_its_rate(site):
    experiments, launches = [site.experiment()], [site.pipeline()]
    site.steady(3, DAY, experiments, launches)
    site.steady(1, 1200, experiments, launches)
    site.steady(9, 60, experiments, launches)
    site.now += DAY
    found = site.record()
    assert (found.hourly["start_run"], found.scenario.duration) == (approx(60), 540)
    assert found.scenario.recorded.period.startswith("the busy part of the busiest hour")


def test_what_the_steps_request_is_kept(site):
    package = site.package("sleep", inline=True, seconds=30)
    spec = json.loads(package.inline)
    spec["deploymentSpec"]["executors"]["exec-step"]["container"]["resources"] = {"cpuRequest": 0.5, "memoryLimit": 2}
    site.steady(10, 60, [site.experiment()], [Launch(inline=json.dumps(spec).encode())])
    true = site.record().scenario.pipelines["shape-1"].recorded
    assert true.requests == {"cpu": 0.5, "memory": approx(2e9, rel=0.001)}
    assert true.limits == {"memory": approx(2e9, rel=0.001)}


def test_a_history_shorter_than_the_window_gives_its_own_rate(site):
    site.now += 1500
    site.steady(60, 10, [site.experiment()], [site.pipeline()])
    site.now += 700
    found = site.record()
    assert (found.hourly["start_run"], found.scenario.duration) == (approx(360), 600)
    assert found.scenario.recorded.new_runs_per_day is None
    assert names(found.recording.title, "whole history") and found.recording.title in found.printed


def test_a_chosen_window_is_taken_as_it_is(site):
    began = busy_hour_among_quiet_days(site, [site.experiment()], [site.pipeline()])
    _, since, _, until = Period(began - 600, began + 600).as_options.split()
    found = site.record(since, until)
    assert (found.recording.runs, found.scenario.duration) == (10, 1200)
    assert names(found.words, "10 runs", "rough")


def test_no_history_is_said(site):
    with pytest.raises(ServerError, match=naming("history", "no others")):
        site.record()
    site.steady(3, 20 * DAY, [site.experiment()], [site.pipeline()])
    with pytest.raises(ServerError, match=naming("history", "3 runs", "--since")):
        site.record("7d")


def test_long_runs_are_shortened_and_their_true_length_is_kept(site):
    site.steady(30, 120, [site.experiment()], [site.pipeline("chain", length=4, seconds=1800)])
    site.now += DAY
    found = site.record()
    assert params(found) == {"length": 4, "seconds": 30}
    for said in (found.words, found.printed):
        assert names(said, "shape-1", "2h", "2m", "60 runs")
    true = found.scenario.pipelines["shape-1"].recorded
    assert (true.run_time, true.pods, true.pod_time, true.step_time, true.requests) == (7200, 9, 7200, 7200, {})
    assert params(site.record(longest=DAY)) == {"length": 4, "seconds": 1800}


def test_runs_that_have_not_ended_count_as_ended_ones_of_their_pipeline_do(site):
    site.steady(30, 120, [site.experiment()], [site.pipeline("sleep", seconds=2400), site.pipeline()])
    found = site.record()
    assert [each[0] for each in substitutes(found)] == [50, 50]
    assert not found.recording.gaps


def test_runs_whose_length_is_not_known_yet_support_no_headroom(site):
    site.steady(30, 120, [site.experiment()], [site.pipeline("sleep", seconds=DAY), site.pipeline()])
    found = site.record()
    assert names(found.words, "15 of 30", "not ended")
    assert shortening(found.scenario, {}) == 0


def test_a_crowded_window_is_sampled_throughout(site, monkeypatch):
    monkeypatch.setattr(window_runs, "MOST_RUNS", 200)
    experiments = [site.experiment()]
    site.steady(300, 6, experiments, [site.pipeline()])
    site.steady(300, 6, experiments, [site.pipeline("sleep", seconds=60)])
    site.now += HOUR
    found = site.record()
    assert (found.recording.runs, found.recording.runs_read) == (approx(600, abs=10), approx(200, abs=4))
    assert [each[0] for each in substitutes(found)] == approx([50, 50], abs=2)
    assert found.recording.burst is None and has_gap(found, "bursts")


def test_pages_of_large_runs_stay_small(site):
    launch = site.pipeline("chain", form="argo", length=2, pad_to=240_000)
    site.steady(40, 60, [site.experiment()], [launch])
    site.server = msgspec.structs.replace(site.server, api="v1beta1")
    site.record("1h")
    sizes = [int(each.path.split("page_size=")[1].split("&")[0]) for each in site.sent if "page_token" in each.path]
    assert sizes and max(sizes) <= 8


def test_reads_come_from_the_counters_or_are_marked_as_assumed(site):
    experiment, launch = site.experiment(), site.pipeline()
    for _ in range(60):
        site.steady(1, 60, [experiment], [launch])
        for _ in range(3):
            site.kfp().list_runs()
        site.kfp().get_pipeline(launch.version.pipeline_id)
    site.now += DAY
    found = site.record()
    assert (found.hourly["list_runs"], found.hourly["get_pipeline"]) == (approx(180), approx(60))
    assert "get_run" not in found.lines
    site.http.post("/sim/settings", json={"faults": [{"kind": "status", "status": 503, "routes": ["metrics"]}]})
    found = site.record()
    assert found.recording.counters is None and names(found.words, "ASSUMED") and not found.recording.stopped


@pytest.mark.parametrize("cleaned_up", [True, False])
def test_the_reads_of_a_test_are_not_taken_for_the_sites(site, cleaned_up):
    site.steady(60, 60, [site.experiment()], [site.pipeline()])
    ours = site.experiment(prefix=OURS)
    for _ in range(600):
        site.kfp().list_runs()
    if cleaned_up:
        site.kfp().delete_experiment(ours)
    found = site.record()
    assert found.hourly["list_runs"] == approx(120) and names(found.words, "kfp-load test")


def test_after_a_test_frequent_reads_are_still_measured(site):
    site.steady(60, 60, [site.experiment()], [site.pipeline()])
    site.kfp().delete_experiment(site.experiment(prefix=OURS))

    def sleep_while_others_read(seconds):
        for _ in range(round(3 * seconds)):
            site.kfp().list_runs()
        site.now += seconds

    site.sleep = sleep_while_others_read
    assert site.record().hourly["list_runs"] == approx(3 * HOUR, rel=0.02)


def test_namespaces_are_counted_but_not_named_and_calls_stay_far_below_the_authorization_limit(tmp_path):
    site = Site(tmp_path, namespaces=("secret-a", "secret-b"))
    first, second = ([site.experiment(namespace) for _ in range(3)] for namespace in site.server.namespaces)
    busy_hour_among_quiet_days(site, [*first, second[0]], [site.pipeline()])
    found = site.record()
    assert "2 namespaces: 75%, 25%" in found.words and "secret" not in found.text
    assert found.scenario.recorded.busiest_namespace == 0.75
    assert min(after.at - before.at for before, after in pairwise(site.sent)) > 0.499


def test_it_rests_as_long_as_each_request_took_and_keeps_to_the_time_limit(site):
    experiment, launch = site.experiment(), site.pipeline()
    site.steady(400, 6000, [experiment], [launch])
    site.seconds_for = lambda request: 0.5
    found = site.record(time_limit=40)
    assert min(after.at - before.at for before, after in pairwise(site.sent)) > 0.999
    assert found.seconds <= 41 and has_gap(found, "busier")


def test_a_slow_server_is_left_alone_and_what_was_covered_is_said(site):
    busy_hour_among_quiet_days(site, [site.experiment()], [site.pipeline()])
    site.seconds_for = lambda request: 0.02 if len(site.sent) <= 4 else 3
    with pytest.raises(ServerError, match=naming("Stopped", "3 requests", "84 stored")):
        site.record()
    assert len(site.sent) == 7


def test_nothing_follows_a_timeout_and_what_was_read_is_written(site):
    busy_hour_among_quiet_days(site, [site.experiment()], [site.pipeline()])

    def seconds_for(request):
        if request.name == "get_version":
            raise CallFailed(TIMEOUT, "no reply in 20 s")
        return 0.02

    site.seconds_for = seconds_for
    found = site.record()
    assert [each.name for each in site.sent].index("get_version") == len(site.sent) - 1
    assert found.hourly["start_run"] == approx(60)
    assert found.recording.uploads is None and names(found.printed, "Stopped") and found.recording.stopped


def test_brief_faults_are_tried_again(site):
    busy_hour_among_quiet_days(site, [site.experiment()], three_shapes(site))

    def seconds_for(request):
        if len(site.sent) % 4 == 0:
            raise CallFailed("http 503", "busy", 503)
        return 0.02

    site.seconds_for = seconds_for
    found = site.record()
    assert (found.recording.runs, len(found.recording.shapes), found.recording.gaps) == (60, 3, [])
