"""The client with the calls that change a cluster. Only `kfp-load cluster` and `tune` use it."""

from collections.abc import Iterator
from contextlib import closing
from urllib.parse import urlencode

from kfp_users.kube.client import Kube, KubeError

_EXEC_TIMEOUT = 60
_STDOUT_CHANNEL = b"\x01"


class KubeWriter(Kube):
    # Admission webhooks can make a write slow.
    _read_timeout = 30

    def create(self, path: str, body: object) -> bytes:
        return self._request("POST", path, {}, body)

    def replace(self, path: str, body: object) -> bytes:
        """Fails with 409 if the object has been written since it was read."""
        return self._request("PUT", path, {}, body)

    def patch(self, path: str, body: object) -> bytes:
        return self._request("PATCH", path, {}, body, "application/merge-patch+json")

    def delete(self, path: str) -> None:
        """What the object owns is deleted too, in the background."""
        self._request("DELETE", path, {"propagationPolicy": "Background"})

    def exec(self, pod_path: str, container: str, command: list[str]) -> Iterator[bytes]:
        """Runs a command in a pod and yields its standard output. The caller must check that this is complete."""
        import websocket
        from kubernetes.stream.ws_client import create_websocket

        if str(self._configuration.proxy).startswith("https:"):
            # The library would send the proxy's password without TLS.
            reason = "exec doesn't work through an https:// proxy-url. Use an http:// proxy, or `kubectl proxy`"
            raise KubeError(reason, 400, reason)
        query = urlencode({"container": container, "command": command, "stdout": "true", "stderr": "true"}, doseq=True)
        url = f"ws{self.host.removeprefix('http')}{pod_path}/exec?{query}"
        with_data = (websocket.ABNF.OPCODE_BINARY, websocket.ABNF.OPCODE_TEXT)
        self.requests += 1
        try:
            with closing(create_websocket(self._configuration, url, self._credentials())) as connection:
                connection.settimeout(_EXEC_TIMEOUT)
                # Frame by frame, because the library's own reader keeps a copy of everything.
                while (frame := connection.recv_data())[0] in with_data:
                    if frame[1][:1] == _STDOUT_CHANNEL:
                        yield frame[1][1:]
        except (websocket.WebSocketException, OSError) as error:
            # The reply's headers and body follow the marker.
            cause = str(error).partition("-+-+-")[0].strip()
            raise KubeError(
                f"exec on {self.host} failed: {cause}", getattr(error, "status_code", None), cause
            ) from None
