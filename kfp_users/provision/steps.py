"""What run_step needs: a store that takes its calls, consent to write there, and runs to write under."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil

import msgspec

from kfp_users import text
from kfp_users.api.client import Launch
from kfp_users.api.failures import CallFailed
from kfp_users.api.metadata_steps import MetadataSteps
from kfp_users.api.server import Server
from kfp_users.api.session import Session, for_each
from kfp_users.api.steps import Step, StepRun, StepStore, new_fingerprint
from kfp_users.api.task_steps import TaskSteps
from kfp_users.api.transport import Caller, UnmeasuredCaller
from kfp_users.database.connection import VARIABLE
from kfp_users.errors import InputError, KfpFailed, ServerError
from kfp_users.provision.fixtures import Fixture
from kfp_users.scenario.model import Load, Scenario
from kfp_users.scenario.operations import EMPTY, Trait
from kfp_users.schedule.periods import UNATTENDED_SECONDS, Period

# Every v2 pipeline starts a driver pod. Argo ends this Workflow at once, without one.
_NO_PODS = {
    "apiVersion": "argoproj.io/v1alpha1",
    "kind": "Workflow",
    "metadata": {"generateName": "kfp-load-empty-"},
    "spec": {
        "entrypoint": "root",
        "templates": [
            {"name": "root", "dag": {"tasks": [{"name": "skipped", "template": "skipped", "when": "false"}]}},
            {"name": "skipped", "suspend": {"duration": "0"}},
        ],
    },
}
EMPTY_RUN = Launch(inline=msgspec.json.encode(_NO_PODS), v2=False)


def step_store(server: Server, call: Caller, namespace: str) -> StepStore:
    return MetadataSteps(call, namespace, server.metadata_url) if server.metadata_url else TaskSteps(call, namespace)


def check_step_store(scenario: Scenario, session: Session) -> None:
    """After the metadata store has been looked for. It only reads. Raises ServerError."""
    server, lines = session.server, scenario.lines_with(Trait.WRITES_STEPS)
    if not lines:
        return
    name, url = lines[0].name, server.target.url
    if server.simulated and not (server.artifact_api or server.metadata_url):
        raise ServerError(f"{name} needs a store for steps. Start the simulator with --set flavour=next.")
    call = UnmeasuredCaller(session.transport, session.counts, "preflight", 2)
    for namespace in server.namespaces:
        try:
            step_store(server, call, namespace).look_up(f"kfp-load-{EMPTY}", new_fingerprint())
        except CallFailed as failure:
            fix = "Point -H at the API server's own port (ml-pipeline, 8888): the UI and gateways may not pass it on."
            raise KfpFailed(
                f"{name} looks up KFP's cache, and {url} failed that ({failure}). {fix}", str(failure)
            ) from None


def require_consent(scenario: Scenario, server: Server, *, allowed: bool) -> None:
    if (lines := scenario.lines_with(Trait.WRITES_STEPS)) and not (allowed or server.simulated):
        raise InputError(
            f"{lines[0].name} writes {_undeletable(server)}, which KFP can't delete. To allow that, add "
            f"--allow-database-writes. With {VARIABLE} set, cleanup then removes them from the database."
        )


def what_stays(scenario: Scenario, calls: dict[str, int], server: Server | None) -> Iterator[str]:
    """For `plan`. `calls` are by line."""
    if lines := scenario.lines_with(Trait.WRITES_STEPS):
        steps = text.plural(sum(calls[load.name] for load in lines), "step")
        artifacts = text.plural(sum(calls[load.name] * (load.options["artifacts"] + 1) for load in lines), "artifact")
        yield (
            f"It writes {steps} with {artifacts}, under runs of its own. KFP can't delete {_undeletable(server)}, so "
            f"this needs --allow-database-writes. They stay for good, unless {VARIABLE} lets cleanup remove them."
        )


def _undeletable(server: Server | None) -> str:
    if server is None:
        return "artifacts, nor executions in a metadata store"
    return "artifacts" if server.artifact_api else "executions and artifacts in the metadata store"


def calls_in(periods: Sequence[Period], line: int, load: Load, users: int) -> float:
    """A test with no end is stocked for as long as an unattended one lasts."""
    rate = load.rate.total(users) if load.rate else 0.0
    return sum(
        rate * period.scales[line] * (seconds if (seconds := period.end - period.start) < 1e9 else UNATTENDED_SECONDS)
        + sum(burst.calls for burst in period.bursts if burst.line == line)
        for period in periods
    )


class StepRuns:
    """The master's stock of runs for steps. It is filled between stages, so that this is no part of the load."""

    def __init__(
        self, session: Session, scenario: Scenario, make: Callable[[Fixture, str, int, bool], Iterable[str]]
    ) -> None:
        """`make` creates so many runs of a pipeline, and waits for their ends if told to."""
        self._session = session
        self._scenario = scenario
        self._make = make
        self._stock: defaultdict[tuple[str, str], deque[StepRun]] = defaultdict(deque)

    def try_one(self, fixture: Fixture) -> None:
        """A whole step, before the load: only a write shows that we may write. Raises KfpLoadError."""
        for load in self._scenario.lines_with(Trait.WRITES_STEPS)[:1]:
            for run in self._new(fixture, load.options["runs_of"], 1, wait=True):
                try:
                    self._store(fixture).write(Step(run, "first"))
                except CallFailed as failure:
                    raise _failed(failure) from None

    def stock_up(self, fixtures: Sequence[Fixture], periods: Sequence[Period], users: int, workers: int) -> None:
        """Raises KfpLoadError."""
        wanted: defaultdict[str, int] = defaultdict(int)
        for line, load in enumerate(self._scenario.load):
            if load.has(Trait.WRITES_STEPS) and (calls := calls_in(periods, line, load, users)):
                # Each worker fills runs of its own. Random arrivals may be a few more.
                share = (calls + 2 * calls**0.5 * (self._scenario.arrivals == "poisson")) / len(fixtures) / workers
                wanted[load.options["runs_of"]] += workers * ceil(share / load.options["steps_per_run"])
        for fixture in fixtures:
            for pipeline, count in wanted.items():
                stock = self._stock[fixture.namespace, pipeline]
                stock += self._new(fixture, pipeline, count - len(stock), wait=True)

    def take(self, fixture: Fixture, pipeline: str) -> StepRun | None:
        """The stock runs out when the rate is raised during a stage. A run is then made on the spot."""
        if stock := self._stock[fixture.namespace, pipeline]:
            return stock.popleft()
        try:
            return next(iter(self._new(fixture, pipeline, 1, wait=pipeline != EMPTY)), None)
        except ServerError:
            return None

    def _new(self, fixture: Fixture, pipeline: str, count: int, *, wait: bool) -> list[StepRun]:
        runs: list[StepRun] = []
        if count <= 0:
            return runs
        store = self._store(fixture)
        try:
            run_ids = self._make(fixture, pipeline, count, wait)
            for_each(run_ids, lambda run_id: runs.append(store.begin(run_id, f"kfp-load-{pipeline}")))
        except CallFailed as failure:
            raise _failed(failure) from None
        return runs

    def _store(self, fixture: Fixture) -> StepStore:
        session = self._session
        call = UnmeasuredCaller(session.transport, session.counts, "setup")
        return step_store(session.server, call, fixture.namespace)


def _failed(failure: CallFailed) -> KfpFailed:
    fix = "See the log of the API server, or of the metadata store."
    if failure.wants_login:
        fix = "Give the account `create` and `update` on runs and `create` on artifacts, as in kubeflow-pipelines-edit."
    elif "v1 pipeline" in failure.message.lower():
        fix = "A run without pods needs the v1 format. Add `runs_of: noop` to the line, which executes real runs."
    return KfpFailed(f"Set-up could not write a run or a step: {failure}. {fix}", str(failure))
