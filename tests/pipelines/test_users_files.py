"""What a user's file may and may not do while it is compiled, where it runs, and what is said when it fails."""

import ast
from pathlib import Path

import pytest
import yaml

from kfp_users.pipelines import python
from tests.pipelines.samples import V2, load, refusal, uploaded, write
from tests.pipelines.test_python import HEAD, name_of, old_sdk, old_source, pipeline
from tests.support.loopback import http_server
from tests.support.messages import names

pytestmark = pytest.mark.slow

__all__ = ["old_sdk"]

OLD = "from kfp import dsl" + pipeline("old", "pass")


@pytest.fixture
def server(monkeypatch):
    """Answers anything, and lists what it was asked."""
    asked = []

    def answer(request):
        asked.append(f"{request.method} {request.path}")
        return 200, {}

    with http_server(answer) as url:
        monkeypatch.setenv("URL", url)
        monkeypatch.setenv("no_proxy", "*")
        yield asked


def test_a_script_that_compiles_and_starts_its_pipeline_does_neither(tmp_path, server, caplog):
    mine = write(tmp_path, "# mine", "pipeline.yaml")
    head = "import os, kfp\nclient = kfp.Client(host=os.environ['URL'])\n"
    tail = (
        "kfp.compiler.Compiler().compile(demo, 'pipeline.yaml')\n"
        "assert 'pipelineInfo' in open('pipeline.yaml').read()\n"
        "client.create_run_from_pipeline_package('pipeline.yaml').wait_for_run_completion()\n"
    )
    path = write(tmp_path, head + HEAD + pipeline("demo") + tail, "demo.py")
    assert name_of(load(path)) == "demo"
    assert (server, mine.read_text()) == ([], "# mine")
    overwriting, calling = caplog.messages
    assert names(overwriting, f"{path}:12", mine) and names(calling, f"{path}:14", "create_run_from_pipeline_package")


@pytest.mark.parametrize(
    ("code", "attempt"),
    [
        ("urlopen(URL + '/pipeline/apis/v2beta1/runs?token=secret', b'{}')", "call KFP (POST /apis/v2beta1/runs),"),
        ("import requests; requests.get(URL + '/apis/v1beta1/runs')", "call KFP (GET /apis/v1beta1/runs),"),
        ("os.system(f'curl -d x {URL}/apis/v2beta1/runs')", "call KFP through another program"),
        ("subprocess.run(['./kfp', 'run', 'create'])", "run kfp,"),
        ("subprocess.run('true && ./kubectl -n a apply -f b', shell=True)", "run kubectl,"),
        ("os.environ['KFP_TOKEN']", "read the credential KFP_TOKEN"),
        ("open('data/mine', 'w').write('x')", "overwrite"),
        ("with open('data/mine', 'a') as f: f.write('x')\nassert open('data/mine').read() == 'minex'", "overwrite"),
        ("pathlib.Path('link').write_text('x')", "overwrite"),
        ("import zipfile; zipfile.ZipFile('data/mine', 'w').close()", "overwrite"),
        ("shutil.copy(__file__, 'data/mine')", "overwrite"),
        ("os.open('data/mine', os.O_WRONLY | os.O_TRUNC)", "overwrite"),
        ("open('new', 'w').close(); os.replace('new', 'data/mine')", "overwrite"),
        ("os.truncate('data/mine', 0)", "overwrite"),
        ("os.rename('data', 'other')", "move"),
        ("pathlib.Path('data/mine').unlink()", "delete"),
        ("os.makedirs('data', exist_ok=True); shutil.rmtree('data', ignore_errors=True)", "delete"),
        ("try: os.remove('data/mine')\nexcept: pass", "delete"),
    ],
)
def test_a_side_effect_is_stopped_and_named(tmp_path, old_sdk, server, caplog, monkeypatch, code, attempt):
    monkeypatch.setenv("KFP_TOKEN", "secret")
    mine = write(tmp_path, "mine", "data/mine")
    (tmp_path / "link").symlink_to(mine)
    imports = "import os, pathlib, shutil, subprocess; from urllib.request import urlopen; URL = os.environ['URL']"
    path = write(tmp_path, f"{OLD}{imports}\n{code}\n", "old.py")
    assert load(path).format == "argo"
    assert (server, mine.read_text()) == ([], "mine")
    (message,) = caplog.messages
    assert f"{path}:6: it tried to {attempt}" in message
    assert "secret" not in message


def test_downloads_programs_and_its_own_files_are_allowed(tmp_path, old_sdk, server, caplog):
    prelude = """
import os, shutil, subprocess, tempfile, urllib.request
urllib.request.urlopen(os.environ["URL"] + "/component.yaml")
subprocess.run(["echo", "install", "kfp", "kubectl"], check=True)
open(os.devnull, "w").close()
os.mkdir("build")
for name in ("new", "new", "build/a"):
    open(name, "w").close()
os.rename("new", "newer"), os.remove("newer"), shutil.rmtree("build")
with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
    open(file.name, "w").close()
"""
    assert load(old_source(tmp_path, prelude)).format == "argo"
    assert (server, caplog.messages) == (["GET /component.yaml"], [])


def test_a_pipeline_after_the_stop_is_not_passed_over(tmp_path, old_sdk):
    write(tmp_path, "import os\nos.remove(__file__)", "helper.py")
    path = write(tmp_path, f"{OLD}import helper{pipeline('later', 'pass')}", "two.py")
    for source in (path, f"{path}:later"):
        assert names(refusal(source), "helper.py:2", "delete", tmp_path / "helper.py")
    assert load(f"{path}:old").format == "argo"


@pytest.mark.parametrize(
    "prelude",
    [
        "open('config/image.txt')",
        "from src.settings import IMAGE",
        "import configparser; c = configparser.ConfigParser(); c.read('config/image.txt'); c['images']",
        "import os; os.listdir('config')",
    ],
)
@pytest.mark.parametrize("started_there", [True, False])
def test_a_file_that_is_run_from_its_projects_root_compiles(tmp_path, old_sdk, monkeypatch, prelude, started_there):
    write(tmp_path, "[images]", "project/config/image.txt")
    write(tmp_path, "IMAGE = 1", "project/src/settings.py")
    monkeypatch.chdir(tmp_path / "project" if started_there else tmp_path)
    if not started_there:
        write(tmp_path, "", "project/pyproject.toml")
    assert load(old_source(tmp_path, prelude, "project/pipelines/old.py")).format == "argo"


def test_a_file_that_does_not_name_what_it_misses_is_tried_in_the_current_folder(tmp_path, old_sdk, monkeypatch):
    write(tmp_path, "", "config/image.txt")
    monkeypatch.chdir(tmp_path)
    assert load(old_source(tmp_path, "import glob; glob.glob('config/*')[0]", "pipelines/old.py")).format == "argo"
    failing = old_source(tmp_path, "import os; assert os.path.exists('nowhere')", "pipelines/bad.py")
    assert "bad.py:1: AssertionError. Correct the file." in refusal(failing)


def test_a_relative_pythonpath_is_relative_to_our_folder(tmp_path, old_sdk, monkeypatch):
    write(tmp_path, "", "lib/shared.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", "site-packages:lib")
    assert load(old_source(tmp_path, "import shared", "pipelines/old.py")).format == "argo"


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("import os; os.environ['TEAM_ENDPOINT']", "old.py:1: the variable TEAM_ENDPOINT is not set. Set it"),
        ("{}['TEAM_ENDPOINT']", "old.py:1: KeyError: 'TEAM_ENDPOINT'. Correct"),
        ("import os; os.environ['KFP_TOKEN']", "old.py:1: it tried to read the credential KFP_TOKEN before"),
        (
            "import argparse; p = argparse.ArgumentParser(); p.add_argument('--image', required=True); p.parse_args()",
            "old.py:1: the following arguments are required: --image. The file gets no arguments",
        ),
        ("open('nowhere.txt')", "'nowhere.txt'. The file ran in {folder}."),
        ("import nowhere", "PYTHONPATH. The file ran in {folder}."),
    ],
)
def test_a_failure_is_put_in_the_users_terms(tmp_path, old_sdk, monkeypatch, prelude, message):
    monkeypatch.setenv("KFP_TOKEN", "secret")
    assert message.format(folder=tmp_path) in refusal(old_source(tmp_path, prelude))


def test_the_compilers_files_are_python_3_7():
    for name in ("compiler.py", "explanations.py", "side_effects.py"):
        assert ast.parse((Path(python.__file__).parent / "sdk" / name).read_text(), feature_version=(3, 7)).body


def manifest(kind, **spec):
    return {"apiVersion": "pipelines.kubeflow.org/v2beta1", "kind": kind, "metadata": {"name": "a"}, "spec": spec}


@pytest.mark.parametrize("before", [[], [manifest("Pipeline", displayName="a")]])
@pytest.mark.parametrize("platform", [None, {"platforms": {"kubernetes": {"deploymentSpec": {}}}}])
def test_a_pipeline_version_uploads_as_its_bare_specs_do(tmp_path, before, platform):
    spec = yaml.safe_load(V2)
    version = manifest("PipelineVersion", pipelineSpec=spec, **({"platformSpec": platform} if platform else {}))
    bare = write(tmp_path, yaml.dump_all(filter(None, [spec, platform])), "bare.yaml")
    assert load(write(tmp_path, yaml.dump_all([*before, version]))) == load(bare)


def test_a_manifest_without_exactly_one_spec_is_explained(tmp_path):
    version = manifest("PipelineVersion", pipelineSpec=yaml.safe_load(V2))
    assert "Give its PipelineVersion" in refusal(write(tmp_path, yaml.dump(manifest("Pipeline"))))
    assert names(refusal(write(tmp_path, yaml.dump(version | {"spec": 1}))), "spec.pipelineSpec")
    assert "more than one pipeline" in refusal(write(tmp_path, yaml.dump_all([version, version])))


def test_null_leaves_only_an_optional_parameter_unset(tmp_path):
    path = write(tmp_path, V2)
    package = load(path, will_run=True, params={"epochs": 1, "label": None, "extra": None})
    assert package.parameters == {"epochs": 1}
    assert "label" in uploaded(package)["root"]["inputDefinitions"]["parameters"]
    # The server would fill in rate's default, which isn't what null asks for.
    for name in ("epochs", "rate"):
        assert f'parameter "{name}" is empty' in refusal(path, params={name: None})
