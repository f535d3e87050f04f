"""The web UI's routes, as a program calls them."""

import urllib.error
from itertools import product as pairs

import psutil
import pytest

from tests.support.product import leftovers, wait_until


def test_a_per_user_rate_follows_the_edit_button(product, sim):
    web = product.web({"load": {"list_runs": "1/s/user", "list_pipelines": "2/s"}}, "-H", sim.url)
    for users in (3, 12):
        assert web.post("/swarm", user_count=users, spawn_rate=100)["success"]
        wait_until(lambda users=users: web.tab().get("list_runs", {}).get("target") == f"{users}/s")
        assert web.tab()["list_pipelines"]["target"] == "2/s"
    assert "kfp_load" in web.get("/metrics")
    web.post("/stop")
    assert web.tab()["Verdict"]["measured"] == "passed" and leftovers(sim) == {}


def test_a_changed_scale_reaches_every_worker_from_the_recorded_time(product, sim):
    web = product.web({"users": 2, "load": {"list_runs": "2/s"}}, "-H", sim.url, "--processes", 2, "--scale", 2)
    wait_until(lambda: web.stats()["worker_count"] == 2)
    assert web.post("/kfp/start")["success"]
    wait_until(lambda: web.tab().get("list_runs", {}).get("target") == "4/s")
    assert "over the limit" in web.post("/kfp/change", scale="1e9")["message"]
    assert web.post("/kfp/change", scale=10)["success"]
    wait_until(lambda: sim.counts()["list_runs"] > 80)
    web.post("/stop")
    result = web.process.result
    (change,) = result["scale_changes"]
    demand = 4 * change["at_s"] + 20 * (result["duration_s"] - change["at_s"])
    assert (result["scale"], change["scale"]) == (2, 10)
    # The workers hear of the stop a little after the master.
    assert demand - 2 <= result["operations"]["list_runs"]["scheduled"] <= demand + 40


def test_the_forms_run_time_ends_the_test_and_leaves_the_ui_up(product, sim):
    web = product.web({"duration": "10m", "load": {"list_runs": "5/s"}, "preload": {"runs": 2}}, "-H", sim.url)
    web.post("/swarm", user_count=1, spawn_rate=1, run_time="2s")
    wait_until(lambda: web.stats()["state"] == "stopped")
    assert (web.process.result["verdict"], web.process.result["operations"]["list_runs"]["ok"]) == ("passed", 10)


def test_autostart_and_autoquit_give_the_verdicts_exit_code(product, sim):
    scenario = {"load": {"list_runs": "5/s"}, "expect": {"api": "p50 < 0.001ms"}}
    product.web(scenario, "-H", sim.url, "--autostart", "--autoquit", 1, "-t", 2).process.ends_with(1)


def test_the_form_refuses_bad_requests(product, sim):
    web, start = product.web("default", "-H", sim.url), {"user_count": 1, "spawn_rate": 1}
    assert (
        "Choose one of"
        in web.post("/swarm", **start, scenario=product.scenario({"load": {"list_runs": "1/s"}}))["message"]
    )
    assert "is empty" in web.post("/swarm", **start, host="")["message"]
    for field, typed in (("scale", "0"), ("scale", "nan"), ("user_count", "1.5"), ("run_time", "soon")):
        assert not web.post("/kfp/start", **{field: typed})["success"]
    assert "has ended" in web.post("/kfp/change", scale=2)["message"]
    other_sites = (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://other.example", "Host": "other.example"},
    )
    for headers, path in pairs(other_sites, ("/swarm", "/stop", "/kfp/start", "/kfp/change", "/kfp/stop")):
        with pytest.raises(urllib.error.HTTPError, match="403"):
            web.post(path, headers, **start)
    assert not sim.counts()


def test_the_ui_and_the_master_bind_loopback_and_say_what_opens_them(product):
    web = product.web("default", "--processes", 1)
    sockets = psutil.Process(web.process.process.pid).net_connections()
    assert [each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"] * 2
    assert "--web-host" in web.process.stdout and "--master-bind-host" in web.process.stdout
