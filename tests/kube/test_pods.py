import json

import msgspec

from kfp_users.kube.pods import Pod


def test_a_limit_is_a_default_only_for_the_container_that_the_limit_range_gave_it():
    said = "LimitRanger plugin set: cpu request for container main; cpu, memory limit for container wait; "
    annotations = {"kubernetes.io/limit-ranger": said + "memory limit for init container init"}
    metadata = {"name": "a", "uid": "1", "creationTimestamp": "2030-01-01T00:00:00Z", "annotations": annotations}
    pod = msgspec.json.decode(json.dumps({"metadata": metadata}), type=Pod)
    assert [pod.default_limits(name) for name in ("main", "wait", "init")] == [[], ["cpu", "memory"], ["memory"]]
