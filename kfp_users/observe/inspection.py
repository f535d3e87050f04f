"""One look at a server and its cluster, without any load."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from kfp_users.api.host import parse_host
from kfp_users.api.session import Session
from kfp_users.api.transport import Target, Transport
from kfp_users.database.connection import address_from
from kfp_users.errors import ServerError
from kfp_users.installation.discovery import server_of
from kfp_users.installation.health import current_faults, recent_restarts
from kfp_users.installation.reader import Reader, not_read
from kfp_users.installation.snapshot import describe
from kfp_users.kube.client import KubeError
from kfp_users.kube.cluster import NAME_THE_CLUSTER, Cluster, KfpServer
from kfp_users.observe.database.inspection import inspect_database
from kfp_users.results.installation import Inspection, Installation

_TIMEOUT = 10.0
_LIST_TIMEOUT = 60.0
# For /metrics of a server whose API has just failed.
_SHORT_TIMEOUT = 3.0
_RECENT = timedelta(hours=1)


def inspect_server(
    target: Target, namespaces: Sequence[str], kubeconfig: str | None, context: str | None, *, no_cluster: bool
) -> Inspection:
    inspection = Inspection(url=target.url, installation=Installation())
    database, kfp = address_from(), None
    try:
        session = Session.open(target, namespaces, _TIMEOUT, Counter())
    except ServerError as error:
        inspection.api_error = str(error)
        transport, simulated = Transport(target, _SHORT_TIMEOUT), False
        # An API server that has lost its database still serves its metrics.
        server = KfpServer(
            host=parse_host(target.url).name,
            scrape=lambda: transport.fetch("GET", "/metrics", b"", "", _SHORT_TIMEOUT).body,
        )
    else:
        transport, simulated, server = session.transport, session.server.simulated, server_of(session)
        kfp = None if simulated else session.kfp("observing", session.server.namespaces[0], attempts=1)
        inspection.multi_user = session.server.multi_user
        inspection.installation.kfp_version = session.server.version
        inspection.namespaces = list(filter(None, session.server.namespaces))
        namespaces = inspection.namespaces or namespaces
    with closing(transport):
        cluster = Cluster(kubeconfig, context, simulated=simulated, disabled=no_cluster)
        _read_cluster(inspection, cluster, server, namespaces)
        if kfp:
            transport.timeout = _LIST_TIMEOUT
            inspect_database(inspection, kfp, database)
    return inspection


def inspect_limits(session: Session, kubeconfig: str | None, context: str | None, *, no_cluster: bool) -> Inspection:
    """Only what Kubernetes shows."""
    server = session.server
    inspection = Inspection(
        url=server.target.url,
        multi_user=server.multi_user,
        namespaces=list(filter(None, server.namespaces)),
        installation=Installation(kfp_version=server.version),
    )
    cluster = Cluster(kubeconfig, context, simulated=server.simulated, disabled=no_cluster)
    _read_cluster(inspection, cluster, server_of(session), inspection.namespaces, _TIMEOUT)
    return inspection


def _read_cluster(
    inspection: Inspection, cluster: Cluster, server: KfpServer, namespaces: Sequence[str], wait: float | None = None
) -> None:
    cluster.check(timeout=wait)
    if cluster.absent:
        inspection.missing_access = [not_read(cluster.why_absent, cluster.fix)] if cluster.fix else []
        return
    reader = Reader(cluster.connect(), server)
    try:
        snapshot = reader.read(namespaces)
    except KubeError as error:
        inspection.missing_access = [not_read(str(error), NAME_THE_CLUSTER)]
        return
    inspection.confirmed_by = reader.location.proof
    inspection.missing_access = reader.gaps(confirmed=inspection.confirmed_by is not None)
    # The nodes of a cluster without any KFP would only mislead.
    if reader.location.candidates:
        now = datetime.now(UTC)
        inspection.installation = replace(describe(snapshot), kfp_version=inspection.installation.kfp_version)
        inspection.faults = current_faults(snapshot, now) + recent_restarts(snapshot, now, _RECENT)
