"""Puts an installation back, at the end of a tune or for `tune --undo`."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from kfp_users import text
from kfp_users.errors import KfpLoadError
from kfp_users.interrupts import Interrupts
from kfp_users.kube.client import KubeError
from kfp_users.kube.writer import KubeWriter
from kfp_users.tune.changer import Changer, Key, describe, lagging
from kfp_users.tune.guard import has_taken_over
from kfp_users.tune.journal import Journal, Rollout, Step
from kfp_users.tune.planning import described

WAIT_S, PAUSE_S = 300.0, 1.0
_RETRY_S = 60.0


class Restored(NamedTuple):
    # Otherwise the journal still has what is missing.
    whole: bool
    problems: list[str]


def restore(kube: KubeWriter, journal: Journal, steps: Sequence[Step], say: Callable[[str], None]) -> Restored:
    """Takes those steps back, and out of the journal."""
    for step in reversed(steps):
        say(f"Undoing {described(step.changes)}.")
    deadline = time.monotonic() + _RETRY_S
    while True:
        try:
            left = Changer(kube, journal).undo(steps)
            if journal.is_ours():
                journal.save()
            return Restored(True, left)
        except KfpLoadError as error:
            if not (isinstance(error, KubeError) and error.retryable and time.monotonic() < deadline):
                return Restored(False, [f"Not all was undone: {str(error).rstrip('.')}."])
        time.sleep(2 * PAUSE_S)


def release(journal: Journal) -> None:
    """The steps that are left stay there for `tune --undo`."""
    if journal.is_ours():
        journal.holder = journal.cleanup = ""
        if journal.steps:
            journal.save()
        else:
            journal.delete()


def await_pods(
    kube: KubeWriter, steps: Sequence[Step], interrupts: Interrupts, say: Callable[[str], None]
) -> list[str]:
    """After an undo. Returns a sentence for each workload that doesn't work yet. Ctrl-C ends the wait."""
    waiting: list[Rollout] = list(dict.fromkeys(each for step in steps for each in step.rollouts))
    late: list[Key] = [(each.namespace, each.object) for step in steps for each in step.effects]
    deadline, presses = time.monotonic() + WAIT_S, interrupts.count
    if waiting:
        say(f"Waiting for the pods of {', '.join(each.object for each in waiting)}.")
    while (late or waiting) and time.monotonic() < deadline and interrupts.count == presses:
        with suppress(KubeError):
            # Until then, the pods that are ready are the old ones.
            if not (late := lagging(kube, steps, undone=True)):
                waiting = [each for each in waiting if not has_taken_over(kube, each)]
        time.sleep(PAUSE_S * bool(late or waiting))
    lines = [f"Its operator has not put {describe(each)} back yet." for each in dict.fromkeys(late)]
    lines = lines or [f"The pods of {each.object} in {each.namespace} are not ready yet." for each in waiting]
    return [text.one_line(each) for each in lines]


def undo_all(kubeconfig: str | None, context: str, holder: str, say: Callable[[str], None]) -> int:
    """Of every KFP in the cluster. A tune that is still at work stops. Returns the exit code."""
    kube = KubeWriter(kubeconfig, context)
    interrupts, code = Interrupts(hangup=True), 0
    if not (journals := _journals(kube)):
        say(f"There is nothing to undo in the cluster of context {kube.context}.")
    for journal in journals:
        journal.holder, steps, cleanup = holder, list(journal.steps), journal.cleanup
        journal.save()
        restored = restore(kube, journal, steps, say)
        if restored.whole:
            release(journal)
        problems = [*restored.problems, *await_pods(kube, steps * restored.whole, interrupts, say)]
        for line in problems or [f"The installation in {journal.namespace} is as it was."]:
            say(line)
        if cleanup:
            say(f"If its last test did not end by itself, clean up with: {text.one_line(cleanup, 1000)}")
        code = max(code, 2 * (not restored.whole))
    return code


def _journals(kube: KubeWriter) -> list[Journal]:
    try:
        return Journal.everywhere(kube)
    except KubeError as error:
        if error.status != 403:
            raise
        found: list[Journal] = []
        for namespace in dict.fromkeys([kube.namespace, "kubeflow"]):
            with suppress(KubeError):
                found += filter(None, [Journal.read(kube, namespace)])
        if not found:
            fix = "Make KFP's namespace that of the context, or use an account that may list ConfigMaps everywhere."
            raise KfpLoadError(f"No undo was found in the namespaces that could be tried. {fix}") from None
        return found
