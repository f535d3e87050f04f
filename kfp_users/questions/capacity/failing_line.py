"""Which line of `load` failed first in a stage, and the trial that shows whether it fails alone too."""

import re

from kfp_users.results.backlog import BACKLOG
from kfp_users.results.model import Result, StageResult, Timeline
from kfp_users.scenario.model import Load, Scenario
from kfp_users.scenario.operations import Trait, split_subject
from kfp_users.schedule.periods import Trial

_FEWEST_CALLS, _MOST_CALLS, _LONGEST = 3, 10, 60.0


def first_to_fail(result: Result, index: int) -> Load | None:
    stage = result.stages[index]
    lines = {load.name: load for load in result.scenario.load if load.rate and load.name in stage.operations}
    subjects = [split_subject(each.subject)[0] for each in result.missed_in(index)]
    if BACKLOG in subjects:
        subjects += list(stage.backlog_growth_s) or ["run"]
    suspects = [subject for subject in subjects if subject in lines]
    if not suspects and "api" in subjects:
        suspects = list(lines)
    if not suspects and any(re.match(r"run($|\.)|pod_startup$", subject) for subject in subjects):
        suspects = [name for name, load in lines.items() if load.has(Trait.STARTS_RUNS)]

    def trouble(name: str) -> tuple[float, float]:
        return _onset(name, stage, result.timeline), -(stage.operations[name].measured.latency.percentile(95) or 0.0)

    return lines[min(suspects, key=trouble)] if suspects else None


def probe(scenario: Scenario, load: Load, users: int, *, scale: float, seconds: float) -> Trial:
    """The line alone, at half of `scale` and one call a second at most, for a few calls or for `seconds`."""
    base = load.rate.total(max(users, 1)) if load.rate else 1.0
    rate = min(1.0, base * scale / 2)
    length = min(max(_FEWEST_CALLS / rate, min(_MOST_CALLS / rate, seconds)), max(_LONGEST, seconds))
    return Trial(seconds=length, scales=[rate / base if each is load else 0.0 for each in scenario.load], probe=True)


def _onset(name: str, stage: StageResult, timeline: Timeline) -> float:
    """When its calls first failed, were dropped, or took a second longer than its fastest."""
    fastest = stage.operations[name].measured.latency.min or 0.0
    for index, step in enumerate(timeline.steps):
        calls = step.operations.get(name)
        if calls and stage.start <= (index + 0.5) * timeline.step_s < stage.end:
            slow = (calls.latency.percentile(50) or 0.0) > fastest + 1
            if slow or calls.errors or calls.dropped:
                return index * timeline.step_s
    return stage.end
