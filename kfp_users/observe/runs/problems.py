"""Groups runs' failures and waits by cause. No I/O."""

import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from kfp_users import text
from kfp_users.observe.runs.logs import command_exit_code
from kfp_users.observe.runs.store import RunState
from kfp_users.observe.runs.symptoms import Kind, Symptom
from kfp_users.results import run_evidence as states
from kfp_users.results.model import RunRecord
from kfp_users.results.run_evidence import SETUP_STAGE, RunProblem

Effect = Literal["failed", "stuck", "delayed"]

# Of failures and of waits each, so that neither crowds out the other.
MOST_CAUSES = 10
_RUN_IDS = 5
_MESSAGE_LENGTH = 600
_VARYING = re.compile(r'[Pp]ods? "[^"]*"|\S*\d\S*')


class Cause(Struct, eq=False):
    # The texts of the first run that met it.
    example: RunProblem
    said: set[Effect | None] = set()
    # The runs that are closed.
    totals: dict[Effect, RunProblem] = {}


class Share(NamedTuple):
    """What one run adds to a cause."""

    cause: Cause
    effect: Effect
    run_id: str
    stage: int
    seconds: float = 0.0
    still_waiting: bool = False
    cut_short: bool = False


def stage_of(run: RunState, record: RunRecord) -> int:
    return SETUP_STAGE if run.setup else record.stage


class Problems:
    def __init__(self, now: Callable[[], float], say: Callable[[str], None], redact: Callable[[str], str]) -> None:
        # Those with an effect are announced once their log has been read.
        self.unread_logs: list[tuple[RunProblem, Effect | None]] = []
        # Whether there were more causes than are kept.
        self.overflowed = False
        self._now = now
        self._say = say
        self._redact = redact
        self._failures: dict[tuple[object, ...], Cause] = {}
        self._waits: dict[tuple[object, ...], Cause] = {}

    def cause_of(
        self, symptom: Symptom, run: RunState, record: RunRecord, seconds_ago: float = 0.0, *, always: bool = False
    ) -> Cause | None:
        """None when there are too many, unless `always`: then it shares a cause with all others in its state."""
        causes = self._failures if symptom.kind is Kind.FAILURE else self._waits
        whose = symptom.state, symptom.container, run.built_in and bool(symptom.container)
        key = (*whose, *_details(symptom, run, record))
        if key not in causes and len(causes) >= MOST_CAUSES:
            self.overflowed = True
            if not always:
                return None
            key = (*whose, symptom.driver)
        if key not in causes:
            example = RunProblem(
                effect="delayed",
                state=text.one_line(symptom.state, 100),
                step=text.one_line(symptom.step, 100),
                driver=symptom.driver,
                built_in=run.built_in,
                pipeline=record.pipeline,
                namespace=run.namespace or record.namespace,
                message=text.one_line(self._redact(symptom.message), _MESSAGE_LENGTH),
                pod=symptom.pod,
                node=text.one_line(symptom.node),
                container=symptom.container,
                image=text.one_line(symptom.image),
                memory_limit=symptom.memory_limit,
                cpu_limit=symptom.cpu_limit,
                default_limits=symptom.default_limits,
                own_dns=symptom.own_dns,
                exit_code=symptom.exit_code,
                source=symptom.source,
                first_at=round(max(0.0, self._now() - seconds_ago), 3),
            )
            causes[key] = Cause(example)
        return causes[key]

    def announce(self, cause: Cause, effect: Effect | None, symptom: Symptom, run: RunState) -> None:
        """Once for each cause and effect. Without an effect, only its log is read."""
        if effect in cause.said or (cause.said and not effect):
            return
        cause.said.add(effect)
        example = cause.example
        if symptom.pod and symptom.container and symptom.kind not in (Kind.BROKEN, Kind.LIMIT):
            # The first run's pod may have gone on since.
            example.pod, example.node, example.namespace = symptom.pod, symptom.node, run.namespace
            self.unread_logs.append((example, effect))
        elif effect:
            self._say(_sentence(example, effect))

    def log_read(self, lines: list[str] | None) -> None:
        """For the first of `unread_logs`. None if it could not be read."""
        example, effect = self.unread_logs.pop(0)
        if lines is not None:
            example.log = lines
            if example.exit_code is not None:
                example.exit_code = command_exit_code(lines) or example.exit_code
        if effect:
            self._say(_sentence(example, effect))

    def add(self, shares: Iterable[Share]) -> None:
        for share in shares:
            _count(share.cause.totals, share)

    def result(self, active: Iterable[Share]) -> list[RunProblem]:
        """Failures first, then stuck runs, then delays; within each, the most runs first."""
        causes = [*self._failures.values(), *self._waits.values()]
        totals = {cause: {effect: _copy(total) for effect, total in cause.totals.items()} for cause in causes}
        for share in active:
            _count(totals[share.cause], share)
        problems = [
            structs.replace(
                cause.example,
                effect=effect,
                runs_by_stage=total.runs_by_stage,
                run_ids=total.run_ids,
                seconds_by_stage={stage: round(seconds, 1) for stage, seconds in total.seconds_by_stage.items()},
                still_waiting=total.still_waiting,
                cut_short=total.cut_short,
            )
            for cause in causes
            for effect, total in totals[cause].items()
        ]
        return sorted(problems, key=lambda each: (("failed", "stuck", "delayed").index(each.effect), -each.runs))


def _sentence(problem: RunProblem, effect: Effect) -> str:
    happened = {"failed": "failed", "stuck": "is stuck", "delayed": "is waiting"}[effect]
    where = f" at {problem.place(with_pipeline=False)}" if problem.step else ""
    return f"A run of {problem.pipeline} {happened}{where}. {text.one_line(problem.detail(), 260)}."


def _details(symptom: Symptom, run: RunState, record: RunRecord) -> tuple[object, ...]:
    """What else runs must have in common to share a cause."""
    message = symptom.message[:_MESSAGE_LENGTH]
    if run.workflow and run.workflow.metadata.name:
        message = message.replace(run.workflow.metadata.name, "0")
    masked = _VARYING.sub("#", message)
    if symptom.kind is Kind.FAILURE:
        step = None if symptom.driver or symptom.exit_code is None else (record.pipeline, symptom.step)
        # The kernel kills the step's command, or KFP's launcher too, and the exit code depends on which.
        code = None if symptom.state == "OOMKilled" else symptom.exit_code
        return masked, symptom.driver, code, step
    if symptom.state in (states.RUNNING, states.NO_NEWS):
        return masked, symptom.driver, run.built_in
    # The kubelet words one image's failure in several ways.
    return (symptom.image if "Image" in symptom.state and symptom.image else masked,)


def _copy(total: RunProblem) -> RunProblem:
    return structs.replace(
        total,
        runs_by_stage=dict(total.runs_by_stage),
        run_ids=list(total.run_ids),
        seconds_by_stage=dict(total.seconds_by_stage),
    )


def _count(totals: dict[Effect, RunProblem], share: Share) -> None:
    total = totals.setdefault(share.effect, RunProblem(effect=share.effect, state=""))
    total.runs_by_stage[share.stage] = total.runs_by_stage.get(share.stage, 0) + 1
    total.still_waiting += share.still_waiting
    total.cut_short += share.cut_short
    if share.effect != "failed":
        total.seconds_by_stage[share.stage] = total.seconds_by_stage.get(share.stage, 0.0) + share.seconds
    if len(total.run_ids) < _RUN_IDS:
        total.run_ids.append(share.run_id)
