"""Notes when our calls stop getting through to KFP, from how the load's calls and our polls end."""

from collections.abc import Callable

from kfp_users.api import failures
from kfp_users.api.failures import CallFailed
from kfp_users.api.host import parse_host
from kfp_users.api.session import Session
from kfp_users.results.access import Access, Loss
from kfp_users.results.delta import Delta
from kfp_users.results.tally import SETUP_FAILED

_LOGIN = (failures.AUTH, failures.REDIRECT, failures.LOGIN_PAGE)
_CONNECTION = (failures.REFUSED, failures.RESET)
# An `auth` error with one of these statuses is a missing permission, or may be.
_FORBIDDEN = ("HTTP 403", "HTTP 400")


class AccessWatch:
    def __init__(self, session: Session, access: Access, test_time: Callable[[], float]) -> None:
        self._session = session
        self._access = access
        self._test_time = test_time
        # Anywhere else, it is KFP or its own gateway that takes no connections.
        self._forwarded = parse_host(session.server.target.url).is_loopback
        self._in_doubt = False

    def polled(self, failure: CallFailed | None) -> None:
        if failure is None:
            self._access.regain(self._test_time())
        else:
            self._failed(failure.error_class, failure.message)

    def reported(self, delta: Delta) -> None:
        """A report doesn't say in which order its calls ended, so any success in it shows that there is a way."""
        for group in delta.errors.values():
            self._failed(group.error_class, group.example)
        for reason in {reason for calls in delta.cells.values() for reason in calls.drops}:
            # A failed set-up gives only its class, which doesn't tell a lost login from a missing permission.
            if (error_class := reason.removeprefix(f"{SETUP_FAILED}: ")) == failures.AUTH:
                self._in_doubt = True
            else:
                self._failed(error_class, "in the set-up of a call")
        if any(ok for ok, _ in delta.ended.values()):
            self._access.regain(self._test_time())

    def try_once_more(self) -> None:
        """At the end: the last failures may have been chance, or the start of a loss."""
        if self._in_doubt:
            try:
                self._session.kfp("checks", self._session.server.namespaces[0], 2).list_experiments(page_size=1)
            except CallFailed as failure:
                self.polled(failure)
            else:
                self.polled(None)

    def _failed(self, error_class: str, message: str) -> None:
        example, at = f"{error_class}: {message}", self._test_time()
        if error_class in _LOGIN and not (error_class == failures.AUTH and message.startswith(_FORBIDDEN)):
            self._access.lose(Loss(kind="login", classes=_LOGIN, example=example, start=at))
        elif error_class in _CONNECTION and self._forwarded:
            self._access.lose(Loss(kind="connection", classes=_CONNECTION, example=example, start=at))
        elif error_class.startswith("http "):
            self._access.regain(at)
        self._in_doubt |= self._access.lost is not None
