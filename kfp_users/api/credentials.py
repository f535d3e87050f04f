"""Credentials, which each process reads from its own environment and files."""

import os
import re
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from pathlib import Path
from time import monotonic

import gevent

from kfp_users.api import dex
from kfp_users.api.failures import CallFailed
from kfp_users.api.pool import Pool
from kfp_users.errors import InputError
from kfp_users.redaction import redacted
from kfp_users.scenario.files import read_text
from kfp_users.text import one_line

PROJECTED_TOKEN = "/var/run/secrets/kubeflow/pipelines/token"
HEADER_PREFIX = "KFP_HEADER_"
# A second one of these, or another value, would break the request or the reading of its reply.
_OWN_HEADERS = {
    *("host", "user-agent", "content-length", "content-type", "content-encoding", "transfer-encoding"),
    *("accept-encoding", "connection", "upgrade", "expect", "proxy-authorization"),
}
_SESSION_COOKIES = ("oauth2_proxy_kubeflow", "authservice_session")
# A login that failed, or didn't help, is not tried again at the rate of the load.
_LOGIN_PAUSE = 2.0
# The cookie says 24 hours, but the ID token in it may last only one, and a refreshed cookie would have to be shared.
_LONGEST_SESSION = 1800.0


class Credentials:
    def __init__(self, environ: Mapping[str, str], pool: Pool) -> None:
        self._pool = pool
        self._secrets: deque[str] = deque(maxlen=50)
        self._token = self._cookie = self._token_file = ""
        self._token_stamp: tuple[int, int, int] | None = None
        self._username = environ.get("KFP_USERNAME", "").strip()
        # A Secret made with `echo` ends in a line break.
        self._password = environ.get("KFP_PASSWORD", "").rstrip("\r\n")
        self._login: gevent.Greenlet | None = None
        self._timer: gevent.Greenlet | None = None
        self._may_renew = bool(self._username)
        self._login_began, self._renew_at = -inf, inf
        extra = _extra_headers(environ)
        # Whole lines, which never change.
        self.extra_headers = "".join(f"{_header_name(variable)}: {value}\r\n" for variable, value in extra.items())
        self._extra_variables = {_header_name(variable): variable for variable in extra}
        # A server may repeat a value such as `Basic abc` without its first word.
        values = (part for value in extra.values() for part in (value, value.rpartition(" ")[2]))
        self._lasting_secrets = (self._password, *values, *(pool.route.proxy.secrets if pool.route.proxy else ()))
        if bool(self._username) != bool(self._password):
            raise InputError("KFP_USERNAME and KFP_PASSWORD go together, and one is empty. Set both, or neither.")
        if cookie := environ.get("KFP_COOKIE", "").strip():
            self._set_cookie(_named_cookie(_one_header("KFP_COOKIE", cookie, "cookie:")))
        if token := environ.get("KFP_TOKEN", "").strip():
            self._set_token("KFP_TOKEN", token)
        elif path := environ.get("KFP_TOKEN_FILE") or self._projected_token(environ):
            self._token_file = os.path.abspath(os.path.expanduser(path))
            try:
                self._read_token_file()
            except OSError as error:
                # Without the value, which may be the token itself.
                fix = "Name a file with a token; a token itself goes in KFP_TOKEN."
                raise InputError(f"KFP_TOKEN_FILE: {error.strerror}. {fix}") from None
        if self._token and (variable := self._extra_variables.get("authorization")):
            raise InputError(f"{variable} and {self.sources[0]} would both set Authorization. Unset one of them.")

    @property
    def sources(self) -> list[str]:
        token = self._token and (f"the token in {self._token_file}" if self._token_file else "KFP_TOKEN")
        session = "KFP_USERNAME" if self._username else self._cookie and "KFP_COOKIE"
        return [source for source in (token, session, *self._extra_variables.values()) if source]

    def headers(self) -> str:
        if self._token_file:
            # While the file is being replaced, the last token is used.
            with suppress(OSError, InputError):
                self._read_token_file()
        if monotonic() > self._renew_at:
            self.renew()
        return self._token + self._cookie

    def log_in(self) -> None:
        """Raises CallFailed. Does nothing without a user name."""
        if not self._username:
            return
        self._login_began = monotonic()
        login = dex.log_in(self._pool, self._username, self._password)
        self._set_cookie(dex.cookie_header(login.cookies))
        # Well before the end, even while no call is made, so that no measured call meets an expired session.
        self._renew_at = self._login_began + min(login.lifetime or inf, _LONGEST_SESSION) / 2
        self._cancel_timer()
        self._timer = gevent.spawn_later(max(self._renew_at - monotonic(), _LOGIN_PAUSE), _renew, weakref.ref(self))

    def renew(self) -> gevent.Greenlet | None:
        """Starts a new login in the background, if there is a password and none has just begun."""
        if not self._may_renew:
            return None
        if not self._login and monotonic() > self._login_began + _LOGIN_PAUSE:
            self._login = gevent.spawn(self._log_in_quietly)
        return self._login

    def stop_renewing(self) -> None:
        self._may_renew = False
        self._cancel_timer()

    def redact(self, text: str) -> str:
        return redacted(text, *self._lasting_secrets, *self._secrets)

    def _log_in_quietly(self) -> None:
        # The calls that keep failing will report it.
        with suppress(CallFailed):
            try:
                self.log_in()
            except dex.PasswordRefused:
                # Retrying could get the account locked.
                self.stop_renewing()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.kill(block=False)

    def _projected_token(self, environ: Mapping[str, str]) -> str:
        path = environ.get("KF_PIPELINES_SA_TOKEN_PATH") or PROJECTED_TOKEN
        has_login = self._username or self._cookie or "authorization" in self._extra_variables
        return path if environ and not has_login and os.path.isfile(path) else ""

    def _read_token_file(self) -> None:
        status = os.stat(self._token_file)
        stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        if stamp != self._token_stamp:
            self._set_token(self._token_file, read_text(Path(self._token_file), 100_000).strip())
            self._token_stamp = stamp

    def _set_token(self, where: str, token: str) -> None:
        token = _one_header(where, token, "(authorization: *)?bearer ")
        self._secrets.append(token)
        self._token = f"Authorization: Bearer {token}\r\n"

    def _set_cookie(self, cookie: str) -> None:
        self._secrets.extend(part.partition("=")[2].strip() for part in cookie.split(";"))
        self._cookie = f"Cookie: {cookie}\r\n" if cookie else ""


def _renew(reference: "weakref.ref[Credentials]") -> None:
    """The timer must not keep a finished test's login going."""
    if credentials := reference():
        credentials.renew()


def _extra_headers(environ: Mapping[str, str]) -> dict[str, str]:
    """Each KFP_HEADER_ variable, and its value."""
    found: dict[str, str] = {}
    for variable in sorted(name for name in environ if name.startswith(HEADER_PREFIX)):
        name = _header_name(variable)
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name):
            raise InputError(f"{one_line(variable)} names no header. Write it like {HEADER_PREFIX}KUBEFLOW_USERID.")
        if name == "cookie":
            raise InputError(f"{variable} can't be used. Put cookies in KFP_COOKIE.")
        if name in _OWN_HEADERS:
            raise InputError(f"{variable} can't be used, because kfp-load controls that header itself. Unset it.")
        if twin := next((other for other in found if _header_name(other) == name), None):
            raise InputError(f"{twin} and {variable} name the same header. Unset one of them.")
        found[variable] = _one_header(variable, environ[variable].strip(), f"{re.escape(name)}:")
    return found


def _header_name(variable: str) -> str:
    return variable.removeprefix(HEADER_PREFIX).lower().replace("_", "-")


def _one_header(where: str, value: str, pasted_prefix: str) -> str:
    value = re.sub(f"^{pasted_prefix}", "", _unquoted(value), flags=re.IGNORECASE).strip()
    if not re.fullmatch("[ -~]+", value):
        raise InputError(f"{where} is empty, or contains a line break or a character outside ASCII. Copy it again.")
    return value


def _unquoted(value: str) -> str:
    """An env file keeps the quotes that a shell would remove."""
    return value[1:-1] if value[:1] in ("'", '"') and value.endswith(value[0]) else value


def _named_cookie(cookie: str) -> str:
    """A bare value is offered under both names that Kubeflow has used."""
    return cookie if "=" in cookie.split("|")[0].rstrip("=") else "; ".join(f"{n}={cookie}" for n in _SESSION_COOKIES)
