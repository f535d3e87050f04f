"""Runs a client against a fresh canned server, and watches its processes from outside."""

import http.client
import os
import signal
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from time import monotonic, sleep
from typing import Any, NamedTuple

import msgspec
import psutil

from benchmarks.server import LOG_PATH, TEST_ID, Log, Settings
from kfp_users.results.model import EXIT_CODES, Result

CLIENTS = Path(__file__).with_name("clients")
_ROOT = Path(__file__).resolve().parents[1]
_SAMPLE_SECONDS = 0.05
_LONGEST = 900.0


class BenchmarkError(Exception):
    """A measurement went wrong, so it has no figure."""


class Version(NamedTuple):
    """A version of kfp-load."""

    python: Path
    # None for the one that is installed for that Python.
    checkout: Path | None


THIS_VERSION = Version(Path(sys.executable), _ROOT)


class Sample(NamedTuple):
    at: float
    # User and system time so far.
    cpu: float
    memory: int


class Trace(list[Sample]):
    """The samples of one process."""

    def near(self, at: float) -> Sample:
        return min(self, key=lambda sample: abs(sample.at - at))

    def cores(self, start: float, end: float) -> float:
        first, last = self.near(start), self.near(end)
        return (last.cpu - first.cpu) / (last.at - first.at)

    @property
    def peak_memory(self) -> int:
        return max(sample.memory for sample in self)


class Watched(NamedTuple):
    started_at: float
    # The process that was started, then its children.
    traces: list[Trace]
    log: Log

    def first(self, kind: str) -> float:
        return self.log.arrivals[kind][0]


class Probed(msgspec.Struct):
    """What clients/probe.py saw inside one process, in seconds."""

    longest_stall: float
    longest_silence: float
    latencies: list[float]


class Test(NamedTuple):
    """One test by kfp-load."""

    seen: Watched
    result: Result
    probes: list[Probed]

    @property
    def longest_stall(self) -> float:
        """Of the master's event loop."""
        return max(probe.longest_stall for probe in self.probes)

    @property
    def longest_silence(self) -> float:
        """Between two heartbeats of any worker."""
        return max(probe.longest_silence for probe in self.probes)


class Bench:
    """A canned server, and a folder for the client's files."""

    def __init__(self, settings: Settings, port: int, folder: Path) -> None:
        # The version of kfp-load that `product` runs.
        self.version = THIS_VERSION
        self.url = f"http{'s' if settings.tls else ''}://127.0.0.1:{port}"
        self.folder = folder
        self._tls = settings.tls
        self._port = port

    def watch(self, command: Sequence[object], env: Mapping[str, str] = {}, exits: Sequence[int] = (0,)) -> Watched:
        output, started_at = self.folder / "output", monotonic()
        with output.open("w") as file:
            process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=self.folder,
                env={**_environment(), **({"KFP_CA_FILE": self._tls} if self._tls else {}), **env},
                start_new_session=True,
            )
        try:
            traces = _trace(process)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        if process.wait() not in exits:
            said = output.read_text()[-3000:]
            raise BenchmarkError(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{said}")
        return Watched(started_at, traces, self.log())

    def product(
        self,
        scenario: Mapping[str, Any],
        *,
        workers: int = 0,
        probe: str = "",
        hours: float = 0,
        options: Sequence[str] = (),
    ) -> Test:
        """`kfp-load run`, in one process or with a master and workers. `probe` is `loop` or `latencies`.

        With `hours`, a probed test starts with that many hours already measured.
        """
        _compile(self.version)
        (self.folder / "scenario.json").write_bytes(msgspec.json.encode({"cleanup": "never", **scenario}))
        command: list[object] = [self.version.python, "-m", "kfp_users", "run", "scenario.json", "-H", self.url]
        command += ["--results", "results", "--test-id", TEST_ID, *options]
        if workers:
            command += ["--processes", workers, "--master-bind-port", 0]
        if probe:
            command += ["-f", CLIENTS / ("day.py" if hours else "probe.py")]
        env = {"PROBE": probe, "HOURS": str(hours), "PYTHONPATH": str(self.version.checkout or "")}
        env["KFP_METADATA_URL"] = self.url
        seen = self.watch(command, env, list(EXIT_CODES.values()))
        result = msgspec.json.decode((self.folder / "results" / "result.json").read_bytes(), type=Result)
        if result.errors:
            raise BenchmarkError(f"Calls to the canned server failed: {result.errors[0].example}")
        probes = [msgspec.json.decode(path.read_bytes(), type=Probed) for path in self.folder.glob("probe-*.json")]
        if probe and len(probes) != workers + 1:
            raise BenchmarkError(f"{len(probes)} of {workers + 1} processes wrote what their probe saw.")
        return Test(seen, result, probes)

    def log(self) -> Log:
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        if self._tls:
            context = ssl.create_default_context(cafile=self._tls)
            connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=context)
        with closing(connection):
            connection.request("GET", LOG_PATH)
            return msgspec.json.decode(connection.getresponse().read(), type=Log)


@contextmanager
def bench(**changes: Any) -> Iterator[Bench]:
    """Takes the fields of `Settings`."""
    settings = Settings(**changes)
    command = [sys.executable, "-m", "benchmarks.server", msgspec.json.encode(settings).decode()]
    with (
        tempfile.TemporaryDirectory(prefix="kfp-load-benchmark-") as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=_ROOT) as server,
    ):
        assert server.stdout is not None
        try:
            if not (port := server.stdout.readline()):
                raise BenchmarkError("The canned server did not start.")
            yield Bench(settings, int(port), Path(folder))
        finally:
            server.kill()


@cache
def _compile(version: Version) -> None:
    """As pip does when it installs. A Python that is told to write no bytecode would compile at every start."""
    if version.checkout:
        subprocess.run([version.python, "-m", "compileall", "-q", version.checkout / "kfp_users"], check=True)


def _trace(process: "subprocess.Popen[bytes]") -> list[Trace]:
    root, deadline = psutil.Process(process.pid), monotonic() + _LONGEST
    traces, next_search = {root: Trace()}, 0.0
    while process.poll() is None and monotonic() < deadline:
        with suppress(psutil.Error):
            if monotonic() > next_search:
                # Finding children reads every process of the machine.
                next_search = monotonic() + 1
                for child in root.children():
                    traces.setdefault(child, Trace())
        for each, trace in traces.items():
            with suppress(psutil.Error):
                times = each.cpu_times()
                if memory := each.memory_info().rss:
                    trace.append(Sample(monotonic(), times.user + times.system, memory))
        sleep(_SAMPLE_SECONDS)
    return [trace for trace in traces.values() if trace]


def _environment() -> dict[str, str]:
    """Without the caller's own credentials, proxies, cluster and options."""
    own = ("KFP_", "KF_PIPELINES_", "LOCUST_", "K6_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    return {**kept, "no_proxy": "*", "NO_PROXY": "*", "KUBECONFIG": os.devnull, "PYTHONPATH": str(_ROOT)}
