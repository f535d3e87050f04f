"""What it costs the master, and Kubernetes, to observe many active runs."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from time import time

from benchmarks.harness import BenchmarkError
from benchmarks.replay import EVENTS, RUN_SECONDS
from benchmarks.size import certificate
from benchmarks.table import TARGET_COLUMNS, Table, megabytes, target

_ACTIVE = 500
# As long as one watch lasts.
_SECONDS = 60
_MOST_CORES, _MOST_REQUESTS = 0.1, 1.0
_ROOT = Path(__file__).resolve().parents[1]


def measure(repeats: int) -> list[Table]:
    title = f"Observing {_ACTIVE} active runs"
    if not shutil.which("openssl"):
        return [Table(title, TARGET_COLUMNS, [target("Master's CPU", "", "needs `openssl`", None)])]
    cost = observe(_ACTIVE, _SECONDS)
    if cost["missed"] > _ACTIVE / RUN_SECONDS:
        raise BenchmarkError(f"The observer fell behind the watches: {cost['missed']:.0f} runs have no breakdown.")
    rate, cores, requests = _ACTIVE / RUN_SECONDS, cost["cores"], cost["requests"]
    events = f"{rate * len(EVENTS):.0f} events and {megabytes(rate * sum(event[3] for event in EVENTS))} a second"
    rows = [
        target("Master's CPU", f"under {_MOST_CORES:.0%} of a core", f"{cores:.1%} of a core", cores < _MOST_CORES),
        target("Kubernetes requests", f"under {_MOST_REQUESTS:.0f}/s", f"{requests:.2f}/s", requests < _MOST_REQUESTS),
    ]
    return [Table(f"{title} ({events}, over TLS)", TARGET_COLUMNS, rows)]


def observe(active: int, seconds: float) -> dict[str, float]:
    # The first run is about to end, so the full number is active from the start.
    zero = str(time() - RUN_SECONDS + 5)
    with tempfile.TemporaryDirectory(prefix="kfp-load-benchmark-") as folder:
        pem, kubeconfig = certificate(Path(folder)), Path(folder, "kubeconfig")
        replay = [sys.executable, "-m", "benchmarks.replay", str(active), zero, pem]
        with subprocess.Popen(replay, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=_ROOT) as server:
            assert server.stdout is not None
            if not (port := server.stdout.readline()):
                raise BenchmarkError("The replayed Kubernetes did not start.")
            cluster = {"server": f"https://127.0.0.1:{int(port)}", "certificate-authority": pem}
            config = {
                "current-context": "replay",
                "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
                "clusters": [{"name": "replay", "cluster": cluster}],
            }
            kubeconfig.write_text(json.dumps(config))
            client = [sys.executable, "-m", "benchmarks.clients.run_observer", kubeconfig, active, zero, seconds]
            done = subprocess.run(list(map(str, client)), capture_output=True, text=True, cwd=_ROOT)
    if done.returncode:
        raise BenchmarkError(f"The observer failed:\n{done.stderr[-3000:]}")
    cost: dict[str, float] = json.loads(done.stdout)
    return cost
