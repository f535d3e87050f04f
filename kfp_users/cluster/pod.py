"""The command of every pod: unpacks the scenario, runs kfp-load, and stores the master's results."""

import argparse
import contextlib
import http.client
import io
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path

import msgspec

from kfp_users import __version__
from kfp_users.api.host import parse_host
from kfp_users.api.names import new_test_id
from kfp_users.cluster import layout, result_transfer
from kfp_users.cluster.layout import Object, PodEnvironment
from kfp_users.cluster.result_transfer import Outcome
from kfp_users.errors import InputError, KfpLoadError
from kfp_users.interrupts import Interrupts
from kfp_users.kube.cluster import NAMESPACES_VARIABLE
from kfp_users.results.output import OUTPUT_OPTIONS
from kfp_users.results.store import RESULT_FILE, load_result
from kfp_users.scenario.loader import load_scenario
from kfp_users.text import one_line, size

SCENARIO = layout.WORK / "scenario"
OUTCOME_FILE = layout.WORK / "ending.json"
ISTIO_PORT = 15020
STORE_ATTEMPTS = 6


def read_settings(environment: Mapping[str, str]) -> PodEnvironment:
    given = {
        key.removeprefix(layout.ENV_PREFIX): value
        for key, value in environment.items()
        if key.startswith(layout.ENV_PREFIX)
    }
    try:
        return msgspec.convert(given, PodEnvironment)
    except msgspec.ValidationError as error:
        raise InputError(f"The settings ConfigMap can't be used: {error}. Render the manifests again.") from None


def check(settings: PodEnvironment) -> None:
    if settings.version != __version__:
        raise InputError(
            f"The image has kfp-load {__version__}, but the manifests are for version {one_line(settings.version)}. "
            "Build the image from the same version."
        )
    if not settings.host.strip():
        raise InputError("HOST is empty. In a cluster a host is required, such as http://ml-pipeline.kubeflow:8888.")


def unpack_files(mounted: Path, folder: Path) -> None:
    """Unpack a bundle, or copy the plain files of a kustomization."""
    folder.mkdir(parents=True, exist_ok=True)
    # The names that start with two dots are the kubelet's.
    files = sorted(path for path in mounted.iterdir() if not path.name.startswith(".."))
    if parts := [path.read_bytes() for path in files if path.name.startswith(layout.BUNDLE_PART)]:
        zipfile.ZipFile(io.BytesIO(b"".join(parts))).extractall(folder)
    for path in files:
        if not path.name.startswith(layout.BUNDLE_PART):
            shutil.copyfile(path, folder / path.name)


def credential_files(folder: Path) -> dict[str, str]:
    """The Secret's keys that are used as files. Its others are in the environment already."""
    keys = {"KFP_TOKEN_FILE": "token", "KFP_CA_FILE": "ca.crt"}
    return {variable: str(folder / key) for variable, key in keys.items() if (folder / key).exists()}


def service_ca(host: str, folder: Path) -> str:
    """The cluster's own CA, if it has one and the host is a Service's name, which no public CA signs."""
    path = folder / "service-ca.crt"
    return str(path) if path.exists() and parse_host(host).name.split(".")[2:3] == ["svc"] else ""


def options(settings: PodEnvironment) -> list[str]:
    try:
        words = shlex.split(settings.options)
    except ValueError as error:
        raise InputError(f"OPTIONS can't be read: {error}. Quote it as for a shell.") from None
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    # Only the results folder leaves the pod.
    return [
        str(layout.RESULTS / Path(word).name) if before in OUTPUT_OPTIONS else word
        for before, word in pairwise(["", *words])
    ]


def master_arguments(settings: PodEnvironment, test_id: str) -> list[str]:
    return [
        *("run", settings.scenario, "-H", settings.host, "--master", "--master-bind-host", "*"),
        *("--expect-workers", settings.workers, "--expect-workers-max-wait", settings.start_timeout),
        *("--results", str(layout.RESULTS), "--test-id", test_id, *options(settings)),
    ]


def cleanup_arguments(settings: PodEnvironment, test_id: str) -> list[str] | None:
    """None when the test was told to keep its objects."""
    scenario, given = load_scenario(settings.scenario), options(settings)
    if scenario.cleanup == "never" or "--keep" in given:
        return None
    arguments = ["cleanup", "-H", settings.host, "--test-id", test_id]
    named = [value for option, value in pairwise(given) if option == "--namespace"]
    arguments += [word for namespace in named or scenario.namespaces for word in ("--namespace", namespace)]
    # A test may have the second flag without a database, as its consent to rows that stay.
    flags = ["--insecure"] + ["--allow-database-writes"] * bool(os.environ.get("KFP_DB_URL"))
    return arguments + [flag for flag in flags if flag in given]


def supervise(command: list[str], stops: Callable[[], int]) -> int:
    """Run a command, and send it one SIGTERM for each stop request."""
    passed = 0
    with subprocess.Popen(command) as child:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return child.wait(0.25)
            if passed < stops():
                child.terminate()
                passed += 1


def outcome_of(code: int, folder: Path, web: bool, stopped: bool) -> Outcome:
    """How the master ended. Python also exits with 1 when it crashes, which must not be taken for a verdict."""
    try:
        results = [load_result(path) for path in folder.rglob(RESULT_FILE)]
    except InputError:
        return Outcome(3, left_over=True)
    if not results:
        # It was idle, or so early in its start that a signal ends it at once.
        harmless = code == 2 or (web and code == 0) or (stopped and code == -signal.SIGTERM)
        return Outcome(0 if web and code == 0 else 2, left_over=not harmless)
    complete = code in (0, 1, 3) and all(result.complete for result in results)
    left_over = any(result.cleanup.status in ("pending", "incomplete") for result in results)
    if code == 2:
        return Outcome(2, left_over)
    # Under the web UI, the code is the last test's, and an earlier one may have left something.
    return Outcome((code or int(left_over)) if complete else 3, left_over)


def _pod_info(name: str) -> str:
    return (layout.POD_INFO / name).read_text().strip()


def _stops_requested() -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(_pod_info("stops"))
    return 0


def _create(settings: PodEnvironment, config_map: Object) -> None:
    # Imported here, because only the master's pod needs it.
    from kfp_users.cluster.namespace import Namespace
    from kfp_users.kube.client import KubeError

    namespace = Namespace(None, None, _pod_info("namespace"))
    config_map["metadata"]["namespace"] = namespace.name
    if not settings.test_id:
        # We will not remove it, so it is deleted with its Job: by `kubectl delete`, or a CronJob's history limit.
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": _pod_info("job"), "uid": _pod_info("job-uid")}
        config_map["metadata"]["ownerReferences"] = [owner]
    for attempt in range(1, STORE_ATTEMPTS + 1):
        try:
            # Checked first, because a large request that is refused looks like a broken connection.
            if not namespace.may("create", "", "configmaps"):
                raise KubeError("This pod's service account may not create ConfigMaps.", 403)
            namespace.create(config_map)
            return
        except KubeError as error:
            # A conflict means that an attempt succeeded although its reply was lost.
            if error.status == 409 and attempt > 1:
                return
            if not error.retryable or attempt == STORE_ATTEMPTS:
                raise
            time.sleep(2**attempt)


def _own_test_id(settings: PodEnvironment, key: str) -> str:
    test_id = new_test_id()
    try:
        _create(settings, result_transfer.id_config_map(settings.instance, key, test_id))
    except KfpLoadError as error:
        print(f"{error} If this pod is lost, clean up with: kfp-load cleanup --test-id {test_id}", flush=True)
    return test_id


def _store(settings: PodEnvironment, key: str, outcome: Outcome) -> None:
    with tempfile.TemporaryFile() as archive:
        result_transfer.write_archive(layout.RESULTS, outcome, archive)
        if archive.tell() > result_transfer.MAX_STORED_BYTES:
            raise KfpLoadError(f"The results are {size(archive.tell())}, too large for the cluster's etcd.")
        archive.seek(0)
        for config_map in result_transfer.config_maps(archive, outcome, settings.instance, key):
            _create(settings, config_map)


def _prepare(settings: PodEnvironment) -> None:
    unpack_files(layout.FILES, SCENARIO)
    os.chdir(SCENARIO)
    os.environ.update(credential_files(layout.CREDENTIALS) | {NAMESPACES_VARIABLE: settings.component_namespaces})
    if ca := service_ca(settings.host, layout.SERVICE_CA):
        os.environ.setdefault("KFP_CA_FILE", ca)


def _master(settings: PodEnvironment, signals: Interrupts) -> int:
    key = settings.key_for(_pod_info("job-uid"))
    test_id = settings.test_id or _own_test_id(settings, key)

    def stops() -> int:
        return max(signals.count, _stops_requested())

    try:
        check(settings)
        _prepare(settings)
        if stops():
            raise KfpLoadError("Stopped before the test began.")
        code = supervise(["kfp-load", *master_arguments(settings, test_id)], stops)
        if code < 0:
            print(f"The master was ended by {signal.Signals(-code).name}.", flush=True)
        outcome = outcome_of(code, layout.RESULTS, "--web" in options(settings), stops() > 0)
    except KfpLoadError as error:
        print(error, file=sys.stderr, flush=True)
        outcome = Outcome(2, left_over=False)
    OUTCOME_FILE.write_bytes(msgspec.json.encode(outcome))
    try:
        _store(settings, key, outcome)
    except (KfpLoadError, OSError) as error:
        print(f"{error}\n{layout.RESULTS_IN_POD} until `kfp-load cluster stop` fetches them.", flush=True)
        while not signals.count:
            time.sleep(0.25)
    return outcome.exit_code


def _run(role: str, test_id: str) -> int:
    signals = Interrupts()
    settings = read_settings(os.environ)
    if role == "master":
        return _master(settings, signals)
    _prepare(settings)
    if role == "worker":
        arguments = ["worker", "--master-host", layout.object_name(settings.instance, "master")]
    elif not (arguments := cleanup_arguments(settings, test_id) or []):
        print(f"The test keeps its objects on KFP, as asked. `kfp-load cleanup --test-id {test_id}` removes them.")
        return 0
    code = supervise(["kfp-load", *arguments], lambda: signals.count)
    return code if code >= 0 else 128 - code


def end_sidecar(port: int = ISTIO_PORT) -> None:
    """An Istio proxy that isn't a native sidecar would keep the Job running for ever."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("POST", "/quitquitquit")
        connection.getresponse()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["master", "worker", "cleanup", "export"])
    parser.add_argument("--istio", action="store_true")
    parser.add_argument("--test-id", default="")
    given = parser.parse_args()
    if given.role == "export":
        outcome = msgspec.json.decode(OUTCOME_FILE.read_bytes(), type=Outcome) if OUTCOME_FILE.exists() else None
        result_transfer.write_archive(layout.RESULTS, outcome, sys.stdout.buffer)
        return 0
    try:
        return _run(given.role, given.test_id)
    except KfpLoadError as error:
        print(error, file=sys.stderr)
        return 2
    finally:
        if given.istio:
            end_sidecar()


if __name__ == "__main__":
    sys.exit(main())
