import pytest

from kfp_users.results.signs import Block
from tests.observe.signs.test_signs import Kube
from tests.support.fake_kube import thing

RUNS = {"matchExpressions": [{"key": "pipeline/runid", "operator": "Exists"}]}
SERVER = {"matchLabels": {"app": "ml-pipeline"}}


def blocked(*specs, namespace="team"):
    kube = Kube()
    kube.objects[0]["spec"]["template"]["spec"]["containers"][0]["ports"] = [
        {"containerPort": 8888},
        {"containerPort": 8887},
    ]
    kube.objects.append(thing("Pod", "step", namespace, {"pipeline/runid": "1"}, status={"podIP": "10.1.0.7"}))
    kube.pages["/api/v1/namespaces/team"] = thing("Namespace", "team", "", {"profile": "yes"})
    kube.objects += [thing("NetworkPolicy", f"p{at}", where, spec=spec) for at, (where, spec) in enumerate(specs)]
    kube.collector.run_namespaces = [namespace]
    return kube.read(0, "policies").blocks


def ingress(*rules, of=SERVER):
    return "kubeflow", {"podSelector": of, "policyTypes": ["Ingress"], "ingress": list(rules)}


def egress(*rules):
    return "team", {"podSelector": RUNS, "policyTypes": ["Egress"], "egress": list(rules)}


@pytest.mark.parametrize(
    ("rule", "is_open"),
    [
        ({}, True),
        ({"from": [{"podSelector": {}}]}, False),
        ({"from": [{"namespaceSelector": {}}]}, True),
        ({"from": [{"namespaceSelector": {"matchLabels": {"profile": "yes"}}, "podSelector": RUNS}]}, True),
        ({"from": [{"namespaceSelector": {"matchLabels": {"profile": "no"}}}]}, False),
        ({"from": [{"namespaceSelector": {}, "podSelector": SERVER}]}, False),
        ({"from": [{"ipBlock": {"cidr": "10.1.0.0/16"}}]}, True),
        ({"from": [{"ipBlock": {"cidr": "10.2.0.0/16"}}, {"ipBlock": {"cidr": "fd00::/8"}}]}, False),
        ({"ports": [{"port": 8888}]}, False),
        ({"ports": [{"port": 8000, "endPort": 9000}]}, True),
        ({"ports": [{"port": "grpc"}]}, True),
    ],
)
def test_a_rule_opens_the_way_only_for_its_peers_and_ports(rule, is_open):
    assert blocked(ingress(rule)) == [Block(role="api-server", namespace="kubeflow", policies=["p0"])] * (not is_open)


def test_one_policy_that_allows_the_way_is_enough():
    assert blocked(ingress(of={}), ingress({"from": [{"podSelector": RUNS}]}), namespace="kubeflow") == []


def test_a_policy_for_other_pods_blocks_nothing():
    assert blocked(ingress(of={"matchLabels": {"app": "other"}})) == []


def test_an_egress_policy_must_allow_dns_too():
    to_kfp = {"to": [{"namespaceSelector": {}}], "ports": [{"port": 8887}]}
    assert [each.role for each in blocked(egress())] == ["dns", "api-server"]
    assert [each.role for each in blocked(egress(to_kfp))] == ["dns"]
    assert blocked(egress(to_kfp, {"ports": [{"port": 53}]})) == []
