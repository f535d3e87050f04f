"""The simulator as a process: how it starts and ends, its faults on the wire, and the official SDK against it."""

import json
import os
import signal
import subprocess
import sys

import pytest
import requests

from tests.contract.plain import Kfp, spec
from tests.support.loopback import fetch
from tests.support.sim import Sim

pytestmark = pytest.mark.slow

MODULE = [sys.executable, "-m", "kfp_users.sim"]
SDK_SESSION = """
import sys
import kfp

client = kfp.Client(host=sys.argv[1])
pipeline = client.upload_pipeline("pipeline.yaml", "sdk")
version = client.upload_pipeline_version("pipeline.yaml", "second", pipeline_id=pipeline.pipeline_id)
experiment = client.create_experiment("sdk").experiment_id
source = {"pipeline_id": pipeline.pipeline_id, "version_id": version.pipeline_version_id, "params": {"seconds": 0}}
run = client.run_pipeline(experiment, "by reference", **source)
client.create_run_from_pipeline_package("pipeline.yaml", {"seconds": 0}, "inline", experiment_name="sdk")
assert client.wait_for_run_completion(run.run_id, timeout=60, sleep_duration=0.05).state == "SUCCEEDED"
schedule = client.create_recurring_run(experiment, "hourly", interval_second=3600, **source)
assert client.get_pipeline_id("sdk") == pipeline.pipeline_id
assert client.list_runs(experiment_id=experiment, sort_by="created_at desc").total_size == 2
assert client.list_recurring_runs().recurring_runs[0].recurring_run_id == schedule.recurring_run_id
client.archive_run(run.run_id)
client.delete_run(run.run_id)
"""


@pytest.fixture(scope="module")
def process(slow):
    with Sim() as sim:
        yield sim


@pytest.fixture
def plant(process):
    yield lambda kind, **more: process.set(faults=[{"kind": kind, **more}])
    process.set(faults=[])


def health(sim, timeout=60):
    with Kfp(sim.url) as kfp:
        return kfp.session.get(f"{sim.url}/apis/v2beta1/healthz", timeout=timeout, allow_redirects=False)


def test_a_child_simulator_ignores_signals_and_ends_with_its_stdin():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*MODULE, "--exit-with-stdin"], **pipes) as sim:
        url = sim.stdout.readline().split()[-1]
        assert url.startswith("http://127.0.0.1:")
        sim.send_signal(signal.SIGINT)
        sim.send_signal(signal.SIGTERM)
        assert fetch(f"{url}/apis/v2beta1/healthz")
        sim.stdin.close()
        assert sim.wait(60) == 0


def test_ctrl_c_ends_a_standalone_simulator_quietly():
    with subprocess.Popen(MODULE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as sim:
        assert "Simulated" in sim.stdout.readline()
        sim.send_signal(signal.SIGINT)
        assert (*sim.communicate(timeout=60), sim.returncode) == ("", "", 0)


def test_bad_options_give_one_line_and_exit_2(process):
    for options, message in (
        (["--port", str(process.port)], "Choose another --bind or --port"),
        (["--port", "70000"], "Choose another --bind or --port"),
        (["--set", "latancy=1"], "Did you mean latency?"),
    ):
        done = subprocess.run([*MODULE, *options], capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
        assert message in done.stderr


@pytest.mark.parametrize(
    ("kind", "more", "status", "content_type"),
    [
        ("status", {}, 500, "application/json"),
        ("status", {"status": 502}, 502, "text/plain"),
        ("login_page", {}, 200, "text/html"),
        ("redirect", {}, 302, "text/html"),
    ],
)
def test_a_wrong_reply(process, plant, kind, more, status, content_type):
    plant(kind, **more)
    reply = health(process)
    assert (reply.status_code, reply.headers["Content-Type"].partition(";")[0]) == (status, content_type)


def test_cut_json_and_a_trickle(process, plant):
    whole = health(process).content
    plant("cut_json")
    assert health(process).content == whole[: len(whole) // 2]
    plant("trickle", seconds=0.1)
    assert health(process).content == whole


@pytest.mark.parametrize(("kind", "message"), [("reset", "ConnectionResetError"), ("hang", "Read timed out")])
def test_no_reply(process, plant, kind, message):
    plant(kind)
    with pytest.raises(requests.RequestException, match=message):
        health(process, timeout=0.2 if kind == "hang" else 60)
    assert process.log("healthz")[-1]["status"] is None


def test_a_create_that_failed_may_have_made_its_run(process, plant):
    with Kfp(process.url) as kfp:
        experiment = kfp.experiment()
        body = kfp.run_body(experiment, kfp.source(), seconds=0)
        plant("create_then_error")
        assert kfp.post("runs", body).status_code == 500
        plant("create_then_hang", seconds=0.05)
        with pytest.raises(requests.ConnectionError):
            kfp.post("runs", body)
        plant("status", routes=["create_run"])
        assert kfp.post("runs", body).status_code == 500
        assert len(kfp.runs(experiment)) == 2


def test_the_official_client_works(tmp_path):
    (tmp_path / "pipeline.yaml").write_text(json.dumps(spec()))
    with Sim() as sim:
        environment = {**os.environ, "HOME": str(tmp_path), "no_proxy": "*"}
        subprocess.run(
            [sys.executable, "-c", SDK_SESSION, sim.url], cwd=tmp_path, env=environment, check=True, timeout=300
        )
        names = sim.state()["names"]
    assert (names["versions"], names["runs"], names["recurring_runs"]) == (["sdk", "second"], ["inline"], ["hourly"])
