"""The observer on a real Kubernetes with real pods. It needs no Argo: the test writes the Workflows."""

import pytest

from tests.observe.master import Master
from tests.observe.test_cluster import namespace  # noqa: F401
from tests.support.waiting import wait_until

pytestmark = pytest.mark.cluster

_ANY_OBJECT = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_CRD = {
    "metadata": {"name": "workflows.argoproj.io"},
    "spec": {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"plural": "workflows", "kind": "Workflow"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": _ANY_OBJECT}],
    },
}


@pytest.fixture
def start_run(namespace):  # noqa: F811
    from kubernetes import client

    api = namespace.core.api_client
    definitions, name = client.ApiextensionsV1Api(api), _CRD["metadata"]["name"]
    has_argo = definitions.list_custom_resource_definition(field_selector=f"metadata.name={name}").items
    if not has_argo:
        definitions.create_custom_resource_definition(_CRD)

    def established():
        conditions = definitions.read_custom_resource_definition(name).status.conditions or []
        return any(each.type == "Established" and each.status == "True" for each in conditions)

    def start(run, script, **container):
        """Returns a function that sets the phase of the Workflow and of its one node."""
        objects, where = client.CustomObjectsApi(api), ("argoproj.io", "v1alpha1", namespace.name, "workflows")
        # An Argo that is installed leaves another instance's Workflows alone.
        labels = {"pipeline/runid": run, "workflows.argoproj.io/controller-instanceid": "kfp-load-test"}
        metadata, node = {"name": run, "labels": labels}, f"{run}.root.train.executor"

        def set_phase(phase):
            status = {"phase": phase, "nodes": {"a": {"name": node, "type": "Pod", "phase": phase}}}
            objects.patch_namespaced_custom_object(*where, run, {"status": status})

        body = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": metadata, "spec": {}}
        objects.create_namespaced_custom_object(*where, body)
        set_phase("Running")
        metadata["annotations"] = {"workflows.argoproj.io/node-name": node}
        spec = namespace.spec(script, **container) | {"restartPolicy": "Never"}
        namespace.core.create_namespaced_pod(namespace.name, {"metadata": metadata, "spec": spec})
        return set_phase

    try:
        wait_until(established)
        yield start
    finally:
        if not has_argo:
            definitions.delete_custom_resource_definition(name)


def test_a_failed_and_a_stuck_run_are_explained_and_a_long_step_is_left_alone(namespace, start_run, kubeconfig):  # noqa: F811
    with Master({}, namespaces=[namespace.name], kubeconfig=kubeconfig, reported={}) as master:
        master.call("start")
        for run in ("fails", "no-image", "healthy"):
            master.call("follow", run)
        set_phase = start_run("fails", "echo no such column; exit 3")
        start_run("no-image", "true", image="localhost/absent:1")
        start_run("healthy", "sleep 600")
        wait_until(lambda: namespace.core.read_namespaced_pod("fails", namespace.name).status.phase == "Failed")
        set_phase("Failed")
        master.until("readings", lambda readings: readings["persistence-agent/all/lag"][-1] > 1)
        master.call("close", "fails", "failed")
        seen = master.until("evidence", lambda seen: seen["stuck"])
    failed, stuck = (each for each in seen["problems"] if each["effect"] != "delayed")
    assert (failed["step"], failed["exit_code"], failed["log"]) == ("train", 3, ["no such column"])
    assert (stuck["state"], stuck["image"], seen["stuck"]) == ("ErrImageNeverPull", "localhost/absent:1", ["no-image"])
    assert (seen["namespaces"], seen["missing"]) == ([namespace.name], {})
