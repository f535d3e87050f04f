"""The ways in which a call fails, each with the name of its class."""

import re
from collections.abc import Callable

import msgspec

from kfp_users.errors import NO_MEMORY
from kfp_users.text import one_line

REFUSED = "connection refused"
UNREACHABLE = "unreachable"
TLS = "tls"
RESET = "connection reset"
TIMEOUT = "timeout"
TOO_LARGE = "reply too large"
REDIRECT = "redirect"
LOGIN_PAGE = "login page"
BAD_REPLY = "bad reply"
AUTH = "auth"
# Cancelled by us, because the user asked the test to stop at once.
BROKEN_OFF = "broken off"
# After these the server may still be at work on the call.
UNANSWERED = (TIMEOUT, BROKEN_OFF, "http 504")

_LONGEST_MESSAGE = 20_000
_NEVER_ARRIVED = (REFUSED, UNREACHABLE, TLS)
_UPLOAD_DENIED = re.compile("authoriz|authenticat|PermissionDenied", re.IGNORECASE)
# All that 2.17 says, with 400, to an upload that it doesn't authorize. Its other 400s have other messages.
_UPLOAD_DENIED_SILENTLY = "Failed to create a pipeline"
# KFP 1.x wraps its refusal of a caller that it can't identify in a 500.
_UNAUTHENTICATED = re.compile(r"Internal error: \[?Unauthenticated: ")
_MARKUP = re.compile(r"<(style|script)\b.*?(</\1>|$)|<[^>]*>?", re.DOTALL | re.IGNORECASE)
_LOGIN_FORM = re.compile(rb"""type=["']?password|<form[^>]{0,300}(?:oauth|login|sign.?in)""", re.IGNORECASE)


class CallFailed(Exception):
    """A call did not give what was asked for. Other statuses than those named above have the class "http <status>"."""

    def __init__(self, error_class: str, message: str, status: int | None = None) -> None:
        super().__init__(error_class, message)
        self.error_class = error_class
        self.message = one_line(message, 600)
        self.status = status

    def __str__(self) -> str:
        return f"{self.error_class}: {self.message}"

    @property
    def wants_login(self) -> bool:
        return self.error_class in (AUTH, REDIRECT, LOGIN_PAGE)

    @property
    def session_ended(self) -> bool:
        """Whether logging in again could help. It can't when the user lacks a permission."""
        return self.error_class in (REDIRECT, LOGIN_PAGE) or self.status == 401

    @property
    def may_have_applied(self) -> bool:
        """Whether the server could have done the work all the same."""
        refused = self.status is not None and 400 <= self.status < 500 and self.status not in (408, 409, 499)
        return self.over_grpc_limit or (not refused and self.error_class not in _NEVER_ARRIVED)

    @property
    def over_grpc_limit(self) -> bool:
        """KFP's 429 for a message that is too large, which may be its reply. A rate limit has other words."""
        return self.status == 429 and "larger than max" in self.message

    @property
    def transient(self) -> bool:
        if self.over_grpc_limit:
            return False
        if self.status is not None and self.status >= 400:
            return self.status in (408, 429) or (self.status >= 500 and self.status != 501)
        return self.error_class in (REFUSED, UNREACHABLE, RESET, TIMEOUT, BAD_REPLY, NO_MEMORY)


def is_html(body: bytes) -> bool:
    return body[:200].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def is_login_page(body: bytes) -> bool:
    return is_html(body) and _LOGIN_FORM.search(body[:100_000]) is not None


def failure_of(status: int, location: str, body: bytes, redact: Callable[[str], str] = str) -> CallFailed:
    """The failure that a reply outside 2xx stands for."""
    if 300 <= status < 400:
        # The query of a login redirect contains one-time secrets.
        target = re.split("[?#]", redact(location))[0]
        return CallFailed(REDIRECT, f"HTTP {status} to {target or 'nowhere'}", status)
    if status in (401, 403) and is_login_page(body):
        return CallFailed(LOGIN_PAGE, f"HTTP {status} with a login form", status)
    said = _message(body)
    # Redacted before it is changed or cut, so that no half of a secret stays.
    message = redact(said[:_LONGEST_MESSAGE])
    message = " ".join((_MARKUP.sub(" ", message) if is_html(body) else message).split()) or "(empty reply)"
    if status == 500 and _UNAUTHENTICATED.search(said):
        return CallFailed(AUTH, f"HTTP 500: {message}", 401)
    if status == 400 and said == _UPLOAD_DENIED_SILENTLY:
        return CallFailed(AUTH, f"HTTP 400: {message}, which is KFP's answer to an upload that it denies", status)
    # The upload routes answer 400 where the others answer 401 or 403.
    if status in (401, 403) or (status == 400 and b"error_message" in body and _UPLOAD_DENIED.search(said)):
        return CallFailed(AUTH, f"HTTP {status}: {message}", status)
    return CallFailed(f"http {status}", message, status)


def _message(body: bytes) -> str:
    try:
        fields = msgspec.json.decode(body[:1_000_000], type=dict[str, object])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        fields = {}
    for key in ("message", "error_message", "error"):
        if isinstance(text := fields.get(key), str) and text:
            return text
    return body[:_LONGEST_MESSAGE].decode(errors="replace")


def remedy_for(failure: CallFailed | None) -> str:
    """What to do about it, or nothing."""
    if failure is not None and "Failed to parse task details" in failure.message:
        return (
            "The database truncates a run's task details and metrics. Raise "
            "DBConfig.MySQLConfig.GroupConcatMaxLen in the API server's config (4194304 as shipped, 1024 if unset)."
        )
    return ""


def why_unlisted(failure: CallFailed | None) -> str:
    """A failed list of runs with its remedy, or nothing if none is known."""
    remedy = remedy_for(failure)
    return f"Runs could not be listed ({one_line(str(failure), 150)}). {remedy}" if remedy else ""
