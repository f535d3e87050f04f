"""Capacity by a search: single calls, then trials that close in on the limit and confirm it."""

from collections.abc import Callable
from math import inf

from msgspec import structs

from kfp_users import text
from kfp_users.diagnose.room import Bound, Room, room, shortening
from kfp_users.plot import Chart
from kfp_users.provision.estimate import runs_per_second
from kfp_users.questions import Control, Details, Question
from kfp_users.questions.capacity.answer import explain_capacity
from kfp_users.questions.capacity.charts import capacity_charts
from kfp_users.questions.capacity.conclusion import Conclusion, conclude
from kfp_users.questions.capacity.demand import Demand
from kfp_users.questions.capacity.evidence import never_ended
from kfp_users.questions.capacity.gates import gates_of, judge_gate
from kfp_users.questions.capacity.headroom import times
from kfp_users.questions.capacity.trial_runner import CutShort, TrialRunner
from kfp_users.questions.capacity.trials import Outcome, Range, has_met_a_limit, next_step, range_of
from kfp_users.questions.capacity.wording import amount
from kfp_users.results.forecast import smaller_history
from kfp_users.results.health import remedy
from kfp_users.results.model import Finding, Result
from kfp_users.scenario.model import Scenario, Stage

_USUAL_BUDGET = 18 * 60.0
# With bursts, the rates get this share of the time.
_SHARE_OF_RATES = 0.65
# A scale up to this is near the scenario's own.
_NEAR = 4


class CapacitySearch(Question):
    chooses_stages = True
    needs_level_backlog = True

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(structs.replace(scenario, duration=scenario.duration or _USUAL_BUDGET))
        self._budget = scenario.duration or _USUAL_BUDGET
        self._demand = Demand(self.scenario, [load for load in scenario.load if load.rate])
        self._rates: list[Outcome] = []
        self._bursts: list[Outcome] = []
        self._room = Room([], [])
        self._set_aside: dict[str, tuple[int, str]] = {}
        # Why it ended before it had narrowed the capacity down, and why it went no higher.
        self._shortfall = self._why_top = ""

    def largest_stages(self, stages: list[Stage]) -> list[Stage]:
        search, rate = self.scenario.search, runs_per_second(self.scenario)
        scale = min(search.max_scale, search.max_runs / rate / self._budget if rate else inf)
        return [Stage(duration=self._budget, scale=scale)]

    def describe(self) -> list[str]:
        search = self.scenario.search
        return [
            f"A search: it starts near the rates below, and goes down, or up to {text.number(search.max_scale)} times "
            f"them, with {text.plural(search.max_runs, 'run')} at most.",
            "It keeps about twice as many runs active as KFP has shown that it can work on, and no more.",
            "The counts below are the most that it may send. It ends sooner once it has confirmed the limit.",
        ]

    def run(self, test: Control) -> str:
        test.limit_runs(self.scenario.search.max_runs)
        runner = TrialRunner(test, self._demand, self._so_far)
        try:
            self._set_aside = runner.time_single_calls(self._budget)
            if self._demand.lines:
                self._search(test, runner)
        except CutShort as cut:
            self._shortfall = str(cut)
            return "stopped" if cut.stopped else "cut off"
        self._judge(test, runner)
        return "time limit" if self._shortfall else "answer found"

    def answer(self, result: Result, details: Details) -> Finding:
        return explain_capacity(result, self._conclusion(), self._demand.rates(1.0))

    def charts(self, result: Result) -> list[Chart]:
        return capacity_charts(result)

    def _search(self, test: Control, runner: TrialRunner) -> None:
        demand, scenario, result = self._demand, self.scenario, test.result_so_far()
        remaining = structs.replace(scenario, load=demand.lines)
        namespaces, multi_user = max(1, len(scenario.namespaces)), result.server.multi_user
        self._room = room(result.installation, remaining, demand.run_seconds, namespaces, multi_user=multi_user)
        if doubt := smaller_history(result):
            test.say(f"The search can't pass. {doubt}")
        top, self._why_top = self._top()
        deadline = self._budget * (_SHARE_OF_RATES if scenario.bursts else 1)
        self._narrow(runner, self._rates, runner.try_rate, self._start(top), top, deadline)
        if not scenario.bursts or runner.unwell or not (lower := range_of(self._rates).lower):
            return
        if (fitting := scenario.limits.active_runs / (demand.burst_runs or 1e-9)) < lower:
            self._why_top = f"Larger bursts need a higher limits.active_runs (now {scenario.limits.active_runs:,})."
        top = min(lower, fitting, bound.multiple if (bound := self._bound()) and bound.multiple else inf)
        runner.run_rate = demand.runs * lower
        self._narrow(runner, self._bursts, runner.try_bursts, min(top, 1 / scenario.scale), top, self._budget)

    def _narrow(
        self,
        runner: TrialRunner,
        outcomes: list[Outcome],
        attempt: Callable[..., Outcome | str],
        start: float,
        top: float,
        deadline: float,
    ) -> None:
        can_rise = outcomes is self._rates and bool(self._demand.runs) and not (self._bound() and start == top)
        target = max((scale for _, scale, _ in gates_of(self._demand)), default=0.0)
        while step := next_step(outcomes, start=start, top=top, can_rise=can_rise, target=target):
            if step.kind == "check":
                outcome: Outcome | str = runner.wait_until_well(self._budget)
            else:
                outcome = attempt(step, outcomes, top, deadline)
            if isinstance(outcome, str):
                self._shortfall = outcome
                if outcomes and not outcomes[-1].passed and not runner.unwell:
                    outcomes += [each] if isinstance(each := runner.wait_until_well(self._budget), Outcome) else []
                return
            outcomes.append(outcome)
            runner.report(outcome)
            if not self.scenario.search.confirm and has_met_a_limit(outcomes):
                self._why_top = "To confirm the limit, search without `confirm: false`."
                return

    def _start(self, top: float) -> float:
        """Where the limits put the capacity, if that is below the scenario's own rates."""
        demand, limit = self._demand, min((each.multiple for each in self._room.bounds if each.multiple), default=inf)
        if not demand.runs:
            return min(top, 1.0)
        if self._bound() and top <= _NEAR:
            return top
        # The scale at which one run is active at a time, which single calls have shown to work.
        one = 1 / (demand.runs * demand.mean_run)
        return min(top, limit * demand.longest_run / demand.mean_run, max(1.0, one))

    def _top(self) -> tuple[float, str]:
        """The highest scale to try, and what to do if that passes."""
        search, active = self.scenario.search, self.scenario.limits.active_runs
        tops = [
            (search.max_scale, f"Raise search.max_scale (now {text.number(search.max_scale)}) or the rates."),
            (self._demand.top, f"Raise limits.active_runs (now {active:,})."),
        ]
        scale, advice = min(tops)
        # Above the limit for the true runs, nothing that is measured would change the answer.
        share = (self._tested() if self._room.unread else 1.0) or 1.0
        if (bound := self._bound()) and 0 < bound.multiple / share < scale:
            return bound.multiple / share, ""
        return scale, f"The capacity is higher than this test went. {advice}"

    def _bound(self) -> Bound | None:
        """The limits count where the runs stand in for others. Otherwise the trials meet those limits themselves."""
        substitutes = any(pipeline.recorded for pipeline in self.scenario.pipelines.values())
        return next((each for each in self._room.bounds if substitutes and each.component != "api-server"), None)

    def _tested(self) -> float:
        return shortening(self.scenario, self._demand.run_seconds)

    def _conclusion(self) -> Conclusion:
        bursts = range_of(self._bursts) if self.scenario.bursts else None
        found = conclude(range_of(self._rates), bursts, self._bound(), self._tested(), self._room.unread)
        found.set_aside = self._set_aside
        found.shortfall = self._shortfall or ("" if found.upper else self._why_top)
        for each in self._room.bounds[:1]:
            if each.multiple < 2 * (found.upper or found.failing or inf):
                allows = f"By arithmetic, {each.limit} allows {times(each.multiple * self.scenario.scale)} this load."
                found.evidence.append(f"{allows} {each.arithmetic}")
        if not found.stage and (seconds := self._demand.longest_run) and not self._set_aside:
            found.unconfirmed = f"One run at a time makes {text.number(60 / seconds)} a minute."
        return found

    def _so_far(self) -> str:
        found = range_of(self._rates, well_now=True)
        upper = found.upper or found.suspect
        if not (found.lower or upper):
            return ""
        shown = amount(self.scenario, self._demand.rates(1.0), found.lower, upper)
        return f"{shown}{', to be confirmed' if upper and upper != range_of(self._rates).upper else ''}"

    def _judge(self, test: Control, runner: TrialRunner) -> None:
        found, rates = self._conclusion(), range_of(self._rates)
        for name, (_, why) in self._set_aside.items():
            test.fail(f"{name} fails even alone: {why}.")
        judged = [judge_gate(*gate, found, self._demand) for gate in gates_of(self._demand)]
        judgements = [each for each in judged if not isinstance(each, str)]
        for judgement in judgements:
            test.judge(judgement)
        if broken := runner.unwell or never_ended(test.result_so_far(), test.now()):
            test.fail(broken)
        # A failure that was found stands, whatever else is not known.
        elif not self._set_aside and all(each.passed for each in judgements):
            self._judge_range(test, found, [rates, range_of(self._bursts)])
            doubts = [*(each for each in judged if isinstance(each, str)), smaller_history(test.result_so_far())]
            for doubt in filter(None, doubts if found.lower else ()):
                test.invalidate(doubt)

    def _judge_range(self, test: Control, found: Conclusion, measured: list[Range]) -> None:
        relapses = max(each.relapses for each in measured)
        stage = test.result_so_far().stages[found.failing_stage or 0]
        if found.failing_stage and stage.saturation and not found.bound:
            test.invalidate(f"The load generator could not keep up: {stage.saturation}. {remedy(stage.saturation)}")
        elif relapses:
            report = test.fail if relapses > 1 else test.invalidate
            report(f"A rate that KFP had sustained failed {text.plural(relapses, 'time')} at the end of the search.")
        elif not found.lower and found.upper is not None and not (found.reduced or self._shortfall):
            test.fail("No rate was sustained.")
        elif not found.lower:
            test.invalidate(f"No rate was confirmed. {found.reduced or found.shortfall}".strip())
