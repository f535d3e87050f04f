import html
import json
from base64 import b64encode
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kfp_users.redaction import redacted
from kfp_users.results.exports import csv_text

TOKEN = "eyJhbGciOiJSUzI1NiJ9.c3ViamVjdC1vZi10aGUtdG9rZW4/+aGVyZQ=="
ESCAPES = {
    "json": lambda text: json.dumps(text)[1:-1],
    "gson": lambda text: json.dumps(text)[1:-1].replace("=", "\\u003d").replace("/", "\\/"),
    "every character": lambda text: "".join(f"\\u{ord(each):04X}" for each in text),
    "bytes": lambda text: "".join(f"\\x{each:02x}" for each in text.encode()),
    "url": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "html": html.escape,
    "numeric html": lambda text: "".join(f"&#{ord(each)};" for each in text),
}


@pytest.mark.parametrize("secret", [TOKEN, 'pä"ss <w>&rd', "YQ%3D%3D|17|c2ln", "a\\b\\c"])
@pytest.mark.parametrize("inner", ESCAPES)
def test_a_secret_is_found_under_one_or_two_layers_of_escapes(secret, inner):
    for outer in (str, *ESCAPES.values()):
        said = f"denied: {outer(ESCAPES[inner](secret))} (try again)"
        assert redacted(said, secret) == "denied: [redacted] (try again)", said


@pytest.mark.parametrize("before", ["", "B", "Be", "Bearer "])
def test_a_secret_inside_base64(before):
    encoded = b64encode(f"{before}{TOKEN}".encode()).decode()
    assert len(redacted(encoded, TOKEN).replace("[redacted]", "")) <= 20


def test_a_token_that_the_server_cut_short_or_repeated_in_two_ways():
    assert redacted(f"bad token {TOKEN[:40]}...", TOKEN) == "bad token [redacted].[redacted]..."
    assert redacted(f"{TOKEN} {quote(TOKEN)}", TOKEN) == "[redacted] [redacted]"


def test_other_text_stays_as_it_was_written():
    said = f"GET /a%20b?c=d&amp;e \\u003d\n&#{'9' * 5000}; system:serviceaccount:kubeflow:other"
    assert redacted(said, TOKEN, "system:serviceaccount:team-a:me", "", "GET") == said
    assert redacted(f"{said} acted", "acted", "reda") == f"{said} [redacted]"


@settings(derandomize=True, deadline=None)
@given(st.text('ab/+=%&;\\"u03d#x', max_size=20), st.text('ABC/+=&\\"', min_size=4, max_size=30))
def test_a_secret_never_survives_whatever_surrounds_it(around, secret):
    assert secret not in redacted(around + secret + around, secret)


@pytest.mark.parametrize(
    ("said", "cell"),
    [("X\x1b[2J\u202e\nY", "X [2J Y"), ("\x00=1+1", "' =1+1"), ("\t@a", "' @a"), ("a\ud800\u200fb", "a b"), ("é", "é")],
)
def test_a_servers_text_is_one_plain_cell_of_a_csv_file(said, cell):
    assert csv_text([[said, 1]]) == f"{cell},1\r\n"
