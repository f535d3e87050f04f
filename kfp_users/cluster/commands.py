"""What each `kfp-load cluster` command does. They return the exit code."""

import math
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kfp_users.cluster import diagnosis, launched, layout, starting
from kfp_users.cluster.attendant import Attendant, NotStarted, describe
from kfp_users.cluster.interrupts import Interrupts
from kfp_users.cluster.kube import Kube
from kfp_users.cluster.launch import Launch, Object
from kfp_users.cluster.launched import Launched, component, name_of
from kfp_users.cluster.watching import Log, Say
from kfp_users.errors import InputError, KfpLoadError
from kfp_users.results.model import EXIT_CODES
from kfp_users.results.store import RESULT_FILE, load_result
from kfp_users.text import one_line, plural

_FORCED_WAIT_S = 60
_ENDINGS = {code: verdict for verdict, code in EXIT_CODES.items()}


def results_folder(named: Path | None, test_id: str) -> Path:
    """Checked before a test starts, not when its results arrive."""
    folder = named or Path("results", test_id)
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"The results can't go to {folder}: {nearest} isn't a folder you can write to. Set --results.")
    # Under the web UI, the first test's results move into a folder of their own when the next one saves.
    ours = (folder / test_id / RESULT_FILE).exists()
    if not ours and (folder / RESULT_FILE).exists() and (other := load_result(folder).test_id) != test_id:
        raise InputError(f"{folder} holds the results of test {one_line(other)}. Name another folder with --results.")
    return folder


@contextmanager
def _leaving_a_way_back(attendant: Attendant) -> Iterator[None]:
    command = attendant.command("stop")
    try:
        yield
    except KfpLoadError as error:
        raise KfpLoadError(f"{error}\nThe test is still in the cluster. To fetch and remove it: {command}") from None


def run(kube: Kube, launch: Launch, objects: list[Object], folder: Path, detach: bool, say: Say) -> int:
    interrupts = Interrupts()
    test = starting.start(kube, objects)
    attendant = Attendant(test, say, interrupts)
    where = f"the namespace {kube.namespace} of {one_line(kube.context or kube.server)}"
    say(f"Test {test.test_id}: starting a master and {plural(launch.workers, 'worker')} in {where}.")
    obstacle = None
    with _leaving_a_way_back(attendant):
        try:
            running = attendant.await_start()
        except NotStarted as error:
            running, obstacle = False, error
            attendant.stop()
        if running and "--web" in launch.options:
            forward = ["port-forward", f"job/{layout.object_name(test.instance, 'master')}", str(layout.WEB_PORT)]
            say(f"For the web UI, run: {shlex.join(['kubectl', *kube.options, *forward])}")
            say(f"and open http://127.0.0.1:{layout.WEB_PORT}")
        if running and detach:
            say("The pods are running, and go on without this terminal. Next:")
            for verb in ("status", "fetch", "stop"):
                say(f"  {attendant.command(verb)}")
            return 0
        attendant.follow()
        code, _ = attendant.finish(folder)
    if obstacle:
        raise obstacle
    return code


def stop(kube: Kube, name: str, results: Path | None, force: bool, say: Say) -> int:
    test = launched.find(kube, name)
    folder = results_folder(results, test.test_id)
    attendant = Attendant(test, say, Interrupts(), from_start=False)
    attendant.stop(times=2 if force else 1)
    with _leaving_a_way_back(attendant):
        attendant.follow(_FORCED_WAIT_S if force else math.inf)
        _, clean = attendant.finish(folder, force)
    return 0 if clean else 1


def fetch(kube: Kube, name: str, results: Path | None, wait: bool, say: Say) -> int:
    test = launched.find(kube, name)
    if wait:
        # It only looks on, so Ctrl-C keeps its usual meaning and doesn't stop the test.
        attendant = Attendant(test, say, Interrupts(listen=False))
        attendant.await_start()
        attendant.follow()
    folder = results_folder(results, test.test_id)
    fetched = test.fetch(folder)
    if fetched and fetched.files:
        say(describe(fetched, folder))
        return fetched.ending.exit_code if fetched.ending else EXIT_CODES["invalid"]
    if fetched and fetched.ending and fetched.ending.exit_code == 0:
        say("No test was started from the web UI, so there are no results.")
        return 0
    raise KfpLoadError(
        f"Test {test.test_id} has no results: it is {_state(test, test.master())}. "
        f"See: {shlex.join(['kfp-load', 'cluster', 'status', test.test_id, *kube.options])}"
    )


def status(kube: Kube, name: str | None, say: Say) -> int:
    tests = [launched.find(kube, name)] if name else launched.find_all(kube)
    if not tests:
        say(f"There are no tests in the namespace {kube.namespace}.")
        return 0
    rows = [["TEST", "NAME", "CREATED", "STATE"]]
    rows += [[test.test_id, test.instance, test.created, _state(test, test.master())] for test in tests]
    _table(rows, say)
    if name:
        _details(tests[0], say)
    return 0


def _state(test: Launched, master: Object | None) -> str:
    if ending := test.ending():
        verdict = _ENDINGS.get(ending.exit_code, "over with nothing measured")
        return verdict + (", with objects left on KFP" if ending.left_over else "")
    if master and diagnosis.is_running(master):
        metadata = master["metadata"]
        stopping = "deletionTimestamp" in metadata or layout.STOPS_ANNOTATION in metadata.get("annotations", {})
        return "over, with its results in the pod" if test.is_holding(master) else "stopping" if stopping else "running"
    if master and diagnosis.is_cut_off(master) and not diagnosis.has_ended(master):
        return "unknown: its master's node doesn't answer"
    starting = not diagnosis.has_ended(master) if master else test.master_is_unborn()
    return "starting" if starting else "lost: its master ended without storing results"


def _details(test: Launched, say: Say) -> None:
    jobs, pods = test.jobs_and_pods()
    say("")
    _table([[name_of(pod), _pod_state(pod)] for pod in pods], say)
    for obstacle in test.obstacles(jobs, pods):
        say(obstacle.text)
    for master in (pod for pod in pods if component(pod) == "master" and not diagnosis.is_cut_off(pod)):
        say("")
        Log(test.kube, say).show_last(name_of(master), 15)


def _pod_state(pod: Object) -> str:
    if diagnosis.has_ended(pod):
        return diagnosis.how_it_ended(pod)
    if diagnosis.is_cut_off(pod):
        return "on a node that doesn't answer"
    return "running" if diagnosis.has_started(pod) else "waiting"


def _table(rows: list[list[str]], say: Say) -> None:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
