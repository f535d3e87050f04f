"""Who may call: bearer tokens, cookies, and a login in the manner of oauth2-proxy with Dex."""

import secrets
from html import escape

from flask import Flask, Response, request

from kfp_users.sim.status import ApiError, Code
from kfp_users.sim.store import Store

SESSION_COOKIE = "oauth2_proxy_kubeflow"
_FORM = "/dex/auth/local/login"


def login_page(state: str, error: str = "") -> Response:
    page = (
        "<!DOCTYPE html><html><head><title>dex</title></head><body><h2>Log in to Your Account</h2>"
        f'<form method="post" action="{_FORM}?back=&amp;state={escape(state)}">'
        '<input required id="login" name="login" type="text"><input required id="password" name="password" '
        f'type="password"><div id="login-error">{error}</div><button type="submit">Login</button></form></body></html>'
    )
    return Response(page, 401 if error else 200, mimetype="text/html")


def see(location: str, status: int = 302) -> Response:
    return Response(status=status, headers={"Location": location})


class Gateway:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._codes: set[str] = set()
        self._session_ends: dict[str, float] = {}

    def add_routes(self, app: Flask) -> None:
        app.add_url_rule("/oauth2/start", "login_start", self._start)
        app.add_url_rule("/dex/auth", "login_choose", self._choose)
        app.add_url_rule("/dex/auth/local", "login_local", self._choose)
        app.add_url_rule(_FORM, "login_form", lambda: login_page(request.args.get("state", "")))
        app.add_url_rule(_FORM, "login", self._log_in, methods=["POST"])
        app.add_url_rule("/oauth2/callback", "login_callback", self._callback)

    def check(self, public: bool) -> Response | None:
        """Nothing if the request may pass. The proxy guards every route; KFP alone leaves the `public` ones open."""
        settings = self._store.settings
        if not (settings.dex_user or settings.tokens or settings.cookies) or self._has_credentials():
            return None
        if settings.dex_user:
            return self._start()
        if public:
            return None
        raise ApiError(Code.UNAUTHENTICATED, "Unauthenticated: Request header error: no valid user identity")

    def _has_credentials(self) -> bool:
        settings = self._store.settings
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        return (
            (scheme == "Bearer" and token in settings.tokens)
            or any(f"{name}={value}" in settings.cookies for name, value in request.cookies.items())
            or self._session_ends.get(request.cookies.get(SESSION_COOKIE, ""), 0) > self._store.timeline.now
        )

    def _start(self) -> Response:
        return see(f"/dex/auth?client_id=kubeflow-oidc-authservice&response_type=code&state={secrets.token_hex(8)}")

    def _choose(self) -> Response:
        return see(f"{_FORM}?back=&state={secrets.token_hex(8)}")

    def _log_in(self) -> Response:
        settings, form = self._store.settings, request.form
        if not settings.dex_user or (form.get("login"), form.get("password")) != (
            settings.dex_user,
            settings.dex_password,
        ):
            return login_page(request.args.get("state", ""), "Invalid Email Address and password.")
        code = secrets.token_hex(8)
        self._codes.add(code)
        return see(f"/oauth2/callback?code={code}", 303)

    def _callback(self) -> Response:
        code = request.args.get("code", "")
        if code not in self._codes:
            return Response("Login Failed: the code is unknown or was already used.\n", 403, mimetype="text/plain")
        self._codes.remove(code)
        session, response = secrets.token_hex(16), see("/")
        self._session_ends[session] = self._store.timeline.now + self._store.settings.session_seconds
        response.set_cookie(SESSION_COOKIE, session, httponly=True)
        return response
