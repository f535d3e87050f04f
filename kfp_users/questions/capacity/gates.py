"""`capacity` and `headroom` under `expect`, against the range that a search found."""

from kfp_users import text
from kfp_users.questions.capacity.conclusion import Conclusion
from kfp_users.questions.capacity.demand import Demand
from kfp_users.questions.capacity.wording import amount
from kfp_users.results.model import Judgement
from kfp_users.scenario.model import Expectation

# A server that can't take a site's present load has no headroom.
_PRESENT_LOAD = Expectation(subject="headroom", metric="answer", comparison=">=", value=1, unit="number", text=">= 1")


def gates_of(demand: Demand) -> list[tuple[Expectation, float, bool]]:
    """Each with the scale that it asks for, and whether it is a default."""
    scenario = demand.scenario
    gates = [(gate, False) for gate in scenario.gates] or [(_PRESENT_LOAD, True)] * bool(scenario.recorded)
    return [(gate, gate.value / _unit(gate, demand), default) for gate, default in gates if demand.lines]


def judge_gate(gate: Expectation, scale: float, default: bool, found: Conclusion, demand: Demand) -> Judgement | str:
    """A sentence if the range doesn't decide it."""
    shown = amount(demand.scenario, demand.rates(1.0), found.lower, found.upper, as_multiple=gate.subject == "headroom")
    passed = False if found.set_aside else found.reaches(scale)
    if passed is None:
        why = found.reduced or found.shortfall or "It is too near the limit to tell."
        return f"{gate.subject}: expected {gate.text}, and found {shown}. {why}"
    measured = found.lower and found.lower * _unit(gate, demand)
    shown = text.NOT_AVAILABLE if found.set_aside else shown
    return Judgement(
        subject=gate.subject, text=gate.text, passed=passed, measured=measured, shown=shown, default=default
    )


def _unit(gate: Expectation, demand: Demand) -> float:
    """The gate's own measure, at a scale of 1."""
    return demand.scenario.scale if gate.subject == "headroom" else demand.runs or sum(demand.rates(1.0).values())
