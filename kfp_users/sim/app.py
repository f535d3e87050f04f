"""The Flask application: what every request goes through, and the control routes under /sim."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import gevent
import msgspec
from flask import Flask, Response, g, request
from werkzeug.exceptions import HTTPException

from kfp_users.errors import InputError
from kfp_users.sim.faults import Delays, pick_fault, serve_with
from kfp_users.sim.login import Gateway
from kfp_users.sim.next_routes import NEXT_PATHS, NextApi
from kfp_users.sim.record import Entry, Record
from kfp_users.sim.routes import PATHS, Api
from kfp_users.sim.runs import Runs
from kfp_users.sim.settings import SimSettings, updated
from kfp_users.sim.specs import BadSpec
from kfp_users.sim.status import ApiError, Code
from kfp_users.sim.store import Store
from kfp_users.sim.wire import Json

Handler = Callable[..., Json | Response | None]


class Simulator:
    def __init__(self, settings: SimSettings, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.store = Store(settings, clock())
        self.runs = Runs(self.store)
        self._record = Record(self.store)
        self._delays = Delays(self.store)
        self._gateway = Gateway(self.store)
        self.app = Flask(__name__, static_folder=None)
        self.app.before_request(self._arrive)
        self.app.after_request(self._leave)
        self.app.register_error_handler(404, self._no_route)
        self.app.register_error_handler(405, self._no_route)
        self._add_routes()

    def advance(self) -> None:
        self.store.timeline.advance(self._clock())

    def _add_routes(self) -> None:
        new, old = NextApi(self.store, self.runs, "v2beta1"), Api(self.store, self.runs, "v1beta1")
        for route, (method, new_path, old_path) in (PATHS | NEXT_PATHS).items():
            for version, api, path in (("v2beta1", new, new_path), ("v1beta1", old, old_path)):
                if path:
                    self._add_api_route(version, route, method, path, getattr(api, route))
        self._gateway.add_routes(self.app)
        self.app.add_url_rule("/metrics", "metrics", self._metrics)
        for path in ("/", "/pipeline", "/pipeline/"):
            self.app.add_url_rule(path, "home", self._home)
        self.app.add_url_rule("/sim/log", "sim_log", self._log)
        self.app.add_url_rule("/sim/state", "sim_state", self._state)
        self.app.add_url_rule("/sim/settings", "sim_settings", self._settings, methods=["GET", "POST"])

    def _add_api_route(self, version: str, route: str, method: str, path: str, handler: Handler) -> None:
        def view(**arguments: str) -> Response:
            settings = self.store.settings
            if version not in settings.apis or (route in NEXT_PATHS and settings.flavour != "next"):
                return self._no_route()
            return self._through_faults(route, functools.partial(self._serve, version, route, handler, arguments))

        for prefix in ("", "/pipeline"):
            rule = f"{prefix}/apis/{version}/{path}"
            self.app.add_url_rule(rule, f"{route}:{version}", view, methods=[method])

    def _arrive(self) -> None:
        self.advance()
        route = (request.endpoint or "unknown").partition(":")[0]
        if not route.startswith("sim_"):
            environ = request.environ
            path = f"{request.path}?{environ['QUERY_STRING']}".rstrip("?")[:300]
            credentials = "HTTP_AUTHORIZATION" in environ or "HTTP_COOKIE" in environ
            agent = environ.get("HTTP_USER_AGENT", "")
            g.entry = Entry(self.store.timeline.now, request.method, route, path, agent, credentials)
            self._record.arrived(g.entry)

    def _leave(self, response: Response) -> Response:
        if "entry" in g:
            g.entry.status = response.status_code
        return response

    def _through_faults(self, route: str, serve: Callable[[], Response]) -> Response:
        fault = pick_fault(self.store, route)
        return serve_with(fault, serve) if fault else serve()

    def _serve(self, version: str, route: str, handler: Handler, arguments: dict[str, str]) -> Response:
        try:
            if refusal := self._gateway.check(public=route == "healthz"):
                return refusal
            delay = self._delays.seconds_for(route)
            request.get_data()  # Read before any wait: a client that gives up has still asked.
            if delay > 0:
                gevent.sleep(delay)
            self.advance()
            reply = handler(**arguments)
            return reply if isinstance(reply, Response) else _json(reply or {})
        except ApiError as error:
            return self._upload_error(error) if route.startswith("upload") else self._error(error)
        finally:
            self._record.handled(version, route, self._clock() - g.entry.time)

    def _error(self, error: ApiError) -> Response:
        body: Json = {"code": int(error.code), "message": str(error)}
        if not error.bare:
            body["details"] = [{"@type": "type.googleapis.com/google.rpc.Status", **body}]
        if self.store.settings.legacy:
            body["error"] = str(error)
        return _json(body, error.http_status)

    def _upload_error(self, error: ApiError) -> Response:
        """Uploads bypass the gateway: nearly all their errors are 400, and only late ones are labelled JSON."""
        late = isinstance(error, BadSpec) or error.code in (Code.ALREADY_EXISTS, Code.INTERNAL)
        status = (500 if self.store.settings.legacy else error.http_status) if late else 400
        body = msgspec.json.encode({"error_message": str(error), "error_details": str(error)})
        return Response(body, status, mimetype="application/json" if late else "text/plain")

    def _no_route(self, error: HTTPException | None = None) -> Response:
        if error and error.code == 405:
            return self._error(ApiError(Code.UNIMPLEMENTED, "Method Not Allowed", bare=True))
        return self._error(ApiError(Code.NOT_FOUND, "Not Found", bare=True))

    def _home(self) -> Response:
        page = "<!DOCTYPE html><title>Kubeflow Pipelines</title><p>This is the kfp-load simulator."
        return self._gateway.check(public=True) or Response(page, mimetype="text/html")

    def _metrics(self) -> Response:
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return self._through_faults(
            "metrics", lambda: Response(self._record.prometheus_text(), content_type=content_type)
        )

    def _log(self) -> Response:
        requests = [] if request.args.get("requests") == "false" else list(self._record.log)
        return _json({"counts": self._record.counts, "requests": requests})

    def _state(self) -> Response:
        store = self.store
        tables = ("experiments", "pipelines", "versions", "runs", "recurring_runs")
        names = {table: [row.name for row in getattr(store, table).rows.values()] for table in tables}
        state = {
            "names": names,
            "counts": {table: len(names[table]) for table in tables},
            "artifacts": len(store.artifacts.rows),
            "run_states": Counter(run.state for run in store.runs.rows.values()),
            "runs_created": self.runs.created,
            "active_runs": self.runs.active,
            "peak_active_runs": self.runs.peak_active,
            "peak_tasks": self.runs.cluster.peak_tasks,
        }
        return _json(state)

    def _settings(self) -> Response:
        if request.method == "POST":
            try:
                self._change(msgspec.json.decode(request.get_data(), type=dict[str, Any]))
            except msgspec.MsgspecError as error:
                return _json({"error": f'Send the settings as a JSON object, such as {{"latency": 0.1}}: {error}'}, 400)
            except InputError as error:
                return _json({"error": str(error)}, 400)
        return _json(self.store.settings)

    def _change(self, changes: Json) -> None:
        self._record.count_cpu()
        self.store.settings = updated(self.store.settings, changes)
        if "seed" in changes:
            self.store.rng.seed(self.store.settings.seed)
        if "stall" in changes or "stall_trigger" in changes:
            self._delays.restart_stall()
        self.runs.cluster.wake(self.store.timeline.now)


def _json(body: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, content_type="application/json")
