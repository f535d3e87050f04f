"""Every wait of a tune: for a test, or for a change to take effect. Meanwhile it looks out for reasons to stop."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from kfp_users import text
from kfp_users.api.failures import CallFailed
from kfp_users.api.names import new_test_id
from kfp_users.diagnose.checks import fault_line
from kfp_users.errors import KfpLoadError
from kfp_users.installation.table import OF_ROLE
from kfp_users.interrupts import Interrupts
from kfp_users.kube.client import KubeError
from kfp_users.results.installation import Fault
from kfp_users.results.model import Result
from kfp_users.scenario.model import Scenario
from kfp_users.tune.changer import Changer, describe, lagging
from kfp_users.tune.guard import Health, has_taken_over, is_starting, may_pass
from kfp_users.tune.journal import Journal, Step
from kfp_users.tune.model import EndedBy, Outcome
from kfp_users.tune.process import TestProcess
from kfp_users.tune.restoring import PAUSE_S, WAIT_S
from kfp_users.tune.site import Site, others_line

_LOOK_S, _PROGRESS_S = 4.0, 30.0
# For this long Kubernetes may fail to answer, and others' runs go unseen.
_BLIND_S = 60.0


class Ended(Exception):
    def __init__(self, ended_by: EndedBy, why: str) -> None:
        super().__init__(why)
        self.ended_by = ended_by


class StepFailed(Exception):
    """The step that is being tried must be undone."""

    def __init__(self, outcome: Outcome, why: str) -> None:
        super().__init__(why)
        self.outcome = outcome


@dataclass(kw_only=True)
class Watcher:
    site: Site
    journal: Journal
    changer: Changer
    interrupts: Interrupts
    say: Callable[[str], None]
    folder: Path
    # Of `kfp-load run`, and of `kfp-load cleanup` without the test's ID.
    options: Sequence[str]
    cleanup_command: str
    # The steps of this tune that are in force, and the health since the last, while that is being tried.
    steps: list[Step] = field(default_factory=list)
    health: Health | None = None
    is_taken_over: bool = False
    # One that was told to stop, and is cleaning up.
    _stopping: TestProcess | None = None
    _faults: list[Fault] = field(default_factory=list)
    _looked_at: float = -inf
    _seen_at: float = field(default_factory=time.monotonic)

    def test(self, name: str, scenario: Scenario) -> Result | str:
        """Otherwise why it could not start. Raises Ended or StepFailed."""
        self.look(now=True)
        self.site.test_ids.append(test_id := new_test_id())
        self.journal.cleanup = f"{self.cleanup_command} --test-id {test_id}"
        self.journal.save()
        process = TestProcess(scenario, self.folder / name, [*self.options, f"--test-id={test_id}"])
        told_at = time.monotonic()
        try:
            while process.is_running:
                time.sleep(PAUSE_S / 4)
                self.look()
                if time.monotonic() - told_at >= _PROGRESS_S:
                    told_at = time.monotonic()
                    self.say(f"  {text.one_line(process.last_lines(), 200)}")
        except BaseException:
            self._stopping = process
            for _ in range(2):
                process.interrupt()
                time.sleep(PAUSE_S / 2)
            raise
        self.look(now=True)
        return process.result() or process.last_lines(4)

    def await_cleanup(self) -> None:
        """After the undo, which can't wait for it. Ctrl-C skips it."""
        presses = self.interrupts.count
        if self._stopping and self._stopping.is_running:
            self.say("Waiting for the test to clean up.")
        while self._stopping and self._stopping.is_running:
            time.sleep(PAUSE_S / 4)
            if self.interrupts.count > presses:
                presses = self.interrupts.count
                self._stopping.interrupt()
        if self._stopping and (result := self._stopping.result()) and result.cleanup.status != "done":
            self.say(f"The test's cleanup is incomplete. To finish it: {self.journal.cleanup}")
        self._stopping = None

    def await_effect(self, step: Step) -> None:
        """Until its pods have taken over, nothing is unhealthy, and the API answers. Raises Ended or StepFailed."""
        deadline, has_told = time.monotonic() + WAIT_S, False
        while missing := self._not_ready(step):
            if time.monotonic() > deadline:
                raise StepFailed("unhealthy", f"After {text.duration(WAIT_S)}, {missing}.")
            if missing.startswith("the server") and not has_told:
                has_told = True
                self.say(f"{text.capitalised(missing)}. If that is a port-forward, start it again.")
            time.sleep(2 * PAUSE_S)

    def look(self, *, now: bool = False, changing: Step | None = None) -> None:
        """While a step is `changing`, only a crash of what it changed counts: the others may be waiting for that."""
        if self.interrupts.count:
            raise Ended("stopped", "It was stopped.")
        if not now and time.monotonic() - self._looked_at < _LOOK_S:
            return
        try:
            self._look_for_others()
            self._faults = self.health.faults(self.site.read()) if self.health else []
            self._seen_at = time.monotonic()
        except KubeError as error:
            if time.monotonic() - self._seen_at > _BLIND_S:
                raise Ended("can't tell", f"Kubernetes can't be read: {error.reason}.") from None
        finally:
            self._looked_at = time.monotonic()
        roles = {each.setting.partition("/")[0] for each in changing.changes} if changing else ()
        for fault in self._faults:
            if (OF_ROLE.get(fault.role) in roles and not is_starting(fault)) if changing else not may_pass(fault):
                raise StepFailed("unhealthy", f"{fault_line(fault).rstrip('.')}.")

    def _look_for_others(self) -> None:
        if not self.journal.is_ours():
            self.is_taken_over = True
            raise Ended("stopped", "`kfp-load tune --undo` ended it.")
        if runs := self.site.others_runs():
            raise Ended("others at work", others_line(runs))
        for step, state in zip(self.steps, self.changer.states(self.steps), strict=True):
            names = ", ".join(each.setting for each in step.changes)
            if state == "reverted" and self.health and step is self.steps[-1]:
                why = "Something put the old value back, as an operator or a GitOps tool does. Make the change there."
                raise StepFailed("reverted", why)
            if state != "made":
                raise Ended("others at work", f"Someone else {state} {names}.")

    def _not_ready(self, step: Step) -> str:
        self.look(now=True, changing=step)
        try:
            if step in self.steps and (late := lagging(self.site.kube, [step], undone=False)):
                return f"its operator has not changed {describe(late[0])}"
            if rollout := next((each for each in step.rollouts if not has_taken_over(self.site.kube, each)), None):
                return f"the new pods of {rollout.object} have not taken over"
            if self._faults:
                return fault_line(self._faults[0])
            session = self.site.session
            session.kfp("observing", session.server.namespaces[0], 1).list_experiments(page_size=1)
        except KubeError as error:
            return f"Kubernetes can't be read: {error.reason}"
        except (CallFailed, KfpLoadError):
            return f"the server doesn't answer at {self.site.session.server.target.url}"
        return ""
