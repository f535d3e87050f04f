"""The NetworkPolicies that keep the runs' pods from a component. What can't be decided counts as allowed."""

from collections.abc import Iterator, Mapping, Sequence
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from msgspec import Struct, field

from kfp_users.installation.objects import Metadata, Page
from kfp_users.installation.roles import main_container
from kfp_users.installation.snapshot import Component
from kfp_users.installation.table import OF_ROLE, PARTS, RUN_POD_CALLS
from kfp_users.kube.pods import RUN_LABEL
from kfp_users.observe.signs.access import Access, Right
from kfp_users.observe.signs.selectors import Namespaces, Selector
from kfp_users.results.signs import Block

_MOST_NAMESPACES = 5
_DNS_PORT = 53


class _Addresses(Struct):
    cidr: str


class _Peer(Struct, rename="camel"):
    pod_selector: Selector = field(default_factory=Selector)
    namespace_selector: Selector | None = None
    ip_block: _Addresses | None = None


class _Port(Struct, rename="camel"):
    port: int | str | None = None
    end_port: int | None = None

    def has(self, port: int) -> bool:
        return not isinstance(self.port, int) or self.port <= port <= (self.end_port or self.port)


class _Rule(Struct):
    ports: list[_Port] = []
    sources: list[_Peer] = field(default_factory=list, name="from")
    to: list[_Peer] = []


class _Spec(Struct, rename="camel"):
    pod_selector: Selector = field(default_factory=Selector)
    policy_types: list[str] = []
    ingress: list[_Rule] = []
    egress: list[_Rule] = []


class _Policy(Struct):
    metadata: Metadata
    spec: _Spec


class _Status(Struct):
    ip: str = field(default="", name="podIP")


class _Pod(Struct):
    metadata: Metadata
    status: _Status = field(default_factory=_Status)


class _End(NamedTuple):
    """Of a connection."""

    namespace: str
    labels: Mapping[str, str]
    ip: str = ""


class Policies:
    def __init__(self, access: Access, namespaces: Namespaces) -> None:
        self.found: list[Block] = []
        self._access, self._namespaces = access, namespaces

    def read(self, components: Sequence[Component], run_namespaces: Sequence[str]) -> None:
        callees = [each for each in components if OF_ROLE.get(each.role) in RUN_POD_CALLS and each.role != "dns"]
        run_namespaces = run_namespaces[:_MOST_NAMESPACES]
        policies = [
            policy
            for name in dict.fromkeys([*run_namespaces, *(each.workload.metadata.namespace for each in callees)])
            for policy in self._policies_in(name)
        ]
        for name in run_namespaces if policies else ():
            page = self._access.get(
                Right("policies", "list", "pods", name), "", Page[_Pod], labelSelector=RUN_LABEL, limit=1
            )
            for pod in (page and page.items) or ():
                self.found += self._blocks(policies, _End(name, pod.metadata.labels, pod.status.ip), callees)

    def against(
        self, namespace: str, labels: Mapping[str, str], server: Component, port: int
    ) -> tuple[list[str], list[str]]:
        """The policies that keep a pod from a component, and the labels of which any one would let it in."""
        callee = _End(server.workload.metadata.namespace, server.workload.spec.template.metadata.labels)
        policies = self._policies_in(callee.namespace)

        def isolating(more: Mapping[str, str]) -> list[str]:
            return self._isolating(policies, "Ingress", callee, _End(namespace, {**labels, **more}), [port])

        if not (names := isolating({})):
            return [], []
        peers = (peer for each in policies for rule in each.spec.ingress for peer in rule.sources)
        named = dict.fromkeys(label for peer in peers for label in peer.pod_selector.match_labels.items())
        return names, [f"{key}={value}" for key, value in named if not isolating({key: value})]

    def _policies_in(self, namespace: str) -> list[_Policy]:
        return (
            self._access.items(Right("policies", "list", "networkpolicies.networking.k8s.io", namespace), _Policy) or []
        )

    def _blocks(self, policies: Sequence[_Policy], run: _End, callees: Sequence[Component]) -> Iterator[Block]:
        # Any address may be the resolver's.
        if names := self._isolating(policies, "Egress", run, None, [_DNS_PORT]):
            yield Block(role="dns", namespace=run.namespace, policies=names)
        for each in callees:
            callee = _End(each.workload.metadata.namespace, each.workload.spec.template.metadata.labels)
            declared = [port.container_port for port in main_container(each.workload).ports]
            ports = [port for port in declared if port == PARTS[OF_ROLE[each.role]].port] or declared
            for direction, own, other in (("Egress", run, callee), ("Ingress", callee, run)):
                if names := self._isolating(policies, direction, own, other, ports):
                    yield Block(role=each.role, namespace=own.namespace, policies=names)

    def _isolating(
        self, policies: Sequence[_Policy], direction: str, own: _End, other: _End | None, ports: Sequence[int]
    ) -> list[str]:
        """The policies for this end, unless one of them admits the other."""
        beside = (each for each in policies if each.metadata.namespace == own.namespace)
        found = [
            each
            for each in beside
            if direction in each.spec.policy_types and each.spec.pod_selector.selects(own.labels)
        ]
        for rule in (
            rule for each in found for rule in (each.spec.egress if direction == "Egress" else each.spec.ingress)
        ):
            has_port = not (rule.ports and ports) or any(each.has(port) for each in rule.ports for port in ports)
            peers = rule.sources or rule.to
            if has_port and (other is None or not peers or any(self._is(peer, other, own.namespace) for peer in peers)):
                return []
        return [each.metadata.name for each in found]

    def _is(self, peer: _Peer, end: _End, namespace: str) -> bool:
        if peer.ip_block:
            return not end.ip or ip_address(end.ip) in ip_network(peer.ip_block.cidr, strict=False)
        if peer.namespace_selector is None:
            return end.namespace == namespace and peer.pod_selector.selects(end.labels)
        return self._namespaces.may_select(peer.namespace_selector, end.namespace) and peer.pod_selector.selects(
            end.labels
        )
