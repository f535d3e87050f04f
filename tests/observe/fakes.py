"""Pods as Kubernetes writes them, and a web server that answers as a test tells it to."""

import json
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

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


@contextmanager
def web_server(answer):
    """`answer(path, query, headers)` gives a status, a body (bytes or JSON) and optionally headers. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            status, body, *headers = answer(url.path, dict(parse_qsl(url.query)), self.headers)
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **dict(*headers)}.items():
                self.send_header(name, str(value))
            # The client may have given up.
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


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
