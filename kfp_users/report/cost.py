"""The cost of a run, and what a rate needs, in words and rows."""

from collections.abc import Iterator

from kfp_users import text
from kfp_users.installation.table import OF_ROLE, PARTS
from kfp_users.results.cost import OWN_PODS, Need, RunCost, Sizing

_NEEDS = {"cores": "cores in all", "memory": "more memory", "active runs": "runs active", "nodes/pods": "pod slots"}
# A figure this far above the rate that was measured is called extrapolated.
_BEYOND = 1.15


def sentences(cost: RunCost | None) -> Iterator[str]:
    if cost is None:
        return
    own = cost.parts.get(OWN_PODS)
    in_kfp = sum(each.core_seconds for each in cost.parts.values() if each is not own)
    amounts = [
        f"{text.number(cost.core_seconds)} core-seconds ({text.number(in_kfp)} in KFP's components)"
        if own
        else f"{text.number(in_kfp)} core-seconds in KFP's components (its own pods' are not available)"
    ]
    amounts += [f"{cost.kubernetes_calls:.0f} calls of Argo's to Kubernetes"] if cost.kubernetes_calls else []
    amounts += [f"{text.size(cost.stored_bytes)} in the database"] if cost.stored_bytes else []
    yield f"One run costs {', '.join(amounts)}."
    if allowed := cost.cpu_allows:
        cores, rate = text.number(cost.cores), per_minute(allowed)
        yield f"So the nodes' {cores} cores allow about {rate}{_extrapolated(allowed, cost.rate)}."


def rows(cost: RunCost) -> list[tuple[str, str, str]]:
    def title(role: str) -> str:
        if role == OWN_PODS:
            return "Its own pods, with the nodes' work for them"
        return text.capitalised(PARTS[OF_ROLE[role]].title) if role in OF_ROLE else role.upper()

    largest_first = sorted(cost.parts.items(), key=lambda each: -each[1].core_seconds)
    return [(title(role), text.number(use.core_seconds), text.size(use.memory_bytes)) for role, use in largest_first]


def per_minute(rate: float) -> str:
    return f"{text.number(rate * 60)} runs a minute"


def sizing_title(sizing: Sizing) -> str:
    return f"for {per_minute(sizing.rate)}"


def sizing_rows(sizing: Sizing) -> list[tuple[str, str, str]]:
    def amount(need: Need, value: float | None) -> str:
        return "-" if value is None else text.size(value) if need.name.endswith("memory") else text.number(value)

    return [
        (
            _NEEDS.get(each.name, each.name),
            amount(each, each.needs),
            amount(each, each.has) + " (too few)" * each.is_short,
        )
        for each in sizing.needs
    ]


def sizing_basis(sizing: Sizing) -> str:
    basis = _extrapolated(sizing.rate, sizing.measured_rate) or ", and a rate as high was measured"
    unknown = f" Not known: {'; '.join(sizing.unknown)}." if sizing.unknown else ""
    return f"This has {text.percent(sizing.margin - 1)} to spare{basis}.{unknown}"


def _extrapolated(rate: float, measured: float) -> str:
    if rate <= _BEYOND * measured:
        return ""
    return f", extrapolated {text.number(round(rate / measured, 1))} times from {text.number(measured * 60)} a minute"
