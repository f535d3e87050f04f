import gzip
import subprocess
import sys
from contextlib import contextmanager

import pytest

from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.writer import KubeWriter
from tests.kube.fakes import api_server
from tests.support.messages import naming
from tests.support.pods import write_kubeconfig

GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def connect(tmp_path):
    @contextmanager
    def connected(*reply, client=Kube):
        with api_server(*reply) as server:
            yield client(write_kubeconfig(tmp_path, server.url), None), server.requests

    return connected


def test_replies_stay_raw_and_requests_are_counted_and_share_a_connection(connect):
    with connect(200, gzip.compress(b'{"a":  1}'), GZIP) as (kube, requests):
        assert [kube.get("/pods", labelSelector="a=b,c", limit=1) for _ in range(2)] == [b'{"a":  1}'] * 2
    assert kube.requests == 2
    assert requests[0].path == "/pods?labelSelector=a%3Db%2Cc&limit=1"
    assert requests[0].port == requests[1].port


def test_a_reply_that_is_compressed_and_chunked_as_large_ones_are_is_unzipped(connect):
    data = gzip.compress(b"{}")
    chunked = b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data)
    with connect(200, chunked, GZIP | {"Transfer-Encoding": "chunked"}) as (kube, _):
        assert (kube.get("/pods"), kube.get_text("/metrics")) == (b"{}", "{}")


def test_text_is_requested_compressed_and_its_limit_applies_once_unzipped(connect):
    path = "/api/v1/namespaces/a/pods/https:b:9090/proxy/metrics"
    with connect(200, gzip.compress(b"x" * 99_999 + b"\xff"), GZIP) as (kube, requests):
        with pytest.raises(KubeError, match="larger than") as caught:
            kube.get_text(path, max_bytes=99_999)
        assert kube.get_text(path, max_bytes=100_000) == "x" * 99_999 + "\ufffd"
    assert not caught.value.retryable
    sent = requests[0]
    assert (sent.path, sent.headers["Accept"], sent.headers["Accept-Encoding"]) == (path, "text/plain, */*", "gzip")


@pytest.mark.parametrize(
    ("reply", "status", "reason", "retryable"),
    [
        ((403, {"message": "pods is\nforbidden"}), 403, "pods is forbidden", False),
        ((503, b"<html>"), 503, "Service Unavailable", True),
        ((302, b"", {"Location": "/elsewhere"}), 302, "Found", False),
        ((200, b"{", {"Content-Length": 9, "Connection": "close"}), None, "IncompleteRead", True),
    ],
)
def test_a_failed_request_has_its_status_and_reason_and_is_not_repeated(connect, reply, status, reason, retryable):
    with connect(*reply) as (kube, requests), pytest.raises(KubeError, match=reason) as caught:
        kube.get("/pods")
    assert (caught.value.status, caught.value.retryable, len(requests), kube.requests) == (status, retryable, 1, 1)
    assert reason in caught.value.reason


@pytest.mark.parametrize(("namespace", "allowed"), [("team", True), (None, False)])
def test_a_right_is_checked_in_a_namespace_or_cluster_wide(connect, namespace, allowed):
    with connect(201, {"status": {"allowed": allowed}}) as (kube, requests):
        assert kube.may("get", "pods/log", namespace=namespace) is allowed
    asked = {key: value for key, value in requests[0].body["spec"]["resourceAttributes"].items() if value}
    assert asked.pop("namespace", None) == namespace
    assert asked == {"verb": "get", "resource": "pods", "subresource": "log"}


def test_a_server_that_is_not_kubernetes_grants_no_right(connect):
    with connect(200, b"<html>") as (kube, _), pytest.raises(KubeError, match=naming("127.0.0.1", "as Kubernetes")):
        kube.may("list", "nodes", namespace=None)


def test_the_writer_merges_patches_and_deletes_dependents(connect):
    with connect(client=KubeWriter) as (kube, requests):
        kube.create("/jobs", {"a": 1})
        kube.patch("/jobs/a", {"b": 2})
        kube.delete("/jobs/a")
    assert [(each.method, each.path, each.headers["Content-Type"], each.body) for each in requests] == [
        ("POST", "/jobs", "application/json", {"a": 1}),
        ("PATCH", "/jobs/a", "application/merge-patch+json", {"b": 2}),
        ("DELETE", "/jobs/a?propagationPolicy=Background", None, None),
    ]


def test_a_refused_exec_has_its_status(connect):
    with connect(403, client=KubeWriter) as (kube, requests), pytest.raises(KubeError) as caught:
        list(kube.exec("/pods/a", "main", ["echo", "a b"]))
    assert caught.value.status == 403
    assert requests[0].path == "/pods/a/exec?container=main&command=echo&command=a+b&stdout=true&stderr=true"
    assert requests[0].headers["Authorization"] == "Bearer secret-token"


@pytest.mark.slow
def test_the_kubernetes_library_is_not_imported_until_a_client_is_made():
    code = "import sys, kfp_users.kube.cluster, kfp_users.kube.writer; print('kubernetes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
