"""What is expected of every stage, unless the scenario says otherwise."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from kfp_users import text
from kfp_users.results.judge import TOLERATED, Evidence, is_run, judge
from kfp_users.results.model import Judgement
from kfp_users.results.tally import RunTally
from kfp_users.scenario.model import Expectation, Pipeline

NO_RUN_SUCCEEDED = "succeeded > 0"
_AT_MOST = f"<= {text.percent(TOLERATED)}"
_BAD_ENDS = ("failed", "unfinished", "lost")
_SUCCESS = ("ok", "succeeded")
_FAILURE = (*_BAD_ENDS, "dropped")


def judge_defaults(
    given: Sequence[Expectation], pipelines: Mapping[str, Pipeline], evidence: Evidence, judged: Sequence[Judgement]
) -> list[Judgement]:
    """`judged` are the judgements of the `given` expectations."""
    found = [*_few_calls_fail(given, evidence), *_few_runs_fail(given, pipelines, evidence)]
    # That nothing succeeded is said only where no other count says that something is wrong.
    missed = {
        "run" if is_run(each.subject) else each.subject
        for each in (*judged, *found)
        if not each.passed and each.text.startswith((*_SUCCESS, *_FAILURE))
    }
    return found + [each for each in _nothing_succeeded(given, evidence) if each.subject not in missed]


def meant_to_fail(name: str, pipelines: Mapping[str, Pipeline]) -> bool:
    return name in pipelines and pipelines[name].source == "fail"


def _few_calls_fail(given: Sequence[Expectation], evidence: Evidence) -> Iterator[Judgement]:
    for name, calls in evidence.calls.items():
        for metric in ("failed", "dropped") if calls.scheduled else ():
            if not any(each.metric == metric and _replaces_rule_of(name, each) for each in given):
                rule = Expectation(
                    subject=name,
                    metric=metric,
                    comparison="<=",
                    value=TOLERATED,
                    unit="share",
                    text=f"{metric} {_AT_MOST}",
                )
                yield judge(rule, evidence, default=True)


def _replaces_rule_of(operation: str, expectation: Expectation) -> bool:
    """`api: failed < 1%` asks for no more tolerance, and would let a rare operation fail most of its calls."""
    if expectation.subject != "api":
        return expectation.subject == operation
    return not (expectation.unit == "share" and 0 < expectation.value <= TOLERATED)


def _few_runs_fail(
    given: Sequence[Expectation], pipelines: Mapping[str, Pipeline], evidence: Evidence
) -> Iterator[Judgement]:
    """One share for all the bad ends that the scenario says nothing of."""
    counts: dict[str, int] = {}
    total = 0
    for name, runs in evidence.all_runs.items():
        said = _about(given, "run", f"run.{name}")
        if any(each.metric in _SUCCESS and (each.unit == "share" or _expects_no_success(each)) for each in said):
            continue
        meant = runs.failed if meant_to_fail(name, pipelines) else runs.terminated
        total += runs.accepted - meant
        for end in _BAD_ENDS:
            if all(each.metric != end for each in said):
                counts[end] = counts.get(end, 0) + getattr(runs, end) - (meant if end == "failed" else 0)
    # A run that is gone has a check of its own, so it is only worth a line here if there is one.
    ends = [end for end in _BAD_ENDS if end in counts and (end != "lost" or counts[end])]
    if total and ends:
        share = sum(counts.values()) / total
        parts = ", ".join(f"{count:,} {end}" for end, count in counts.items() if count)
        yield Judgement(
            subject="run",
            text=f"{' or '.join(ends)} {_AT_MOST}",
            passed=share <= TOLERATED,
            measured=share,
            shown=text.percent(share) + (f" ({parts} of {total:,})" if parts else ""),
            samples=total,
            default=True,
        )


def _nothing_succeeded(given: Sequence[Expectation], evidence: Evidence) -> Iterator[Judgement]:
    """No tolerance and no warm-up lets a stage pass in which an operation, or running, never worked."""
    for name, calls in evidence.all_calls.items():
        ended = calls.failed + calls.dropped
        if ended and ended == calls.scheduled and not any(map(_expects_no_success, _about(given, "api", name))):
            yield _none_of(name, "ok > 0", ended)
    tallies = evidence.runs if any(runs.accepted for runs in evidence.runs.values()) else evidence.all_runs
    unexpected = RunTally.total(
        runs for name, runs in tallies.items() if not any(map(_expects_no_success, _about(given, "run", f"run.{name}")))
    )
    if unexpected.accepted > unexpected.terminated and not any(runs.succeeded for runs in tallies.values()):
        yield _none_of("run", NO_RUN_SUCCEEDED, unexpected.accepted)


def _none_of(subject: str, rule: str, count: int) -> Judgement:
    return Judgement(
        subject=subject,
        text=rule,
        passed=False,
        measured=0.0,
        shown=f"0 of {count:,}",
        samples=count,
        default=True,
    )


def _about(given: Iterable[Expectation], *subjects: str) -> list[Expectation]:
    return [each for each in given if each.subject in subjects]


def _expects_no_success(expectation: Expectation) -> bool:
    """As `succeeded == 0`, `failed > 0` and `unfinished <= 100%` do. `failed <= 5` only tolerates a few."""
    comparison, value = expectation.comparison, expectation.value
    if expectation.metric in _SUCCESS:
        return comparison[0] == "<" or (value == 0 and comparison != ">")
    if expectation.metric not in _FAILURE:
        return False
    if comparison[0] == "<":
        return expectation.unit == "share" and value >= 1
    return comparison != "==" or value > 0
