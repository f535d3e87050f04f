"""The cluster that a test may read."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import gevent
from msgspec import Struct

from kfp_users import text
from kfp_users.kube.client import Kube, KubeError

NAME_THE_CLUSTER = "Name the server's cluster with --kubeconfig and --context."
NAMESPACES_VARIABLE = "KFP_COMPONENT_NAMESPACES"
# For an exec plugin and one request together.
_CHECK_TIMEOUT = 5.0
_OWN_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")


class KfpServer(Struct, frozen=True, kw_only=True):
    """The means to tell whether a cluster is that of the server under test. The functions may raise CallFailed."""

    # The host name or address in -H.
    host: str
    # Reads its /metrics.
    scrape: Callable[[], bytes]
    has_run: Callable[[str], bool] | None = None


class Cluster:
    def __init__(
        self,
        kubeconfig: str | None,
        context: str | None,
        *,
        simulated: bool,
        disabled: bool = False,
        server: KfpServer | None = None,
    ) -> None:
        self.server = server
        # A clause that says why nothing may read the cluster, and a sentence that says what to do about it.
        self.why_absent = self.fix = ""
        # Whether there was a cluster to read, and it failed.
        self.failed = False
        self._kubeconfig, self._context = kubeconfig, context
        self._kube: Kube | None = None
        if simulated and not kubeconfig:
            self.why_absent = "the simulator has no cluster"
        elif disabled:
            self.why_absent, self.fix = "--no-cluster was given", "Leave out --no-cluster."

    @property
    def absent(self) -> bool:
        return bool(self.why_absent)

    @property
    def description(self) -> str | None:
        """For a test's opening lines. None if there is nothing that a user would want to know."""
        if self.failed:
            return f"Kubernetes is not read: {self.why_absent}."
        if self.absent or self._kube is None:
            return None
        account = f"context {self._kube.context}" if self._kube.context else "this pod's service account"
        return f"Reading Kubernetes with {account} (--no-cluster turns that off)."

    def connect(self) -> Kube:
        """Raises KubeError. The first call takes a second, to import the client library."""
        self._kube = self._kube or Kube(self._kubeconfig, self._context)
        return self._kube

    def check(self, timeout: float | None = _CHECK_TIMEOUT) -> None:
        """Makes the cluster absent unless it answers in time, so that no observer waits for it in turn."""
        if self.absent:
            return
        if not (self._kubeconfig or self._context or _has_usual_credentials()):
            self.why_absent, self.fix = "there is no kubeconfig", NAME_THE_CLUSTER
            return
        # Before the time starts.
        import_module("kfp_users.kube.kubeconfig")
        attempt = gevent.spawn(self._problem)
        try:
            attempt.join(timeout)
            problem = attempt.get() if attempt.ready() else self._too_slow(timeout)
        finally:
            attempt.kill(block=False)
        if problem:
            self.why_absent = problem.removesuffix(". Name a cluster with --kubeconfig and --context").rstrip(".")
            self.failed, self.fix = True, f"Check that kubectl works. {NAME_THE_CLUSTER}"

    def insist(self) -> None:
        """In place of `check`, for a test that needs the cluster. It waits for a login, and its steps report errors."""
        if not self.absent:
            with suppress(KubeError):
                self.connect()

    def _problem(self) -> str | None:
        try:
            self.connect().get("/version")
        except KubeError as error:
            # An account may be refused this and still be allowed to read KFP's namespace.
            return None if error.status in (403, 404) else str(error)
        except Exception as error:
            # Not its message, which may quote the kubeconfig.
            return f"the client library failed with {type(error).__name__}"
        return None

    def _too_slow(self, timeout: float | None) -> str:
        what = f"{self._kube.host} did not answer" if self._kube else "the kubeconfig's login did not finish"
        return f"{what} within {text.duration(timeout)}"


def named_namespaces() -> list[str]:
    """Where KFP and Argo are, for an account that may not search the whole cluster."""
    return os.environ.get(NAMESPACES_VARIABLE, "").replace(",", " ").split()


def _has_usual_credentials() -> bool:
    """Without importing the client library."""
    named = os.environ.get("KUBECONFIG")
    paths = (named or "~/.kube/config").split(os.pathsep)
    if any(path != os.devnull and os.path.exists(os.path.expanduser(path)) for path in paths):
        return True
    return not named and "KUBERNETES_SERVICE_HOST" in os.environ and _OWN_TOKEN.exists()
