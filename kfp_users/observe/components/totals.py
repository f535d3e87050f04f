"""Adds up what the components and the nodes use beyond what they did at rest, and shares that among the runs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from math import inf

from kfp_users.observe.components.figures import Capacity, Figure
from kfp_users.results.cost import OWN_PODS, RunCost, Use
from kfp_users.results.model import Result, RunRecord

_SUMMED = ("cpu", "memory", "cpu_share", "memory_share", "requests")


@dataclass
class _Sum:
    """Of one figure, from `start` to `end` on the test's clock."""

    start: float
    end: float
    area: float = 0.0
    lowest: float = inf


class _AtRest(dict[str, float]):
    def add(self, figures: Iterable[Figure], max_age: float) -> None:
        self.update({each.name: each.value for each in figures})


class Totals:
    def __init__(self) -> None:
        self.at_rest = _AtRest()
        self._sums: dict[str, _Sum] = {}

    def add(self, figure: Figure, at: float) -> None:
        """A figure stands for the time since the one before."""
        if figure.quantity in _SUMMED:
            total = self._sums.setdefault(figure.name, _Sum(at - figure.window, at - figure.window))
            total.area += figure.value * max(0.0, at - total.end)
            total.end, total.lowest = max(total.end, at), min(total.lowest, figure.value)

    def cost(self, result: Result, nodes: Mapping[str, Capacity | None], run_nodes: Collection[str]) -> RunCost | None:
        if not result.runs.succeeded:
            return None
        runs = [run for run in result.run_sample if run.end and run.end > run.start]
        weight = result.runs.accepted / len(result.run_sample)
        # By role and quantity: what one run adds.
        added: dict[tuple[str, str], float] = {}
        measured = set()
        for name, total in self._sums.items():
            role, instance, quantity = name.split("/")
            # Only a counter of requests is sampled often enough for its lowest value to be the one at rest.
            if quantity != "requests" and name not in self.at_rest:
                continue
            overlaps = [(_overlap(run, total), (run.end or 0.0) - run.start) for run in runs]
            is_memory = quantity.startswith("memory")
            # Sources lag behind, so runs count as far as the figures cover them. Memory is shared by their time.
            if among := weight * sum(seen if is_memory else seen / whole for seen, whole in overlaps):
                node = nodes.get(instance) if role == "node" else None
                size = 1.0 if node is None else node.memory if is_memory else node.cores
                key = role, quantity.removesuffix("_share")
                added[key] = added.get(key, 0.0) + size * (total.area - self._rest(name) * _length(total)) / among
                measured.add(name)
        parts = {
            role: _use(amount, added.get((role, "memory"))) for (role, kind), amount in added.items() if kind == "cpu"
        }
        whole = parts.pop("node", None)
        if whole and run_nodes and all(f"node/{name}/cpu_share" in measured for name in run_nodes):
            memory = whole.memory_bytes and whole.memory_bytes - sum(each.memory_bytes or 0 for each in parts.values())
            parts[OWN_PODS] = _use(whole.core_seconds - sum(each.core_seconds for each in parts.values()), memory)
        if not parts:
            return None
        calls = added.get(("workflow-controller", "requests"))
        cost = RunCost(runs=result.runs.accepted, rate=round(_rate(result, runs), 6), parts=parts)
        cost.kubernetes_calls = None if calls is None else round(calls, 1)
        cost.cores, cost.cores_at_rest = self._cores(result, nodes)
        return cost

    def _rest(self, name: str) -> float:
        """The moment before the load may have been busier than the load."""
        return min(self.at_rest.get(name, inf), self._sums.get(name, _Sum(0, 0)).lowest)

    def _cores(self, result: Result, nodes: Mapping[str, Capacity | None]) -> tuple[float | None, float | None]:
        installation = result.installation
        if not (installation and installation.nodes and installation.node_count == len(installation.nodes)):
            return None, None
        usable = [each for each in installation.nodes if each.schedulable]
        cores = at_rest = 0.0
        for node in [each for each in usable if not each.tainted] or usable:
            if (name := f"node/{node.name}/cpu_share") not in self.at_rest or not (capacity := nodes.get(node.name)):
                return None, None
            cores, at_rest = cores + capacity.cores, at_rest + capacity.cores * self._rest(name)
        return cores, round(at_rest, 3)


def _use(core_seconds: float, memory: float | None) -> Use:
    memory_bytes = None if memory is None else max(0, round(memory))
    return Use(core_seconds=round(max(0.0, core_seconds), 3), memory_bytes=memory_bytes)


def _length(total: _Sum) -> float:
    return total.end - total.start


def _overlap(run: RunRecord, total: _Sum) -> float:
    return max(0.0, min(run.end or 0.0, total.end) - max(run.start, total.start))


def _rate(result: Result, runs: list[RunRecord]) -> float:
    """A burst's runs count until they have ended."""
    is_burst = bool(result.scenario.bursts) or not result.duration_s
    return result.runs.accepted / max(result.duration_s, max((run.end or 0.0 for run in runs), default=1.0) * is_burst)
