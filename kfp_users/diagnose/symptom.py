"""One thing that went wrong, and whose job it was."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kfp_users.installation.table import PARTS, RUN_POD_CALLS, behind
from kfp_users.results.model import Component, ErrorGroup
from kfp_users.results.run_evidence import RunProblem

# How bad a symptom is. What spoils the test comes before what failed, and that before what was slow.
SPOILED, BROKEN, SLOW = 4, 2, 1
# Such errors come of waiting, so whatever was slow on the way may explain them.
OVERFLOW = re.compile(r"time(d )?out|deadline ?exceeded|too many connections|http 50[234]", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Symptom:
    # Whose job it was. None for KFP's own containers in a run's pod, which only pass others' trouble on.
    owner: Component | None
    severity: int
    # Of the runs, of the calls, or of the delay.
    share: float = 1.0
    # Whether the owner answers for it unless something behind it does. Otherwise a cause needs more evidence.
    sure: bool = False
    # What the owner depended on here, if not what it usually calls.
    calls: Sequence[Component] | None = None
    # Whether it is a wait that a busy component could cause, and whether that wait would have ended by itself.
    waited: bool = False
    stuck: bool = False
    # Of slow calls: the time that they spent with the owner.
    seconds: float = 0.0
    # What the platform said of it, and what the user's own container did.
    words: Sequence[str] = ()
    users_words: Sequence[str] = ()
    problem: RunProblem | None = None
    error: ErrorGroup | None = None
    # Without either of those, what happened, as the end of a sentence.
    effect: str = ""
    evidence: Sequence[str] = ()
    # For the hints: the part of a run's time, or what else the owner failed at.
    part: str = ""

    @property
    def suspects(self) -> list[Component]:
        if self.calls is None:
            return behind(self.owner) if self.owner else behind(*RUN_POD_CALLS)
        return [name for name in PARTS if name == self.owner or name in behind(*self.calls)]
