"""Our part of Locust's web UI: the start form's checks, the KFP tab, the report and /metrics."""

import json
from collections.abc import Callable
from typing import Any

from flask import Response, jsonify, request, send_file
from locust.runners import MasterRunner
from locust.web import WebUI
from werkzeug.datastructures import ImmutableMultiDict

from kfp_users.errors import InputError, KfpLoadError
from kfp_users.load.conductor import Conductor
from kfp_users.load.preflight import Order
from kfp_users.load.simulator import SIMULATED
from kfp_users.observe.exporter import CONTENT_TYPE, render_metrics
from kfp_users.report import tab
from kfp_users.results.folder import REPORT_FILE
from kfp_users.scenario.loader import shipped_scenarios
from kfp_users.scenario.quantities import time_option

_KEY = "kfp"
# Locust's tables hold only text, so this turns our one cell into a link. The style keeps a figure on one line.
_LINK_SCRIPT = """<style>
table:has(th[data-sortkey=measured]) td { padding: 8px 16px; white-space: nowrap }
table:has(th[data-sortkey=measured]) td:last-child { min-width: 30em; white-space: normal }
</style><script>
new MutationObserver(() => document.querySelectorAll("td").forEach(cell => {
  if (cell.textContent === %s && !cell.firstElementChild) {
    const link = document.createElement("a");
    Object.assign(link, {href: %s, target: "_blank", textContent: cell.textContent});
    link.style.cssText = "color: inherit; font-weight: bold";
    cell.replaceChildren(link);
  }
})).observe(document.body, {childList: true, subtree: true, characterData: true});
</script>"""


def attach(ui: WebUI, conductor: Conductor) -> None:
    _Web(ui, conductor)


class _Web:
    def __init__(self, ui: WebUI, conductor: Conductor) -> None:
        self._ui, self._conductor, self._environment = ui, conductor, ui.environment
        options = ui.environment.parsed_options
        assert options is not None and ui.app is not None
        self._base = options.web_base_path.rstrip("/")
        # Only these, because a scenario can name Python files to run, and the form has no login.
        self._scenarios = list(dict.fromkeys([conductor.settings.scenario, *shipped_scenarios()]))
        self._filled_in: dict[str, Any] = {}
        self._environment.host = conductor.settings.host or SIMULATED
        columns = [{"key": key, "title": title} for key, title in tab.COLUMNS.items()]
        ui.template_args["extended_tabs"] = [{"title": "KFP", "key": _KEY}]
        ui.template_args["extended_tables"] = [{"key": _KEY, "structure": columns}]
        ui.template_args["extended_csv_files"] = [{"href": f"{self._base}/kfp/report", "title": "Open the KFP report"}]
        self._locust_template_args: Callable[[], None] = ui.update_template_args
        ui.update_template_args = self._template_args  # type: ignore[method-assign]
        ui.app.before_request(self._before)
        ui.app.after_request(self._after)
        ui.app.add_url_rule(f"{self._base}/kfp/report", "kfp_report", ui.auth_required_if_enabled(self._report))
        ui.app.add_url_rule(f"{self._base}/metrics", "kfp_metrics", ui.auth_required_if_enabled(self._metrics))

    def _template_args(self) -> None:
        self._locust_template_args()
        args, test = self._ui.template_args, self._conductor.test
        field = args["extra_options"]["scenario"]
        field["choices"] = self._scenarios
        field["help_text"] = "Fields that you leave as they are take the chosen scenario's values."
        if test and self._filled_in:
            field["default_value"] = self._filled_in["scenario"]
        args["extended_stats"] = self._tab()
        self._filled_in = {
            "scenario": field["default_value"],
            "user_count": args["num_users"],
            "spawn_rate": args["spawn_rate"],
        }

    def _before(self) -> Any:
        if request.method == "POST" and request.headers.get("Sec-Fetch-Site") == "cross-site":
            return "Another site's page may not start or stop a test.", 403
        if request.endpoint == "locust.swarm" and request.method == "POST":
            return self._ui.auth_required_if_enabled(self._on_start)()
        if request.endpoint == "locust.stop":
            return self._ui.auth_required_if_enabled(self._conductor.press_stop)()
        return None

    def _on_start(self) -> Response | None:
        """Runs the preflight, so that what is wrong shows in the form."""
        conductor, form = self._conductor, request.form.copy()
        try:
            if conductor.busy and not conductor.adjustable:
                raise InputError("The test is not in its load phase; the KFP tab says where it is. Try again then.")
            if not conductor.busy:
                runner = self._environment.runner
                if isinstance(runner, MasterRunner) and not runner.worker_count:
                    raise InputError("No worker is connected. Start one with `kfp-load worker`.")
                scenario = conductor.prepare(self._order()).scenario
                self._filled_in["scenario"] = form.get("scenario", conductor.settings.scenario)
                self._filled_in |= {"user_count": scenario.users, "spawn_rate": scenario.spawn_rate}
                form["user_count"], form["spawn_rate"] = str(scenario.users), str(scenario.spawn_rate)
        except KfpLoadError as error:
            return jsonify({"success": False, "message": str(error), "host": self._environment.host})
        # Locust's own timer would start now, before set-up; and a test under way keeps its host.
        for key in ("run_time", "host", "scenario"):
            form.poplist(key)
        request.form = ImmutableMultiDict(form)
        return None

    def _order(self) -> Order:
        form, settings = request.form, self._conductor.settings
        name = form.get("scenario") or settings.scenario
        if name not in self._scenarios:
            raise InputError(f"Choose one of {', '.join(self._scenarios)}. For another file, restart with --scenario.")
        changes: dict[str, Any] = {"scenario": name, "host": form.get("host", settings.host)}
        for field, key, kind in (("user_count", "users", int), ("spawn_rate", "spawn_rate", float)):
            try:
                value = kind(form[field]) if form.get(field) else None
            except ValueError:
                raise InputError(f"{form[field]!r} is not a number of users or a spawn rate. Correct it.") from None
            # What the form was filled with belongs to the scenario that it showed then.
            if value is not None and (name == self._filled_in.get("scenario", name) or value != self._filled_in[field]):
                changes[key] = value
        if "run_time" in form:
            changes["run_time"] = time_option(form["run_time"], "Run time") if form["run_time"].strip() else None
        if names := form.getlist("user_classes"):
            # With all ticked, the classes of `users_from` take part too.
            changes["classes"] = () if set(names) >= set(self._environment.available_user_classes or ()) else names
        return self._conductor.order(**changes)

    def _after(self, response: Response) -> Response:
        if request.endpoint == "locust.index" and response.status_code == 200:
            script = _LINK_SCRIPT % (json.dumps(tab.OPEN_REPORT), json.dumps(f"{self._base}/kfp/report"))
            response.set_data(response.get_data().replace(b"</body>", script.encode() + b"</body>"))
        if request.endpoint != "locust.request_stats" or not response.is_json:
            return response
        # A new one, because Locust keeps this response to send again.
        return jsonify(json.loads(response.get_data()) | {"extended_stats": self._tab()})

    def _tab(self) -> list[dict[str, Any]]:
        conductor, test = self._conductor, self._conductor.test
        simulated = test.books.head.simulated if test else conductor.settings.host is None
        status = test.current_status() if test and conductor.busy and not conductor.concluded else None
        rows = list(tab.rows(status, conductor.result, conductor.problem, simulated, saved=bool(test and test.saved)))
        return [{"key": _KEY, "data": rows}]

    def _report(self) -> Any:
        test = self._conductor.test
        if test is None or not test.saved or not (path := test.books.folder.path / REPORT_FILE).exists():
            return Response("There is no report yet. One is written when a test ends.", 404, mimetype="text/plain")
        return send_file(path.absolute(), max_age=0)

    def _metrics(self) -> Response:
        result = self._conductor.result
        return Response(render_metrics(result) if result else b"", content_type=CONTENT_TYPE)
