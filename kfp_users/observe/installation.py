"""Records the installation when the load begins, and its faults and quotas until the test ends."""

from contextlib import suppress
from datetime import UTC, datetime

import gevent
from gevent.event import Event
from msgspec.structs import replace

from kfp_users.installation.health import FaultHistory
from kfp_users.installation.reader import Reader, not_read
from kfp_users.installation.snapshot import describe
from kfp_users.kube.client import KubeError
from kfp_users.kube.cluster import NAME_THE_CLUSTER, KfpServer
from kfp_users.observe.base import Context, Observer
from kfp_users.results.installation import Installation, MissingAccess, Quota, parse_quantity
from kfp_users.results.model import Result

REFRESH_S = 10.0
# How long a test waits for the first reading, and for the last.
_WAIT_S = 3.0


class InstallationObserver(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._reader: Reader | None = None
        self._namespace = ""
        self._at_start: Installation | None = None
        self._history = FaultHistory()
        self._quotas: dict[tuple[str, str], Quota] = {}
        self._quotas_unread: list[str] = []
        # Kept back until the cluster is known to be the server's.
        self._shares: list[tuple[float, Quota, float]] = []
        self._tried = Event()
        # Why the latest reading failed.
        self._problem: str | None = "it did not answer before the test ended"
        self._failures = 0

    def start(self) -> None:
        if not self.context.cluster.absent:
            self.context.greenlets.spawn(self._keep_reading)
            self._tried.wait(_WAIT_S)
        self._update_missing_access()

    def stop(self) -> None:
        if self._problem is None:
            with gevent.Timeout(_WAIT_S, False), suppress(KubeError):
                self._read()
        self._record_shares()

    def add_to(self, result: Result) -> None:
        self._update_missing_access()
        installation = Installation()
        if self._at_start and self.context.observations.cluster_verified:
            is_known = self._quotas or self._at_start.quotas is not None
            quotas = list(self._quotas.values()) if is_known else None
            installation = replace(self._at_start, quotas=quotas, quotas_unread=self._quotas_unread)
            result.faults = [replace(fault) for fault in self._history.faults]
            if self._failures:
                result.notes.append(f"The installation's health has gaps: {self._failures} of its readings failed.")
        elif self._reader and self._at_start:
            result.notes.append(f"The installation was not recorded. {self._reader.unconfirmed().why}")
        result.installation = replace(installation, kfp_version=result.server.version)

    def _keep_reading(self) -> None:
        while True:
            try:
                self._read()
                self._problem = None
            except Exception as error:
                self._problem = (
                    str(error) if isinstance(error, KubeError) else f"kfp-load failed ({type(error).__name__})"
                )
                self._failures += 1
            self._update_missing_access()
            self._tried.set()
            gevent.sleep(REFRESH_S)

    def _read(self) -> None:
        context, observations = self.context, self.context.observations
        if self._reader is None:
            server = context.cluster.server or KfpServer(host="", scrape=context.scrape)
            self._reader = Reader(context.cluster.connect(), server)
        snapshot = self._reader.read(sorted({*observations.run_namespaces, *context.namespaces}))
        at = round(max(context.now(), 0.0), 3)
        observations.cluster_verified |= self._reader.location.proof is not None
        context.snapshot = snapshot
        observations.installation = installation = describe(snapshot)
        if self._at_start is None or snapshot.namespace != self._namespace:
            # Anything read before was of another KFP, or of none.
            self._at_start, self._namespace = installation, snapshot.namespace
            self._history, self._quotas, self._shares = FaultHistory(), {}, []
        self._history.add(snapshot, at, datetime.now(UTC))
        observations.faults = self._history.faults if observations.cluster_verified else []
        self._quotas_unread = installation.quotas_unread
        for quota in installation.quotas or ():
            key = (quota.namespace, quota.name)
            self._quotas[key] = _with_highest_use(self._quotas.get(key, quota), quota)
            if (share := quota.used_share()) is not None:
                self._shares.append((at, quota, share))
        self._record_shares()

    def _record_shares(self) -> None:
        if self.context.observations.cluster_verified:
            for at, quota, share in self._shares:
                name = f"quota/{quota.namespace}.{quota.name}/used_share"
                label = f"Use of quota {quota.namespace}/{quota.name}"
                self.context.record({name: share}, {name: (label, "share")}, at)
            self._shares.clear()

    def _update_missing_access(self) -> None:
        cluster, observations = self.context.cluster, self.context.observations
        found: list[MissingAccess] = []
        if cluster.absent:
            # No access would show anything of the simulator.
            if cluster.fix:
                found.append(not_read(cluster.why_absent, cluster.fix))
        elif self._reader is None or self._at_start is None:
            missing = not_read(self._problem or "", NAME_THE_CLUSTER)
            found.append(replace(missing, evidence="installation") if observations.cluster_verified else missing)
        else:
            found += self._reader.gaps(confirmed=observations.cluster_verified)
        for evidence in ("cluster", "installation"):
            observations.missing_access.pop(evidence, None)
        observations.missing_access.update({each.evidence: each for each in found})


def _with_highest_use(first: Quota, latest: Quota) -> Quota:
    used = dict(first.used)
    for resource, amount in latest.used.items():
        used[resource] = max(used.get(resource, amount), amount, key=lambda each: parse_quantity(each) or 0.0)
    return replace(first, hard=latest.hard | first.hard, used=used, used_by_others=latest.used_by_others)
