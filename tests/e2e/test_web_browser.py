"""The live page and Locust's page, in Chromium."""

import json
import re
import shlex
import signal
import socket
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from tests.support.browser import LAPTOP, PHONE, chromium, tab
from tests.support.product import Web, free_port, leftovers, wait_until

__all__ = ["chromium", "tab"]

pytestmark = pytest.mark.browser
expect.set_options(timeout=60_000)

TIMES = "\N{MULTIPLICATION SIGN}"
LOGIN = """
from flask import redirect
from flask_login import UserMixin, login_user
from locust import events

from kfp_users import RunBrowser


class Person(UserMixin):
    id = "person"


@events.init.add_listener
def add_login(environment, **_):
    ui = environment.web_ui
    ui.app.config["SECRET_KEY"] = "for a test"
    ui.login_manager.user_loader(lambda _: Person())
    ui.app.add_url_rule("/load/enter", "enter", lambda: login_user(Person()) and redirect("/load/"))
"""


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("cell", name=name, exact=True))


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fits_a_phone(tab, widest="html"):
    tab.page.set_viewport_size(PHONE)
    width = tab.page.locator(widest).evaluate("element => element.scrollWidth")
    tab.page.set_viewport_size(LAPTOP)
    return width <= PHONE["width"]


def fill_in_locusts_form(page, button, *, scenario=None, users=None):
    if scenario:
        page.get_by_text("Custom parameters").click()
        page.locator("select[name=scenario]").select_option(scenario)
    if users is not None:
        page.locator("input[name=userCount]").fill(str(users))
    press(page, button)
    expect(page.locator("input[name=userCount]")).to_have_count(0)


def test_three_tests_in_a_row_on_locusts_page_run_what_its_form_shows(product, sim, tab):
    web, page = product.web({"users": 10, "load": {"list_runs": "5/s"}}, "-H", sim.url), tab.page
    bar = page.frame_locator("#kfp-load")
    page.goto(web.url)
    page.get_by_label("Host", exact=True).fill(f"127.0.0.1:{free_port()}")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("is unreachable")
    page.get_by_label("Host", exact=True).fill(f"127.0.0.1:{sim.port}")
    page.get_by_text("Advanced options").click()
    page.get_by_label("Run time").fill("2s")
    fill_in_locusts_form(page, "Start")
    expect(bar.get_by_role("link", name="Open the report")).to_be_visible()
    assert not re.search(r"\d\.\d{3}", row(page, "list_runs").inner_text())
    page.get_by_role("tab", name="KFP").click()
    expect(row(page, "Cleanup")).to_contain_text("done")
    expect(row(page, "Test")).to_contain_text(web.process.result["test_id"])
    assert fits_a_phone(tab, "table")

    press(page, "New")
    fill_in_locusts_form(page, "Start", scenario="capacity")
    expect(bar.get_by_role("status")).to_contain_text("capacity keeps its own length")
    expect(row(page, "start_run")).to_be_visible()
    press(page, "Edit")
    fill_in_locusts_form(page, "Update", users=0)
    expect(bar.get_by_role("status")).to_contain_text("Give at least 1")
    press(page, "Edit")
    fill_in_locusts_form(page, "Update", users=40)
    wait_until(lambda: web.stats()["user_count"] == 40)
    press(page, "Edit")
    fill_in_locusts_form(page, "Update", scenario="runs")
    expect(bar.get_by_role("status")).to_contain_text("a test keeps its scenario")
    press(page, "Stop")
    expect(row(page, "Verdict")).to_contain_text("before its end")

    press(page, "New")
    assert web.process.result["scenario"]["duration"] == 18 * 60
    expect(page.locator("input[name=userCount]")).to_have_value("40")
    fill_in_locusts_form(page, "Start", scenario="smoke", users=10)
    expect(row(page, "Test")).to_contain_text("smoke")
    expect(row(page, "Cleanup")).to_contain_text("done")
    third = web.process.result
    assert (third["scenario"]["users"], third["duration_s"]) == (10, 10)
    with page.expect_popup() as report:
        bar.get_by_role("link", name="Open the report").click()
    expect(report.value.locator("body[data-drawn]")).to_contain_text(third["test_id"])
    assert tab.errors == [] and all(url.startswith(web.url) for url in tab.requests) and leftovers(sim) == {}


def test_the_live_page_plans_scales_and_keeps_every_test(product, sim, tab):
    scenario = {"preload": {"runs": 1}, "load": {"list_runs": "2/s"}}
    web, page = product.web(scenario, "-H", sim.url), tab.page
    form, change, tests = page.locator("#start"), page.locator("#change"), page.locator("#past li")
    page.goto(f"{web.url}/kfp/")
    expect(form).to_contain_text("No rate here depends on the users")
    form.get_by_label("Run time").fill("15s")
    form.get_by_label("Users", exact=True).fill("40")
    form.get_by_label("Scenario").select_option("capacity")
    expect(page.locator("#plan")).to_contain_text("10 users for 18m")
    form.get_by_label("Scenario").select_option(index=0)
    form.get_by_label("Scale", exact=True).fill("3")
    expect(page.locator("#plan")).to_contain_text("6/s")
    assert fits_a_phone(tab) and not sim.counts()

    press(page, "Start")
    expect(page.locator("#rates")).to_contain_text("of 6/s")
    change.get_by_label("Scale", exact=True).fill("0")
    press(page, "Apply")
    expect(change.get_by_role("alert")).to_contain_text("0 would send nothing")
    change.get_by_label("Scale", exact=True).fill("5")
    press(page, "Apply")
    expect(page.locator("#rates")).to_contain_text("of 10/s")
    assert fits_a_phone(tab)
    press(page, "Stop")
    expect(tests.first).to_contain_text(f"{TIMES}3 \N{RIGHTWARDS ARROW} {TIMES}5")
    first = web.process.result
    assert (first["scale"], [each["scale"] for each in first["scale_changes"]]) == (3, [5])

    form.get_by_label("Run time").fill("2s")
    results = [first]
    for count in (2, 3):
        press(page, "Start")
        expect(tests).to_have_count(count)
        results.append(web.process.result)

    sim.set(faults=[{"kind": "status", "status": 403, "routes": ["create_experiment"]}])
    press(page, "Start")
    expect(page.locator("#figures").get_by_role("alert")).to_contain_text("403")
    expect(tests.first).to_contain_text("not run")
    assert fits_a_phone(tab)
    for result, link in zip(reversed(results), tests.get_by_role("link").all(), strict=True):
        assert result["test_id"] in web.get(f"/kfp/{link.get_attribute('href')}")
    assert results[-1]["test_id"] in web.get("/kfp/report")
    with page.expect_popup() as comparison:
        press(page, "Compare")
    expect(comparison.value.locator("body[data-drawn]")).to_contain_text(results[1]["test_id"])
    page.get_by_role("link", name="Locust's page").click()
    expect(page.frame_locator("#kfp-load").get_by_role("status")).to_contain_text("403")
    expect(page.get_by_role("cell", name="list_runs")).to_have_count(0)
    assert tab.errors == [] and all(url.startswith(web.url) for url in tab.requests)


def test_a_hanging_host_and_a_long_drain_can_be_cut_short(product, sim, tab):
    sim.set(run_seconds=600)
    scenario = {"drain": "10m", "limits": {"active_runs": 2, "timeout": "5m"}, "load": {"start_run": "2/s"}}
    web, page = product.web(scenario, "-H", sim.url), tab.page
    bar = page.frame_locator("#kfp-load")
    page.goto(f"{web.url}/kfp/")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        page.get_by_label("Host", exact=True).fill(f"127.0.0.1:{silent.getsockname()[1]}")
        press(page, "Start")
        expect(page.locator("#checking")).to_contain_text("so far")
        press(page, "Cancel")
        expect(page.locator("#start").get_by_role("alert")).to_contain_text("Stopped before the load began")
    page.get_by_label("Host", exact=True).fill(f"127.0.0.1:{sim.port}")
    press(page, "Start")
    expect(page.locator("#run-states")).to_contain_text("2 running")
    expect(page.locator("#errors")).to_contain_text("limits.active_runs")

    page.get_by_role("link", name="Locust's page").click()
    press(page, "Reset")
    expect(bar.get_by_role("status")).to_contain_text("cover the whole test")
    press(page, "Stop")
    expect(bar.get_by_role("status")).to_contain_text("waiting for 2 runs")
    press(page, "Edit")
    fill_in_locusts_form(page, "Update", users=3)
    expect(bar.get_by_role("status")).to_contain_text("only while it is sending load")
    assert "Stopping" in web.get("/kfp/state")
    press(bar, "Skip the drain")
    expect(page.get_by_role("button", name="New")).to_be_visible()
    assert "The drain was cut short on request." in web.process.result["notes"]
    assert tab.errors == [] and leftovers(sim) == {}


def focused(page):
    return page.locator(":focus")


def test_one_rate_is_set_before_a_test_and_changed_in_it_by_keyboard(product, sim, tab):
    web, page = product.web({"load": {"list_runs": "2/s", "start_run": "30/min"}}, "-H", sim.url), tab.page
    form, change = page.locator("#start"), page.locator("#change")
    locusts = page.context.new_page()
    locusts.goto(web.url)
    expect(locusts.frame_locator("#kfp-load").get_by_role("status")).not_to_be_empty()
    page.bring_to_front()
    page.goto(f"{web.url}/kfp/")
    expect(form.get_by_label("start_run")).to_have_attribute("placeholder", "30/min")
    form.get_by_label("list_runs").fill("4")
    expect(page.locator("#plan")).to_contain_text("has no unit")
    form.get_by_label("list_runs").fill("240 rpm")
    expect(page.locator("#plan")).to_contain_text("4/s")
    page.get_by_role("button", name="Start").press("Enter")
    expect(page.locator("#rates")).to_contain_text("of 4/s")
    expect(focused(page)).to_have_attribute("aria-label", "The running test")
    expect(locusts.get_by_role("button", name="Edit")).to_be_visible()

    expect(change.get_by_label("list_runs")).to_have_value("4/s")
    change.get_by_label("list_runs").fill("9/s")
    change.get_by_label("Users", exact=True).fill("7")
    with locusts.expect_navigation():
        page.get_by_role("button", name="Apply").press("Enter")
    expect(page.locator("#rates")).to_contain_text("of 9/s")
    expect(focused(page)).to_have_text("Apply")
    assert fits_a_phone(tab)
    press(locusts, "Edit")
    fill_in_locusts_form(locusts, "Update")
    assert json.loads(web.get("/kfp/state"))["values"]["user_count"] == "7"

    page.bring_to_front()
    page.get_by_role("button", name="Stop", exact=True).press("Enter")
    expect(focused(page)).to_have_text("Open the report")
    result = web.process.result
    assert result["scenario"]["overrides"] == ["load.list_runs.rate=4/s"] and result["scale_changes"] == []
    assert [(each["operation"], each["rate"]["per_second"]) for each in result["rate_changes"]] == [("list_runs", 9)]
    assert result["operations"]["start_run"]["scheduled"] == pytest.approx(result["duration_s"] / 2, abs=1.5)
    # Without being loaded again, Locust's table ends at the report's count.
    expect(locusts.get_by_role("button", name="New")).to_be_visible()
    expect(row(locusts, "list_runs").get_by_role("cell").nth(2)).to_have_text(
        str(result["operations"]["list_runs"]["ok"])
    )
    assert tab.errors == []


def test_a_server_that_hangs_shows_at_once_and_its_cleanup_can_be_stopped(product, sim, tab):
    scenario = {"load": {"list_runs": "5/s"}, "expect": {"list_runs": "p95 < 1s"}, "preload": {"runs": 1}}
    web, page = product.web(scenario, "-H", sim.url), tab.page
    page.goto(f"{web.url}/kfp/")
    press(page, "Start")
    expect(page.locator("#expectations").get_by_role("img", name="passed")).to_be_visible()
    sim.signal(signal.SIGSTOP)
    try:
        expect(page.locator(".tiles")).to_contain_text("Calls without a reply")
        expect(page.locator("#rates")).to_contain_text("waiting")
        expect(page.locator("#expectations").get_by_role("img", name="passed")).to_have_count(0)
        press(page, "Stop")
        press(page, "Skip the drain")
        expect(page.locator(".status-line")).to_contain_text("no progress for")
        press(page, "Stop the cleanup")
        expect(page.locator("#past li")).to_contain_text("not cleaned up")
    finally:
        sim.signal(signal.SIGCONT)
    cleanup = web.process.result["cleanup"]
    expect(page.locator("#past li")).to_contain_text(cleanup["command"])
    assert cleanup["status"] == "incomplete" and leftovers(sim)
    product.command(*shlex.split(cleanup["command"])[1:]).ends_with(0)
    assert leftovers(sim) == {} and tab.errors == []


def test_a_login_and_a_base_path_cover_our_pages_and_another_site_can_do_nothing(product, sim, tab, tmp_path):
    (tmp_path / "with_login.py").write_text(LOGIN)
    port, page = free_port(), tab.page
    options = ("--web-port", port, "--web-login", "--web-base-path", "/load", "-H", sim.url)
    scenario = product.scenario({"load": {"list_runs": "2/s"}})
    web = Web(product.locust("-f", tmp_path / "with_login.py", "--scenario", scenario, *options), port, "/load")
    assert "without a login" not in web.process.output
    for path in ("/", "/bar", "/state", "/report", "/report/any", "/compare", "/../metrics"):
        assert "/load/login" in page.request.get(f"{web.url}/kfp{path}").url
    for path in ("plan", "start", "change", "stop"):
        assert "/load/login" in page.request.post(f"{web.url}/kfp/{path}").url
    page.goto(f"{web.url}/enter")
    page.frame_locator("#kfp-load").get_by_role("link", name="live page").click()
    expect(page.locator("#plan")).to_contain_text("list_runs")
    assert tab.errors == []

    def post_from_another_site(*paths):
        """Another port is another origin, to which the browser still lends the login's cookie."""
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
            Thread(target=site.serve_forever, daemon=True).start()
            other = page.context.new_page()
            other.goto(f"http://127.0.0.1:{site.server_port}/")
            post = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include', body: %s})"
            for path in paths:
                with other.expect_response(web.url + path) as reply:
                    other.evaluate(post % "new URLSearchParams('user_count=9&spawn_rate=9&scale=9')", web.url + path)
                assert reply.value.status == 403
            other.close()
            site.shutdown()
        assert all("403" in error for error in tab.errors)
        tab.errors.clear()

    post_from_another_site("/kfp/start", "/swarm")
    assert not sim.counts()
    press(page, "Start")
    expect(page.locator("#rates")).to_contain_text("2/s")
    post_from_another_site("/kfp/change", "/swarm", "/kfp/stop", "/stop")
    press(page, "Stop")
    expect(page.locator("#past li")).to_have_count(1)
    with page.expect_popup() as report:
        page.get_by_role("link", name="Open the report").click()
    expect(report.value.locator("body[data-drawn]")).to_contain_text(web.process.result["test_id"])
    assert web.process.result["scale_changes"] == [] and tab.errors == []
    assert all(url.startswith(web.url) for url in tab.requests if f":{port}/" in url)
