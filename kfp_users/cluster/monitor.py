"""Monitors a test in the cluster: waits for its pods, prints its log, stops it, fetches its results and removes it."""

import math
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from kfp_users.cluster import diagnosis, layout, retry
from kfp_users.cluster.deployment import Deployment, Fetched, component, job_has_ended, name_of
from kfp_users.cluster.layout import Object
from kfp_users.cluster.logs import LogPrinter, Say
from kfp_users.cluster.manifests import cleanup_job
from kfp_users.errors import KfpLoadError
from kfp_users.interrupts import Interrupts
from kfp_users.results.folder import REPORT_FILE
from kfp_users.text import duration, one_line, plural

T = TypeVar("T")

# The first Ctrl-C stops the test, the second skips its drain, and the third exits while the test is still ending.
_STOPS_TO_EXIT = 3
_POLL_S = 1.0
_REMOVAL_TIMEOUT_S = 30


class NotStarted(KfpLoadError):
    """Pods could not start."""


class Monitor:
    def __init__(self, test: Deployment, say: Say, interrupts: Interrupts, from_start: bool = True) -> None:
        self._test, self._namespace, self._say = test, test.namespace, say
        self._interrupts = interrupts
        self._first_stop = 0
        self._stops_sent = 0
        self._log = LogPrinter(test.namespace, self._relay, from_start)
        self._said: set[str] = set()
        # Until we see otherwise, assume that the master has reached KFP.
        self._never_ran = False

    def command(self, verb: str) -> str:
        return shlex.join(["kfp-load", "cluster", verb, self._test.test_id, *self._namespace.options])

    def await_start(self) -> bool:
        """Whether all pods run. False means that the master has already ended, or is to be stopped."""
        deadline = time.monotonic() + int(self._test.settings.start_timeout)
        while not self._stops():
            jobs, pods = self._with_retries(self._test.jobs_and_pods)
            waiting = self._check_startup_problems(jobs, pods)
            masters = [pod for pod in pods if component(pod) == "master"]
            if len(jobs) < 2 or job_has_ended(jobs[0]) or any(map(diagnosis.has_ended, masters)):
                return False
            if ended := next(filter(diagnosis.has_ended, pods), None):
                # Then the test may have begun, and the master decides the verdict.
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
            time.sleep(_POLL_S)
        return False

    def _check_startup_problems(self, jobs: list[Object], pods: list[Object]) -> list[str]:
        """Raises for a fatal problem, and prints each other one once."""
        startup_problems = self._with_retries(lambda: self._test.startup_problems(jobs, pods))
        if fatal := [problem.text for problem in startup_problems if problem.fatal]:
            raise NotStarted(fatal[0])
        for problem in startup_problems:
            self._say_once(f"{problem.text} Waiting. Press Ctrl-C to cancel.")
        return [problem.text for problem in startup_problems]

    def stop(self, times: int = 1) -> None:
        self._first_stop = max(times - self._interrupts.count, 0)

    def follow(self, limit_s: float = math.inf) -> None:
        """Until the master has ended, or waits for its results to be fetched."""
        deadline = time.monotonic() + limit_s
        while self._with_retries(self._poll_master) and time.monotonic() < deadline:
            if self._stops() >= _STOPS_TO_EXIT:
                raise KfpLoadError("Interrupted while the test was ending.")
            time.sleep(_POLL_S)

    def _poll_master(self) -> bool:
        """Prints its new log lines and sends it any stop. Returns whether to keep polling."""
        master = self._test.master()
        if not master:
            self._never_ran = self._test.master_pod_was_never_created()
            return False
        unreachable = diagnosis.node_is_unreachable(master)
        # Checked before the log is printed, so that polling never ends on a line that the user hasn't seen.
        results_in_pod = self._stops() and diagnosis.is_running(master) and self._test.results_are_in_pod(master)
        lines = self._log.show_new(name_of(master)) if diagnosis.has_started(master) and not unreachable else []
        if self._stops() > self._stops_sent and not diagnosis.has_ended(master):
            self._send_stop(master)
        if not diagnosis.has_started(master):
            # It has been told to stop, so it does nothing even if it starts at this moment.
            self._never_ran = True
            return not (self._stops() or diagnosis.has_ended(master))
        self._never_ran = False
        if diagnosis.has_ended(master):
            if not self._test.outcome():
                self._say(f"The master {diagnosis.how_it_ended(master)}.")
                self._never_ran = diagnosis.is_not_our_image(master)
            return False
        if unreachable:
            self._say_once(
                "The master's node is unreachable. Waiting until it returns or Kubernetes evicts the pod. "
                "A second Ctrl-C, or `cluster stop --force`, stops waiting and loses the master's results."
            )
            return self._stops() < 2
        for pod in self._test.failed_workers():
            self._say_once(f"The pod {name_of(pod)} {diagnosis.how_it_ended(pod)}.")
        return not (results_in_pod or any(line.startswith(layout.RESULTS_IN_POD) for line in lines))

    def _send_stop(self, master: Object) -> None:
        stops = self._stops()
        self._test.request_stop(master, min(stops, 2))
        self._stops_sent = stops
        if diagnosis.is_running(master) and stops == 1:
            self._say("Stopping: the master waits for its runs, saves and cleans up. Ctrl-C skips the wait.")
        elif diagnosis.is_running(master) and stops == 2:
            self._say("Skipping the wait. Another Ctrl-C exits, and the test ends on its own.")

    def finish(self, folder: Path, force: bool = False) -> tuple[int, bool]:
        """Fetches, cleans up and removes. Returns the test's exit code, and whether nothing of it is left."""
        fetched = self._fetch(folder, force)
        if fetched and fetched.outcome:
            code, left_over = fetched.outcome.exit_code, fetched.outcome.left_over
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
        for command in self._with_retries(self._test.remove_read_roles):
            self._say(f"You may not remove one of the test's roles. If it exists, an administrator can: {command}")
        self._with_retries(self._test.remove)
        self._await_removal()
        # An account that isn't ours outlives the removal, so a master that was still ending may have stored results.
        self._with_retries(self._test.remove)
        self._say(f"Removed test {test_id} from the namespace {self._namespace.name}.")
        return code, clean

    def _fetch(self, folder: Path, force: bool) -> Fetched | None:
        if self._never_ran:
            return None
        try:
            fetched = self._with_retries(lambda: self._test.fetch(folder))
        except KfpLoadError as error:
            if not force:
                raise
            self._say(str(error))
            return None
        if fetched and fetched.files:
            self._say(describe(fetched, folder))
        return fetched

    def _clean_kfp(self) -> bool:
        """From a pod, because this machine may have neither a route to KFP nor its credentials."""
        test = self._test
        jobs, _ = self._with_retries(test.jobs_and_pods)
        known = test.known_id()
        manual = shlex.join(["kfp-load", "cleanup", "-H", test.settings.host])
        manual += f" --test-id {test.test_id}" if known else " --all --dry-run"
        if not jobs or not known:
            self._say(f"KFP can't be cleaned from here, as the test's Jobs or its ID are gone. Run: {one_line(manual)}")
            return False
        self._say("Cleaning up KFP from a pod.")
        self._delete_workers()
        job = self._namespace.create(cleanup_job(jobs[0], test.test_id))
        try:
            clean = self._await_cleanup(job)
        except NotStarted as error:
            self._say(str(error))
            clean = False
        finally:
            self._namespace.delete("Job", name_of(job))
        if not clean:
            self._say(
                f"KFP may still hold objects of this test. From a machine that can reach it, run: {one_line(manual)}"
            )
        if "--web" in test.settings.options:
            self._say("That covers the web UI's first test. `kfp-load cleanup --all --dry-run` lists any others.")
        return clean

    def _delete_workers(self) -> None:
        """Workers must not create anything during cleanup. Their Job stays, as the template for another attempt."""

        def workers() -> list[Object]:
            _, pods = self._test.jobs_and_pods()
            return [pod for pod in pods if component(pod) == "worker" and not diagnosis.has_ended(pod)]

        for pod in self._with_retries(workers):
            self._namespace.delete("Pod", name_of(pod))
        self._await(lambda: not self._with_retries(workers))

    def _await_cleanup(self, job: Object) -> bool:
        log, interrupts = LogPrinter(self._namespace, self._say), self._interrupts.count
        deadline = time.monotonic() + int(self._test.settings.start_timeout)
        labels = f"{layout.JOB_UID_LABEL}={job['metadata']['uid']}"
        while self._interrupts.count == interrupts:
            pods = self._with_retries(lambda: self._namespace.find("Pod", labels))
            self._check_startup_problems([job], pods)
            if pods and diagnosis.has_started(pods[0]):
                deadline = time.monotonic() + _REMOVAL_TIMEOUT_S
                log.show_new(name_of(pods[0]))
            if pods and diagnosis.has_ended(pods[0]):
                if (code := diagnosis.exit_code(pods[0])) not in (0, 1, 2):
                    self._say(f"The cleanup pod {diagnosis.how_it_ended(pods[0])}.")
                return code == 0
            if time.monotonic() > deadline:
                raise NotStarted("The cleanup pod did not start, or was deleted.")
            time.sleep(_POLL_S)
        return False

    def _await_removal(self) -> None:
        labels = layout.selector(self._test.instance)
        if not self._test.scheduled and not self._await(lambda: not self._namespace.find("Pod", labels)):
            self._say("Some pods are still ending. Kubernetes will remove them.")

    def _await(self, done: Callable[[], bool]) -> bool:
        deadline, interrupts = time.monotonic() + _REMOVAL_TIMEOUT_S, self._interrupts.count
        while not done():
            if time.monotonic() > deadline or self._interrupts.count > interrupts:
                return False
            time.sleep(_POLL_S / 2)
        return True

    def _stops(self) -> int:
        return self._first_stop + self._interrupts.count

    def _with_retries(self, step: Callable[[], T]) -> T:
        interrupts = self._interrupts.count
        return retry.with_retries(step, self._say, lambda: self._interrupts.count > interrupts)

    def _relay(self, line: str) -> None:
        # That path is inside the pod. The local one is printed after the fetch.
        if not line.startswith(f"Report: {layout.RESULTS}"):
            self._say(line)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say(message)


def describe(fetched: Fetched, folder: Path) -> str:
    what = "Results" if fetched.outcome else "Results so far"
    shown = ", ".join(one_line(name) for name in fetched.files[:8]) + (", …" if len(fetched.files) > 8 else "")
    report = f"\nReport: {folder / REPORT_FILE}" if REPORT_FILE in fetched.files else ""
    return f"{what}: {folder} ({shown}){report}"
