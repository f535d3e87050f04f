import base64
import json
import os
import sys
from pathlib import Path

import pytest

from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.writer import KubeWriter
from tests.kube.fakes import api_server, write_certificate
from tests.support.messages import naming
from tests.support.pods import write_kubeconfig

MISINDENTED = """
current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: "http://127.0.0.1:1"}}]
users: [{name: a, token: hunter2}]
"""


@pytest.mark.parametrize(
    "content", ["token: [hunter2", "- hunter2", "", "current-context: gone\ncontexts: []", MISINDENTED]
)
def test_a_broken_kubeconfig_is_named_without_being_quoted(tmp_path, content):
    path = tmp_path / "config"
    path.write_text(content)
    with pytest.raises(KubeError, match="config can't be used") as caught:
        Kube(str(path), None)
    assert "hunter2" not in str(caught.value)


def test_a_context_can_be_chosen_and_brings_its_namespace(tmp_path):
    path = write_kubeconfig(tmp_path, "http://127.0.0.1:1", "team-a")
    kube = Kube(path, "test")
    assert (kube.context, kube.namespace) == ("test", "team-a")
    with pytest.raises(KubeError, match="staging"):
        Kube(path, "staging")


def test_of_several_kubeconfigs_the_first_names_the_context_as_for_kubectl(tmp_path, monkeypatch):
    files = {"unset": "current-context: ''"}
    for name in ("staging", "production"):
        written = Path(write_kubeconfig(tmp_path, f"http://127.0.0.1:1/{name}"))
        files[name] = written.read_text().replace('"test"', f'"{name}"')
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in files))
    # In a CI job's pod, too, the kubeconfig goes before the pod's own account.
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert Kube(None, None).host.endswith("/staging")
    assert Kube(None, "production").host.endswith("/production")


def kubeconfig(folder, server, cluster=(), user=None):
    path = Path(write_kubeconfig(folder, server))
    config = json.loads(path.read_text())
    config["clusters"][0]["cluster"].update(cluster)
    config["users"][0]["user"] = user or config["users"][0]["user"]
    path.write_text(json.dumps(config))
    return str(path)


@pytest.mark.parametrize("user_folder", ["cluster", "user"])
def test_relative_paths_start_at_the_file_that_holds_them(tmp_path, monkeypatch, user_folder):
    for name in ("cluster", "user"):
        (tmp_path / name).mkdir()
    server_pem = write_certificate(tmp_path / "cluster/ca.pem")
    client_pem = write_certificate(tmp_path / user_folder / "me.pem")
    (tmp_path / user_folder / "token").write_text("from-file")
    user = {"client-certificate": "me.pem", "client-key": "me.pem", "tokenFile": "token"}
    (tmp_path / user_folder / "users").write_text(json.dumps({"users": [{"name": "test", "user": user}]}))
    monkeypatch.chdir(tmp_path)
    with api_server(tls=(server_pem, client_pem)) as server:
        kubeconfig(tmp_path / "cluster", server.url, {"certificate-authority": "ca.pem"})
        assert Kube(f"{user_folder}/users{os.pathsep}cluster/kubeconfig", None).get("/api") == b"{}"
    assert server.requests[0].headers["Authorization"] == "Bearer from-file"


def test_requests_go_through_proxy_url_whatever_no_proxy_says(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with api_server() as server, api_server(403) as proxy:
        with_login = proxy.url.replace("//", "//me:p%40ss@")
        kube = KubeWriter(kubeconfig(tmp_path, server.url, {"proxy-url": with_login}), None)
        with pytest.raises(KubeError):
            kube.get("/api")
        with pytest.raises(KubeError):
            list(kube.exec("/pod", "main", ["true"]))
    assert server.requests == []
    assert [(each.method, each.path) for each in proxy.requests] == [
        ("GET", f"{server.url}/api"),
        ("CONNECT", server.url.removeprefix("http://")),
    ]
    login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert [each.headers["Proxy-Authorization"] for each in proxy.requests] == [login, login]


def test_a_proxy_does_not_see_the_token_for_an_https_server(tmp_path):
    with api_server() as server, api_server(403) as proxy:
        path = kubeconfig(tmp_path, server.url.replace("http:", "https:"), {"proxy-url": proxy.url})
        with pytest.raises(KubeError, match=r"proxy failed.*403"):
            Kube(path, None).get("/api")
    assert [(each.method, each.headers["Authorization"]) for each in proxy.requests] == [("CONNECT", None)]


def test_an_unsupported_proxy_is_refused_without_quoting_its_password(tmp_path):
    with api_server() as server, pytest.raises(KubeError, match=r"proxy-url .* only http://") as caught:
        Kube(
            kubeconfig(tmp_path, server.url, {"proxy-url": server.url.replace("http://", "socks5://a:hunter2@")}), None
        )
    assert "hunter2" not in str(caught.value)


def plugin(code, command=sys.executable):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": ["-c", code]}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (plugin("exit('your session has expired')"), "returned 1. your session has expired"),
        (plugin("print('hunter2')"), "failed to decode"),
        (plugin("", command="./absent"), "No such file"),
    ],
)
def test_a_failed_exec_plugin_is_named_and_nothing_is_sent(tmp_path, caplog, user, cause):
    with api_server(403) as server, pytest.raises(KubeError, match=f"exec plugin .*{cause}") as caught:
        Kube(kubeconfig(tmp_path, server.url, user=user), None).get("/api")
    assert "hunter2" not in str(caught.value)
    assert (server.requests, caplog.records) == ([], [])


@pytest.mark.slow
def test_an_expired_token_is_renewed_and_a_failure_to_renew_is_not_a_refusal(tmp_path):
    def issue(token):
        status = {"token": token, "expirationTimestamp": "2020-01-01T00:00:00Z"}
        reply = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
        (tmp_path / "reply").write_text(json.dumps(reply))

    issue("first")
    with api_server() as server:
        kube = Kube(kubeconfig(tmp_path, server.url, user=plugin("print(open('reply').read())")), None)
        issue("second")
        kube.get("/api")
        (tmp_path / "reply").unlink()
        with pytest.raises(KubeError, match=naming("renewed", "exec plugin")) as caught:
            kube.get("/api")
    assert caught.value.status is None
    assert [each.headers["Authorization"] for each in server.requests] == ["Bearer second"]


def test_a_token_that_the_server_repeats_is_not_shown(tmp_path):
    with api_server(401, {"message": "bad hunter2%3D"}) as server, pytest.raises(KubeError, match=r"bad \[redacted\]$"):
        Kube(kubeconfig(tmp_path, server.url, user={"token": "hunter2="}), None).get("/api")
