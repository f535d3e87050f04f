"""What an observer is, and what it is given."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import gevent
from gevent.pool import Group, Pool

from kfp_users import text
from kfp_users.api.client import Kfp
from kfp_users.installation.snapshot import Snapshot
from kfp_users.kube.cluster import Cluster
from kfp_users.pipelines.package import Package
from kfp_users.redaction import without_secrets
from kfp_users.results.measurements import Measurements
from kfp_users.results.model import Result, RunRecord, Unit
from kfp_users.results.observations import Observations
from kfp_users.results.readings import Readings
from kfp_users.scenario.model import Scenario

INTERVAL = 2.0
# A query on the test's own traffic is empty at first.
_FAILURES_TO_WARN = 5


def at_once(tasks: Iterable[Callable[[], object]], seconds: float | None, most: int | None = None) -> None:
    """Ends those that take longer than `seconds`. The first exception is raised once the others are done."""
    pool, errors = Pool(most), []

    def run(task: Callable[[], object]) -> None:
        try:
            task()
        except Exception as error:
            errors.append(error)

    try:
        with gevent.Timeout(seconds, False):
            for task in tasks:
                pool.spawn(run, task)
            pool.join()
    finally:
        pool.kill()
    if errors:
        raise errors[0]


class Context:
    """The observers' view of a test, and the means to report to it."""

    def __init__(
        self,
        scenario: Scenario,
        *,
        namespaces: list[str],
        now: Callable[[], float],
        scrape: Callable[..., bytes],
        prometheus: str | None,
        cluster: Cluster,
        kfp: Callable[[str], Kfp] | None = None,
        simulator: Callable[[str], Kfp] | None = None,
        packages: Mapping[str, Package] | None = None,
        measurements: Measurements | None = None,
        keep_pods: bool = False,
        say: Callable[[str], None] = logging.info,
        redact: Callable[[str], str] = str,
    ) -> None:
        self.scenario = scenario
        # Where the runs execute; empty when that isn't known.
        self.namespaces = list(filter(None, namespaces)) or scenario.namespaces
        # The one in which to ask KFP; empty on a single-user server.
        self.kfp_namespace = next(iter(namespaces), "")
        # Seconds on the test's clock.
        self.now = now
        # Reads the API server's /metrics; with `reconnect=True`, over a new connection.
        self.scrape = scrape
        self.prometheus = prometheus
        self.cluster = cluster
        # Gives a client for a namespace, whose requests count as observing. None for the simulator, which has no Argo.
        self.kfp = kfp
        # The same for the simulator, which is only asked why a run failed.
        self.simulator = simulator
        self.packages = packages or {}
        self.measurements = measurements or Measurements()
        # Whether `observations.pods` is filled. It grows with every run.
        self.keep_pods = keep_pods or scenario.observe.pods
        # Shows a line while the test goes on.
        self.say = say
        # Takes our credentials, and whatever looks like someone else's, out of a text.
        self.redact: Callable[[str], str] = lambda said: without_secrets(redact(said))
        # The latest reading of the installation, as Kubernetes gave it.
        self.snapshot: Snapshot | None = None
        self.observations = Observations()
        # Killed when the test ends.
        self.greenlets = Group()
        self._notes: dict[str, str] = {}
        self._tries: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._causes: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        """What could not be observed, and the fix."""
        notes = list(self._notes.values())
        for source, failures in self._failures.items():
            tries = self._tries[source]
            extent = "is not available" if failures == tries else f"has gaps, as {failures} of {tries} samples failed"
            notes.append(f"{source} {extent}: {self._causes[source].rstrip('.')}.")
        return notes

    def note(self, topic: str, message: str, *, warn: bool = True) -> None:
        """Once for each topic. It is logged too, or a long test would tell only at its end."""
        if topic not in self._notes:
            self._notes[topic] = message
            if warn:
                logging.warning(message)

    def repeat(self, source: str, sample: Callable[[], float | None]) -> None:
        """Calls `sample` until the test ends. It may return seconds to add to the pause before the next call."""

        def loop() -> None:
            while True:
                try:
                    pause = INTERVAL + (sample() or 0.0)
                except Exception as error:
                    pause = INTERVAL
                    self._failures[source] += 1
                    self._causes[source] = text.one_line(str(error) or type(error).__name__)
                    if self._failures[source] == _FAILURES_TO_WARN:
                        logging.warning("%s fails: %s.", source, self._causes[source].rstrip("."))
                self._tries[source] += 1
                gevent.sleep(pause)

        self.greenlets.spawn(loop)

    def record(
        self, figures: Mapping[str, float], series: Mapping[str, tuple[str, Unit]], at: float | None = None
    ) -> None:
        """Puts samples on the timeline. `series` gives each name's label and unit."""
        at = self.now() if at is None else at
        for name, value in figures.items():
            self.observations.readings.setdefault(name, Readings(*series[name])).values.append((at, value))


class Observer:
    """One source of evidence. It only reads, and overrides what it needs."""

    def __init__(self, context: Context) -> None:
        """Runs before set-up, so slow preparations belong here."""
        self.context = context

    def before_setup(self) -> None:
        """Before the first object is created."""

    def start(self) -> None:
        """Just before the load."""

    def run_accepted(self, record: RunRecord) -> None:
        """A run of the load exists."""

    def setup_run_accepted(self, record: RunRecord) -> None:
        """A run of set-up or preload exists."""

    def run_closed(self, record: RunRecord) -> None:
        """A run of either kind has ended or is lost, or the test ends without it."""

    def stop(self) -> None:
        """After the drain, once its greenlets have been killed."""

    def add_to(self, result: Result) -> None:
        """Stores what it has collected beside the readings."""
