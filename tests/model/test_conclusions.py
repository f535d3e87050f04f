"""Whatever the server and its troubles: a capacity is true, and a broken server never exits 0."""

import os
import random

import pytest

from kfp_users.api.failures import REFUSED, CallFailed
from kfp_users.compare import comparability
from kfp_users.compare.judge import compare
from kfp_users.compare.model import EXIT_CODES
from kfp_users.questions import question_of
from tests.support import ceilings
from tests.support.fake_master import FakeMaster
from tests.support.searches import RandomSearch

pytestmark = pytest.mark.slow

FIRST, _, LAST = os.environ.get("MODEL_SEEDS", "0-39").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)
# Of the searches that finish: the share that must hold the ceiling in a range this wide.
HELD, NARROW = 0.95, 1.1501


def test_a_capacity_is_never_too_high_and_nearly_always_in_a_narrow_range(tmp_path, record_property):
    finished, missed, too_high = 0, [], []
    for seed in SEEDS:
        search = RandomSearch(seed, tmp_path / str(seed))
        result = search.master.run()
        figures = result.findings[0].figures
        lower, upper = (figures.get(f"{end}_rate", 0) / search.ceiling for end in ("sustained", "failing"))
        seen = f"seed {seed} ({search}): {lower:.3f} to {upper:.3f} of the ceiling"
        assert not any("kfp-load itself failed" in reason for reason in result.reasons), seen
        too_high += [seen] * (lower > 1.02)
        if search.login_ends and search.login_ends < result.stages[-1].end:
            assert result.verdict == "invalid" and not 0 < upper < 1, seen
        elif result.ended_by == "answer found":
            finished += 1
            missed += [seen] * (not 1 <= upper <= NARROW * lower)
    record_property("searches", f"{finished - len(missed)} of {finished} that finished, of {len(SEEDS)}")
    assert not too_high
    assert finished >= len(SEEDS) / 2 and len(missed) <= (1 - HELD) * finished + (len(SEEDS) < 200), missed


@pytest.mark.parametrize("seed", [502, 950])
def test_slow_creates_do_not_inflate_a_count_of_ends(seed, tmp_path):
    search = RandomSearch(seed, tmp_path)
    counts = [stage.throughput for stage in search.master.run().stages if stage.throughput]
    assert counts and max(counts) <= 1.05 * search.ceiling


def break_server(master, draw, after):
    """In one of the ways in which an upgrade can, from that second of the load."""
    server, share = master.server, draw.choice([0.3, 1.0])

    def broken():
        return master.test.builder.now() >= after

    def sometimes():
        return broken() and draw.random() < share

    def gone():
        for method in ("create_run", "list_runs", "get_run"):
            ceilings.with_failures(server, method, broken, CallFailed(REFUSED, "nothing listens"))

    ways = {
        "creates fail": lambda: ceilings.with_failures(server, "create_run", sometimes),
        "runs fail": lambda: ceilings.with_failing_runs(server, sometimes),
        "runs never end": lambda: ceilings.with_endless_runs(server, sometimes),
        "gone": gone,
    }
    ways[way := draw.choice(sorted(ways))]()
    return f"{way} ({share:.0%}) after {after:.0f} s"


# In the extra ones, some runs never end or some creates fail, while a search still sees runs end.
@pytest.mark.parametrize("seed", sorted({*SEEDS, 108, 144, 964}))
def test_a_broken_server_never_exits_0(seed, tmp_path):
    draw = random.Random(f"broken/{seed}")
    keys = {"duration": "60s", "drain": "30s", "load": {"start_run": f"{draw.choice([60, 120])}/min"}}
    if searches := seed % 4 == 0:
        keys |= {"find": "capacity", "duration": "5m"}
    tests = []
    for name in ("before", "after"):
        master = FakeMaster(tmp_path / name, question=question_of, seed=seed, **keys)
        ceilings.with_slots(master.server, 16, lambda run: draw.uniform(4, 6))
        how = break_server(master, draw, draw.choice([0, draw.uniform(0, 35)])) if name == "after" else ""
        tests.append(comparability.Test(name, master.run()))
    assert [test.result.verdict == "passed" for test in tests] == [True, False], how
    assert searches or tests[1].result.verdict == "failed", how
    assert EXIT_CODES[compare(tests[:1], tests[1:]).verdict] != 0, how
