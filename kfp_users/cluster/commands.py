"""What each `kfp-load cluster` command does. They return the exit code."""

import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kfp_users.cluster import creation, deployment, diagnosis, layout
from kfp_users.cluster.config import DeploymentConfig
from kfp_users.cluster.deployment import Deployment, component, name_of
from kfp_users.cluster.layout import Object
from kfp_users.cluster.logs import LogPrinter, Say
from kfp_users.cluster.monitor import Monitor, NotStarted, describe
from kfp_users.cluster.namespace import Namespace
from kfp_users.errors import InputError, KfpLoadError
from kfp_users.interrupts import Interrupts
from kfp_users.results.folder import refuse_foreign_files
from kfp_users.results.model import EXIT_CODES
from kfp_users.results.store import RESULT_FILE, load_result, why_not_writable
from kfp_users.text import one_line, plural

_FORCED_WAIT_S = 60
_VERDICTS = {code: verdict for verdict, code in EXIT_CODES.items()}


def results_folder(named: Path | None, test_id: str) -> Path:
    """Checked before a test starts, not when its results arrive."""
    folder = named or Path("results", test_id)
    if why := why_not_writable(folder, folder=True):
        raise InputError(f"Can't save results in {folder}: {why}. Set --results.")
    refuse_foreign_files(folder)
    # Under the web UI, the first test's results move into a folder of their own when the next one saves.
    ours = (folder / test_id / RESULT_FILE).exists()
    if not ours and (folder / RESULT_FILE).exists() and (other := load_result(folder).test_id) != test_id:
        raise InputError(f"{folder} holds the results of test {one_line(other)}. Name another folder with --results.")
    return folder


class LostTrack(KfpLoadError):
    """The test may have begun, but Kubernetes or an interrupt kept us from following it to its end."""


@contextmanager
def _errors_name_stop_command(monitor: Monitor) -> Iterator[None]:
    command = monitor.command("stop")
    try:
        yield
    except KfpLoadError as error:
        kind = InputError if isinstance(error, InputError) else LostTrack
        raise kind(f"{error}\nThe test is still in the cluster. To fetch and remove it: {command}") from None


def run(
    namespace: Namespace, config: DeploymentConfig, objects: list[Object], folder: Path, detach: bool, say: Say
) -> int:
    interrupts = Interrupts()
    test = creation.create_all(namespace, objects, say)
    monitor = Monitor(test, say, interrupts)
    where = f"the namespace {namespace.name} of {one_line(namespace.cluster_name)}"
    say(f"Test {test.test_id}: starting a master and {plural(config.workers, 'worker')} in {where}.")
    start_error = None
    with _errors_name_stop_command(monitor):
        try:
            running = monitor.await_start()
        except NotStarted as error:
            running, start_error = False, error
            monitor.stop()
        if running and "--web" in config.options:
            forward = ["port-forward", f"job/{layout.object_name(test.instance, 'master')}", str(layout.WEB_PORT)]
            say(f"For the web UI, run: {shlex.join(['kubectl', *namespace.options, *forward])}")
            say(f"and open http://127.0.0.1:{layout.WEB_PORT}/kfp/")
        if running and detach:
            say("The pods are running, and the test continues in the background. Next:")
            for verb in ("status", "fetch", "stop"):
                say(f"  {monitor.command(verb)}")
            return 0
        monitor.follow()
        code, _ = monitor.finish(folder)
    if start_error:
        raise start_error
    return code


def stop(namespace: Namespace, name: str, results: Path | None, force: bool, say: Say) -> int:
    test = deployment.find(namespace, name)
    folder = results_folder(results, test.test_id)
    monitor = Monitor(test, say, Interrupts(), from_start=False)
    monitor.stop(times=2 if force else 1)
    with _errors_name_stop_command(monitor):
        monitor.follow(_FORCED_WAIT_S if force else math.inf)
        _, clean = monitor.finish(folder, force)
    return 0 if clean else 1


def fetch(namespace: Namespace, name: str, results: Path | None, wait: bool, say: Say) -> int:
    test = deployment.find(namespace, name)
    if wait:
        # This only reads, so Ctrl-C keeps its usual meaning and doesn't stop the test.
        monitor = Monitor(test, say, Interrupts(listen=False))
        monitor.await_start()
        monitor.follow()
    folder = results_folder(results, test.test_id)
    fetched = test.fetch(folder)
    if fetched and fetched.files:
        say(describe(fetched, folder))
        return fetched.outcome.exit_code if fetched.outcome else EXIT_CODES["invalid"]
    if fetched and fetched.outcome and fetched.outcome.exit_code == 0:
        say("No test was started from the web UI, so there are no results.")
        return 0
    raise KfpLoadError(
        f"Test {test.test_id} has no results: it is {_state(test, test.master())}. "
        f"See: {shlex.join(['kfp-load', 'cluster', 'status', test.test_id, *namespace.options])}"
    )


def status(namespace: Namespace, name: str | None, say: Say) -> int:
    tests = [deployment.find(namespace, name)] if name else deployment.find_all(namespace)
    if not tests:
        say(f"There are no tests in the namespace {namespace.name}.")
        return 0
    rows = [["TEST", "NAME", "CREATED", "STATE"]]
    rows += [[test.test_id, test.instance, test.created, _state(test, test.master())] for test in tests]
    _table(rows, say)
    if name:
        _details(tests[0], say)
    return 0


def _state(test: Deployment, master: Object | None) -> str:
    if outcome := test.outcome():
        verdict = _VERDICTS.get(outcome.exit_code, "could not start, or could not write its files")
        return verdict + (", with objects left on KFP" if outcome.left_over else "")
    if master and diagnosis.is_running(master):
        metadata = master["metadata"]
        stopping = "deletionTimestamp" in metadata or layout.STOPS_ANNOTATION in metadata.get("annotations", {})
        if test.results_are_in_pod(master):
            return "ended, with its results in the pod"
        return "stopping" if stopping else "running"
    if master and diagnosis.node_is_unreachable(master) and not diagnosis.has_ended(master):
        return "unknown: its master's node is unreachable"
    starting = not diagnosis.has_ended(master) if master else test.master_pod_was_never_created()
    return "starting" if starting else "lost: its master ended without storing results"


def _details(test: Deployment, say: Say) -> None:
    jobs, pods = test.jobs_and_pods()
    say("")
    _table([[name_of(pod), _pod_state(pod)] for pod in pods], say)
    for problem in test.startup_problems(jobs, pods):
        say(problem.text)
    for master in (pod for pod in pods if component(pod) == "master" and not diagnosis.node_is_unreachable(pod)):
        say("")
        LogPrinter(test.namespace, say).show_last(name_of(master), 15)


def _pod_state(pod: Object) -> str:
    if diagnosis.has_ended(pod):
        return diagnosis.how_it_ended(pod)
    if diagnosis.node_is_unreachable(pod):
        return "on an unreachable node"
    return "running" if diagnosis.has_started(pod) else "waiting"


def _table(rows: list[list[str]], say: Say) -> None:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
