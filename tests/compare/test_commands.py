import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from kfp_users.cli.compare import compare
from kfp_users.cli.report import report
from kfp_users.errors import InputError
from kfp_users.report.live import Display
from tests.support.results import Server, make_result, save_result

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a1", "a2", "slow1", "slow2"]):
        server = Server(spread=0.1, slower={"list_runs": 4 if "slow" in name else 1})
        save_result(make_result(seed, server, duration=60), name)


def run(command, line):
    return CliRunner().invoke(command, line, catch_exceptions=False)


@pytest.mark.parametrize(
    ("line", "code", "word"),
    [
        ("a1 --to a2 --min-effect 90%", 0, "UNCHANGED"),
        ("a1 --to a2", 3, "INCONCLUSIVE"),
        ("a1 --to slow1", 1, "SLOWER"),
        ("slow1/result.json --to a1 --min-effect 50%", 0, "FASTER"),
        ("a1 --to slow1 --min-effect 900%", 0, "UNCHANGED"),
        ("a1 --to slow1 --min-time 10s", 0, "UNCHANGED"),
        ("a1 --to a1 --min-effect 90%", 0, "a1 is on both sides"),
    ],
)
def test_the_exit_code_follows_the_verdict(line, code, word):
    done = run(compare, line)
    assert done.exit_code == code
    assert word in done.stdout


@pytest.mark.parametrize(
    "line",
    [
        "a1 a2 --to slow1 slow2 --json -",
        "a1 a2 --to slow1 --to slow2 --json -",
        "--json - a1 a2 --to=slow1 slow2",
        "a1 a2 a1 --to slow1 --json - slow2 slow2",
    ],
)
def test_one_to_takes_several_folders_and_each_counts_once(line):
    answer = json.loads(run(compare, line).stdout)
    assert [test["path"] for test in answer["baseline"]] == ["a1", "a2"]
    assert [test["path"] for test in answer["candidate"]] == ["slow1", "slow2"]


def test_every_output_is_written_and_says_simulated():
    for seed, name in enumerate(["s1", "s2"]):
        save_result(make_result(seed, duration=60, simulated=True), name)
    done = run(compare, "s1 --to s2 --markdown out/c.md --json out/c.json --html out/c.html")
    assert json.loads(Path("out/c.json").read_text())["simulated"] is True
    for output in (done.stdout, Path("out/c.md").read_text(), Path("out/c.html").read_text()):
        assert "Simulated" in output


def test_foreign_text_stays_text_in_markdown_and_the_terminal():
    name = "[red]*a*|_b_ <img src=x> `c` [d](http://e) @f\x1b[2J\n# g"
    for seed, folder in enumerate(["x", "y"]):
        result = make_result(seed, Server(slower={name: 1 + 3 * seed}), rates={name: 2}, duration=60)
        result.server.version = name
        save_result(result, folder)
    done = run(compare, "x --to y --markdown c.md")
    assert "[red]*a*" in done.stdout
    assert "\x1b" not in done.stdout
    page = MarkdownIt().enable("table").render(Path("c.md").read_text())
    assert "<td>[red]*a*|_b_ &lt;img src=x&gt; `c` [d](http://e) @f [2J # g</td>" in page.replace("\N{WORD JOINER}", "")
    assert not any(part in page for part in ("<img", "<a ", "<em>", "<code>", "<h1>", "@f", "http://"))


@pytest.mark.parametrize(
    ("command", "line", "message"),
    [
        (compare, "a1 --to nothing", "nothing does not exist"),
        (compare, "a1 --to ''", "path is empty"),
        (compare, "a1 --to a2 --min-effect 0.1", "such as 10%"),
        (compare, "a1 --to a2 --min-effect nan%", "not a percentage"),
        (compare, "a1 --to a2 --min-time 40", "--min-time: .*unit"),
        (compare, "a1 --to a2 --json a2/result.json", "would be overwritten"),
        (compare, "a1 --to a2 --json slow1/result.json", "would be overwritten"),
        (compare, "a1 --to a2 --json a2", "is a folder"),
        (compare, "a1 --to a2 --json x --html x", "same place"),
        (compare, "a1 --to slow1 --html a1/result.json/x", "can't be written"),
        (report, "a1 -o a1/result.json", "would be overwritten"),
        (report, "a1 nothing", "nothing does not exist"),
    ],
)
def test_bad_input_is_explained_and_loses_nothing(command, line, message):
    before = {path: path.read_bytes() for path in Path().glob("*/result.json")}
    with pytest.raises(InputError, match=message):
        run(command, line)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("line", "path", "title"),
    [
        ("a1", "a1/report.html", "nightly: passed"),
        ("a1/result.json -o out/r.html", "out/r.html", "nightly: passed"),
        ("slow1 a1 a2", "trend.html", "Trend of 3 tests"),
        ("a1 a2 -o t.html", "t.html", "Trend of 2 tests"),
    ],
)
def test_report_writes_a_page_and_names_it(line, path, title):
    assert run(report, line).stdout == f"{path}\n"
    assert f"<title>{title}" in Path(path).read_text()


def test_a_dash_is_standard_output_for_report_too():
    assert run(report, "a1 -o -").stdout.rstrip().endswith("</html>")
    assert not Path("-").exists()


def test_a_narrow_terminal_keeps_names_and_figures_whole(monkeypatch):
    for name, value in {"COLUMNS": "40", "FORCE_COLOR": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    assert "failure rate" in run(compare, "a1 --to a2").stdout
    stream = io.StringIO()
    stream.isatty = lambda: True
    Display(stream, progress=True).conclude(make_result(duration=20), None, later=False)
    assert "list_runs" in stream.getvalue()
    assert "achieved" in stream.getvalue()
