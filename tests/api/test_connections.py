"""Keep-alive, framing, IPv6, TLS and proxies."""

import json
import os
import resource
import socket
import ssl
import threading
from base64 import b64encode
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import gevent
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kfp_users.api.host import parse_host
from kfp_users.api.route import proxy_for
from kfp_users.api.transport import Target, Transport
from kfp_users.errors import InputError
from tests.support.messages import names, naming
from tests.support.raw_http import RUN, client, failure, reply, then_close, transport_to, tunnel_to

BODY = json.dumps(RUN).encode()
CHUNKS = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (BODY[:9], BODY[9:], b""))


def connections_for_three_calls(mock):
    kfp = client(mock.url)
    assert [kfp.get_run("r1").name for _ in range(3)] == ["one"] * 3
    assert len(mock.seen) == 3
    return len(mock.sockets)


@pytest.mark.parametrize(
    ("answer", "connections"),
    [
        (reply(), 1),
        (reply(RUN | {"description": "x" * 500_000}), 1),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + CHUNKS, 1),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + reply(), 1),
        (reply(RUN, 200, "Connection: close"), 3),
        (then_close(b"HTTP/1.0 200 OK\r\n\r\n" + BODY), 3),
    ],
    ids=["length", "long", "chunked", "after 100", "told to close", "ended by close"],
)
def test_a_connection_is_kept_when_the_reply_allows(serve, answer, connections):
    assert connections_for_three_calls(serve(answer)) == connections


def test_keep_alive_with_file_descriptors_above_1024(serve):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        descriptor = 0
        while descriptor < 1100:
            stack.callback(os.close, descriptor := os.open(os.devnull, os.O_RDONLY))
        assert connections_for_three_calls(serve(reply())) == 1


def test_an_idle_connection_that_the_server_closed_costs_no_call(serve):
    mock = serve(reply())
    kfp = client(mock.url)
    kfp.get_run("r1")
    mock.sockets[0].shutdown(socket.SHUT_RDWR)
    assert kfp.get_run("r1").id == "r1"
    assert [seen.connection for seen in mock.seen] == [0, 1]


def test_calls_in_flight_together_get_their_own_replies(serve):
    kfp = client(serve(lambda seen, sock: reply({"run_id": seen.path.rpartition("/")[2]})).url)
    names = [f"r{number}" for number in range(20)]
    assert [call.get().id for call in [gevent.spawn(kfp.get_run, name) for name in names]] == names


def test_ipv6(serve):
    try:
        mock = serve(reply(), "::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    assert client(f"[::1]:{mock.port}/pipeline/").get_run("r1").id == "r1"
    assert (mock.seen[0].headers["host"], mock.seen[0].path) == (f"[::1]:{mock.port}", "/pipeline/apis/v2beta1/runs/r1")


@pytest.fixture
def tls(tmp_path):
    """A server's context for localhost and kfp.test. Its self-signed certificate is ca.pem."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.DNSName("kfp.test")]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key")
    return context


def test_an_unknown_certificate_is_refused_unless_insecure(serve, tls):
    mock = serve(reply(), tls=tls)
    failed = failure(client(f"https://localhost:{mock.port}").get_run, "r1")
    assert (failed.error_class, failed.may_have_applied, mock.seen) == ("tls", False, [])
    assert client(transport_to(mock.url, insecure=True)).get_run("r1").id == "r1"


def test_the_ca_file_is_trusted_for_its_names_only(serve, tls, tmp_path, monkeypatch):
    monkeypatch.setenv("KFP_CA_FILE", str(tmp_path / "ca.pem"))
    mock = serve(reply(), tls=tls)
    mock.url = f"https://localhost:{mock.port}"
    assert connections_for_three_calls(mock) == 1
    failed = failure(client(f"https://127.0.0.1:{mock.port}").get_run, "r1")
    assert failed.error_class == "tls" and "mismatch" in failed.message


@pytest.mark.parametrize(("name", "why"), [("absent", "No such file"), ("key", "holds no certificate")])
def test_a_bad_ca_file(tls, tmp_path, monkeypatch, name, why):
    monkeypatch.setenv("KFP_CA_FILE", str(tmp_path / name))
    with pytest.raises(InputError, match=f"KFP_CA_FILE: .*{why}"):
        transport_to("https://localhost")


def test_http_is_relayed_by_the_proxy(serve, monkeypatch):
    proxy = serve(reply())
    monkeypatch.setenv("http_proxy", f"me:p%40ss@127.0.0.1:{proxy.port}")
    assert client("http://kfp.test:8888").get_run("r1").id == "r1"
    (seen,) = proxy.seen
    assert (seen.path, seen.headers["host"]) == ("http://kfp.test:8888/apis/v2beta1/runs/r1", "kfp.test:8888")
    assert seen.headers["proxy-authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


def test_https_is_tunnelled_and_each_side_sees_only_its_own_login(serve, tls, tmp_path, monkeypatch):
    mock = serve(reply(), tls=tls)
    proxy = serve(tunnel_to(mock.port))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:pass@127.0.0.1:{proxy.port}/")
    monkeypatch.setenv("KFP_CA_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("KFP_TOKEN", "secret")
    mock.url = "https://kfp.test"
    assert connections_for_three_calls(mock) == 1
    (connect,) = proxy.seen
    assert (connect.method, connect.path, set(connect.headers)) == (
        "CONNECT",
        "kfp.test:443",
        {"host", "proxy-authorization"},
    )
    assert set(mock.seen[0].headers) == {"host", "user-agent", "authorization"}
    assert failure(client("https://other.test").get_run, "r1").error_class == "tls"


def test_a_proxy_that_refuses_is_named(serve, monkeypatch):
    monkeypatch.setenv("https_proxy", serve(reply(b"", 407)).url)
    failed = failure(client("https://kfp.test").get_run, "r1")
    assert failed.error_class == "unreachable" and names(failed.message, "https_proxy", 407)


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1"])
def test_a_port_forward_is_reached_directly(serve, monkeypatch, name):
    mock, proxy = serve(reply()), serve(reply())
    monkeypatch.setenv("http_proxy", proxy.url)
    client(f"{name}:{mock.port}").get_run("r1")
    assert (len(mock.seen), len(proxy.seen)) == (1, 0)


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("kfp.test", "", False),
        ("kfp.test", "*", True),
        ("kfp.test", "other.test, KFP.test", True),
        ("a.kfp.test", ".kfp.test", True),
        ("a.kfp.test", "*.kfp.test", True),
        ("notkfp.test", "kfp.test", False),
        ("kfp.test:8888", "kfp.test:8888", True),
        ("kfp.test:8888", "kfp.test:80", False),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("192.0.2.7", "198.51.100.0/24,2001:db8::/32", False),
        ("[2001:db8::1]", "2001:db8::/32", True),
    ],
)
def test_no_proxy(host, no_proxy, direct):
    assert (proxy_for(parse_host(host), {"ALL_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy}) is None) == direct


@pytest.mark.parametrize(
    "value", ["socks5://me:hunter2@proxy.test", "http://a..b", "http://proxy.test:port", "proxy.test:"]
)
def test_an_unusable_proxy_is_named_but_not_shown(value):
    with pytest.raises(InputError, match=naming("https_proxy", "http://", "kfp.test", "NO_PROXY")):
        proxy_for(parse_host("kfp.test"), {"https_proxy": value})


def test_a_body_is_framed_whatever_the_method(serve):
    mock = serve(reply({}))
    client(mock.url).request("PATCH", "/x", {"a": 1})
    assert [(seen.method, seen.body) for seen in mock.seen] == [("PATCH", b'{"a":1}')]


def test_an_upload_that_is_refused_before_it_is_all_sent_fails_with_the_servers_status():
    def refuse():
        with listener.accept()[0] as sock:
            sock.recv(1000)
            sock.sendall(reply("too large", 413))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=refuse, daemon=True).start()
        kfp = client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        package = SimpleNamespace(filename="big.yaml", data=bytes(30_000_000))
        assert failure(kfp.upload_pipeline, "big", package).error_class == "http 413"


@pytest.mark.slow
def test_a_connection_opened_ahead_of_a_call_is_used_despite_its_session_tickets(serve, tls):
    mock = serve(reply(), tls=tls)
    transport = Transport(Target(url=mock.url, insecure=True), 30, spread=True)
    for _ in range(8):
        client(transport).get_run("r1")
        gevent.sleep(0.06)
    transport.close()
    assert {0, 1} <= {seen.connection for seen in mock.seen}
