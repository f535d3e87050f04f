import pytest

from kfp_users.errors import InputError
from kfp_users.scenario.files import decode_text, load_documents, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings_and_line_ends(encoding):
    assert decode_text("a: \u00e9\u20ac\r\nb\rc\n".encode(encoding), "f") == "a: \u00e9\u20ac\nb\nc\n"


@pytest.mark.parametrize("text", ["", "{}", "q+Ch", "d: \U0001f680\n", "d: \u00e9\u20ac\n", "\u00b1\u00a7 \u00b5s: 1"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_short_file_that_is_not_prose_is_read_exactly(text, encoding):
    assert decode_text(text.encode(encoding), "f") == text


@pytest.mark.parametrize("mention", ["encoding: cp1252", "charset: windows-1252", "coding=latin-1"])
def test_an_encoding_that_the_text_mentions_is_not_taken_for_its_own(mention):
    text = f"description: caf\u00e9\npipelines:\n  p: {{source: a.yaml, params: {{{mention}}}}}\n"
    assert decode_text(text.encode(), "f") == text


def test_reading_stops_at_the_limit(tmp_path):
    (tmp_path / "f").write_text("12345")
    assert read_text(tmp_path / "f", 5) == "12345"
    for name, says in (("f", "limit of 4 B"), ("missing", "no such file"), (".", "a folder"), ("\0", "can't be read")):
        with pytest.raises(InputError, match=says):
            read_text(tmp_path / name, 4)


def test_documents_have_only_json_types():
    assert load_documents("a: 2024-13-45\nb: =\n---\n---\nc: &x [1]\nd: *x", "f") == [
        {"a": "2024-13-45", "b": "="},
        {"c": [1], "d": [1]},
    ]
    assert load_documents('{"a": 1e3, "b": "\\ud83d\\ude80"}', "f") == [{"a": 1000.0, "b": "\U0001f680"}]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[" * 101 + "]" * 101, "f:1: nested deeper than the limit of 100"),
        ("[" * 100_000, "f:1: nested deeper than the limit of 100"),
        ("a: 1\nb: !!python/name:os.getcwd", "f:2: this isn't valid YAML"),
        ("a: !!int x", "f: a value can't be read"),
        ("a: !!bool x", "f: a value can't be read"),
        ("a: 1\n[b]: 2", "f:2: this isn't valid YAML"),
    ],
    ids=range(6),
)
def test_refusals(text, says):
    with pytest.raises(InputError, match=says):
        load_documents(text, "f")
