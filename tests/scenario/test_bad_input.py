"""A file as people save and type it reads like a clean one, and anything else is refused with a message."""

import json
import re
import tracemalloc
import unicodedata

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kfp_users.errors import InputError
from kfp_users.scenario.model import Scenario
from tests.scenario.samples import FULL, LOAD, SHORT

ACCENTED = FULL.replace("Nightly", "Caf\u00e9 \u2013 nightly")
_KEYS = r"\b(users|spawn_rate|users_from|stages|duration|load|rate|start_run|page_size|active_runs|expect|do|source)\b"
EDITS = [
    lambda text: re.sub(_KEYS, lambda key: key[0].upper(), text),
    lambda text: re.sub(_KEYS, lambda key: key[0].replace("_", "-"), text),
    lambda text: re.sub(_KEYS, lambda key: key[0].replace("_", " ").title(), text),
    lambda text: text.replace("poisson", "Poisson").replace("always", "ALWAYS").replace("fanout", "FanOut"),
    lambda text: text.replace(": 200\n", ': "200"\n').replace("seed: 7", "seed: '007'"),
    lambda text: text.replace("1/min", "\u201c1/min\u201d").replace("auditor.py", "\u2018auditor.py\u2019"),
    lambda text: text.replace("20/min", "20 per minute").replace("30/min", "30 / min").replace("2/s", "1/500ms"),
    lambda text: text.replace(": 10m", ": 9m60s").replace(": 5m", ": 5 minutes"),
    lambda text: text.replace(" ", "\u00a0").replace(text.split("\n")[0].replace(" ", "\u00a0"), text.split("\n")[0]),
    lambda text: text.replace(": ", ":\t"),
    lambda text: text.replace(": ", " :   "),
    lambda text: text.replace("\n", "  \n"),
    lambda text: text + "\t\n\t# the end\n",
]


def without_origins(scenario):
    pipelines = {name: msgspec.structs.replace(each, origin="") for name, each in scenario.pipelines.items()}
    return msgspec.structs.replace(scenario, pipelines=pipelines)


@pytest.mark.slow
@given(
    edits=st.lists(st.sampled_from(EDITS), unique=True, max_size=5),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]),
)
def test_dirty_equals_clean(load, edits, newline, encoding):
    text = ACCENTED
    for edit in edits:
        text = edit(text)
    assert load(text.replace("\n", newline).encode(encoding)) == load(ACCENTED)


@pytest.mark.parametrize("style", [{}, {"indent": "\t"}, {"separators": (",", ":")}])
def test_json_equals_yaml(load, style):
    text = FULL.replace("Nightly", "\U0001f680 Nightly")
    assert without_origins(load(json.dumps(yaml.safe_load(text), **style))) == without_origins(load(text))


def test_curly_quotes_protect_what_straight_ones_would(load):
    scenario = load(LOAD + "description: \u201cNightly: all\u201d\nobserve: {q: \u201crate(x[1m])\u201d}")
    assert (scenario.description, scenario.observe.queries) == ("Nightly: all", {"q": "rate(x[1m])"})


def test_curly_quotes_are_quotes_only_around_a_whole_value(load):
    text = (
        "pipelines:\n  noop:\n    params:\n      a: [1, \u201cx, y\u201d, \u20185\u2019]\n      b: so, \u201chi\u201d\n"
    )
    assert load(LOAD + text).pipelines["noop"].params == {"a": [1, "x, y", "5"], "b": "so, \u201chi\u201d"}


def test_a_code_fence_and_json_comments_are_ignored(load):
    for text in (f"```yaml\n{LOAD}```\n", '{"load": {"start_run": "1/s"}\n  // note: x\n}'):
        assert without_origins(load(text)) == without_origins(load(LOAD))


def test_a_name_keeps_its_joiners(load):
    name = "\U0001f468\u200d\U0001f4bb"
    assert load(f"load: {{{name}: {{do: get_run, rate: 1/s}}}}").load[0].name == name


def test_mending_leaves_the_text_of_parameters_alone(load):
    text = (
        LOAD + 'pipelines:\n  noop:\n    params:\n      a: "x:\u00a0y"\n      b: |\n        x:\u00a0y\n        \t# z\n'
    )
    assert load(text).pipelines["noop"].params == {"a": "x:\u00a0y", "b": "x:\u00a0y\n\t# z\n"}


@pytest.mark.parametrize(("stored", "typed", "slash"), [("NFC", "NFD", "/"), ("NFD", "NFC", "\\")])
def test_paths_with_accents_and_spaces(load, folder, stored, typed, slash):
    parts = [f"mod\u00e8les {stored}", "caf\u00e9 cr\u00e8me.py"]
    path = folder / unicodedata.normalize(stored, "/".join(parts))
    path.parent.mkdir()
    path.touch()
    scenario = load(LOAD + f"pipelines:\n  x: {unicodedata.normalize(typed, slash.join(parts))}")
    assert path.samefile(scenario.pipelines["x"].source)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "s.yaml:1: the file is empty"),
        ("- a", "s.yaml:1: a scenario is a mapping"),
        ("users: 1", "s.yaml:1: `load` is missing"),
        ("load:\n\tstart_run: 1/s", "s.yaml:2: the line is indented with a tab"),
        ("load:\n  get_run: 1/s\n  \tstart_run: 1/s", "s.yaml:3: the line is indented with a tab"),
        ("users: 1\nload: {a: 1\nseed: 2", "s.yaml:2: this isn't valid YAML"),
        (LOAD + "description: \x1b", "s.yaml:2: there is a control character"),
        (LOAD + "---\n" + LOAD, "s.yaml:3: a second document"),
        ("load: &a [*a]", "s.yaml:1: the alias *a"),
        (b"PK\x03\x04\x00\x00\x81\xff" + bytes(range(1, 256)), "s.yaml: this isn't a text file"),
    ],
)
def test_what_is_no_scenario(problems, content, says):
    assert problems(content)[0].startswith(says)


def bomb(first, template):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n}: &a{n} {template.format(', '.join([f'*a{n - 1}'] * 9))}\n" for n in range(1, 12)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "says"),
    [
        (LOAD + "pipelines:\n" + "".join(f"  p{n}: noop\n" for n in range(1001)), "limit of 1,000 names"),
        ("#" * 1_000_001, "limit of 1 MB"),
        ("[" * 500_000, "limit of 30 levels"),
        ("- " * 400_000, "limit of 30 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99)), "limit of 30 levels"),
        (bomb("x", "[{}]"), "limit of 50,000 values"),
        (bomb("{k: v}", "{{<<: [{}]}}"), "limit of 50,000 values"),
        (bomb("x" * 100_000, "[{}]"), "limit of 4,000,000 characters"),
        ("".join(f"key{n}: 1\n" for n in range(500)), "stopped after 50 problems"),
    ],
    ids=["names", "size", "brackets", "dashes", "alias depth", "aliases", "merges", "long aliases", "problems"],
)
def test_past_a_limit_the_refusal_takes_little_memory(problems, content, says):
    tracemalloc.start()
    try:
        assert says in problems(content)[-1]
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


def loads_or_is_refused(load, content):
    try:
        scenario = load(content)
    except InputError as refusal:
        for line in str(refusal).split("\n"):
            assert re.fullmatch(r".*s\.yaml(:\d+)?: [^\x00-\x1f]+[.?)]", line)
    else:
        assert msgspec.json.decode(msgspec.json.encode(scenario), type=Scenario) == scenario


PIECES = st.text(max_size=6) | st.sampled_from(
    [*"[]{}:,-&*!|>'\"#%?\n\t~/.", "<<: ", "- ", "1e999", ".nan", "-0", '"\\0"', '"\\ud800"', "9" * 400, "a/" * 3000]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | PIECES | st.text("0123456789.,e-/ smh%<p:", max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(PIECES, inner, max_size=3),
    max_leaves=4,
)


@pytest.mark.slow
@given(st.binary(max_size=100))
def test_any_bytes(load, content):
    loads_or_is_refused(load, content)


@pytest.mark.slow
@settings(max_examples=150)
@given(st.sampled_from([SHORT, FULL]), st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 5), PIECES), max_size=3))
def test_any_typing_slip(load, text, slips):
    for place, length, piece in slips:
        place %= len(text)
        text = text[:place] + piece + text[place + length :]
    loads_or_is_refused(load, text)


def slots(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    return [slot for key in keys for slot in [(value, key), *slots(value[key])]]


@pytest.mark.slow
@settings(max_examples=150)
@given(st.integers(0, 9999), VALUES)
def test_any_value_in_any_place(load, place, value):
    extra = "abort: {failed: 5%, after: 1s}\nwait_for: [ds/a/b]\nimage: a\nfind: history\nchecks: true\n"
    document = yaml.load(FULL + extra, yaml.CSafeLoader)
    document["pipelines"]["train"] = {"source": "train.py", "python": "train.py", "pad_to": "1MB"}
    places = slots(document)
    holder, key = places[place % len(places)]
    holder[key] = value
    loads_or_is_refused(load, json.dumps(document, indent=1))
