"""Our routes: the live page and what it calls, the reports, and /metrics."""

import subprocess
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from flask import Blueprint, Response, jsonify, request, send_file
from locust.web import WebUI

from kfp_users.errors import InputError, KfpLoadError
from kfp_users.master.changes import why_scale_is_fixed, why_users_are_fixed
from kfp_users.master.preflight import choose_load
from kfp_users.plugin.web.controls import Controls
from kfp_users.plugin.web.form import RATE
from kfp_users.plugin.web.origin import BLUEPRINT
from kfp_users.provision.requirements import load_packages
from kfp_users.report import live_page
from kfp_users.report.exporter import CONTENT_TYPE, render_metrics
from kfp_users.report.plan import demand
from kfp_users.results.changes import rates_at, scale_at
from kfp_users.results.folder import REPORT_FILE
from kfp_users.scenario.quantities import spelled_rate
from kfp_users.schedule.ramp import follows_users

Json = dict[str, Any]
View = Callable[..., Any]


def _answering(action: Callable[[], Json | None]) -> Callable[[], Response]:
    """In the shape of Locust's own answers."""

    @wraps(action)
    def answer() -> Response:
        try:
            return jsonify({"success": True} | (action() or {}))
        except KfpLoadError as error:
            return jsonify({"success": False, "message": str(error)})

    return answer


def _finish(response: Response) -> Response:
    # Another site could otherwise frame the page, and trick a click.
    response.headers["Content-Security-Policy"] = "frame-ancestors 'self'"
    response.headers["Cache-Control"] = "no-store"
    return response


class Routes:
    def __init__(self, ui: WebUI, controls: Controls) -> None:
        self._ui, self._controls, self._runner, self._environment = ui, controls, controls.runner, ui.environment
        # Counts the starts and changes on the live page, after each of which Locust's page is loaded again.
        self._revision = 0

    def attach(self, base: str) -> None:
        assert self._ui.app is not None
        with_login: Callable[[View], View] = self._ui.auth_required_if_enabled
        blueprint = Blueprint(BLUEPRINT, __name__)
        pages: dict[str, View] = {
            "/": self._page,
            "/bar": live_page.bar_page,
            "/state": self._state,
            "/report": self._latest_report,
            "/report/<test_id>": self._report,
            "/compare": self._compare,
        }
        for path, view in pages.items():
            blueprint.get(path)(with_login(view))
        actions = {"/plan": self._plan, "/start": self._start, "/change": self._change, "/stop": self._stop}
        for path, action in actions.items():
            blueprint.post(path)(with_login(_answering(action)))
        blueprint.after_request(_finish)
        self._ui.app.register_blueprint(blueprint, url_prefix=f"{base}/kfp")
        self._ui.app.add_url_rule(f"{base}/metrics", "kfp_metrics", with_login(self._metrics))

    def _page(self) -> bytes:
        options = self._runner.options
        # The command line's values, which choosing a scenario goes back to.
        values = {"user_count": options.users, "run_time": options.run_time, "scale": options.scale}
        host, chosen = self._environment.host or "", self._controls.latest.scenario
        return live_page.page(self._controls.scenarios, chosen, host, values, may_simulate=options.host is None)

    def _state(self) -> Json:
        now, test = self._controls.progress(), self._runner.test
        shown = {"running": self._controls.running, "checking": bool(now.checking), "stop": bool(now.checking)}
        values: Json = {"test_id": now.head.test_id if now.head else ""}
        fixed = ""
        if test and now.status and now.head:
            scenario, stop, step = test.prepared.scenario, test.stop, live_page.step_of(now)
            loading = step in ("Set-up", "Load") and not stop.requested.is_set()
            adjustable, fixed = loading and self._runner.adjustable, why_scale_is_fixed(scenario) or ""
            shown |= {
                "stop": loading,
                "skip": step == "Drain" and not stop.skip_drain.is_set(),
                "leave": now.status.slow_cleanup and not stop.skip_cleanup.is_set(),
                "scale": adjustable and not fixed,
                "users": adjustable and not why_users_are_fixed(scenario, shaped=bool(self._environment.shape_class)),
                "adjustable": adjustable,
                "follows-users": follows_users(scenario),
            }
            values |= {"scale": f"{scale_at(now.head):g}", "user_count": str(self._runner.users)}
            values |= {RATE + name: spelled_rate(rate) for name, rate in rates_at(now.head).items()}
        parts = (
            live_page.bar_parts(now)
            if "bar" in request.args
            else live_page.parts(now, [each.listed for each in self._runner.past], fixed)
        )
        title = live_page.title(now)
        return {"shown": shown, "values": values, "parts": parts, "title": title, "revision": self._revision}

    def _plan(self) -> Json:
        wanted = self._controls.request(request.form)
        scenario, *_ = choose_load(self._environment, self._runner.options, wanted)
        return {
            "html": live_page.plan_part(demand(scenario, load_packages(scenario, None), attended=True)),
            "rates": live_page.rate_fields(self._controls.rates_of(wanted.scenario)),
            "users": scenario.users,
            "follows_users": follows_users(scenario),
        }

    def _start(self) -> None:
        scenario = self._controls.prepare(self._controls.request(request.form)).scenario
        runner = self._environment.runner
        assert runner is not None and scenario.spawn_rate is not None
        if self._environment.shape_class:
            runner.start_shape()
        else:
            runner.start(scenario.users, scenario.spawn_rate)
        self._revision += 1

    def _change(self) -> None:
        self._refuse_other_test()
        self._controls.change(request.form)
        self._revision += 1

    def _stop(self) -> None:
        """Doesn't wait for the test's end, so that the page can offer to skip the drain."""
        if not self._runner.checking:
            self._refuse_other_test()
        self._runner.ask_to_stop()
        if (test := self._runner.test) and self._controls.running:
            if "skip" in request.form:
                test.stop.skip_drain.set()
            if "leave" in request.form and test.current_status().phase == "cleanup":
                test.stop.skip_cleanup.set()

    def _refuse_other_test(self) -> None:
        """A page that was asleep may still show an earlier test."""
        running = self._runner.test.prepared.test_id if self._runner.test and self._controls.running else None
        if running is None or request.form.get("test_id", running) != running:
            raise InputError("Nothing was changed: that test has ended.")

    def _folder(self, test_id: str) -> Path | None:
        return next((each.folder for each in self._runner.past if each.listed.test_id == test_id), None)

    def _latest_report(self) -> Any:
        test = self._runner.test
        # A test has its report before its cleanup has ended.
        folders = [test.builder.folder.path] if test and test.builder.has_verdict else []
        folders += filter(None, (each.folder for each in reversed(self._runner.past)))
        return _send_report(folders, "There is no report yet. One is written when a test ends.")

    def _report(self, test_id: str) -> Any:
        why = "This process has no report of that test. Its files may have been moved or deleted."
        return _send_report([folder] if (folder := self._folder(test_id)) else [], why)

    def _compare(self) -> Any:
        baseline, candidate = (self._folder(request.args.get(side, "")) for side in ("baseline", "candidate"))
        if baseline is None or candidate is None:
            why = "This process has no result of one of those tests. Its files may have been moved or deleted."
            return live_page.message_page("No comparison", why), 404
        if baseline == candidate:
            return live_page.message_page("No comparison", "Both sides are the same test. Choose two different ones.")
        # In a process of its own, so that its statistics delay no call of a running test.
        command = [sys.executable, "-m", "kfp_users", "compare", str(baseline), "--to", str(candidate), "--html", "-"]
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
        why = done.stderr.decode(errors="replace")
        # The longer first, since one folder may hold the other.
        for folder, side in sorted([(baseline, "baseline"), (candidate, "candidate")], reverse=True):
            why = why.replace(str(folder), f"test {request.args[side]}")
        return done.stdout or live_page.message_page("No comparison", why)

    def _metrics(self) -> Response:
        result = self._runner.result
        return Response(render_metrics(result) if result else b"", content_type=CONTENT_TYPE)


def _send_report(folders: list[Path], why_not: str) -> Any:
    if path := next((folder / REPORT_FILE for folder in folders if (folder / REPORT_FILE).exists()), None):
        return send_file(path.absolute(), max_age=0)
    return live_page.message_page("No report", why_not), 404
