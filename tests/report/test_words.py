"""The fixed strings of a result are explained where they are shown."""

import pytest

from kfp_users.report import words
from kfp_users.results import tally
from kfp_users.results.model import Judgement
from tests.report.outputs import summary
from tests.support.results import make_result

REASONS = [value for name, value in vars(tally).items() if name.isupper() and isinstance(value, str)]


@pytest.mark.parametrize("reason", REASONS)
def test_every_drop_reason_is_explained(reason):
    assert words.why_dropped(reason, make_result(duration=5)) != reason


def test_the_summary_names_the_limit_that_dropped_calls_and_its_value():
    result = make_result(duration=5)
    name, operation = next(iter(result.operations.items()))
    operation.drops = {tally.ACTIVE_RUNS: 7, "a newer reason": 2}
    known, newer = (line for line in summary(result) if f" x {name}: " in line)
    assert (
        known.startswith("7 x") and "limits.active_runs" in known and f" {result.scenario.limits.active_runs} " in known
    )
    assert newer.startswith("2 x") and newer.endswith("a newer reason")


def test_the_summary_of_defaults_claims_only_what_held_throughout():
    rules = [(name, f"{count} <= 1%") for name in ("get_run", "list_runs") for count in ("failed", "dropped")]
    judged = [Judgement(subject=name, text=rule, passed=True, default=True, stage=0) for name, rule in rules]
    judged.append(Judgement(subject="list_runs", text="failed <= 1%", passed=False, default=True, stage=1))
    assert words.defaults_met(judged) == (
        "4 default expectations met (get_run: failed <= 1%; get_run, list_runs: dropped <= 1%)"
    )
