"""Pods as Kubernetes writes them, and a kubeconfig."""

import json
from datetime import UTC, datetime

EPOCH = 1_800_000_000


def stamp(second):
    return datetime.fromtimestamp(EPOCH + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def pod(name="a", run="run", *, created=0, scheduled=None, started=None, finished=None, **more):
    """One of Argo's, whose `wait` container starts before `main` and ends after it."""
    status = {"phase": "Pending" if started is None else "Running"}
    if scheduled is not None:
        status["conditions"] = [{"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(scheduled)}]
        main = {"waiting": {"reason": more.get("waiting", "PodInitializing")}}
        if finished is not None:
            main = {"terminated": {"startedAt": stamp(started), "finishedAt": stamp(finished), "reason": "Completed"}}
        elif started is not None:
            main = {"running": {"startedAt": stamp(started)}}
        status["containerStatuses"] = [
            {"name": "main", "state": main, "lastState": {}},
            {"name": "wait", "state": {"running": {"startedAt": stamp(scheduled)}}},
        ]
    elif message := more.get("unschedulable"):
        status["conditions"] = [
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        ]
    metadata = {
        "name": name,
        "uid": f"uid-{name}",
        "resourceVersion": str(more.get("version", 1)),
        "creationTimestamp": stamp(created),
        "labels": {"pipeline/runid": run} | more.get("labels", {}),
        "annotations": more.get("annotations", {}),
    }
    return {"metadata": metadata, "status": status}


def write_kubeconfig(folder, server, namespace="mine"):
    path = folder / "kubeconfig"
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        "clusters": [{"name": "test", "cluster": {"server": server}}],
        "users": [{"name": "test", "user": {"token": "secret-token"}}],
    }
    path.write_text(json.dumps(config))
    return str(path)
