"""A Kubernetes on loopback whose watches replay one recorded run, over and over, with a fixed number active.

The recording is a v2 run of one 60 s step on KFP 2.17, without the fields that kfp-load skips. Each event is padded to
its recorded size with nested objects, as Kubernetes' managedFields are.
"""

import heapq
import json
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from time import sleep, time
from urllib.parse import parse_qs, urlsplit

# Each is: seconds into the run, the resource, the event's type, its size and its object.
EVENTS = [json.loads(line) for line in Path(__file__).with_name("recorded_run.jsonl").read_text().splitlines()]
# Until KFP shows the run as ended.
RUN_SECONDS: float = EVENTS[-1][0] + 1
_FILLER = {"f:spec": {"f:containers": {".": {}, "f:name": {}}}, "manager": "workflow-controller", "time": 1}


def run_id(number: int) -> str:
    return f"{number:036}"


def _line(kind: str, size: int, item: dict[str, dict[str, object]]) -> bytes:
    fields = [_FILLER] * max(0, (size - len(json.dumps(item))) // len(json.dumps(_FILLER, separators=(",", ":"))))
    item = item | {"metadata": item["metadata"] | {"resourceVersion": "VERSION", "managedFields": fields}}
    return json.dumps({"type": kind, "object": item}, separators=(",", ":")).encode() + b"\n"


def _stream(resource: str, gap: float, after: float) -> Iterator[tuple[float, int, int, bytes]]:
    """The events of all runs by time, from the first that is later than `after`."""

    def repeated(index: int, offset: float, line: bytes) -> Iterator[tuple[float, int, int, bytes]]:
        for number in count(max(0, int((after - offset) / gap))):
            if (at := number * gap + offset) > after:
                yield at, index, number, line

    own = [(at, _line(kind, size, item)) for at, name, kind, size, item in EVENTS if name == resource]
    return heapq.merge(*(repeated(index, *event) for index, event in enumerate(own)))


def serve(active: int, zero: float, certificate: str) -> None:
    """Run n begins at the Unix time `zero` + n * RUN_SECONDS / `active`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            query = {name: values[0] for name, values in parse_qs(url.query).items()}
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            with suppress(OSError):
                if "watch" in query:
                    self._watch(
                        url.path.rpartition("/")[2], float(query["resourceVersion"]), int(query["timeoutSeconds"])
                    )
                else:
                    self._send(b'{"metadata": {"resourceVersion": "-1"}}')
                self._send(b"")

        def _watch(self, resource: str, after: float, seconds: int) -> None:
            deadline = time() + seconds
            for at, _, number, line in _stream(resource, RUN_SECONDS / active, after):
                if at > after and zero + at > deadline:
                    return
                sleep(max(0.0, zero + at - time()))
                self._send(line.replace(b"RUN", run_id(number).encode()).replace(b"VERSION", repr(at).encode(), 1))
                after = at

        def _send(self, data: bytes) -> None:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

        def log_message(self, format: str, *args: object) -> None:
            """Quiet."""

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    # Its input closes when the benchmark ends, however that happens.
    sys.stdin.read()


if __name__ == "__main__":
    serve(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
