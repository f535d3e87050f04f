"""Capacity from the scenario's own stages, up to the first that fails."""

from kfp_users.plot import Chart
from kfp_users.questions import Control, Details, Question
from kfp_users.questions.capacity.answer import explain_capacity
from kfp_users.questions.capacity.charts import capacity_charts
from kfp_users.questions.capacity.failing_line import first_to_fail, probe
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
        higher = "The capacity is higher than this test went. Add stages with a larger scale, or remove `stages`."
        return explain_capacity(result, higher=higher)

    def charts(self, result: Result) -> list[Chart]:
        return capacity_charts(result)
