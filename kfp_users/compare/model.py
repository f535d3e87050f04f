"""A comparison, as `--json` writes it."""

from typing import Literal, NamedTuple

from msgspec import Struct

from kfp_users.compare.installations import Difference, Unread
from kfp_users.compare.samples import WHOLE_RUN
from kfp_users.compare.searches import CapacityChange
from kfp_users.compare.time_parts import TimeParts

# "unchanged" is one-sided: shown to be no worse than the minimum effect.
Verdict = Literal["slower", "faster", "unchanged", "inconclusive"]
Figure = Literal["median", "tail", "failure rate"]
# What a figure can do to the verdict: it must be shown to be no worse, it counts only if it is shown to be worse,
# or it only explains.
Role = Literal["required", "counts if worse", "explains"]
# Why no length would settle a figure.
Obstacle = Literal["burst", "drift", "generator", "resolution", "min effect", "missing"]

CONFIDENCE = 0.95
EXIT_CODES: dict[Verdict, int] = {"unchanged": 0, "faster": 0, "slower": 1, "inconclusive": 3}


class Effect(NamedTuple):
    """The smallest change that counts. It must reach both."""

    share: float = 0.1
    # Of a call's median.
    seconds: float = 0.04


class Row(Struct, kw_only=True):
    # Counted from 0; None in tests of one stage.
    stage: int | None
    subject: str
    phase: str | None
    figure: Figure
    verdict: Verdict = "inconclusive"
    role: Role = "required"
    # Seconds, or a share for the failure rate.
    baseline: float | None = None
    candidate: float | None = None
    baseline_samples: int = 0
    candidate_samples: int = 0
    # Candidate over baseline. None where there is no finite value.
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    # Candidate minus baseline: the bound on each side, and the minimum effect.
    at_least: float | None = None
    at_most: float | None = None
    allowed: float | None = None
    enough_samples: bool = True
    # What lies behind the verdict, where the interval doesn't show it.
    note: str = ""
    # Of searches: the scale of the trials, or 0 for a call or run alone. `stage` is then the first baseline's.
    scale: float | None = None
    # Of an open figure: about how many times as long the tests must be, or why no length would settle it.
    times_longer: float | None = None
    obstacle: Obstacle | None = None

    @property
    def is_open(self) -> bool:
        return self.role == "required" and self.verdict == "inconclusive"

    @property
    def is_run(self) -> bool:
        return self.phase is not None

    @property
    def is_part(self) -> bool:
        """Of a run's time."""
        return self.phase not in (None, WHOLE_RUN)


class ComparedTest(Struct):
    path: str
    test_id: str
    server_version: str | None
    stored_runs: int | None


class Comparison(Struct, kw_only=True):
    format: int = 1
    verdict: Verdict = "inconclusive"
    simulated: bool
    confidence: float = CONFIDENCE
    min_effect: float
    min_time_s: float
    baseline: list[ComparedTest]
    candidate: list[ComparedTest]
    # Sentences from the candidate's own result: what broke, and what else rules out a pass.
    broke: list[str] = []
    doubts: list[str] = []
    warnings: list[str] = []
    rows: list[Row] = []
    # Of two searches.
    capacity: CapacityChange | None = None
    run_time: TimeParts | None = None
    step_time: TimeParts | None = None
    installation_differences: list[Difference] = []
    installation_unread: list[Unread] = []
    # False if it is inconclusive.
    settled: bool = False
    # If it isn't settled: about how long each test must be, for the figures that a longer one would settle.
    needed_duration_s: float | None = None

    @property
    def open_rows(self) -> list[Row]:
        """Those that keep it from being settled."""
        return [] if self.settled else [row for row in self.rows if row.is_open]

    def deciding(self, verdict: Verdict) -> list[Row]:
        return [row for row in self.rows if row.verdict == verdict and row.role != "explains"]
