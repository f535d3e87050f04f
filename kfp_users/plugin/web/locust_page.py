"""Locust's own page: its forms and buttons, the KFP tab, and our status bar above it."""

import json
from pathlib import Path
from typing import Any

from flask import Response, jsonify, request
from locust.runners import STATE_RUNNING, STATE_SPAWNING
from locust.web import WebUI

from kfp_users import text
from kfp_users.errors import InputError, KfpLoadError
from kfp_users.master.preflight import read_scenario
from kfp_users.plugin import patches
from kfp_users.plugin.web.controls import Controls
from kfp_users.report import tab
from kfp_users.report.progress import Progress
from kfp_users.results.changes import scale_at

_KEY = "kfp"
# Holds an index.html that includes Locust's.
_TEMPLATES = Path(__file__).with_name("templates")


class LocustPage:
    def __init__(self, ui: WebUI, controls: Controls) -> None:
        self._ui, self._controls, self._runner, self._environment = ui, controls, controls.runner, ui.environment
        # Locust's forms keep what was last sent, in collapsed sections, until the page is loaded again.
        self._kept_run_time: tuple[str, str] | None = None

    def attach(self) -> None:
        ui, app = self._ui, self._ui.app
        assert app is not None
        columns = [{"key": key, "title": title} for key, title in tab.COLUMNS.items()]
        ui.template_args["extended_tabs"] = [{"title": "KFP", "key": _KEY}]
        ui.template_args["extended_tables"] = [{"key": _KEY, "structure": columns}]
        ui.template_args["extended_csv_files"] = [
            {"href": "./kfp/report", "title": "Open the KFP report"},
            {"href": "./kfp/#tests", "title": "List every KFP test, with its report"},
        ]
        patches.wrap_page(ui, _TEMPLATES)
        patches.after_template_update(ui, self._fill_in_form)
        app.before_request(self._before_request)
        app.after_request(self._after_request)

    def _fill_in_form(self) -> None:
        args, test, latest = self._ui.template_args, self._runner.test, self._controls.latest
        field = args["extra_options"]["scenario"]
        field |= {"choices": self._controls.scenarios, "default_value": latest.scenario}
        field["help_text"] = "It runs with the number of users above."
        scale = scale_at(test.builder.head) if test and self._controls.running else latest.scale
        self._kept_run_time = None
        args["extra_options"]["scale"] |= {
            "default_value": f"{scale or self._runner.options.scale:g}",
            "help_text": "Multiplies every rate. Most scenarios' rates don't depend on the users.",
        }
        if test:
            args["num_users"], args["spawn_rate"] = self._runner.users, test.prepared.scenario.spawn_rate
        args["extended_stats"] = self._tab()

    def _before_request(self) -> Any:
        if request.endpoint == patches.ENDPOINTS.start and request.method == "POST":
            return self._ui.auth_required_if_enabled(self._on_form)()
        if request.endpoint == patches.ENDPOINTS.stop and request.method == "POST":
            return self._ui.auth_required_if_enabled(self._runner.press_stop)()
        if request.endpoint == patches.ENDPOINTS.stats and not self._runner.busy:
            # The page asks no more after this reply.
            patches.forget_cached_stats(self._ui)
        return None

    def _on_form(self) -> Response | None:
        """Start and Edit share this route. Returning None leaves the start to Locust."""
        form = request.form.to_dict()
        # Only Locust's start form has this field, and only a browser sends this header.
        is_start_form = "profile" in form and "Origin" in request.headers
        editing = self._runner.busy and not is_start_form
        try:
            if editing:
                self._edit(form)
            else:
                self._prepare(form, is_start_form)
        except KfpLoadError as error:
            if editing:
                # The Edit dialog closes without showing the answer.
                self._controls.notice = f"Edit: {error}"
            return jsonify({"success": False, "message": str(error), "host": self._environment.host})
        reply = {"success": True, "message": "Swarming started", "host": self._environment.host}
        return jsonify(reply) if editing else None

    def _edit(self, form: dict[str, str]) -> None:
        if form.get("scenario", self._controls.latest.scenario) != self._controls.latest.scenario:
            raise InputError("Nothing was changed: a test keeps its scenario. Stop it, and start a new one.")
        self._controls.change(form)

    def _prepare(self, form: dict[str, str], is_start_form: bool) -> None:
        if self._environment.shape_class or form.get("shape_class", "Default") != "Default":
            # The form has these disabled, at 0.
            form = {
                key: value for key, value in form.items() if key not in ("user_count", "spawn_rate") or value != "0"
            }
        wanted = self._controls.request(form, request.form.getlist("user_classes"))
        typed = form.get("run_time", "") if is_start_form else ""
        left_over = self._is_left_over(typed, wanted.scenario)
        if left_over:
            wanted.run_time = None
        scenario = self._controls.prepare(wanted).scenario
        if left_over:
            self._controls.notice = (
                f"{scenario.name} keeps its own length. The form's Run time of {text.one_line(typed)} was left over "
                "from a test of another scenario."
            )
        elif is_start_form:
            is_new = typed and wanted.run_time != self._runner.options.run_time
            self._kept_run_time = (typed, wanted.scenario) if is_new else None
        posted = request.form.copy()
        posted["user_count"], posted["spawn_rate"] = str(scenario.users), str(scenario.spawn_rate)
        # Locust must not see these: its timer would start before set-up, and it would store the rest as options.
        for key in ("run_time", "host", "scenario", "scale"):
            posted.poplist(key)
        patches.replace_start_form(posted)

    def _is_left_over(self, run_time: str, name: str) -> bool:
        """Whether it was typed for another scenario. One without a length of its own takes it, so that it ends."""
        if self._kept_run_time is None or run_time != self._kept_run_time[0] or name == self._kept_run_time[1]:
            return False
        scenario = read_scenario(self._environment, name, self._runner.options.overrides)
        return bool(scenario.duration or scenario.stages or not any(load.rate for load in scenario.load))

    def _after_request(self, response: Response) -> Response:
        if request.endpoint != patches.ENDPOINTS.stats or not response.is_json:
            return response
        assert self._environment.runner is not None
        # The page stops asking once it reads any other state, and the reply may be seconds old.
        state = self._environment.runner.state
        state = STATE_RUNNING if self._runner.busy and state != STATE_SPAWNING else state
        # A new response, because Locust caches this one.
        return jsonify(json.loads(response.get_data()) | {"state": state, "extended_stats": self._tab()})

    def _tab(self) -> list[dict[str, Any]]:
        now = self._controls.progress()
        if self._controls.cleared:
            now = Progress(simulated=now.simulated, notice="Earlier tests and their reports are on the live page.")
        return [{"key": _KEY, "data": list(tab.rows(now))}]
