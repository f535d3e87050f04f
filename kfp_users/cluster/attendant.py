"""Attends a test in the cluster: sees it start, follows it, stops it, brings its results back and clears up."""

import math
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from kfp_users.cluster import diagnosis, layout, watching
from kfp_users.cluster.interrupts import Interrupts
from kfp_users.cluster.launch import Object
from kfp_users.cluster.launched import Fetched, Launched, component, job_has_ended, name_of
from kfp_users.cluster.manifests import cleanup_job
from kfp_users.cluster.watching import Log, Say
from kfp_users.errors import KfpLoadError
from kfp_users.results.folder import REPORT_FILE
from kfp_users.text import duration, one_line, plural

T = TypeVar("T")

# Ctrl-C once stops the test, twice cuts its drain short, and once more leaves it to end alone.
_LEAVE = 3
_REMOVAL_S = 30


class NotStarted(KfpLoadError):
    """Pods could not start."""


class Attendant:
    def __init__(self, test: Launched, say: Say, interrupts: Interrupts, from_start: bool = True) -> None:
        self._test, self._kube, self._say = test, test.kube, say
        self._interrupts = interrupts
        self._first_stop = 0
        self._stops_sent = 0
        self._log = Log(test.kube, self._relay, from_start)
        self._said: set[str] = set()
        # Until we see otherwise, assume that the master has reached KFP.
        self._never_ran = False

    def command(self, verb: str) -> str:
        return shlex.join(["kfp-load", "cluster", verb, self._test.test_id, *self._kube.options])

    def await_start(self) -> bool:
        """Whether all pods run. False means that the master has already ended, or is to be stopped."""
        deadline = time.monotonic() + int(self._test.settings.start_timeout)
        while not self._stops():
            jobs, pods = self._patiently(self._test.jobs_and_pods)
            waiting = self._check_obstacles(jobs, pods)
            masters = [pod for pod in pods if component(pod) == "master"]
            if len(jobs) < 2 or job_has_ended(jobs[0]) or any(map(diagnosis.has_ended, masters)):
                return False
            if ended := next(filter(diagnosis.has_ended, pods), None):
                # Then the test may have begun, and it is for the master to judge.
                if all(map(diagnosis.has_started, pods)) or diagnosis.exit_code(ended) == 0:
                    return False
                raise NotStarted(f"The pod {name_of(ended)} {diagnosis.how_it_ended(ended)}.")
            missing = 1 + int(self._test.settings.workers) - sum(map(diagnosis.has_started, pods))
            if missing <= 0:
                return True
            if time.monotonic() > deadline:
                limit = duration(int(self._test.settings.start_timeout))
                raise NotStarted(
                    " ".join([f"{plural(missing, 'pod')} did not start in {limit} (--start-timeout).", *waiting])
                )
            time.sleep(watching.POLL_S)
        return False

    def _check_obstacles(self, jobs: list[Object], pods: list[Object]) -> list[str]:
        """Raise for what waiting won't mend, and say the rest once."""
        obstacles = self._patiently(lambda: self._test.obstacles(jobs, pods))
        if final := [obstacle.text for obstacle in obstacles if obstacle.final]:
            raise NotStarted(final[0])
        for obstacle in obstacles:
            self._say_once(f"{obstacle.text} Waiting; Ctrl-C gives up.")
        return [obstacle.text for obstacle in obstacles]

    def stop(self, times: int = 1) -> None:
        self._first_stop = max(times - self._interrupts.count, 0)

    def follow(self, limit_s: float = math.inf) -> None:
        """Until the master has ended, or waits for its results to be fetched."""
        deadline = time.monotonic() + limit_s
        while self._patiently(self._goes_on) and time.monotonic() < deadline:
            if self._stops() >= _LEAVE:
                raise KfpLoadError("Interrupted while the test was ending.")
            time.sleep(watching.POLL_S)

    def _goes_on(self) -> bool:
        master = self._test.master()
        if not master:
            self._never_ran = self._test.master_is_unborn()
            return False
        cut_off = diagnosis.is_cut_off(master)
        lines = self._log.show_new(name_of(master)) if diagnosis.has_started(master) and not cut_off else []
        if self._stops() > self._stops_sent and not diagnosis.has_ended(master):
            self._send_stop(master)
        if not diagnosis.has_started(master):
            # It has been told to stop, so it does nothing even if it starts at this moment.
            self._never_ran = True
            return not (self._stops() or diagnosis.has_ended(master))
        self._never_ran = False
        if diagnosis.has_ended(master):
            if not self._test.ending():
                self._say(f"The master {diagnosis.how_it_ended(master)}.")
                self._never_ran = diagnosis.is_not_our_image(master)
            return False
        if cut_off:
            self._say_once(
                "The master's node doesn't answer. Waiting until it does, or Kubernetes evicts the pod. "
                "A second Ctrl-C, or `cluster stop --force`, gives up the master and its results."
            )
            return self._stops() < 2
        for pod in self._test.failed_workers():
            self._say_once(f"The pod {name_of(pod)} {diagnosis.how_it_ended(pod)}.")
        holding = any(line.startswith(layout.HOLDING) for line in lines)
        return not (holding or (self._stops() and self._test.is_holding(master)))

    def _send_stop(self, master: Object) -> None:
        stops = self._stops()
        self._test.ask_to_stop(master, min(stops, 2))
        self._stops_sent = stops
        if diagnosis.is_running(master) and stops == 1:
            self._say("Stopping: the master waits for its runs, saves and cleans up. Ctrl-C cuts the wait short.")
        elif diagnosis.is_running(master) and stops == 2:
            self._say("Cutting the wait short. Another Ctrl-C leaves the test to end on its own.")

    def finish(self, folder: Path, force: bool = False) -> tuple[int, bool]:
        """Fetch, clean and remove. Gives the test's exit code, and whether nothing of it is left."""
        fetched = self._fetch(folder, force)
        if fetched and fetched.ending:
            code, left_over = fetched.ending.exit_code, fetched.ending.left_over
        elif self._never_ran:
            code, left_over = 2, False
        else:
            self._say("The master was lost before it stored any results, so the test is invalid.")
            code, left_over = 3, True
        clean = not left_over or self._clean_kfp()
        if not clean and not force:
            self._say(
                f"The test stays in Kubernetes, so that `{self.command('stop')}` can try again; --force removes it."
            )
            return code, False
        test_id = self._test.test_id
        self._patiently(self._test.remove)
        self._await_removal()
        # An account that isn't ours outlives the removal, so a master that was still ending may have stored results.
        self._patiently(self._test.remove)
        self._say(f"Removed test {test_id} from the namespace {self._kube.namespace}.")
        return code, clean

    def _fetch(self, folder: Path, force: bool) -> Fetched | None:
        if self._never_ran:
            return None
        try:
            fetched = self._patiently(lambda: self._test.fetch(folder))
        except KfpLoadError as error:
            if not force:
                raise
            self._say(str(error))
            return None
        if fetched and fetched.files:
            self._say(describe(fetched, folder))
        return fetched

    def _clean_kfp(self) -> bool:
        """From a pod, because the laptop may have neither a route to KFP nor its credentials."""
        test = self._test
        jobs, _ = self._patiently(test.jobs_and_pods)
        known = test.known_id()
        by_hand = shlex.join(["kfp-load", "cleanup", "-H", test.settings.host])
        by_hand += f" --test-id {test.test_id}" if known else " --all --dry-run"
        if not jobs or not known:
            self._say(
                f"KFP can't be cleaned from here, as the test's Jobs or its ID are gone. Run: {one_line(by_hand)}"
            )
            return False
        self._say("Cleaning up KFP from a pod.")
        self._end_workers()
        job = self._kube.create(cleanup_job(jobs[0], test.test_id))
        try:
            clean = self._await_cleanup(job)
        except NotStarted as error:
            self._say(str(error))
            clean = False
        finally:
            self._kube.delete("Job", name_of(job))
        if not clean:
            self._say(f"KFP may still hold objects of this test. From anywhere that reaches it: {one_line(by_hand)}")
        if "--web" in test.settings.options:
            self._say("That covers the web UI's first test. `kfp-load cleanup --all --dry-run` lists any others.")
        return clean

    def _end_workers(self) -> None:
        """Nothing may be created behind the cleanup's back. Their Job stays, as a model for another attempt."""

        def workers() -> list[Object]:
            _, pods = self._test.jobs_and_pods()
            return [pod for pod in pods if component(pod) == "worker" and not diagnosis.has_ended(pod)]

        for pod in self._patiently(workers):
            self._kube.delete("Pod", name_of(pod))
        self._await(lambda: not self._patiently(workers))

    def _await_cleanup(self, job: Object) -> bool:
        log, interrupts = Log(self._kube, self._say), self._interrupts.count
        deadline = time.monotonic() + int(self._test.settings.start_timeout)
        labels = f"{layout.JOB_UID_LABEL}={job['metadata']['uid']}"
        while self._interrupts.count == interrupts:
            pods = self._patiently(lambda: self._kube.find("Pod", labels))
            self._check_obstacles([job], pods)
            if pods and diagnosis.has_started(pods[0]):
                deadline = time.monotonic() + _REMOVAL_S
                log.show_new(name_of(pods[0]))
            if pods and diagnosis.has_ended(pods[0]):
                if (code := diagnosis.exit_code(pods[0])) not in (0, 1, 2):
                    self._say(f"The cleanup's pod {diagnosis.how_it_ended(pods[0])}.")
                return code == 0
            if time.monotonic() > deadline:
                raise NotStarted("The cleanup's pod did not start, or was deleted.")
            time.sleep(watching.POLL_S)
        return False

    def _await_removal(self) -> None:
        labels = layout.selector(self._test.instance)
        if not self._test.scheduled and not self._await(lambda: not self._kube.find("Pod", labels)):
            self._say("Some pods are still ending. Kubernetes will remove them.")

    def _await(self, done: Callable[[], bool]) -> bool:
        deadline, interrupts = time.monotonic() + _REMOVAL_S, self._interrupts.count
        while not done():
            if time.monotonic() > deadline or self._interrupts.count > interrupts:
                return False
            time.sleep(watching.POLL_S / 2)
        return True

    def _stops(self) -> int:
        return self._first_stop + self._interrupts.count

    def _patiently(self, step: Callable[[], T]) -> T:
        interrupts = self._interrupts.count
        return watching.patiently(step, self._say, lambda: self._interrupts.count > interrupts)

    def _relay(self, line: str) -> None:
        # That path is the pod's. The laptop's is named once the report is there.
        if not line.startswith(f"Report: {layout.RESULTS}"):
            self._say(line)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say(message)


def describe(fetched: Fetched, folder: Path) -> str:
    what = "Results" if fetched.ending else "Results so far"
    shown = ", ".join(one_line(name) for name in fetched.files[:8]) + (", …" if len(fetched.files) > 8 else "")
    report = f"\nReport: {folder / REPORT_FILE}" if REPORT_FILE in fetched.files else ""
    return f"{what}: {folder} ({shown}){report}"
