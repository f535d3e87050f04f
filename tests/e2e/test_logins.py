"""Credentials that change during a test, and where they must never appear."""

import base64
import socket
import threading
from collections import Counter
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

from tests.support.loopback import free_port
from tests.support.messages import names
from tests.support.product import leftovers
from tests.support.raw_http import Mock, reply, splice
from tests.support.sim import Sim
from tests.support.waiting import wait_until

LOAD = {"list_runs": "20/s", "create_pipeline": "2/s", "start_run": "2/s"}
SECRETS = {"KFP_TOKEN": "t0ken-4f9a1c", "KFP_COOKIE": "session=c00kie-7b2e5d"}
DEX = {"KFP_USERNAME": "me@example.com", "KFP_PASSWORD": "passw0rd-91d3aa"}
DEX_SERVER = {"dex_user": DEX["KFP_USERNAME"], "dex_password": DEX["KFP_PASSWORD"]}
WORDS = ("t0ken-4f9a1c", "c00kie-7b2e5d", "passw0rd-91d3aa")


def scenario(seconds=3, **keys):
    return {"users": 4, "duration": f"{seconds}s", "load": LOAD} | keys


def wait_for_calls(sim, process, count):
    """Until the server has had that many more uploads, which only the load goes on making."""
    goal = sim.counts()["upload_pipeline"] + count
    wait_until(lambda: sim.counts()["upload_pipeline"] >= goal or process.code is not None, "the load")
    assert process.code is None, process.output


def assert_no_secret(*texts):
    for text in texts:
        data = text if isinstance(text, bytes) else text.encode()
        assert not [word for word in WORDS if word.encode() in data or base64.b64encode(word.encode()) in data]


def files_of(process):
    files = [path.read_bytes() for path in process.results.rglob("*") if path.is_file()]
    assert len(files) >= 4
    return files


def test_a_token_that_rotates_costs_no_call(product, tmp_path):
    token, fresh = tmp_path / "token", tmp_path / "fresh"
    token.write_text("first\n")
    with Sim(tokens=["first"], run_seconds=0.2) as sim:
        process = product.run(scenario(5), "-H", sim.url, "--processes", 2, env={"KFP_TOKEN_FILE": str(token)})
        wait_for_calls(sim, process, 2)
        # As in Kubernetes, the old token outlives the swap a little.
        sim.set(tokens=["first", "second"])
        fresh.write_text("second\n")
        fresh.replace(token)
        wait_for_calls(sim, process, 3)
        sim.set(tokens=["second"])
        uploads = sim.counts()["upload_pipeline"]
        result = process.ends_with(0).result
        assert sim.counts()["upload_pipeline"] > uploads
        assert {request["status"] for request in sim.log()} <= {200, 404} and leftovers(sim) == {}
    assert (result["operations"]["list_runs"]["ok"], result["errors"]) == (100, [])
    assert [worker["calls"] > 0 for worker in result["generator"]["workers"]] == [True, True]


def test_a_dex_session_that_ends_unannounced_is_replaced(product):
    """The simulator's cookie doesn't say when it ends, so the calls that meet the end fail, and are counted."""
    with Sim(**DEX_SERVER, session_seconds=3, run_seconds=0.2) as sim:
        lenient = scenario(5, expect={"api": "failed < 50%"})
        result = product.run(lenient, "-H", f"{sim.url}/pipeline", env=DEX).ends_with(0).result
        assert {error["error_class"] for error in result["errors"]} <= {"redirect"}
        statuses = [request["status"] for request in sim.log() if request["route"] != "healthz"]
        assert 200 in statuses[statuses.index(302) :]
        assert result["operations"]["list_runs"]["ok"] > 60 and result["runs"]["lost"] == 0
        assert leftovers(sim) == {}


def test_a_wrong_password_is_refused_at_preflight(product):
    with Sim(**DEX_SERVER | {"dex_password": "another"}) as sim:
        process = product.run("smoke", "-H", sim.url, env=DEX).ends_with(2)
    assert "Dex refused KFP_USERNAME and KFP_PASSWORD" in process.stderr
    assert_no_secret(process.output)


@contextmanager
def relay_to(port):
    """Yields a port that leads to `port`, and all the bytes that passed."""
    traffic = bytearray()

    def carry(client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
            for data in splice(client, upstream):
                traffic.extend(data)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=carry, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], traffic
        listener.shutdown(socket.SHUT_RDWR)


def test_credentials_are_in_no_log_file_or_message(product, tmp_path):
    port, env = free_port(), SECRETS | DEX
    faults = [{"kind": "status", "status": 500, "share": 0.3, "routes": ["upload_pipeline"]}]
    with Sim(**DEX_SERVER, run_seconds=0.2, faults=faults) as sim, relay_to(port) as (relay, traffic):
        options = ("--loglevel", "DEBUG", "--csv", "{results}/locust", "--html", "{results}/locust.html")
        workers = ("--master", "--master-bind-port", port, "--expect-workers", 1)
        master = product.run(scenario(2), "-H", sim.url, *options, *workers, env=env)
        worker = product.command("worker", "--master-port", relay, "--loglevel", "DEBUG", env=env)
        assert master.ends_with(0, 1).result["operations"]["list_runs"]["ok"] == 40
        worker.ends_with(0, 1)
    assert sim.url.encode() in traffic and b"list_runs" in traffic
    assert_no_secret(bytes(traffic), master.output, worker.output, *files_of(master))


def test_a_host_typed_into_the_form_gets_no_credentials(product):
    with Sim(tokens=[SECRETS["KFP_TOKEN"]], run_seconds=0.2) as given, Sim(run_seconds=0.2) as typed:
        web = product.web(scenario(2), "-H", given.url, "--processes", 1, env=SECRETS)
        wait_until(lambda: web.stats().get("worker_count"), "the worker")

        def whole_test(host):
            def started():
                return web.post("/swarm", host=host.url, user_count=4, spawn_rate=4)["success"]

            verdicts = web.process.output.count("Verdict: passed")
            wait_until(started, "the test's start")
            wait_until(lambda: web.process.output.count("Verdict: passed") > verdicts, "the test's end")

        typed.set(tokens=[SECRETS["KFP_TOKEN"]])
        refusal = web.post("/swarm", host=typed.url, user_count=4, spawn_rate=4)
        assert not refusal["success"] and names(refusal["message"], typed.url, "Credentials")
        typed.set(tokens=[])
        whole_test(typed)
        assert typed.counts()["create_run"] and not any(request["credentials"] for request in typed.log())
        whole_test(given)
        assert given.counts()["create_run"] and all(request["credentials"] for request in given.log())
        pages = ("/", "/logs", "/stats/requests", "/stats/report", "/exceptions", "/kfp/report", "/metrics")
        assert_no_secret(*map(web.get, pages), web.process.output)


def test_the_load_reaches_every_replica_with_its_extra_header(product, sim):
    """The front stands for a Service that deals its connections to three replicas."""

    def forward(seen, sock):
        headers = {name: value for name, value in seen.headers.items() if name != "host"}
        with closing(HTTPConnection(sim.url.removeprefix("http://"))) as upstream:
            upstream.request(seen.method, seen.path, seen.body, headers)
            answer = upstream.getresponse()
            return reply(answer.read(), answer.status)

    with closing(Mock(forward)) as front:
        load = {"duration": "4s", "load": {"list_pipelines": {"rate": "25/s", "page_size": 7}}}
        process = product.run(load, "-H", front.url, env={"KFP_HEADER_X_KEY": WORDS[0]}).ends_with(0, 3)
    calls = Counter(seen.connection % 3 for seen in front.seen if "page_size=7" in seen.path)
    assert min(calls[replica] for replica in range(3)) >= 0.15 * calls.total() > 0
    assert {seen.headers["x-key"] for seen in front.seen} == {WORDS[0]}
    assert_no_secret(process.output, *files_of(process))
