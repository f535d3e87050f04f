"""All the signs of one test, or of one inspection."""

import time
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from kfp_users.installation.snapshot import Component, Snapshot
from kfp_users.kube.client import Kube
from kfp_users.observe.components.observer import MAX_NODES
from kfp_users.observe.signs.access import Access
from kfp_users.observe.signs.control_plane import ControlPlane, Counts
from kfp_users.observe.signs.edits import EARLIER_S, Edits
from kfp_users.observe.signs.events import Events
from kfp_users.observe.signs.handling import Handling
from kfp_users.observe.signs.logs import Logs
from kfp_users.observe.signs.messages import messages
from kfp_users.observe.signs.paths import Paths
from kfp_users.observe.signs.policies import Policies
from kfp_users.observe.signs.selectors import Namespaces
from kfp_users.observe.signs.volumes import Volumes
from kfp_users.observe.signs.webhooks import Webhooks
from kfp_users.results.signs import Signs


class Collector:
    """Its methods may run at the same time, each once. What is said after `began`, a Unix time, is counted."""

    def __init__(
        self,
        kube: Kube,
        snapshot: Snapshot,
        redact: Callable[[str], str],
        began: float,
        unix_time: Callable[[], float] = time.time,
    ) -> None:
        # These three are the caller's to renew.
        self.snapshot = snapshot
        self.run_namespaces: Sequence[str] = ()
        self.run_nodes: Collection[str] = ()
        self.access = access = Access(kube)
        self.control_plane = ControlPlane(access)
        self.logs = Logs(access, redact, began, unix_time)
        self.paths = Paths(in_a_pod=not kube.context)
        self._handling = Handling(kube)
        self._events = Events(access, redact, began)
        self._edits = Edits(access, redact, began - EARLIER_S)
        namespaces = Namespaces(access)
        self._webhooks, self._policies = Webhooks(access, namespaces), Policies(access, namespaces)
        self._volumes = Volumes(access)
        self._began, self._unix_time = began, unix_time
        self._read_at = began

    def read_logs(self) -> None:
        self._read_at = self._unix_time()
        self.logs.read(self._components)

    def read_events(self) -> None:
        self._events.read(self._components, self.run_namespaces, {*self._nodes, *self.run_nodes})

    def read_workloads(self) -> None:
        self._edits.follow(self._components, self._unix_time())

    def read_config_maps(self) -> None:
        self._edits.read_config_maps([each for each in self._components if each.role != "dns"], self._unix_time())

    def read_webhooks(self) -> None:
        self._webhooks.read(self._where_runs_are)

    def read_volumes(self) -> None:
        self._volumes.read(self._components, list(dict.fromkeys([*self._nodes, *sorted(self.run_nodes)]))[:MAX_NODES])

    def read_policies(self) -> None:
        self._policies.read(self._components, self._where_runs_are)

    def read_paths(self) -> None:
        self.paths.read(self.snapshot)

    def readings(self) -> list[Callable[[], None]]:
        """The readings that a last look makes, beside that of the counters."""
        reads = [self.read_logs, self.read_events, self.read_workloads, self.read_config_maps, self.read_webhooks]
        return [*reads, self.read_volumes, self.read_paths, self.read_policies]

    def read_counters(self) -> None:
        self.control_plane.count(self._unix_time())

    def read_handling(self) -> None:
        for server in [each for each in self._components if each.role == "api-server"][:1]:
            self._handling.count(server)

    def signs(self, zero: float, counts: Counts | None) -> Signs:
        """`zero` is the Unix time of 0 on the test's clock."""
        tallies = [*self.logs.tallies.values(), *self._events.tallies.values()]
        edits, checks = sorted(self._edits.found, key=lambda each: each.at), self.control_plane.failed_checks
        return Signs(
            logs_read=sorted(self.logs.roles),
            messages=messages(tallies, max(self._read_at - self._began, 1.0), zero),
            edits=[replace(each, at=round(each.at - zero, 3)) for each in edits],
            webhooks=self._webhooks.counted(counts),
            volumes=self._volumes.found,
            paths=self.paths.found,
            blocks=self._policies.found,
            handled=self._handling.between,
            failed_checks=None if checks is None else dict(checks),
        )

    @property
    def _components(self) -> list[Component]:
        return [each for each in self.snapshot.components or () if each.role not in ("other", "ui")]

    @property
    def _where_runs_are(self) -> Sequence[str]:
        return self.run_namespaces or [self.snapshot.namespace]

    @property
    def _nodes(self) -> list[str]:
        return [pod.spec.node_name for each in self._components for pod in each.pods or () if pod.spec.node_name]
