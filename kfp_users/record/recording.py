"""What was found out about a site. A figure that could not be read is None."""

from msgspec import Struct

from kfp_users.record.burstiness import Burstiness
from kfp_users.record.period import Period
from kfp_users.record.reads import Counters
from kfp_users.record.shapes import Shape
from kfp_users.record.stretch import Burst


class Uploads(Struct, kw_only=True):
    pipelines: int
    # Without each new pipeline's first.
    versions: int | None = None
    spec_size: int | None = None


class Recording(Struct, kw_only=True):
    window: Period
    # How the window was chosen, such as "the busiest hour".
    title: str
    runs: int
    stored_runs: int
    # By the server's clock.
    made_at: int
    counters: Counters | None
    # The reads of a short watch, per second. It is made when the counters hold a test's calls too.
    watched_reads: dict[str, float] = {}
    # Whether the server runs v2 pipelines.
    v2: bool
    # The window's runs in each namespace, most first. Empty on a single-user server.
    runs_by_namespace: list[int] = []
    new_experiments: int = 0
    # The rest of the window's figures come from the runs that were read.
    runs_read: int = 0
    scheduled_share: float = 0.0
    schedules: int = 0
    burstiness: Burstiness | None = None
    burst: Burst | None = None
    # The time in which it came once: the window, or the longer one that the window is the busy part of.
    burst_every: int = 0
    shapes: list[Shape] = []
    uploads: Uploads | None = None
    stored_pipelines: int | None = None
    new_runs_per_day: float | None = None
    # What the figures don't cover.
    gaps: list[str] = []
    # Why reading stopped early, if the server was slow or failing.
    stopped: str = ""

    @property
    def run_rate(self) -> float:
        return self.runs / self.window.seconds

    @property
    def steady_rate(self) -> float:
        """Without the burst."""
        burst = self.burst.runs if self.burst and self.window.holds(self.burst.period.start) else 0
        return max(1, self.runs - burst) / self.window.seconds
