"""Which part of a run's time, or of a pod's start, made a stage slow."""

from collections.abc import Mapping
from typing import NamedTuple

from kfp_users import text
from kfp_users.diagnose.case import Case
from kfp_users.results.run_evidence import PART_NAMES

_DOMINANT = 0.4


class Part(NamedTuple):
    # Of the time that is to be explained.
    share: float
    evidence: str


def largest_parts(parts: Mapping[str, float]) -> str:
    """Those that take a tenth of the time or more."""
    large = sorted((name for name in parts if parts[name] >= sum(parts.values()) / 10), key=lambda name: -parts[name])
    return ", ".join(f"{PART_NAMES.get(name, name)} {text.duration(round(parts[name]))}" for name in large)


def growth(case: Case) -> dict[str, float]:
    """Each part's seconds beyond those in the fastest stage that passed. Without such a stage, all its seconds."""
    passed = [
        stage.runs.breakdown_s for stage in case.result.stages if stage.verdict == "passed" and stage is not case.stage
    ]
    before = min(filter(None, passed), key=lambda parts: sum(parts.values()), default={})
    return {
        name: max(0.0, seconds - before.get(name, 0.0)) for name, seconds in (case.stage.runs.breakdown_s or {}).items()
    }


def dominant_part(case: Case, part: str, pod_phase: str = "") -> Part | None:
    """If slow runs lost much of their time in that `part`, or slow pods theirs in that phase of their start."""
    grown, parts = growth(case), case.stage.runs.breakdown_s or {}
    if case.slow_runs and grown.get(part) and (share := grown[part] / sum(grown.values())) >= _DOMINANT:
        whole = text.duration(sum(parts.values()))
        return Part(share, f"That took {text.duration(parts[part])} of a run's {whole}, on average.")
    phases = case.result.pods.phases_s if case.result.pods and case.slow_pods else {}
    if pod_phase in phases and (slowest := phases[pod_phase].p99) > 1:
        share = slowest / sum(phase.p99 for phase in phases.values())
        return (
            Part(share, f"That took up to {text.duration(slowest)} of a pod's start.") if share >= _DOMINANT else None
        )
    return None
