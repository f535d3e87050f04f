import os
import subprocess
import sys

import psutil
import pytest

from kfp_users.pipelines import python
from tests.pipelines.samples import ARGO, load, refusal, uploaded, write
from tests.support.messages import names

pytestmark = pytest.mark.slow

HEAD = """\
from kfp import dsl

@dsl.component(base_image="python:3.11")
def greet(name: str):
    print("héllo", name)
"""


def pipeline(name, body="greet(name=who)"):
    return f"\n@dsl.pipeline\ndef {name}(who: str = 'you'):\n    {body}\n"


def name_of(package):
    return uploaded(package)["pipelineInfo"]["name"]


@pytest.fixture
def old_sdk(tmp_path, monkeypatch):
    """What the compiler uses of the 1.8 SDK. It also starts in a fraction of the real SDK's time."""
    files = {
        "__init__.py": "__version__ = '1.8.22'",
        "dsl/_pipeline.py": "_pipeline_decorator_handler = None",
        "dsl/__init__.py": "from . import _pipeline\n"
        "def pipeline(function):\n    return _pipeline._pipeline_decorator_handler(function) or function",
        "compiler.py": "import pathlib\nclass Compiler:\n    def compile(self, function, path):\n        function()\n"
        f"        pathlib.Path(path).write_text({ARGO!r}.replace('train-', function.__name__))",
    }
    for name, content in files.items():
        write(tmp_path, content, f"site-packages/kfp/{name}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))


def old_source(folder, prelude="", name="old.py"):
    return write(folder, f"{prelude}\nfrom kfp import dsl{pipeline('old', 'pass')}", name)


def test_same_named_files_import_their_own_neighbours(tmp_path):
    for folder in ("a", "é b"):
        write(tmp_path, HEAD + f"IMAGE = {folder[-1]!r}", f"{folder}/steps.py")
        body = "greet(name=who).set_display_name(IMAGE)"
        write(tmp_path, "from steps import *" + pipeline("condition", body), f"{folder}/condition.py")
    first, second = (load(tmp_path / folder / "condition.py", params={"who": 5}) for folder in ("a", "é b"))
    assert (first.task_names, second.task_names) == (["a", "greet"], ["b", "greet"])
    assert (first.format, first.pods, first.parameters) == ("v2", 3, {"who": "5"})
    assert first.compile_s > 0
    assert b"enableCache" not in first.data
    assert sorted(os.listdir(tmp_path / "a")) == ["condition.py", "steps.py"]


def test_the_outermost_pipeline_is_taken_unless_one_is_named(tmp_path):
    text = HEAD + pipeline("inner") + pipeline("outer", "inner(who=who)")
    path = write(tmp_path, text.replace("\n", "\r\n").encode("utf-16"), "json.py")
    assert (name_of(load(path)), name_of(load(f"{path}:inner"))) == ("outer", "inner")


def test_a_declared_encoding_applies(tmp_path):
    word = "\u0436\u0443\u043a"
    path = write(tmp_path, f"# coding: koi8-r\nraise ValueError('{word}')".encode("koi8-r"), "declared.py")
    assert f"{path}:2: ValueError: {word}." in refusal(path)


def test_an_sdk_error_names_the_users_line(tmp_path):
    path = write(tmp_path, HEAD + pipeline("broken", "greet(nome=who)"), "broken.py")
    message = refusal(path)
    assert f"{path}:9: TypeError: " in message
    assert "nome" in message


def test_a_v1_file_points_to_the_python_key(tmp_path):
    path = write(tmp_path, "from kfp.components import create_component_from_func", "old.py")
    assert names(refusal(path), "old.py:1", "1.8", "kfp-tekton", "`python`")


def test_another_interpreter_compiles_with_its_own_sdk(tmp_path, old_sdk, monkeypatch):
    script = f"#!/bin/sh\nPYTHONPATH='{os.environ['PYTHONPATH']}' exec '{sys.executable}' \"$@\"\n"
    write(tmp_path, script, "python").chmod(0o755)
    monkeypatch.delenv("PYTHONPATH")
    package = load(old_source(tmp_path), python=str(tmp_path / "python"))
    assert (package.format, uploaded(package)["metadata"]["generateName"]) == ("argo", "old")


def test_an_unusable_interpreter_is_named(tmp_path):
    path = old_source(tmp_path)
    write(tmp_path, "#!/bin/sh\necho no such version >&2\nexit 9\n", "broken").chmod(0o755)
    write(tmp_path, f"#!/bin/sh\nexec '{sys.executable}' -S -E \"$@\"\n", "bare").chmod(0o755)
    assert "isn't a program" in refusal(path, python=str(tmp_path / "gone"))
    assert "exit code 9 (no such version)" in refusal(path, python=str(tmp_path / "broken"))
    assert "can't import the KFP SDK" in refusal(path, python=str(tmp_path / "bare"))


def test_choices_are_named(tmp_path, old_sdk):
    path = old_source(tmp_path, "from kfp import dsl" + pipeline("other", "pass"))
    assert names(refusal(path), "other, old", "old.py:other")
    assert names(refusal(f"{path}:odl"), "named odl", "other, old")
    assert "defines no pipeline" in refusal(write(tmp_path, "x = 1", "none.py"))


def test_a_module_of_a_package_can_import_relatively(tmp_path, old_sdk):
    for name in ("team/__init__.py", "team/flows/__init__.py", "team/common.py"):
        write(tmp_path, "", name)
    assert load(old_source(tmp_path, "from .. import common\nimport team.common", "team/flows/old.py")).pods == 5


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("\ndef broken(:", "old.py:2: SyntaxError: "),
        ("import neighbour", "neighbour.py:2: ZeroDivisionError: division by zero. Correct the file."),
        ("import absent_module", "old.py:1: ModuleNotFoundError: No module named 'absent_module'. Install"),
        ("import sys; sys.exit(0)", "old.py:1: SystemExit: 0. Move"),
        ("from kfp import kubernetes", "Install kfp-kubernetes for"),
        ("input()", "old.py:1: EOFError"),
        ("raise ValueError('two\\nlines \\x1b[2J')", "ValueError: two lines  [2J."),
        ("import os; os.kill(os.getpid(), 9)", "ended early, with signal 9"),
    ],
)
def test_an_error_gives_file_line_and_cause(tmp_path, old_sdk, prelude, message):
    write(tmp_path, "\n1 / 0", "neighbour.py")
    (line,) = refusal(old_source(tmp_path, prelude)).split("\n")
    assert message in line


def test_the_file_runs_once_apart_from_us(tmp_path, old_sdk, monkeypatch, capfd):
    for name in (
        "KFP_TOKEN",
        "KFP_TOKEN_FILE",
        "KFP_COOKIE",
        "KFP_USERNAME",
        "KFP_PASSWORD",
        "KFP_DB_URL",
        "KFP_SDK_SETTING",
    ):
        monkeypatch.setenv(name, "x")
    prelude = """
import os, sys, threading, time
print("{" * 100_000), print("noise", file=sys.stderr)
threading.Thread(target=time.sleep, args=[500]).start()
with open("log", "a") as log:
    print(*(name for name in os.environ if name.startswith("KFP_")), len(sys.argv), file=log)
if __name__ == "__main__":
    raise SystemExit
"""
    path = old_source(tmp_path, prelude)
    assert load(path) == load(path)
    assert (tmp_path / "log").read_text() == "KFP_SDK_SETTING 1\n"
    assert capfd.readouterr() == ("", "")
    old_source(tmp_path, "from kfp import dsl" + pipeline("edited", "old()"))
    assert uploaded(load(path))["metadata"]["generateName"] == "edited"


def test_the_time_limit_ends_all_that_the_file_started(tmp_path, old_sdk, monkeypatch):
    monkeypatch.setattr(python, "TIME_LIMIT", 3.0)
    prelude = "import subprocess\nchild = subprocess.Popen(['sleep', '60'])\n"
    path = old_source(tmp_path, prelude + "with open('pid', 'w') as file: file.write(str(child.pid))\nchild.wait()")
    assert names(refusal(path), "old.py", "3 s")
    try:
        child = psutil.Process(int((tmp_path / "pid").read_text()))
        assert child.status() == psutil.STATUS_ZOMBIE or child.wait(10) is None
    except psutil.NoSuchProcess:
        pass


def test_greenlets_go_on_and_share_one_compilation(tmp_path, old_sdk):
    path = old_source(
        tmp_path, "import os, time\nopen('log', 'a').write('x')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    )
    script = f"""
from gevent import monkey; monkey.patch_all()
import gevent, os, pathlib
from kfp_users.pipelines.loader import load_package
from kfp_users.scenario.model import Pipeline
jobs = [gevent.spawn(load_package, "old", Pipeline(source={str(path)!r}), will_run=False) for _ in range(3)]
while not os.path.exists({str(tmp_path / "log")!r}):
    gevent.sleep(0.01)
pathlib.Path({str(tmp_path / "go")!r}).touch()
print(*(job.get().format for job in jobs))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "argo argo argo\n"
    assert (tmp_path / "log").read_text() == "x"
