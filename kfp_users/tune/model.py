"""tuning.json, format 1. Fields are only ever added, with a default. Rates are totals per second."""

from typing import Literal

from msgspec import Struct

from kfp_users.results.cost import RunCost, Sizing
from kfp_users.results.fix import Change
from kfp_users.results.model import Cause

Goal = Literal["capacity", "run-time"]
# The first two are kept.
Outcome = Literal["gain", "limit moved", "no gain", "worse", "unhealthy", "reverted", "refused", "not measured"]
EndedBy = Literal[
    "target met", "no setting", "all tried", "time spent", "broken", "can't tell", "stopped", "others at work"
]


class Figures(Struct, kw_only=True):
    """Of one test. None means "not measured"."""

    # Its folder, beside tuning.json.
    test: str
    # The rate at which the load's runs were seen to end, and whether a whole search confirmed it.
    sustained_rate: float | None = None
    confirmed: bool = False
    # As shown to people.
    load: str = ""
    # The median under the scenario's load. In a search, of a run alone.
    run_s: float | None = None
    cost: RunCost | None = None
    # What limited it.
    cause: Cause | None = None


class Tried(Change, kw_only=True):
    # Settings that were changed together have the same step, counted from 1, and share all of the rest.
    step: int
    # Whether it helped. It is still in force only with --keep.
    kept: bool
    outcome: Outcome
    why: str
    # How many times higher the rate became, or shorter a run.
    gain: float | None = None
    cost: str = ""
    test: str | None = None


class Tuning(Struct, kw_only=True):
    format: int = 1
    version: str
    started_at: float
    duration_s: float = 0.0
    url: str
    context: str
    simulated: bool = False
    scenario: str
    goal: Goal
    # Runs a second, calls a second where the load starts no runs, or a run's seconds.
    target: float | None = None
    target_met: bool | None = None
    before: Figures | None = None
    after: Figures | None = None
    changes: list[Tried] = []
    # None while it goes on.
    ended_by: EndedBy | None = None
    ending: str = ""
    sizing: Sizing | None = None
    # The state of the installation, and a sentence on each value that is not as it was.
    installation: Literal["changed", "restored", "kept"] = "changed"
    problems: list[str] = []
    # The folder of the kustomize component, and the kept changes that it can't make.
    component: str | None = None
    by_hand: list[str] = []

    @property
    def exit_code(self) -> int:
        if self.installation == "changed":
            return 2
        tried_nothing = self.ended_by == "time spent" and not self.changes
        if tried_nothing or self.ended_by in ("can't tell", "stopped", "others at work"):
            return 3
        if self.ended_by == "broken" or self.target_met is False:
            return 1
        return 3 if self.target and self.target_met is None else 0
