"""gRPC-web in front of a gRPC server, as KFP's Envoy is. It prints each method's name.

usage: PYTHON grpc_web.py PORT GRPC_ADDRESS    (PYTHON has grpcio)
"""

import struct
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import grpc


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        sys.stdout.write(self.path.rpartition("/")[2] + "\n")
        sys.stdout.flush()
        self.send_response(200)
        try:
            reply = channel.unary_unary(self.path)(request[5:], timeout=30)
        except grpc.RpcError as error:
            self.send_header("grpc-status", error.code().value[0])
            self.send_header("grpc-message", quote(error.details()))
            body = b""
        else:
            frames = ((0, reply), (0x80, b"grpc-status:0\r\n"))
            body = b"".join(struct.pack(">BI", flags, len(frame)) + frame for flags, frame in frames)
        self.send_header("Content-Type", "application/grpc-web+proto")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    channel = grpc.insecure_channel(sys.argv[2], [("grpc.enable_http_proxy", 0)])
    grpc.channel_ready_future(channel).result(120)
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
