"""Measure, change, measure, and keep or put back; and at the end, restore."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import ceil, inf

from kfp_users import text
from kfp_users.compare.comparability import flaw
from kfp_users.diagnose.sizing import size_for
from kfp_users.errors import KfpLoadError
from kfp_users.installation.changes import Patch
from kfp_users.installation.snapshot import describe
from kfp_users.results.fix import Change
from kfp_users.results.model import Result
from kfp_users.scenario.model import Scenario
from kfp_users.tune import decisions, scenarios
from kfp_users.tune.bounds import cost_of
from kfp_users.tune.changer import StaleError
from kfp_users.tune.decisions import Idea, Verdict
from kfp_users.tune.guard import Health
from kfp_users.tune.journal import Step
from kfp_users.tune.model import Figures, Tried, Tuning
from kfp_users.tune.planning import described, patch_for
from kfp_users.tune.restoring import await_pods, release, restore
from kfp_users.tune.watching import Ended, StepFailed, Watcher

# What a change may take until KFP works with it, and again to undo. A search needs about this many runs' lengths.
_CHANGE_S, _RUNS_IN_A_SEARCH, _SHORTEST_SEARCH_S = 90.0, 10, 30.0


@dataclass(kw_only=True)
class Tuner:
    tuning: Tuning
    scenario: Scenario
    watcher: Watcher
    # On the monotonic clock.
    deadline: float
    # The user's own, in place of ours.
    ideas: list[Idea]
    keep: bool
    may_index: bool
    # Called whenever `tuning` has changed.
    save: Callable[[], None]
    kept: list[Step] = field(default_factory=list)
    _best: Result | None = None
    # The last whole search. Another of the same installation would show no more.
    _whole: Result | None = None
    _tests: int = 0
    _longest_s: float = 0.0

    def __post_init__(self) -> None:
        # The steps that an earlier tune kept are not ours to undo.
        self._earlier = len(self.watcher.journal.steps)

    def run(self) -> None:
        """Restores however it ends."""
        tuning = self.tuning
        try:
            try:
                self._improve()
            except Ended as ending:
                tuning.ended_by, tuning.ending = ending.ended_by, str(ending)
            if tuning.ended_by == "time spent":
                self._confirm()
        except Ended as ending:
            tuning.ended_by, tuning.ending = ending.ended_by, str(ending)
        except KfpLoadError as error:
            tuning.ended_by, tuning.ending = "can't tell", str(error)
        finally:
            self._finish()

    def _improve(self) -> None:
        """Raises Ended."""
        tuning = self.tuning
        self.watcher.say("Measuring the installation as it is.")
        best, tuning.before = self._measure("before")
        self._accept(best, tuning.before)
        if why := flaw(best):
            raise Ended("can't tell", f"The first test {why}.")
        while not tuning.target_met:
            try:
                idea, patch = self._next(best)
            except Ended as ending:
                # A whole search may name the limit that a rough one only met.
                if ending.ended_by != "no setting" or not (confirmed := self._confirm()):
                    raise
                idea, patch = self._next(best := confirmed)
            needs = (self._longest_s + _CHANGE_S) * (1 + decisions.needs_repeat(tuning.goal, idea))
            if (lacks := needs - self._left()) > 0:
                more = f"Raise -t by {ceil(lacks / 60) + 1}m or more."
                why = f"Too little time is left to try the next change, {described(patch.changes)}. {more}"
                raise Ended("can't tell" if self.ideas else "time spent", why)
            best = self._try(idea, patch, best)
        raise Ended("target met", "The target is met.")

    def _next(self, best: Result) -> tuple[Idea, Patch]:
        tuning, installation = self.tuning, describe(self.watcher.site.read())
        for idea in self._untried(best):
            patch = patch_for(idea, installation, best.database, may_index=self.may_index)
            if isinstance(patch, Patch):
                return idea, patch
            if patch or self.ideas:
                changes = [Change(setting=name, before=None, to=to) for name, to in idea.values.items()]
                self._record(changes, Verdict("refused", patch or "It has that value already."))
        if not decisions.works(best, tuning.goal):
            raise Ended("broken", f"KFP doesn't work under this load. {decisions.what_is_left(best, 'capacity')}")
        if unknown := next((each for each in tuning.changes if each.outcome == "not measured"), None):
            raise Ended("can't tell", f"It is not known whether {described([unknown])} helps. {unknown.why}")
        is_unsettled = tuning.target or best.ended_by == "time limit"
        if tuning.goal == "capacity" and is_unsettled and not decisions.met_a_limit(best):
            raise Ended("can't tell", f"The search met no limit. {best.findings[0].advice or ''}".strip())
        if self.ideas:
            raise Ended("all tried", "Everything that --try names was tried.")
        raise Ended("no setting", decisions.what_is_left(best, tuning.goal))

    def _untried(self, best: Result) -> Iterator[Idea]:
        """A setting that did not help gets no second value of ours."""
        if self.ideas:
            while (tried := max((each.step for each in self.tuning.changes), default=0)) < len(self.ideas):
                yield self.ideas[tried]
            return
        for idea in decisions.ideas(best, self.tuning.goal):
            if not any(each.setting in idea.values and not each.kept for each in self.tuning.changes):
                yield idea

    def _try(self, idea: Idea, patch: Patch, best: Result) -> Result:
        """Returns the result of the installation as it is afterwards."""
        watcher, goal, after, figures = self.watcher, self.tuning.goal, None, None
        watcher.say(f"Changing {described(patch.changes)}. {idea.why}".strip())
        verdict, in_force = Verdict("not measured", "The tune ended first."), len(watcher.journal.steps)
        try:
            self._apply(patch, best)
            watcher.say("Measuring with it.")
            after, figures = self._measure(patch.changes[0].setting.rpartition("/")[2])
            verdict = decisions.judge(best, after, goal, idea)
            if verdict.kept and decisions.needs_repeat(goal, idea):
                first, verdict = verdict, Verdict("not measured", "The tune ended before its gain was checked.")
                watcher.say("Checking that the gain goes with the change, by measuring without it again.")
                watcher.health, watcher.steps = None, watcher.steps[: len(self.kept)]
                self._put_back(watcher.journal.steps[in_force:])
                checked, best = self._without(best, after, idea, first)
                if checked.kept:
                    watcher.say(f"Changing {described(patch.changes)} again.")
                    self._apply(patch, best)
                verdict = checked
        except StepFailed as failure:
            verdict = Verdict(failure.outcome, str(failure))
        finally:
            watcher.health, watcher.steps = None, watcher.steps[: len(self.kept) + verdict.kept]
            self._record(patch.changes, verdict, figures)
        if verdict.kept and after and figures:
            self.kept.append(watcher.steps[-1])
            self._accept(after, figures)
            return after
        self._put_back(watcher.journal.steps[in_force:])
        return best

    def _without(self, best: Result, after: Result, idea: Idea, first: Verdict) -> tuple[Verdict, Result]:
        """Of the two tests without the change, the one counts that leaves it the smaller gain."""
        again, figures = self._measure("without it")
        if why := flaw(again):
            return Verdict("not measured", f"The second test without it {why}."), best
        second = decisions.judge(again, after, self.tuning.goal, idea)
        if second.kept and (second.gain or inf) >= (first.gain or inf):
            return first, best
        self.tuning.before = self.tuning.before if self.kept else figures
        self._accept(again, figures)
        return second, again

    def _apply(self, patch: Patch, best: Result) -> None:
        """Until KFP advances a run again. Raises StepFailed."""
        watcher = self.watcher
        watcher.look(now=True)
        health = Health(watcher.site.read(), best.faults)
        try:
            step = watcher.changer.make(patch)
        except StaleError as error:
            raise Ended("others at work", str(error)) from None
        except KfpLoadError as error:
            raise StepFailed("refused", str(error)) from None
        watcher.steps.append(step)
        watcher.health = health
        watcher.say("Waiting until KFP works with it.")
        watcher.await_effect(step)
        if best.runs.accepted:
            first = watcher.test(self._name("one run"), scenarios.one_run(self.scenario))
            if isinstance(first, str) or not first.runs.succeeded:
                said = [first] if isinstance(first, str) else [each.summary for each in first.causes] + first.reasons
                raise StepFailed("unhealthy", " ".join(["A run did not succeed with it.", *said[:1]]))

    def _put_back(self, steps: list[Step]) -> None:
        watcher = self.watcher
        restored = restore(watcher.site.kube, watcher.journal, steps, watcher.say)
        self.tuning.problems += restored.problems * restored.whole
        watcher.await_cleanup()
        if not restored.whole:
            raise Ended("can't tell", restored.problems[0])
        if late := await_pods(watcher.site.kube, steps, watcher.interrupts, watcher.say):
            watcher.look()
            raise Ended("broken", f"KFP did not recover from that change. {late[0]}")
        try:
            for step in steps[-1:]:
                watcher.await_effect(step)
        except StepFailed as failure:
            raise Ended("broken", f"KFP did not recover from that change. {failure}") from None

    def _measure(self, name: str, *, confirm: bool = False) -> tuple[Result, Figures]:
        """While limits are being lifted, a search need only meet the next. The user's idea may change little."""
        scenario, began, folder = self.scenario, time.monotonic(), self._name(name)
        if self.tuning.goal == "capacity":
            # The first leaves time for one more.
            seconds = max(self._left() / (1 if self._best else 2), _SHORTEST_SEARCH_S)
            scenario = scenarios.searching(scenario, seconds, confirm=confirm or bool(self.ideas))
        result = self.watcher.test(folder, scenario)
        if isinstance(result, str):
            if self.watcher.health:
                raise StepFailed("unhealthy", f"The test could not start. {result}")
            raise Ended("can't tell", f"The test could not start. {result}")
        if result.cleanup.status != "done":
            self.tuning.problems.append(f"A test's cleanup is incomplete. To finish it: {result.cleanup.command}")
        self._longest_s = time.monotonic() - began
        return result, decisions.figures(result, folder, self.tuning.goal)

    def _confirm(self) -> Result | None:
        """The figure that users take away gets a whole search. Returns its result, if that counts."""
        after = self.tuning.after
        if not (after and after.sustained_rate) or after.confirmed or self.ideas or self._best is self._whole:
            return None
        if self._left() < max(_SHORTEST_SEARCH_S, _RUNS_IN_A_SEARCH * (after.run_s or 0)):
            return None
        self.watcher.say("Confirming the capacity with a whole search.")
        result, figures = self._measure("confirmation", confirm=True)
        if not figures.sustained_rate or flaw(result):
            return None
        self._whole = result
        self.tuning.before = self.tuning.before if self.kept else figures
        self._accept(result, figures)
        if self.tuning.target_met:
            raise Ended("target met", "The target is met.")
        return result

    def _accept(self, result: Result, figures: Figures) -> None:
        tuning = self.tuning
        self._best, tuning.after = result, figures
        if tuning.target:
            reached = decisions.reaches(result, tuning.goal, tuning.target)
            is_known = reached or tuning.goal != "capacity" or decisions.met_a_limit(result)
            tuning.target_met = reached if is_known else None
            tuning.sizing = size_for(result, tuning.target) if tuning.goal == "capacity" else None
        shown = figures.load if tuning.goal == "capacity" else figures.run_s and f"{text.duration(figures.run_s)} a run"
        if shown and tuning.goal == "run-time" and result.runs.unfinished:
            shown = f"at least {shown}, as {result.runs.unfinished:,} had not ended"
        self.watcher.say(f"Now: {shown or 'no figure'}. {figures.cause.summary if figures.cause else ''}".strip())
        self.save()

    def _record(self, changes: list[Change], verdict: Verdict, figures: Figures | None = None) -> None:
        tuning = self.tuning
        step = 1 + max((each.step for each in tuning.changes), default=0)
        cost = _cost(changes, tuning.after, figures) if figures else ""
        for each in changes:
            tuning.changes.append(
                Tried(
                    setting=each.setting,
                    before=each.before,
                    to=each.to,
                    step=step,
                    kept=verdict.kept,
                    outcome=verdict.outcome,
                    why=verdict.why,
                    gain=verdict.gain,
                    cost=cost,
                    test=figures.test if figures else None,
                )
            )
        self.watcher.say(f"{'Kept' if verdict.kept else 'Not kept'} ({verdict.outcome}). {verdict.why}")
        self.save()

    def _finish(self) -> None:
        tuning, watcher, journal = self.tuning, self.watcher, self.watcher.journal
        stay = self.kept if self.keep and tuning.ended_by != "others at work" and not watcher.is_taken_over else []
        steps = [each for each in journal.steps[self._earlier :] if not any(each is other for other in stay)]
        restored = restore(watcher.site.kube, journal, steps, watcher.say)
        tuning.problems += restored.problems
        try:
            watcher.await_cleanup()
            if restored.whole:
                release(journal)
                tuning.installation = "kept" if stay else "restored"
                tuning.problems += await_pods(watcher.site.kube, steps, watcher.interrupts, watcher.say)
        except KfpLoadError as error:
            tuning.problems.append(f"The stored undo could not be removed: {str(error).rstrip('.')}.")

    def _left(self) -> float:
        return self.deadline - time.monotonic() - _CHANGE_S

    def _name(self, words: str) -> str:
        self._tests += 1
        return f"{self._tests:02}-{re.sub('[^a-z0-9]+', '-', words.lower()).strip('-')}"


def _cost(changes: list[Change], before: Figures | None, after: Figures) -> str:
    """What such a change is known to cost, and what was measured."""
    known = text.capitalised("; ".join(dict.fromkeys(cost_of(each.setting) for each in changes)))
    old, new = before and before.cost, after.cost
    if not (old and new):
        return f"{known}."
    # The nodes' CPU has other work in it too, which would pass for the change's cost.
    amounts = [
        ("core-seconds in KFP's components", old.core_seconds_of_components, new.core_seconds_of_components),
        ("calls to Kubernetes", old.kubernetes_calls, new.kubernetes_calls),
    ]
    measured = [f"{text.number(a)} to {text.number(b)} {noun}" for noun, a, b in amounts if a and b]
    return f"{known}. A run went from {', and from '.join(measured)}." if measured else f"{known}."
