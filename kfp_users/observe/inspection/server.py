"""One look at a server and its cluster, without any load."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from statistics import median

import gevent
from msgspec.structs import replace

from kfp_users import text
from kfp_users.api.host import parse_host
from kfp_users.api.session import Session
from kfp_users.api.transport import Target, Transport
from kfp_users.database.connection import address_from
from kfp_users.errors import ServerError
from kfp_users.installation.discovery import server_of
from kfp_users.installation.health import current_faults, recent_restarts
from kfp_users.installation.reader import Reader, not_read
from kfp_users.installation.snapshot import Snapshot, describe
from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.cluster import NAME_THE_CLUSTER, Cluster, KfpServer
from kfp_users.observe.base import at_once
from kfp_users.observe.components.present import PAUSE_S, Present
from kfp_users.observe.inspection.lists import inspect_database
from kfp_users.observe.runs.survey import survey
from kfp_users.observe.signs.collector import Collector
from kfp_users.observe.signs.control_plane import LATENCY
from kfp_users.observe.threaded import ThreadedCluster
from kfp_users.redaction import without_secrets
from kfp_users.results.installation import SLOW_LIST_SECONDS, Inspection, Installation, MissingAccess

# For KFP's API to show that it works, and for each list.
_TIMEOUT = 10.0
# After this long, the cluster is read while KFP's API is still awaited.
_HEAD_START = 1.0
_LISTS_START = 0.2
# For /metrics of a server whose API has failed, and for a second look at the logs.
_SHORT_TIMEOUT = 2.0
_SIGNS_TIMEOUT = 8.0
_RECENT = timedelta(minutes=5)


def inspect_server(
    target: Target, namespaces: Sequence[str], kubeconfig: str | None, context: str | None, *, no_cluster: bool
) -> Inspection:
    inspection, database = Inspection(url=target.url, installation=Installation()), address_from()
    with ExitStack() as stack:
        spare = stack.enter_context(closing(Transport(target, _SHORT_TIMEOUT)))
        opening = gevent.spawn(_open, inspection, target, namespaces, stack)
        stack.callback(opening.kill)
        opening.join(_HEAD_START)

        def has_run(run_id: str) -> bool:
            ask = server_of(session).has_run if (session := opening.get()) else None
            return bool(ask and ask(run_id))

        def scrape() -> bytes:
            # An API server that has lost its database still serves its metrics.
            return opening.value.scrape() if opening.value else spare.scrape(_SHORT_TIMEOUT, reconnect=False)

        def redact(said: str) -> str:
            return without_secrets((opening.value.transport if opening.value else spare).credentials.redact(said))

        def time_lists() -> None:
            if (session := opening.get()) and not session.server.simulated:
                inspect_database(inspection, session.kfp("observing", session.server.namespaces[0], 1), database)

        simulated = bool(opening.value and opening.value.server.simulated)
        cluster = ThreadedCluster(kubeconfig, context, simulated=simulated, disabled=no_cluster)
        server = KfpServer(host=parse_host(target.url).name, scrape=scrape, has_run=has_run)
        snapshot = _read_cluster(inspection, cluster, server, inspection.namespaces or namespaces)
        if snapshot and inspection.confirmed_by:
            _read_signs(
                inspection, cluster.connect(), snapshot, inspection.namespaces or namespaces, redact, time_lists
            )
        else:
            time_lists()
    return inspection


def inspect_limits(session: Session, kubeconfig: str | None, context: str | None, *, no_cluster: bool) -> Inspection:
    """Only what Kubernetes shows."""
    inspection = Inspection(url=session.server.target.url, installation=Installation())
    _describe_server(inspection, session)
    cluster = Cluster(kubeconfig, context, simulated=session.server.simulated, disabled=no_cluster)
    _read_cluster(inspection, cluster, server_of(session), inspection.namespaces, _TIMEOUT)
    return inspection


def _open(inspection: Inspection, target: Target, namespaces: Sequence[str], stack: ExitStack) -> Session | None:
    late = f"{target.url} did not list its experiments within {text.duration(_TIMEOUT)}."
    try:
        with gevent.Timeout(_TIMEOUT, ServerError(f"{late} Look at the API server's pod and its database.")):
            # Sooner, so that a server that doesn't answer at all is told from one that can't list.
            session = Session.open(target, namespaces, _TIMEOUT - _SHORT_TIMEOUT, Counter())
    except ServerError as error:
        inspection.api_error = str(error)
        return None
    stack.callback(session.transport.close)
    _describe_server(inspection, session)
    return session


def _describe_server(inspection: Inspection, session: Session) -> None:
    inspection.multi_user = session.server.multi_user
    inspection.installation.kfp_version = session.server.version
    inspection.namespaces = list(filter(None, session.server.namespaces))


def _read_cluster(
    inspection: Inspection, cluster: Cluster, server: KfpServer, namespaces: Sequence[str], wait: float | None = None
) -> Snapshot | None:
    cluster.check(timeout=wait)
    if cluster.absent:
        inspection.missing_access = [not_read(cluster.why_absent, cluster.fix)] if cluster.fix else []
        return None
    reader = Reader(cluster.connect(), server)
    try:
        snapshot = reader.read(namespaces)
    except KubeError as error:
        inspection.missing_access = [not_read(str(error), NAME_THE_CLUSTER)]
        return None
    inspection.confirmed_by = reader.location.proof
    inspection.missing_access = reader.gaps(confirmed=inspection.confirmed_by is not None)
    # The nodes of a cluster without any KFP would only mislead.
    if reader.location.candidates:
        now = datetime.now(UTC)
        inspection.installation = replace(describe(snapshot), kfp_version=inspection.installation.kfp_version)
        inspection.faults = current_faults(snapshot, now) + recent_restarts(snapshot, now, _RECENT)
    return snapshot


def _read_signs(
    inspection: Inspection,
    kube: Kube,
    snapshot: Snapshot,
    namespaces: Sequence[str],
    redact: Callable[[str], str],
    time_lists: Callable[[], None],
) -> None:
    collector = Collector(kube, snapshot, redact, time.time() - _RECENT.total_seconds())
    collector.run_namespaces = namespaces
    present, plane, latencies = Present(kube, inspection.installation), collector.control_plane, []

    def probe() -> None:
        for _ in range(3):
            latencies.append(plane.latency(snapshot.namespace))

    def count_twice() -> None:
        for pause in (0, PAUSE_S):
            gevent.sleep(pause)
            collector.read_counters()

    def measure() -> None:
        present.read()
        present.await_throttling()

    def read_runs() -> None:
        inspection.runs_seen, inspection.run_problems = survey(kube, namespaces, inspection.installation, redact)

    def read_cluster() -> None:
        # What is timed goes first, so that reading the rest doesn't slow it.
        at_once([probe], _SIGNS_TIMEOUT / 2)
        gevent.sleep(_LISTS_START)
        at_once([read_runs, measure, count_twice, plane.check, *collector.readings()], _SIGNS_TIMEOUT)

    def count_and_time_lists() -> None:
        at_once([collector.read_handling], _SHORT_TIMEOUT)
        time_lists()
        if any(each.seconds >= SLOW_LIST_SECONDS for each in inspection.lists):
            at_once([collector.read_handling], _SHORT_TIMEOUT)

    at_once([count_and_time_lists, read_cluster], None)
    if inspection.api_error or any(each.error for each in inspection.lists):
        # Without load, our own call may be the first that the server has logged as failed.
        at_once([collector.read_logs], _SHORT_TIMEOUT)
    inspection.signs = collector.signs(time.time(), plane.in_all)
    inspection.figures = present.figures | plane.figures()
    if timed := [seconds for seconds in latencies if seconds is not None]:
        inspection.figures[LATENCY] = median(timed)
    if inspection.runs_seen is None:
        why, fix = "The runs' Workflows were not read.", "Check that kubectl can list Workflows in the runs' namespace."
        inspection.missing_access.append(MissingAccess(evidence="workflows", why=why, fix=fix))
    inspection.missing_access += [*present.missing(), *collector.access.missing()]
