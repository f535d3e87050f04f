from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfp_users.api.host import parse_host
from kfp_users.errors import InputError
from tests.support.messages import naming

UI = "https://kf.example.com/pipeline"


@pytest.mark.parametrize(
    ("pasted", "url"),
    [
        ("localhost:8888", "http://localhost:8888"),
        (" ' HTTP://LocalHost:8888/ '\r\n", "http://localhost:8888"),
        ("`localhost:8080/#/runs`", "http://localhost:8080"),
        ("192.0.2.7", "http://192.0.2.7"),
        ("ml-pipeline.kubeflow:8888", "http://ml-pipeline.kubeflow:8888"),
        ("ml-pipeline-ui.kubeflow.svc.cluster.local", "http://ml-pipeline-ui.kubeflow.svc.cluster.local"),
        ("kf.example.com:8443", "https://kf.example.com:8443"),
        ("kf.example.com/pipeline/", UI),
        ("<https://kf.example.com:443/pipeline>", UI),
        (f"{UI}/#/runs/details/abc?tab=1", UI),
        (f"{UI}/index.html#/runs", UI),
        (f"{UI}/apis/v2beta1/healthz", UI),
        (f"{UI}//apis/", UI),
        ("https://kf.example.com/_/pipeline/?ns=me@example.com#/experiments", UI),
        ("kf.example.com/pipeline/?rd=https://other.example.com", UI),
        ("::1", "http://[::1]"),
        ("[::1]:8888/pipeline", "http://[::1]:8888/pipeline"),
        ("https://[2001:DB8::1]/", "https://[2001:db8::1]"),
        ("münchen.example/my team", "https://xn--mnchen-3ya.example/my%20team"),
    ],
)
def test_what_people_paste(pasted, url):
    assert parse_host(pasted).url == url
    assert parse_host(url).url == url


@pytest.mark.parametrize(
    "pasted",
    [
        *("8888", ":8888", "10.1.2", "http://", "http:/localhost:8888", "http//localhost", "ftp://host", "host:port"),
        *("host:0", "host:99999", "a b", "a..b", "[::1", "$KFP_HOST", "http://host/\udcff"),
    ],
)
def test_a_slip_is_not_taken_for_another_host(pasted):
    with pytest.raises(InputError, match=naming("--host", "http", "https")):
        parse_host(pasted)


@pytest.mark.parametrize("pasted", ["", "  ", "''"])
def test_an_empty_host(pasted):
    with pytest.raises(InputError, match=naming("empty", "variable")):
        parse_host(pasted)


@pytest.mark.parametrize(
    "pasted", ["localhost:", "http://localhost:", "https://kf.example.com:/pipeline", "[::1]:", "'10.0.0.1:?ns=a'"]
)
def test_an_empty_port_is_not_the_default_port(pasted):
    with pytest.raises(InputError, match=naming("port", "empty", "variable")):
        parse_host(pasted)


@pytest.mark.parametrize("password", ["hunter2", "hunter#2", "hunter?2", "hunter/2"])
def test_a_password_in_the_address_is_refused_and_not_shown(password):
    with pytest.raises(InputError, match="KFP_PASSWORD") as raised:
        parse_host(f"https://me:{password}@kf.example.com")
    assert "hunter" not in str(raised.value)


@pytest.mark.slow
@given(st.sampled_from(["", "http://", "http://host/", "host:"]), st.text())
def test_any_text_is_refused_or_fit_for_a_request_line(start, rest):
    with suppress(InputError):
        url = parse_host(start + rest).url
        assert url.isascii() and url.isprintable() and " " not in url
