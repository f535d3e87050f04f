"""What to try next, and whether a change helped. No I/O."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from kfp_users import text
from kfp_users.compare.breakage import objections
from kfp_users.compare.comparability import Test, flaw
from kfp_users.compare.judge import compare
from kfp_users.compare.model import Effect
from kfp_users.compare.searches import capacity_change
from kfp_users.diagnose.causes import causes_in
from kfp_users.diagnose.reason import raised
from kfp_users.diagnose.sizing import room_in
from kfp_users.errors import InputError
from kfp_users.questions.capacity.figure import capacity_of, search_figures
from kfp_users.questions.capacity.wording import load_of
from kfp_users.results.fix import Value
from kfp_users.results.model import Cause, Judgement, Result
from kfp_users.results.run_evidence import PART_NAMES
from kfp_users.tune.bounds import BOUNDS, INDEX, within
from kfp_users.tune.model import Figures, Goal, Outcome
from kfp_users.tune.scenarios import target_rate

# A smaller part of a run's time can't give a gain that counts.
_LEAST_PART = Effect().share


class Idea(NamedTuple):
    values: Mapping[str, Value]
    why: str = ""
    # Whether it lifts what the test named first as its limit.
    lifts_limit: bool = False


class Verdict(NamedTuple):
    outcome: Outcome
    why: str
    gain: float | None = None

    @property
    def kept(self) -> bool:
        return self.outcome in ("gain", "limit moved")


def ideas(result: Result, goal: Goal) -> Iterator[Idea]:
    """The likeliest to help first."""
    # Recorded runs of their true length may meet a limit that no trial does.
    bounds = room_in(result).bounds if "bound_multiple" in search_figures(result) else []
    bound = next((each for each in bounds if each.component != "api-server"), None)
    if bound and (to := within(bound.name, raised(bound.has, 10))):
        yield Idea({bound.name: to}, bound.arithmetic, lifts_limit=True)
    for at, cause in enumerate(causes(result, goal)):
        changes = cause.fix.changes if cause.fix else []
        if goal == "capacity" and not changes:
            # What lies behind a limit that stays can't raise the rate.
            break
        values = {c.setting: c.to if c.setting.startswith(INDEX) else within(c.setting, c.to) for c in changes}
        if values and None not in values.values():
            yield Idea(values, cause.summary, lifts_limit=not (at or bound))
    parts = (result.runs.breakdown_s or {}) if goal == "run-time" else {}
    for part in sorted(parts, key=lambda each: -parts[each]):
        for setting, row in BOUNDS.items():
            if row.shortens and row.shortens[0] == part and parts[part] >= _LEAST_PART * sum(parts.values()):
                yield Idea({setting: row.shortens[1]}, f"{_time_of(parts, part)}.")


def causes(result: Result, goal: Goal) -> list[Cause]:
    """For a run's time, those that the test would have if it had expected shorter runs."""
    if goal == "capacity" or result.causes or not result.runs.succeeded:
        return result.causes
    stage = len(result.stages) - 1
    too_slow = Judgement(subject="run", text="p50", passed=False, samples=result.runs.succeeded, stage=stage)
    return causes_in(replace(result, expectations=[*result.expectations, too_slow]), stage)


def what_is_left(result: Result, goal: Goal) -> str:
    """Why there is nothing more to try."""
    if goal == "run-time" and (parts := result.runs.breakdown_s):
        return f"No other setting is known to shorten a run. {_time_of(parts, max(parts, key=parts.__getitem__))}."
    if result.causes:
        return f"No setting that tune may change lifts the limit. {result.causes[0].summary} {result.causes[0].advice}"
    said = [*result.unexplained[:1], *(part or "" for each in result.findings for part in (each.headline, each.advice))]
    return " ".join(["No limit was found that a setting lifts.", *said, *result.reasons[:1]]).strip()


def figures(result: Result, folder: str, goal: Goal) -> Figures:
    found = Figures(test=folder, cost=result.cost, cause=next(iter(causes(result, goal)), None))
    times = (result.stages[0].runs if goal == "capacity" and result.stages else result.runs).end_to_end_s
    found.run_s = times.p50 if times else None
    if scale := _scale(result):
        lines = (load for load in result.scenario.load if load.rate)
        rates = {load.name: scale * load.rate.total(result.scenario.users) for load in lines if load.rate}
        found.sustained_rate, found.load = round(sum(rates.values()), 6), load_of(result.scenario, rates)
        found.confirmed = "failing_rate" in search_figures(result)
    return found


def met_a_limit(search: Result) -> bool:
    """Without one, its figure is only a lower bound."""
    return "failing_rate" in search_figures(search) or any(each.verdict == "failed" for each in search.stages)


def reaches(result: Result, goal: Goal, target: float) -> bool:
    """A count that was not confirmed doesn't."""
    if goal == "capacity":
        return search_figures(result).get("scale", 0.0) * target_rate(result.scenario) * 1.002 >= target
    runs = result.runs
    return bool(runs.end_to_end_s and runs.end_to_end_s.p50 <= target and not (runs.failed or runs.unfinished))


def works(result: Result, goal: Goal) -> bool:
    return bool(_scale(result) if goal == "capacity" else result.runs.end_to_end_s)


def needs_repeat(goal: Goal, idea: Idea) -> bool:
    """Other work during the earlier test passes for a gain, unless that test showed this very limit to be reached."""
    return goal == "run-time" or not idea.lifts_limit


def judge(before: Result, after: Result, goal: Goal, idea: Idea) -> Verdict:
    if why := flaw(after):
        return Verdict("not measured", f"Its test {why}.")
    if not works(after, goal):
        broke = after.causes[0].summary if after.causes else " ".join(after.reasons[:1])
        return Verdict("worse" if works(before, goal) else "no gain", broke)
    if not works(before, goal):
        return Verdict("gain", "Without it, KFP did not work.")
    if faults := objections([Test("before", before)], [Test("after", after)]).broke:
        return Verdict("worse", faults[0])
    return _capacity(before, after, idea) if goal == "capacity" else _run_time(before, after)


def _capacity(before: Result, after: Result, idea: Idea) -> Verdict:
    change = capacity_change([before], [after], Effect().share)
    gain = round((_scale(after) or 0.0) / (_scale(before) or 1.0), 2)
    old, new = (figures(each, "", "capacity") for each in (before, after))
    loads = f"From {old.load} to {new.load}"
    found = search_figures(after)
    failed_at = found.get("failing_rate") or found.get("failed_once_rate") or 0.0
    # A rough search may leave so wide a range that its lower end says nothing of the change.
    is_open = gain < 1 and failed_at >= (old.sustained_rate or 0.0)
    if is_open and change.verdict != "slower":
        loads = f"{loads} at least, with no failure below the earlier rate"
    if change.verdict in ("faster", "slower"):
        return Verdict("gain" if change.verdict == "faster" else "worse", f"{loads}.", gain)
    left = list(ideas(after, "capacity"))
    is_gone = not any(each.values.keys() & idea.values.keys() for each in left)
    # Only to a limit that was named: a cause that merely went unnamed shows nothing.
    if idea.lifts_limit and is_gone and (left or after.causes) and (is_open or gain >= 1 - Effect().share):
        now = left[0].why if left and left[0].lifts_limit else after.causes[0].summary
        return Verdict("limit moved", f"{loads}, and the limit is now another. {now}", None if is_open else gain)
    if gain > 1 + Effect().share and change.baseline.failing is None:
        return Verdict("no gain", f"{loads}, but the earlier search confirmed no limit, so that shows no gain.", gain)
    return Verdict("no gain", f"{loads}, which is within the noise.", gain)


def _run_time(before: Result, after: Result) -> Verdict:
    try:
        comparison = compare([Test("before", before)], [Test("after", after)])
    except InputError as error:
        return Verdict("not measured", text.one_line(str(error)))
    old, new = (each.runs.end_to_end_s.p50 if each.runs.end_to_end_s else 0.0 for each in (before, after))
    gain, times = round(old / new, 2), f"From {text.duration(old)} to {text.duration(new)} a run"
    if slower := comparison.deciding("slower"):
        return Verdict("worse", f"{times}, and the {slower[0].figure} of {slower[0].subject} got worse.", gain)
    if any(row.is_run and row.figure == "median" for row in comparison.deciding("faster")):
        return Verdict("gain", f"{times}.", gain)
    if before.runs.unfinished > after.runs.unfinished:
        late = f"without it {text.plural(before.runs.unfinished, 'run')} had not ended, so the first figure is too low"
        return Verdict("not measured", f"{times}, but {late}. Raise the scenario's `drain`.")
    least = text.percent(Effect().share)
    if new > (1 - Effect().share) * old:
        return Verdict("no gain", f"{times}, which is no gain of {least}.", gain)
    return Verdict("no gain", f"{times}, but runs varied too much to show a gain of {least}. A longer test may.", gain)


def _scale(result: Result) -> float | None:
    """At which runs were seen to end."""
    found, capacity = search_figures(result), capacity_of(result)
    if not (capacity and capacity.rate and "scale" in found):
        return None
    return found["scale"] * max(1.0, found.get("counted_rate", 0.0) / capacity.rate)


def _time_of(parts: Mapping[str, float], part: str) -> str:
    seconds, whole = (text.duration(round(each)) for each in (parts[part], sum(parts.values())))
    return f"{seconds} of a run's {whole} went to: {PART_NAMES.get(part, part)}"
