"""A server that records requests and gives one fixed reply, optionally over mutual TLS."""

import ipaddress
import json
import ssl
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.loopback import http_server


@contextmanager
def api_server(status=200, body=b"{}", headers=(), tls=None):
    """`tls` is the server's certificate file and the client's."""
    requests, context = [], None
    if tls:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls[1])
        context.load_cert_chain(tls[0])
        context.verify_mode = ssl.CERT_REQUIRED

    def answer(asked):
        requests.append(asked._replace(body=json.loads(asked.body or "null")))
        return status, body, headers

    with http_server(answer, tls=context, keep_alive=True) as url:
        yield SimpleNamespace(url=url, requests=requests)


def write_certificate(path):
    """A self-signed certificate for 127.0.0.1, with its key in the same file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={path.stem}")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(certificate.public_bytes(Encoding.PEM) + private)
    return path
