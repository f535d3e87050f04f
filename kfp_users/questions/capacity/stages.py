"""Capacity from the scenario's own stages, up to the first that fails."""

from kfp_users.plot import Chart
from kfp_users.questions import Control, Details, Question
from kfp_users.questions.capacity.answer import explain_capacity
from kfp_users.questions.capacity.charts import capacity_charts
from kfp_users.questions.capacity.conclusion import Conclusion
from kfp_users.questions.capacity.failing_line import first_to_fail, probe
from kfp_users.questions.capacity.wording import rates_in
from kfp_users.results.judge import NO_SAMPLES
from kfp_users.results.model import Finding, Result

_PROBE_SECONDS = 60.0


class CapacityStages(Question):
    judges_each_stage = True
    needs_level_backlog = True

    def after_stage(self, test: Control) -> bool:
        result = test.result_so_far()
        stage, stages = result.stages[-1], self.scenario.stages
        missed = result.missed_in(len(result.stages) - 1)
        # A rare operation may have its first call in a later stage.
        if not stage.saturation and all(each.shown == NO_SAMPLES for each in missed):
            return False
        if not stage.saturation and (load := first_to_fail(result, len(result.stages) - 1)):
            test.show("trying one operation alone", load.name)
            gentlest = min((each.scale for each in stages[: len(result.stages)] if each.scale), default=1.0)
            seconds = min(max((each.duration for each in stages), default=_PROBE_SECONDS), _PROBE_SECONDS)
            test.run_trial(probe(self.scenario, load, test.users, scale=gentlest, seconds=seconds))
        return True

    def answer(self, result: Result, details: Details) -> Finding:
        return explain_stages(result)

    def charts(self, result: Result) -> list[Chart]:
        return capacity_charts(result)


def explain_stages(result: Result) -> Finding:
    stages = {index: stage for index, stage in enumerate(result.stages) if not stage.probe and not stage.cut_off}
    failing = min((i for i in stages if stages[i].verdict != "passed"), key=lambda i: stages[i].scale, default=None)
    # A stage that was cut short has shown nothing by passing, and nor has one without calls.
    cut_short = len(result.stages) - 1 if result.ended_by in ("stopped", "aborted") else None
    passed = [
        index
        for index, stage in stages.items()
        if stage.verdict == "passed" and index != cut_short and any(c.measured.ok for c in stage.operations.values())
    ]
    sustained = max(passed, key=lambda index: stages[index].scale, default=None)
    found = Conclusion(stage=sustained, failing_stage=failing)
    if sustained is not None:
        found.lower = stages[sustained].scale
    if failing is not None:
        found.upper = found.failing = stages[failing].scale
    elif cut_short is not None or len(stages) < len(result.scenario.stages):
        found.shortfall = "The test ended before it found a limit. Run it again, and let it end."
    else:
        found.shortfall = "The capacity is higher than this test went. Add larger stages, or remove `stages`."
    if found.lower and found.upper is not None and found.upper <= found.lower:
        # A later, gentler stage failed, so what passed before it no longer holds.
        found.stage = found.lower = None
    model = stages.get(next((each for each in (found.stage, failing) if each is not None), -1))
    rates = (
        {name: rate / model.scale for name, rate in rates_in(result, model).items()} if model and model.scale else {}
    )
    finding = explain_capacity(result, found, rates)
    finding.headline = finding.headline or "No stage ran to its end, so the capacity is not available."
    return finding
