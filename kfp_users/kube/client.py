"""The Kubernetes client, which only reads. Replies stay raw, so that callers decode just the fields they need."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from email.utils import mktime_tz, parsedate_tz
from math import inf
from typing import Any, Self
from urllib.parse import quote, urlencode

import msgspec

from kfp_users.errors import KfpLoadError
from kfp_users.redaction import redacted
from kfp_users.text import one_line, size

JSON = "application/json"
# Kubernetes answers 406 to text/plain alone, even for a log.
_TEXT = "text/plain, */*"
_MAX_JSON_BYTES = 256_000_000
_MAX_TEXT_BYTES = 16_000_000
_CHUNK_BYTES = 65536
_CONNECT_TIMEOUT = 10
# The server ends each watch after this long, so silence for longer means a dead connection.
_WATCH_SECONDS = 60

Query = dict[str, str | int]


class KubeError(KfpLoadError):
    """`status` is None when Kubernetes didn't answer. `reason` is its own message, or the connection's error."""

    def __init__(self, message: str, status: int | None = None, reason: str = "") -> None:
        super().__init__(one_line(message, 1000))
        self.status = status
        self.reason = one_line(reason, 600).rstrip(".")

    @property
    def retryable(self) -> bool:
        return self.status is None or self.status == 429 or self.status >= 500


class _Allowed(msgspec.Struct):
    allowed: bool


class _AccessReview(msgspec.Struct):
    status: _Allowed


class Kube:
    """Every method raises KubeError. No request is repeated, and no redirect is followed."""

    # Seconds of silence after which a reply is given up.
    _read_timeout = 10
    _deadline = inf
    # The last reply's Date header.
    _date = ""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        # Imported here, because the library takes a second and much memory.
        from kubernetes.client.rest import RESTClientObject

        from kfp_users.kube.kubeconfig import KubeconfigError, find_access

        try:
            access = find_access(kubeconfig, context)
        except KubeconfigError as error:
            raise KubeError(str(error)) from None
        self._configuration = access.configuration
        self.host: str = access.configuration.host
        self.namespace = access.namespace
        # Empty for a pod's own account.
        self.context = access.context
        # Requests made so far, including failed ones. A watch counts once.
        self.requests = 0
        # Each watch keeps a connection.
        self._pool = RESTClientObject(access.configuration, maxsize=1000).pool_manager

    def within(self, seconds: float) -> Self:
        """A client on the same connections, all of whose requests end within this time from now."""
        limited = copy(self)
        limited._deadline = time.monotonic() + seconds
        return limited

    def replied_at(self) -> float:
        """The server's Unix time at its last reply, or else ours now."""
        return mktime_tz(date) if (date := parsedate_tz(self._date)) else time.time()

    def get(self, path: str, **query: str | int) -> bytes:
        """An object or a list, as JSON."""
        return self._request("GET", path, query)

    def list_metadata(self, path: str, **query: str | int) -> bytes:
        """A list whose items have only their metadata."""
        accept = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, {JSON}"
        return self._read(self._open("GET", path, query, {"Accept": accept}), _MAX_JSON_BYTES)

    def get_text(self, path: str, *, max_bytes: int = _MAX_TEXT_BYTES, **query: str | int) -> str:
        """A log, or metrics through the API server's proxy. More than `max_bytes`, once unzipped, is an error."""
        return self._read(self._open("GET", path, query, {"Accept": _TEXT}), max_bytes).decode(errors="replace")

    def watch(self, path: str, **query: str | int) -> Iterator[bytes]:
        """One line of JSON for each event, until the server ends the watch. It is open when this returns."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        # Not compressed, so that no event waits in a buffer.
        headers = {"Accept-Encoding": "identity"}
        return self._lines(self._open("GET", path, query, headers, timeout=_WATCH_SECONDS + self._read_timeout))

    def may(self, verb: str, resource: str, *, namespace: str | None, group: str = "", name: str = "") -> bool:
        """Whether the account has a right, such as `get` on `pods/log`. No namespace means cluster-wide."""
        resource, _, subresource = resource.partition("/")
        right = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": right | {"namespace": namespace or ""}},
        }
        # A POST, but Kubernetes stores nothing.
        reply = self._request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {}, review)
        try:
            return msgspec.json.decode(reply, type=_AccessReview).status.allowed
        except msgspec.DecodeError:
            raise self.unexpected_reply() from None

    def unexpected_reply(self) -> KubeError:
        """The error for a successful reply that can't be decoded."""
        reason = f"{self.host} doesn't answer as Kubernetes does. Check --kubeconfig and --context"
        return KubeError(reason, 200, reason)

    def _request(self, method: str, path: str, query: Query, body: object = None, content_type: str = JSON) -> bytes:
        headers, data = ({}, None) if body is None else ({"Content-Type": content_type}, msgspec.json.encode(body))
        return self._read(self._open(method, path, query, headers, data), _MAX_JSON_BYTES)

    def _open(
        self, method: str, path: str, query: Query, headers: dict[str, str], body: bytes | None = None, timeout: int = 0
    ) -> Any:
        import urllib3

        headers = {"Accept": JSON, "Accept-Encoding": "gzip", "User-Agent": "kfp-load"} | headers | self._credentials()
        left = self._time_left()
        self.requests += 1
        try:
            reply = self._pool.urlopen(
                method,
                self.host + path + (f"?{urlencode(query)}" if query else ""),
                body=body,
                headers=headers,
                timeout=urllib3.Timeout(
                    connect=min(_CONNECT_TIMEOUT, left), read=min(timeout or self._read_timeout, left)
                ),
                retries=False,
                redirect=False,
                preload_content=False,
            )
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            # A ValueError quotes the header that it rejects, which may be the token.
            bad_header = not isinstance(error, urllib3.exceptions.HTTPError | OSError)
            cause = "the token is not a valid HTTP header" if bad_header else _cause(error)
            raise KubeError(f"{self.host} can't be reached: {cause}", reason=cause) from None
        self._date = reply.headers.get("Date", "")
        if reply.status >= 300:
            message = redacted(self._error_message(reply), headers.get("authorization", "").rpartition(" ")[2])
            raise KubeError(f"{self.host} answered {reply.status}: {one_line(message)}", reply.status, message)
        return reply

    def _time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise KubeError(f"{self.host} took too long", reason="it took too long")
        return left

    def _credentials(self) -> dict[str, str]:
        """Renews a token that has expired."""
        try:
            return {each["key"]: each["value"] for each in self._configuration.auth_settings().values()}
        except Exception as error:
            cause = f"the credentials can't be renewed: {str(error).partition('/{')[0]}"
            raise KubeError(cause, reason=cause) from None

    def _error_message(self, reply: Any) -> str:
        try:
            return str(msgspec.json.decode(self._read(reply, _CHUNK_BYTES))["message"])
        except (KubeError, msgspec.DecodeError, LookupError, TypeError):
            return str(reply.reason)

    def _read(self, reply: Any, max_bytes: int) -> bytes:
        data = bytearray()
        with self._reading(reply, "reply"):
            # By default urllib3 doesn't unzip a chunked reply.
            for chunk in reply.stream(_CHUNK_BYTES, decode_content=True):
                self._time_left()
                data += chunk
                if len(data) > max_bytes:
                    reason = f"the reply is larger than {size(max_bytes)}"
                    raise KubeError(f"{self.host}: {reason}", reply.status, reason)
        return bytes(data)

    def _lines(self, reply: Any) -> Iterator[bytes]:
        rest = b""
        with self._reading(reply, "watch"):
            for chunk in reply.stream(_CHUNK_BYTES):
                rest += chunk
                # `split` reads byte by byte, which is several times slower on events this long.
                while b"\n" in rest:
                    line, _, rest = rest.partition(b"\n")
                    if line:
                        yield line

    @contextmanager
    def _reading(self, reply: Any, what: str) -> Iterator[None]:
        import urllib3

        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = _cause(error)
            raise KubeError(f"the {what} from {self.host} was interrupted: {cause}", reason=cause) from error
        finally:
            # After a whole reply the connection is already back in the pool, and stays open.
            reply.close()
            reply.release_conn()


def log_path(namespace: str, pod: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, '')}/pods/{quote(pod, '')}/log"


def _cause(error: BaseException) -> str:
    """urllib3's error without its wrappers and object addresses."""
    import urllib3

    if isinstance(error, urllib3.exceptions.ProxyError):
        return f"the proxy failed: {_cause(error.original_error)}"
    return re.sub(r"<.*?>: |^\w+\(host=.*?\): ", "", str(error.__cause__ or error))
