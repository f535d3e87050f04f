"""Locust's web UI, in Chromium."""

import urllib.error

import psutil
import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, tab
from tests.support.product import Web, free_port, leftovers, wait_until

__all__ = ["chromium", "tab"]

expect.set_options(timeout=60_000)


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("cell", name=name, exact=True))


@pytest.mark.browser
def test_choose_a_scenario_start_change_the_users_stop_and_open_the_report(product, tab):
    port = free_port()
    web, page = Web(product.locust("--web-port", port), port), tab.page
    page.goto(web.url)
    page.get_by_text("Custom parameters").click()
    page.locator("select[name=scenario]").select_option("pipelines")
    page.get_by_role("button", name="Start").click()
    page.get_by_role("tab", name="KFP").click()
    expect(row(page, "Phase")).to_contain_text("20 users")
    expect(row(page, "Server")).to_contain_text("simulated")
    expect(row(page, "upload_version")).to_contain_text("5/s")
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Number of users").fill("30")
    page.get_by_role("button", name="Update").click()
    expect(row(page, "Phase")).to_contain_text("30 users")
    page.get_by_role("button", name="Stop").click()
    expect(row(page, "Cleanup")).to_contain_text("done")
    expect(row(page, "Verdict")).to_contain_text("before its end")
    with page.expect_popup() as report:
        page.get_by_role("link", name="Open the report").click()
    expect(report.value.locator("body[data-drawn]")).to_contain_text(web.process.result["test_id"])
    assert tab.errors == [] and all(url.startswith((web.url, "data:", "blob:")) for url in tab.requests)


@pytest.mark.browser
def test_a_wrong_host_shows_its_message_in_the_form(product, tab):
    web, page = product.web("default"), tab.page
    page.goto(web.url)
    page.get_by_label("Host").fill(f"http://127.0.0.1:{free_port()}")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("alert")).to_contain_text("is unreachable")


def test_a_per_user_rate_follows_the_edit_button(product, sim):
    web = product.web({"load": {"list_runs": "1/s/user", "list_pipelines": "2/s"}}, "-H", sim.url)
    for users in (3, 12):
        assert web.post("/swarm", user_count=users, spawn_rate=100)["success"]
        wait_until(lambda users=users: web.tab().get("list_runs", {}).get("target") == f"{users}/s")
        assert web.tab()["list_pipelines"]["target"] == "2/s"
    assert "kfp_load" in web.get("/metrics")
    web.post("/stop")
    assert web.tab()["Verdict"]["measured"] == "passed" and leftovers(sim) == {}


def test_the_forms_run_time_ends_the_test_and_leaves_the_ui_up(product, sim):
    web = product.web({"duration": "10m", "load": {"list_runs": "5/s"}, "preload": {"runs": 2}}, "-H", sim.url)
    web.post("/swarm", user_count=1, spawn_rate=1, run_time="2s")
    wait_until(lambda: web.stats()["state"] == "stopped")
    assert (web.process.result["verdict"], web.process.result["operations"]["list_runs"]["ok"]) == ("passed", 10)


def test_autostart_and_autoquit_give_the_verdicts_exit_code(product, sim):
    scenario = {"load": {"list_runs": "5/s"}, "expect": {"api": "p50 < 0.001ms"}}
    product.web(scenario, "-H", sim.url, "--autostart", "--autoquit", 1, "-t", 2).process.ends_with(1)


def test_the_form_refuses_what_it_should(product, sim):
    web, start = product.web("default", "-H", sim.url), {"user_count": 1, "spawn_rate": 1}
    assert (
        "Choose one of"
        in web.post("/swarm", **start, scenario=product.scenario({"load": {"list_runs": "1/s"}}))["message"]
    )
    assert "is empty" in web.post("/swarm", **start, host="")["message"]
    with pytest.raises(urllib.error.HTTPError, match="403"):
        web.post("/swarm", {"Sec-Fetch-Site": "cross-site"}, **start)
    assert not sim.counts()


def test_the_ui_and_the_master_bind_loopback_and_say_what_opens_them(product):
    web = product.web("default", "--processes", 1)
    sockets = psutil.Process(web.process.process.pid).net_connections()
    assert [each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"] * 2
    assert "--web-host" in web.process.stdout and "--master-bind-host" in web.process.stdout
