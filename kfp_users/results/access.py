"""Tells trouble with our own login, or with the connection that leads to KFP, from trouble with KFP."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Literal

from msgspec import Struct

from kfp_users import text
from kfp_users.results.installation import Fault
from kfp_users.results.judge import Evidence, is_run
from kfp_users.results.model import Judgement, StageResult
from kfp_users.results.tally import SETUP_FAILED, CallTally
from kfp_users.scenario.operations import split_subject

CONNECTION_LOST = "The connection to KFP was lost"

# Refusals that are nearer to each other than this are one loss.
_SAME_LOSS_SECONDS = 5.0
# A shorter loss delays the end of a run no more than polling does.
_NOTICEABLE_SECONDS = 3.0
# Failures are reported, and the cluster is read, this much after the fact at most.
_REPORT_SECONDS, _READING_SECONDS = 2.0, 30.0


class Loss(Struct, kw_only=True):
    """A time in which our calls did not get through. Times are on the test's clock."""

    kind: Literal["login", "connection"]
    # The classes of error that it gives, and the first of them in full.
    classes: tuple[str, ...]
    example: str
    start: float
    end: float = inf


class Access:
    def __init__(self) -> None:
        self.losses: list[Loss] = []
        # Whether the test was aborted during a loss.
        self.given_up = False

    @property
    def lost(self) -> Loss | None:
        """The loss that has not ended."""
        return self.losses[-1] if self.losses and self.losses[-1].end == inf else None

    def lose(self, loss: Loss) -> None:
        if self.given_up or (self.lost and self.lost.kind == loss.kind):
            return
        self.regain(loss.start)
        last = self.losses[-1] if self.losses else None
        if last and last.kind == loss.kind and loss.start - last.end < _SAME_LOSS_SECONDS:
            last.end = inf
        else:
            self.losses.append(loss)

    def regain(self, at: float) -> None:
        if (loss := self.lost) and not self.given_up:
            loss.end = at
            # A port-forward doesn't come back by itself, but a server does.
            if loss.kind == "connection":
                self.losses.pop()

    def give_up(self) -> None:
        """The test is aborted. If a loss caused that, it stands even when access comes back."""
        self.given_up = self.lost is not None


def cut_off(
    access: Access,
    faults: Iterable[Fault],
    stage: StageResult,
    evidence: Evidence,
    missed: Sequence[Judgement],
    *,
    last: bool,
) -> str | None:
    """A sentence, if the stage's trouble is a loss of access."""
    for loss in reversed(access.losses):
        aborted = last and access.given_up
        explains = aborted or (loss.end >= stage.start and _explains(loss, stage, evidence, missed))
        if explains and not _server_down(loss, faults):
            what = "The login was refused" if loss.kind == "login" else CONNECTION_LOST
            when = text.duration(round(max(loss.start, 0.0)))
            example = text.one_line(loss.example, 200)
            return f"{what} {when} into the test ({example}), so the test can't tell how KFP did."
    return None


def _explains(loss: Loss, stage: StageResult, evidence: Evidence, missed: Sequence[Judgement]) -> bool:
    if loss.end == inf:
        during = loss.start <= stage.end + _REPORT_SECONDS
        hit = any(_refused(loss, calls) for calls in evidence.all_calls.values())
        return bool(stage.runs.unfinished or (hit and (during or missed)))
    # Access came back, so whatever else was missed is a failure of its own.
    measured = [each for each in missed if each.samples or each.subject == "backlog"]
    return bool(measured) and all(_caused(loss, each, stage, evidence) for each in measured)


def _caused(loss: Loss, missed: Judgement, stage: StageResult, evidence: Evidence) -> bool:
    on_counts = missed.text.startswith(("ok", "failed", "dropped", "succeeded", "unfinished", "lost", "peak_pods"))
    if is_run(missed.subject) or missed.subject == "backlog":
        # The ends of runs were seen late.
        longest = stage.runs.end_to_end_s.max if stage.runs.end_to_end_s else 0.0
        return not on_counts and loss.start <= stage.end + longest and loss.end - loss.start >= _NOTICEABLE_SECONDS
    calls = CallTally.total(
        calls for name, calls in evidence.all_calls.items() if split_subject(missed.subject)[0] in ("api", name)
    )
    return on_counts and 2 * _refused(loss, calls) > calls.failed + calls.dropped


def _refused(loss: Loss, calls: CallTally) -> int:
    return sum(calls.errors.get(name, 0) + calls.drops.get(f"{SETUP_FAILED}: {name}", 0) for name in loss.classes)


def _server_down(loss: Loss, faults: Iterable[Fault]) -> bool:
    """A port-forward also ends when the pod behind it does."""
    return loss.kind == "connection" and any(
        fault.role == "api-server" and fault.end >= loss.start - _READING_SECONDS for fault in faults
    )
