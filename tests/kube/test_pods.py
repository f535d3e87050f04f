import json

import msgspec
import pytest

from kfp_users.kube.pods import Pod


def test_a_limit_is_a_default_only_for_the_container_that_the_limit_range_gave_it():
    said = "LimitRanger plugin set: cpu request for container main; cpu, memory limit for container wait; "
    annotations = {"kubernetes.io/limit-ranger": said + "memory limit for init container init"}
    metadata = {"name": "a", "uid": "1", "creationTimestamp": "2030-01-01T00:00:00Z", "annotations": annotations}
    pod = msgspec.json.decode(json.dumps({"metadata": metadata}), type=Pod)
    assert [pod.default_limits(name) for name in ("main", "wait", "init")] == [[], ["cpu", "memory"], ["memory"]]


@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        ({"dnsPolicy": "ClusterFirst", "dnsConfig": {"options": [{"name": "ndots", "value": "2"}]}}, {}),
        ({"dnsPolicy": "ClusterFirstWithHostNet", "hostNetwork": True}, {}),
        ({"dnsPolicy": "ClusterFirst", "hostNetwork": True}, {"hostNetwork": "true"}),
        ({"dnsPolicy": "Default"}, {"dnsPolicy": "Default"}),
        ({"dnsConfig": {"searches": ["a.example"]}}, {"dnsConfig.searches": "a.example"}),
        ({"hostAliases": [{"ip": "10.0.0.1", "hostnames": ["a", "b"]}]}, {"hostAliases": "a, b"}),
    ],
)
def test_only_what_changes_the_answers_is_a_pods_own_dns(spec, fields):
    metadata = {"name": "a", "uid": "1", "creationTimestamp": "2030-01-01T00:00:00Z"}
    assert msgspec.json.decode(json.dumps({"metadata": metadata, "spec": spec}), type=Pod).own_dns == fields
