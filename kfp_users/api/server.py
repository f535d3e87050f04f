"""Finding out what a server is and offers, by reading only."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Literal

import gevent
import msgspec

from kfp_users.api import failures
from kfp_users.api.client import Kfp
from kfp_users.api.failures import CallFailed
from kfp_users.api.http import Reply
from kfp_users.api.proto_json import camel_case
from kfp_users.api.transport import Caller, Request, Target, Transport, UnmeasuredCaller
from kfp_users.api.v1 import KfpV1
from kfp_users.api.v2 import KfpV2
from kfp_users.api.wire import escaped
from kfp_users.errors import KfpFailed, ServerError
from kfp_users.text import one_line

Api = Literal["v2beta1", "v1beta1"]

_TIMEOUT = 10.0
_ATTEMPTS = 3
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_UI_KEYS = {"apiServerReady", "apiServerTagName", "frontendTagName"}
_API_KEYS = {"commit_sha", "tag_name", "multi_user", "pipeline_store"}


class Server(msgspec.Struct, frozen=True, kw_only=True):
    target: Target
    api: Api
    version: str | None = None
    multi_user: bool = False
    # [""] on a single-user server.
    namespaces: list[str] = msgspec.field(default_factory=lambda: [""])
    # Where run metrics are listed, if anywhere.
    metrics: Literal["v1beta1", "artifacts"] | None = None
    artifact_api: bool = False
    # Where the metadata store answers gRPC-web. It is looked for only when the scenario reads it.
    metadata_url: str | None = None
    through_ui: bool = False
    kubernetes_store: bool = False
    tekton: bool = False
    # The server's clock minus ours, to within a second.
    clock_offset: float = 0.0

    def client(self, call: Caller, namespace: str = "", prefix: str = "") -> Kfp:
        return (KfpV2 if self.api == "v2beta1" else KfpV1)(call, namespace, prefix)

    def distrusted(self) -> "Server":
        return msgspec.structs.replace(self, target=msgspec.structs.replace(self.target, trusted=False))

    @property
    def simulated(self) -> bool:
        """The embedded simulator, or one that was started on its own."""
        return self.target.simulated or self.version == "simulator"

    @property
    def why_no_metric_writes(self) -> str | None:
        if self.metrics != "v1beta1":
            return "this server has no v1beta1 API, the only one that takes run metrics"
        return "the UI's proxy refuses reportMetrics" if self.through_ui else None


def connect(
    target: Target, namespaces: Sequence[str], timeout: float, counts: Counter[str], api: Api | None = None
) -> tuple[Transport, Server]:
    """Raises ServerError, saying what is wrong, unless a KFP answers and lets us list in every namespace."""
    transport = Transport(target, timeout)
    try:
        transport.credentials.log_in()
        return transport, _find(transport, namespaces, counts, api)
    except _NotKfp as not_kfp:
        fix = "Give the address of the API server (ml-pipeline, port 8888), or the UI's with its path, as in /pipeline."
        # As nginx and Go answer plain http on a TLS port.
        if "HTTPS" in str(not_kfp) and transport.host.scheme == "http":
            fix = "Write the address with https://."
        problem = f"{target.url} answers, but not as KFP does ({not_kfp}). {fix}{_by_proxy(transport)}"
    except CallFailed as failure:
        transport.close()
        raise error_for(failure, transport) from None
    except ServerError as error:
        problem = str(error)
    transport.close()
    raise ServerError(problem)


def error_for(failure: CallFailed, transport: Transport) -> ServerError:
    message = explain(failure, transport)
    return KfpFailed(message, str(failure)) if failure.transient else ServerError(message)


def explain(failure: CallFailed, transport: Transport) -> str:
    """Why the server can't be used, and what to do."""
    return _diagnosis(failure, transport) + _by_proxy(transport)


def _diagnosis(failure: CallFailed, transport: Transport) -> str:
    url = transport.target.url
    to_https = failure.error_class == failures.REDIRECT and f" to https://{transport.host.name}/" in failure.message
    if to_https and transport.host.scheme == "http":
        return f"{url} redirects to https ({failure}). Write the address with https://."
    if failure.wants_login:
        if not transport.target.trusted:
            return (
                f"{url} requires a login ({failure}). Credentials go only to the host given at start: restart with -H."
            )
        if sources := transport.credentials.sources:
            used = " and ".join(sources)
            return f"{url} refused the credentials from {used} ({failure}). Renew them, or check their permissions."
        choices = "KFP_TOKEN, KFP_TOKEN_FILE, KFP_COOKIE, or KFP_USERNAME with KFP_PASSWORD"
        header = "If the server takes the user from a header, set KFP_HEADER_KUBEFLOW_USERID."
        return f"{url} requires credentials ({failure}). Set {choices}. {header}"
    if failure.error_class == failures.TLS:
        fix = "Name its CA in KFP_CA_FILE, or pass --insecure; if it doesn't speak TLS, write http://."
        if "mismatch" in failure.message:
            fix = "Use a host name that is in the certificate, or pass --insecure."
        return f"TLS to {url} failed ({failure.message.rstrip('.')}). {fix}"
    if failure.status == 407:
        return f"{url} is unreachable: the proxy requires a login. Write it as http://USER:PASSWORD@HOST:PORT."
    if failure.error_class == failures.BAD_REPLY:
        return f"{url} answers, but not as KFP does ({failure.message}). KFP's REST port is 8888; 8887 is gRPC."
    if failure.status is not None:
        return f"{url} is not serving ({failure}). Look at the API server's pod and its database."
    if failure.error_class == failures.TIMEOUT and transport.answered:
        return f"{url} has stopped answering ({failure.message}). Look at the API server's pod and its database."
    cause = failure.message if failure.error_class == failures.UNREACHABLE else failure
    return f"{url} is unreachable ({cause}). Check the address and its scheme, and any port-forward or proxy."


def _by_proxy(transport: Transport) -> str:
    """The response may have come from the proxy."""
    if proxy := transport.route.proxy:
        return f" Calls go through the proxy in {proxy.variable}; to go direct, add {transport.host.name} to NO_PROXY."
    return ""


def _find(transport: Transport, namespaces: Sequence[str], counts: Counter[str], api: Api | None) -> Server:
    """Full Kubeflow serves its dashboard at the root, and may refuse there a token that KFP takes."""
    try:
        return _examine(transport, namespaces, counts, api)
    except (_NotKfp, CallFailed) as at_root:
        refused = isinstance(at_root, CallFailed) and at_root.wants_login and not transport.answered
        if transport.host.prefix or not (refused or isinstance(at_root, _NotKfp)):
            raise
        transport.move_to("/pipeline")
        with suppress(_NotKfp, CallFailed) if refused else suppress(_NotKfp):
            return _examine(transport, namespaces, counts, api)
        transport.move_to("")
        raise at_root from None


class _NotKfp(Exception):
    pass


def _examine(transport: Transport, wanted: Sequence[str], counts: Counter[str], api: Api | None) -> Server:
    health, offset = _health(transport, counts)
    if health.get("apiServerReady") is False:
        raise ServerError(f"The UI at {transport.target.url} can't reach its API server. Look at the ml-pipeline pod.")
    multi_user = bool(health.get("multi_user") or health.get("apiServerMultiUser"))
    namespaces = _namespaces(wanted, transport.target.url) if multi_user else [""]
    call = UnmeasuredCaller(transport, counts, "preflight", attempts=_ATTEMPTS)
    v1, v2 = KfpV1(call, namespaces[0]), KfpV2(call, namespaces[0])
    has_v2 = api != "v1beta1" and _offers(lambda: v2.list_experiments(page_size=1))
    # A gateway may forbid the old API, which is then as good as absent.
    has_v1 = _offers(lambda: v1.list_experiments(page_size=1), forbidden_is_absent=has_v2)
    if api and not (has_v1 if api == "v1beta1" else has_v2):
        raise ServerError(f"{transport.target.url} does not serve {api}. Leave out --api.")
    if not (has_v1 or has_v2):
        raise _NotKfp("it has no list of experiments")
    artifact_api = False
    # Our role may not cover artifacts. OpenShift AI has another API at that path, which would fail and log the list.
    with suppress(CallFailed):
        artifact_api = has_v2 and v2.has_artifact_tasks() and _offers(lambda: v2.list_metric_artifacts(page_size=1))
    tag = str(health.get("tag_name") or health.get("apiServerTagName") or "")
    version = one_line(transport.credentials.redact(tag), 60)
    says_tekton = transport.target.v1_renamed or "tekton" in version.lower()
    server = Server(
        target=transport.target,
        api="v2beta1" if has_v2 else "v1beta1",
        version=version if version not in ("", "unknown") else None,
        multi_user=multi_user,
        namespaces=namespaces,
        metrics="v1beta1" if has_v1 else "artifacts" if artifact_api else None,
        artifact_api=artifact_api,
        through_ui=bool(_UI_KEYS & set(health)),
        kubernetes_store="kubernetes" in (health.get("pipeline_store"), health.get("pipelineStore")),
        tekton=not has_v2 and (says_tekton or _stores_tekton(call, namespaces[0])),
        clock_offset=offset,
    )
    if server.kubernetes_store and server.api == "v1beta1":
        raise ServerError(
            f"{server.target.url} keeps pipelines in Kubernetes, where v1beta1 can't list them, so they could not "
            "be cleaned up. Leave out --api."
        )
    for namespace in namespaces[1:]:
        server.client(call, namespace).list_experiments(page_size=1)
    return server


def _health(transport: Transport, counts: Counter[str]) -> tuple[dict[str, object], float]:
    why = ""
    for api in ("v2beta1", "v1beta1", "v1"):
        try:
            reply = _healthz(transport, api, counts)
            health = msgspec.json.decode(reply.body, type=dict[str, object])
        except CallFailed as failure:
            if failure.status in (None, 407) or failure.wants_login or failure.transient:
                raise
            why = f"healthz gives {failure.error_class}: {one_line(failure.message, 100)}"
        except (ValueError, msgspec.DecodeError, RecursionError):
            if failures.is_login_page(reply.body):
                raise CallFailed(failures.LOGIN_PAGE, "HTTP 200 with a login form") from None
            why = "healthz gives a web page" if failures.is_html(reply.body) else "healthz gives no JSON"
        else:
            health |= {key: health[camel_case(key)] for key in _API_KEYS if camel_case(key) in health}
            if not health or set(health) & (_UI_KEYS | _API_KEYS):
                transport.target = msgspec.structs.replace(transport.target, v1_renamed=api == "v1")
                transport.answered = True
                return health, _clock_offset(reply.value(b"date"))
            why = "healthz gives some other JSON"
    raise _NotKfp(why)


def _healthz(transport: Transport, api: str, counts: Counter[str]) -> Reply:
    """Retries after a brief fault, but doesn't wait twice for a server that isn't there."""
    attempt = 0
    while True:
        attempt += 1
        counts["preflight"] += 1
        try:
            return transport.fetch("GET", f"/apis/{api}/healthz", b"", "", min(transport.timeout, _TIMEOUT))
        except CallFailed as failure:
            absent = failure.error_class in (failures.REFUSED, failures.UNREACHABLE, failures.TIMEOUT)
            if absent or not failure.transient or attempt == _ATTEMPTS:
                raise
        gevent.sleep(0.1 * attempt)


def _clock_offset(date: str) -> float:
    try:
        offset = parsedate_to_datetime(date).timestamp() + 0.5 - time.time()
    except ValueError:
        return 0.0
    # The header has whole seconds, so a smaller difference is no evidence of one.
    return offset if abs(offset) > 1.5 else 0.0


def _namespaces(wanted: Sequence[str], url: str) -> list[str]:
    if wanted:
        return list(wanted)
    with suppress(OSError):
        return [_OWN_NAMESPACE.read_text().strip()]
    raise ServerError(
        f"{url} is a multi-user KFP, where every call needs a namespace. "
        "Pass --namespace NAME, or put `namespaces: [NAME]` in the scenario."
    )


def _offers(call: Callable[[], object], *, forbidden_is_absent: bool = False) -> bool:
    try:
        call()
    except CallFailed as failure:
        absent = failure.status in (404, 405, 410, 501) or (forbidden_is_absent and failure.status == 403)
        if absent or failure.error_class in (failures.LOGIN_PAGE, failures.BAD_REPLY):
            return False
        raise
    return True


def _stores_tekton(call: Caller, namespace: str) -> bool:
    """Early kfp-tekton's healthz is like 1.8's, so its stored pipelines have to tell."""
    with suppress(CallFailed):
        for scope in dict.fromkeys((namespace, "")):
            for pipeline in KfpV1(call, scope).list_pipelines(page_size=1).items:
                path = f"/apis/v1beta1/pipelines/{escaped(pipeline.id)}/templates"
                return call(Request("get_template", "GET", path, lambda body: b"tekton.dev/" in body))
    return False
