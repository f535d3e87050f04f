import os

import pytest
from msgspec.structs import replace

from kfp_users.diagnose.causes import add_causes
from kfp_users.errors import InputError
from kfp_users.installation.changes import Patch
from kfp_users.installation.setting_table import SETTINGS
from kfp_users.installation.table import OF_ROLE
from kfp_users.results.fix import Change, Fix
from kfp_users.results.model import Cause
from kfp_users.scenario.loader import load_scenario
from kfp_users.tune import decisions, scenarios
from kfp_users.tune.bounds import BOUNDS, read_idea, within
from kfp_users.tune.decisions import Idea
from kfp_users.tune.planning import patch_for
from tests.diagnose.test_recorded import recorded
from tests.installation.forms import ARGO, argo
from tests.model.conftest import quick_saving  # noqa: F401
from tests.support.fake_kube import MockKube
from tests.support.results import Server, make_result
from tests.support.searches import RandomSearch

FIRST, _, LAST = os.environ.get("MODEL_SEEDS", "0-15").partition("-")
ANY = Idea({f"{ARGO}/parallelism": 10})


def rough_search(seed, folder, **changes):
    search = RandomSearch(seed, folder / str(changes), search={"confirm": False}, **changes)
    return None if search.login_ends or search.budget < 1000 else (search.master.run(), search.ceiling)


@pytest.mark.slow
def test_rough_searches_show_a_fourfold_capacity_and_never_a_gain_that_is_not_there(tmp_path, record_property):
    same, fourfold, errors = [], [], []
    for seed in range(int(FIRST), int(LAST or FIRST) + 1):
        if first := rough_search(seed, tmp_path / str(seed)):
            for verdicts, changes in ((same, {"repeat": 1}), (fourfold, {"factor": 4, "repeat": 1})):
                if (other := rough_search(seed, tmp_path / str(seed), **changes)) and first[1] * 4 < 4:
                    verdicts.append((seed, decisions.judge(first[0], other[0], "capacity", ANY).outcome))
            errors.append(round((decisions.figures(first[0], "", "capacity").sustained_rate or 0) / first[1], 2))
    record_property("rough searches", (same, fourfold, sorted(errors)))
    assert same and [each for each in same if each[1] == "gain"] == []
    assert sum(outcome == "gain" for _, outcome in fourfold) >= 0.9 * len(fourfold), fourfold
    assert max(errors) < 1.25, errors


def limited_by(result, setting):
    fix = Fix(changes=[Change(setting=setting, before=1, to=10)], commands=[], undo=[]) if setting else None
    return replace(result, causes=[Cause(component=ARGO, kind="configured limit", summary="", advice="", fix=fix)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("now", "lifts_limit", "outcome"),
    [
        ("api-server/CLIENTQPS", True, "limit moved"),
        (f"{ARGO}/parallelism", True, "no gain"),
        ("api-server/CLIENTQPS", False, "no gain"),
        (None, True, "no gain"),
    ],
)
def test_without_a_gain_a_change_is_kept_only_if_the_limit_is_now_another(tmp_path, now, lifts_limit, outcome):
    result, _ = rough_search(0, tmp_path)
    after = limited_by(result, now) if now else replace(result, causes=[])
    verdict = decisions.judge(
        limited_by(result, f"{ARGO}/parallelism"), after, "capacity", ANY._replace(lifts_limit=lifts_limit)
    )
    assert (verdict.outcome, verdict.gain) == (outcome, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("failed_at", "outcome"), [(1.2, "limit moved"), (0.7, "worse")])
def test_a_low_lower_end_counts_against_a_change_only_if_a_lower_rate_failed(tmp_path, failed_at, outcome):
    result, _ = rough_search(0, tmp_path)
    rate, (finding, *_) = decisions.figures(result, "", "capacity").sustained_rate, result.findings
    found = {name: finding.figures[name] * 0.6 for name in ("scale", "sustained_rate")}
    found |= {"stage": finding.figures["stage"], "failed_once_rate": rate * failed_at}
    after = limited_by(replace(result, findings=[replace(finding, figures=found)]), None)
    idea = ANY._replace(lifts_limit=True)
    assert decisions.judge(limited_by(result, f"{ARGO}/parallelism"), after, "capacity", idea).outcome == outcome


def test_nothing_is_tried_behind_a_limit_that_no_setting_lifts():
    result = recorded("healthy-smoke")
    causes = [*limited_by(result, None).causes, *limited_by(result, f"{ARGO}/parallelism").causes]
    assert list(decisions.ideas(replace(result, causes=causes), "capacity")) == []
    assert len(list(decisions.ideas(replace(result, causes=causes[::-1]), "capacity"))) == 1


@pytest.mark.parametrize(
    ("server", "outcome"),
    [
        (Server(run_s=8), "gain"),
        (Server(run_s=19.5), "no gain"),
        (Server(run_s=30), "worse"),
        (Server(run_s=8, failing={"list_runs": 0.2}), "worse"),
    ],
)
def test_a_shorter_run_is_kept_only_beyond_the_noise_and_if_nothing_else_suffers(server, outcome):
    assert decisions.judge(make_result(1), make_result(2, server), "run-time", ANY).outcome == outcome


def test_a_median_that_leaves_out_unfinished_runs_meets_no_target_and_disproves_no_gain():
    before = make_result(1)
    before.runs.unfinished = 5
    assert decisions.judge(before, make_result(2), "run-time", ANY).outcome == "not measured"
    assert not decisions.reaches(before, "run-time", 1000)


def test_an_invalid_test_keeps_nothing():
    after = make_result(2, Server(run_s=5), verdict="invalid")
    assert decisions.judge(make_result(1), after, "run-time", ANY).outcome == "not measured"


def test_for_a_runs_time_the_largest_part_comes_first():
    add_causes(result := recorded("healthy-smoke"))
    assert next(decisions.ideas(result, "run-time")).values == {f"{ARGO}/DEFAULT_REQUEUE_TIME": "2s"}
    assert list(decisions.ideas(result, "capacity")) == []


def test_an_index_needs_leave_to_write_to_the_database():
    result = recorded("missing-index")
    idea = Idea({"database/index/run_details_createdatinsec": "CreatedAtInSec"})
    refused, patch = (patch_for(idea, result.installation, result.database, may_index=each) for each in (False, True))
    assert "--allow-database-writes" in refused and patch.edits[0].new.startswith("CREATE INDEX")


def test_no_patch_goes_beyond_the_bounds_or_sets_what_is_set():
    installation = MockKube(argo({}, {"parallelism": "7"}).objects).installation()
    found = [patch_for(Idea({f"{ARGO}/parallelism": to}), installation, None, may_index=False) for to in (8, 7, 9999)]
    assert isinstance(found[0], Patch) and found[1] == "" and "bounds" in found[2]


def test_only_settings_of_the_model_can_be_changed_and_none_that_deletes_data():
    model = {f"{OF_ROLE[role]}/{name}" for role, rows in SETTINGS.items() for name in rows}
    others = {name for name in BOUNDS.keys() - model if not name.endswith(("replicas", ".cpu", ".memory"))}
    assert others == {"quota", "database/max_connections", "database/innodb_buffer_pool_size"}
    assert not any("TTL" in name or "Deadline" in name for name in BOUNDS)


@pytest.mark.parametrize(
    ("setting", "value", "allowed"),
    [
        (f"{ARGO}/parallelism", 8000, "2000"),
        (f"{ARGO}/DEFAULT_REQUEUE_TIME", "10ms", "1s"),
        (f"{ARGO}/DEFAULT_REQUEUE_TIME", "30s", "30s"),
        ("database/limits.cpu", "2000m", "2000m"),
        ("api-server/GOMEMLIMIT", "512MiB", "512MiB"),
        ("quota/a/b/count/pods", 40, 40),
        ("api-server/replicas", 0, "1"),
        ("api-server/image", "x", None),
        ("dns/replicas", 2, None),
    ],
)
def test_a_value_is_held_to_its_bounds(setting, value, allowed):
    assert within(setting, value) == allowed


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("parallelism=20", f"{ARGO}/parallelism"),
        (f"{ARGO}/paralelism=20", f"{ARGO}/parallelism"),
        (f"{ARGO}/parallelism", "SETTING=VALUE"),
        (f"{ARGO}/parallelism=0", "from 1 to 2000"),
        (f"{ARGO}/parallelism=$(x)", "from 1 to 2000"),
        ("api-server/image=x", "doesn't change"),
    ],
)
def test_a_bad_idea_gets_its_fix(typed, words):
    with pytest.raises(InputError, match=words):
        read_idea(typed)


def test_an_idea_may_have_several_settings():
    assert read_idea(f" {ARGO}/--qps = 50, {ARGO}/--burst=75") == {f"{ARGO}/--qps": "50", f"{ARGO}/--burst": "75"}


@pytest.mark.parametrize("name", ["smoke", "capacity", "runs"])
def test_any_scenario_with_runs_serves_both_goals(name):
    search, timed = (scenarios.for_goal(load_scenario(name), goal) for goal in ("capacity", "run-time"))
    assert search.searches and not timed.find and scenarios.runs_per_second(timed) * timed.duration >= 12 - 1e-9


def test_a_scenarios_own_gate_is_the_target():
    scenario = load_scenario("capacity", overrides=["expect.headroom=4"])
    assert (scenarios.own_target(scenario), scenarios.for_goal(scenario, "capacity").gates) == (1.0, [])
