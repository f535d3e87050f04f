"""Checks the way to a component: its name, the route, its Service, and what the runs' pods meet besides."""

import re
from collections.abc import Iterator

from kfp_users.diagnose.case import Case
from kfp_users.diagnose.reason import Reason, hung
from kfp_users.diagnose.symptom import Symptom
from kfp_users.installation.table import PARTS
from kfp_users.results.installation import kubectl_command
from kfp_users.results.model import Component
from kfp_users.results.run_evidence import RUNNING, RunProblem

# A program that is down refuses, and a NetworkPolicy drops. Only the network answers like this.
_NO_ROUTE = re.compile(r"dial tcp \[?([\w.:-]+?)]?:\d+: connect: (no route to host|network is unreachable)")
_OTHER_RESOLVER = {"dnsPolicy", "hostNetwork"}
_TROUBLE = ("down", "degraded", "restarted")


def check_ways(case: Case, component: Component, symptom: Symptom) -> Iterator[Reason]:
    yield from _paths(case, component, symptom)
    yield from _route(case, component, symptom)
    problem, said = symptom.problem, " ".join(symptom.words)
    in_vain = problem and problem.container and (problem.state == RUNNING or "dial " in said or "lookup " in said)
    # A run that succeeded shows that their way is open.
    if problem and in_vain and not (case.stage and case.stage.figures.runs.succeeded):
        yield from _own_dns(case, problem) if component == "dns" else ()
        yield from _policies(case, component)


def _paths(case: Case, component: Component, symptom: Symptom) -> Iterator[Reason]:
    """A hop is at fault only where the next one works, since a NetworkPolicy may keep us from all of them."""
    paths = case.signs.paths or []
    if component == "dns" and (names := [each.service for each in paths if each.resolves is False]):
        evidence = [f"The names of these Services did not resolve, or not to their own addresses: {', '.join(names)}."]
        advice = "Check that CoreDNS is up, that its Corefile serves the cluster's zone, and that port 53 is open."
        yield Reason("dns", "unavailable", "The cluster's DNS doesn't resolve KFP's names", advice, 1.2, evidence)
    for path in (each for each in paths if each.role == PARTS[component].role):
        service, name = f"Service {path.service}", PARTS[component].title
        look = [kubectl_command(case.installation.context, path.namespace, "describe", f"service/{path.service}")]
        if path.at_pod == "answered" and path.at_service in ("refused", "unreachable"):
            evidence = [f"Its port {path.port} was {path.at_service}, while the pod of {name} answered."]
            advice = "Look at kube-proxy, or what replaces it, on the nodes: its rules may be stale. Restart it."
            yield Reason("node", "unavailable", f"The {service} doesn't lead to its pod", advice, 1.2, evidence)
        elif path.other_port:
            what = f"The {service} leads to port {path.target_port}, where {name} doesn't listen"
            evidence = [f"Its pod refused that port, and answered on port {path.other_port}."]
            yield Reason(component, "unavailable", what, "Correct the Service's targetPort.", 1.2, evidence, look=look)
        elif path.at_pod == "silent" and symptom.waited:
            yield hung(component, f"Its pod accepted a connection to port {path.target_port}, and then said nothing.")


def _route(case: Case, component: Component, symptom: Symptom) -> Iterator[Reason]:
    workload, name = case.workload(component), PARTS[component].title
    tried = {found[1] for line in symptom.words for found in _NO_ROUTE.finditer(line)}
    if workload and workload.pods and tried & set(workload.addresses) and not case.faults_of(component, *_TROUBLE):
        advice = "Look at the nodes' firewall, which must forward the pods' traffic, and at their network plugin."
        evidence = [f"The address is the right one, and {name} was up and ready throughout."]
        yield Reason("node", "unavailable", f"The nodes' network has no route to {name}", advice, 1.0, evidence)


def _own_dns(case: Case, problem: RunProblem) -> Iterator[Reason]:
    """Another resolver rarely knows the Services. Extra names are mostly harmless, so the store must have answered."""
    if problem.own_dns.keys() & _OTHER_RESOLVER or (problem.own_dns and "metadata-store" in case.answered):
        fields = "; ".join(f"{name}: {value}" for name, value in problem.own_dns.items())
        what = "The runs' pods don't resolve names as other pods do"
        advice = (
            "They need the cluster's DNS. Take that field out of Argo's workflowDefaults, a webhook or the pipeline."
        )
        yield Reason("dns", "configured limit", what, advice, 1.0, [f"Pod {problem.pod} has {fields}."])


def _policies(case: Case, component: Component) -> Iterator[Reason]:
    for block in (each for each in case.signs.blocks if each.role == PARTS[component].role):
        what = f"A NetworkPolicy keeps the runs' pods from {PARTS[component].title}"
        evidence = [f"None of these in namespace {block.namespace} allows that way: {', '.join(block.policies)}."]
        name = f"networkpolicy/{block.policies[0]}"
        look = [kubectl_command(case.installation.context, block.namespace, "describe", name)]
        yield Reason(component, "configured limit", what, "Add a rule that allows it.", 1.1, evidence, look=look)
