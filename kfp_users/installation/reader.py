"""Takes readings of the installation, each with a small number of requests that doesn't grow with the load."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from kfp_users import text
from kfp_users.installation.discovery import Instance, Location, likely_namespaces, locate
from kfp_users.installation.objects import EndpointSlice, NodeObject, Pod, QuotaObject, Service, WorkloadObject
from kfp_users.installation.operators import OPERATORS
from kfp_users.installation.others import OtherPods
from kfp_users.installation.snapshot import Component, Snapshot, components_of, find_backends, in_order, pods_of
from kfp_users.installation.source import EVERYWHERE, NOT_OF_RUNS, Resources, resources_in
from kfp_users.kube.client import Kube
from kfp_users.kube.cluster import NAME_THE_CLUSTER, KfpServer
from kfp_users.results.installation import MissingAccess

DNS_NAMESPACE = "kube-system"
# CoreDNS has kept the label of what it replaced.
_DNS_LABEL = "k8s-app=kube-dns"
_MAX_NODES = 200
# A node is about 10 kB, so a longer list than this is read only at every sixth reading.
_FEW_NODES = 30
_QUOTA_REQUESTS = 5
_MAX_SEARCHES = 3


def not_read(why: str, fix: str) -> MissingAccess:
    return MissingAccess(evidence="cluster", why=f"Kubernetes was not read: {why.rstrip('.')}.", fix=fix)


class Reader:
    def __init__(self, kube: Kube, server: KfpServer) -> None:
        self.location = Location()
        self._source, self._server = Resources(kube), server
        self._others = OtherPods(self._source)
        self._searches: list[Sequence[str]] = []
        self._version: str | None = None
        self._has_dns: bool | None = None
        self._readings = 0
        self._quota_namespaces: Sequence[str] = ()
        self._quotas: dict[str, list[QuotaObject]] = {}
        self._nodes: tuple[list[NodeObject] | None, int | None] = None, None

    def read(self, run_namespaces: Sequence[str], *, anew: bool = False) -> Snapshot:
        """ConfigMaps and owners are read only once, unless `anew`. Raises KubeError."""
        if anew:
            self._source.forget_settings()
        if not self._searches:
            self._version = self._source.version()
        # Where the runs execute may tell which KFP is the server's.
        is_news = run_namespaces not in self._searches and len(self._searches) < _MAX_SEARCHES
        if self.location.proof is None and is_news:
            self.location = locate(self._source, self._server, run_namespaces)
            self._searches.append(run_namespaces)
        namespace = self.location.namespace
        snapshot = Snapshot(namespace=namespace, context=self._source.kube.context, kubernetes_version=self._version)
        snapshot.inside = self.location.inside
        if namespace:
            self._read_components(snapshot)
        snapshot.quotas, snapshot.quotas_unread = self._read_quotas(run_namespaces or list(filter(None, [namespace])))
        snapshot.nodes, snapshot.node_count = self._read_nodes()
        owned = [each.workload.metadata for each in snapshot.components or () if each.role != "other"]
        owned += [each.metadata for each in snapshot.quotas or ()]
        owners = dict.fromkeys((each.namespace, each.owner) for each in owned if each.owner)
        snapshot.owners = list(filter(None, (self._source.owner(*each) for each in owners)))
        if namespace:
            with_quota = dict.fromkeys(each.metadata.namespace for each in snapshot.quotas or ())
            has_all_nodes = bool(snapshot.nodes) and snapshot.node_count == len(snapshot.nodes or ())
            snapshot.others_by_namespace = self._others.read(with_quota, nodes=has_all_nodes)
            snapshot.others_by_node = self._others.by_node
        self._readings += 1
        return snapshot

    def gaps(self, *, confirmed: bool) -> list[MissingAccess]:
        """What the readings lack. `confirmed` says whether the cluster is known to be the server's."""
        location, missing = self.location, self._missing_access()
        if confirmed:
            return [missing] if missing else []
        # More rights may confirm the cluster, unless it plainly has no KFP.
        may_help = (
            missing and missing.fix != NAME_THE_CLUSTER and (location.candidates or not location.searched_everywhere)
        )
        return [self.unconfirmed(), *([missing] if missing and may_help else [])]

    def _missing_access(self) -> MissingAccess | None:
        location, source = self.location, self._source
        if len(location.candidates) > 1 and not location.namespace:
            why = f"{self._place} has a KFP in each of {self._candidates}, and nothing tells which is the server."
            fix = (
                "Make its namespace that of the context, and point -H at the API server itself, port 8888 of its "
                "Service, as with a port-forward."
            )
            return MissingAccess(evidence="installation", why=text.one_line(why, 500), fix=fix)
        namespace = location.namespace or likely_namespaces(source, self._server.host, ())[0]
        needed = [] if location.searched_everywhere and not location.namespace else resources_in(namespace)
        if location.argo:
            needed += [(location.argo.metadata.namespace, each) for each in ("deployments.apps", "pods", "configmaps")]
        elif not source.refused("deployments.apps", namespace):
            # KFP or Argo is in a namespace that only a list of the whole cluster finds.
            needed.append((EVERYWHERE, "deployments.apps"))
        needed += [(EVERYWHERE, "nodes"), *((name, "resourcequotas") for name in self._quota_namespaces)]
        needed += [
            (namespace, each.resource) for each in OPERATORS.values() if source.refused(each.resource, namespace)
        ]
        missing = source.missing_access(needed)
        if missing is None and not location.namespace:
            return MissingAccess(evidence="installation", why=self.unconfirmed().why, fix=NAME_THE_CLUSTER)
        return missing

    def unconfirmed(self) -> MissingAccess:
        """Why the cluster is not known to be the server's."""
        if self.location.candidates:
            why = f"{self._place} has a KFP in {self._candidates}, but nothing shows that it is the server."
            fix = f"{NAME_THE_CLUSTER} If this is it, point -H at port 8888 of the Service ml-pipeline to confirm that."
        elif self._source.refused("deployments.apps", EVERYWHERE):
            why, fix = f"{self._place} has no KFP in the namespaces that the account may read.", NAME_THE_CLUSTER
        else:
            why, fix = f"{self._place} has no Deployment of KFP's API server.", NAME_THE_CLUSTER
        return MissingAccess(evidence="cluster", why=text.one_line(why, 500), fix=fix)

    @property
    def _place(self) -> str:
        context = self._source.kube.context
        return f"The cluster of context {context}" if context else "This pod's cluster"

    @property
    def _candidates(self) -> str:
        names = self.location.candidates
        return f"namespace{'s' * (len(names) > 1)} {', '.join(names[:5])}{' and others' * (len(names) > 5)}"

    def _read_components(self, snapshot: Snapshot) -> None:
        source, namespace = self._source, snapshot.namespace
        workloads = source.items("deployments.apps", namespace, WorkloadObject)
        if workloads is None:
            return
        stateful = source.items("statefulsets.apps", namespace, WorkloadObject) or []
        workloads += [replace(each, kind="StatefulSet") for each in stateful]
        pods = source.items("pods", namespace, Pod, labelSelector=NOT_OF_RUNS)
        services = source.items("services", namespace, Service)
        # Another KFP's are left out, but for an Argo that serves both.
        own, argo = Instance(namespace, self.location.owner), self.location.argo
        workloads = [
            each for each in workloads if own.has(each.metadata) or (argo and argo.metadata.name == each.metadata.name)
        ]
        services = services and [
            each for each in services if own.has(each.metadata) or any(map(each.selects, workloads))
        ]
        config_maps = partial(source.config_map, namespace)
        snapshot.services = services or []
        backends = {} if services is None else find_backends(workloads, services, config_maps)
        snapshot.backends = {role: service for role, service in backends.items() if service}
        if snapshot.backends:
            snapshot.endpoint_slices = source.items("endpointslices.discovery.k8s.io", namespace, EndpointSlice)
        snapshot.components = in_order(components_of(workloads, pods, backends, config_maps) + self._argo_elsewhere())
        snapshot.components += self._dns()
        present = {each.role for each in snapshot.components}
        snapshot.metadata_store = None if services is None else "metadata-store" in {*present, *backends}
        snapshot.not_installed = [role for role in self.location.not_installed if role not in present]

    def _argo_elsewhere(self) -> list[Component]:
        argo, source = self.location.argo, self._source
        if argo is None or (namespace := argo.metadata.namespace) == self.location.namespace:
            return []
        by_name = f"metadata.name={argo.metadata.name}"
        workloads = source.items("deployments.apps", namespace, WorkloadObject, fieldSelector=by_name) or []
        labels = ",".join(f"{key}={value}" for key, value in argo.spec.selector.match_labels.items())
        pods = source.items("pods", namespace, Pod, labelSelector=labels or NOT_OF_RUNS)
        return components_of(workloads, pods, {}, partial(source.config_map, namespace))

    def _dns(self) -> list[Component]:
        """Where it isn't found at first, it is not looked for again."""
        if self._has_dns is False:
            return []
        workloads = self._source.items("deployments.apps", DNS_NAMESPACE, WorkloadObject, labelSelector=_DNS_LABEL)
        self._has_dns = self._has_dns or bool(workloads)
        if not workloads:
            return []
        pods = self._source.items("pods", DNS_NAMESPACE, Pod, labelSelector=_DNS_LABEL)
        workload = max(workloads, key=lambda each: each.spec.replicas)
        return [Component(role="dns", workload=workload, settings={}, pods=pods and pods_of(workload, pods))]

    def _read_quotas(self, namespaces: Sequence[str]) -> tuple[list[QuotaObject] | None, list[str]]:
        """Also gives the namespaces that are missing."""
        self._quota_namespaces = namespaces
        if len(namespaces) > _QUOTA_REQUESTS:
            page = self._source.page("resourcequotas", EVERYWHERE, QuotaObject)
            if page and not page.metadata.next_page:
                return [each for each in page.items or () if each.metadata.namespace in namespaces], []
        # Many namespaces take turns.
        for turn in range(min(len(namespaces), _QUOTA_REQUESTS)):
            name = namespaces[(self._readings * _QUOTA_REQUESTS + turn) % len(namespaces)]
            if (quotas := self._source.items("resourcequotas", name, QuotaObject)) is not None:
                self._quotas[name] = quotas
        known = [self._quotas[name] for name in namespaces if name in self._quotas]
        unread = [name for name in namespaces if name not in self._quotas]
        return [quota for quotas in known for quota in quotas] if known else None, unread

    def _read_nodes(self) -> tuple[list[NodeObject] | None, int | None]:
        is_due = len(self._nodes[0] or ()) <= _FEW_NODES or self._readings % 6 == 0
        if is_due and (page := self._source.page("nodes", EVERYWHERE, NodeObject, limit=_MAX_NODES)):
            nodes, rest = page.items or [], page.metadata.remaining_item_count if page.metadata.next_page else 0
            self._nodes = nodes, None if rest is None else len(nodes) + rest
        return self._nodes
