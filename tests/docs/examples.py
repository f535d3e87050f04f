"""Finds the manual's fenced blocks, and does what a reader would do with each.

A page's blocks are followed in order, in one folder. A block that begins with `# NAME.EXT` is saved under that name.
A command must exit 0, or as its comment says: `# ... exits 2`. Whatever isn't known here is an error.
"""

import json
import os
import re
import signal
import socket
import sys
import urllib.request
from pathlib import Path
from typing import NamedTuple

import yaml
from jsonschema import Draft7Validator
from markdown_it import MarkdownIt

from kfp_users.scenario.batch import read_batch_config
from kfp_users.scenario.schema import schema
from tests.support.product import ROOT, Web, free_port, wait_until

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

# Every command of the manual that no test runs, and why.
NOT_RUN = {
    "make demo": "it installs into .venv; its `kfp-load run smoke` is an example too",
    "make test": "it would run these tests again",
    "source .venv/bin/activate": "the tests are in that environment already",
    "pip install -c constraints.txt .": "it needs a package index",
    "kubectl -n kubeflow port-forward svc/ml-pipeline 8888 &": "it needs a real KFP; the simulator takes its place",
    "docker build -f deploy/Dockerfile -t $IMAGE .": "it needs Docker; the cluster tests run that image",
    "docker push $IMAGE": "it needs a registry",
}
NEEDS_CLUSTER = ("kfp-load cluster ", "kfp-load tune ")
_PROGRAMS = ("kfp-load", "locust", "python", "curl", "jq", "export")

# What is added to a command to shorten it. Any other test lasts _SECONDS.
_SECONDS = "3s"
_SHORTER = {
    r"kfp-load sim ": "--set run_seconds=0.1",
    r"kfp-load run .*capacity": "--scale 40 --set search.max_scale=1 -t 1m",
    r"kfp-load tune .*-H": "--set load.start_run=2/s --set search.max_scale=1",
}


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file_name(self):
        named = re.match(r"(?:#!.*\n)?# ([\w-]+\.\w+)\n", self.text)
        return named and named[1]


class Command(NamedTuple):
    line: str
    exit_code: int

    @property
    def needs_cluster(self):
        return self.line.startswith(NEEDS_CLUSTER)


def blocks(page):
    tokens = MarkdownIt().parse(page.read_text())
    return [Block(each.info, each.content) for each in tokens if each.type in ("fence", "code_block")]


def commands(block):
    for line in block.text.replace("\\\n", " ").splitlines() if block.language == "sh" else ():
        line, _, comment = line.partition(" # ")
        stated = re.search(r"exits (\d)", comment)
        yield Command(line.strip(), int(stated[1]) if stated else 0)


def example(name):
    """The text of the block that is saved under this name."""
    (text,) = [block.text for page in PAGES for block in blocks(page) if block.file_name == name]
    return text


class Reader:
    """`url` is a simulator that the test started. It stands for $KFP_URL and for localhost:8888."""

    def __init__(self, product, url, **variables):
        self.product, self.url = product, url
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables = {"PATH": path, "PYTHONPATH": str(ROOT), "no_proxy": "*", **variables}
        (product.folder / "deploy").symlink_to(ROOT / "deploy")

    def follow(self, block):
        path = self.product.folder / (block.file_name or "example")
        path.write_text(block.text)
        match block.language:
            case "sh":
                for command in commands(block):
                    if command.line not in NOT_RUN and not command.needs_cluster:
                        self.type(command, LOCUST_RUN_TIME=_SECONDS)
            case "bash":
                # Twice, since a script for CI does more once it has an earlier result.
                for _ in range(2):
                    self.type(Command(f"bash {path.name}", 0), LOCUST_RUN_TIME=_SECONDS, script=True)
            case "python":
                self.type(Command(f"python {path.name}", 0))
            case "yaml" if "pipeline_scripts" in yaml.safe_load(block.text):
                assert read_batch_config(path)
            case "yaml":
                Draft7Validator(schema()).validate(yaml.safe_load(block.text))
                self.type(Command(f"kfp-load plan ./{path.name}", 0))
            case _:
                raise AssertionError(f"No way is known to run a block of {block.language!r}:\n{block.text}")

    def type(self, command, script=False, **variables):
        line, serves = command.line.removesuffix("&"), command.line.endswith("&") or "--web" in command.line
        assert script or line.split()[0] in _PROGRAMS, f"Teach Reader to run this, or add it to NOT_RUN: {line}"
        hosts = re.findall(r"(?:-H|--host|curl) (\S+)", line)
        assert all(re.match(r"\$KFP_URL$|localhost:8888\b", host) for host in hosts), f"Not the test's server: {line}"
        port = free_port()
        if line.startswith("kfp-load sim "):
            line, self.url = f"{line} --port {port}", f"http://127.0.0.1:{port}"
        if line.startswith("kfp-load record "):
            self._start_other_peoples_runs()
        line = line.replace("localhost:8888", self.url.removeprefix("http://"))
        line = " ".join([line, *(words for pattern, words in _SHORTER.items() if re.match(pattern, line))])
        variables |= self.variables | {"KFP_URL": self.url, "LOCUST_WEB_PORT": str(port)}
        process = self.product.spawn("bash", "-c", line, env=variables)
        if not serves:
            self._ends(process, command.exit_code, compares=script or line.startswith("kfp-load compare "))
        elif "--web" in line:
            assert Web(process, port).post("/kfp/start")["success"]
            process.wait_for("Verdict: ")
            process.signal(signal.SIGINT)
            self._ends(process, command.exit_code)
        else:
            wait_until(lambda: _listens(port), line)

    def _ends(self, process, code, *, compares=False):
        """It may exit 3 if tests this short are inconclusive, or the generator fell behind on a busy machine."""
        process.ends_with(code, 3, seconds=300)
        if process.code != code and not compares:
            latest = max(self.product.folder.rglob("result.json"), key=os.path.getmtime)
            assert json.loads(latest.read_text())["generator"]["saturated"], process.output

    def _start_other_peoples_runs(self):
        task = {"componentRef": {"name": "train"}, "taskInfo": {"name": "train"}}
        spec = {"pipelineInfo": {"name": "train"}, "root": {"dag": {"tasks": {"train": task}}}}
        spec |= {"schemaVersion": "2.1.0", "components": {"train": {"executorLabel": "train"}}}
        body = json.dumps({"display_name": "train", "pipeline_spec": spec}).encode()
        # Too few for a burst, so they are recorded as a rate.
        for _ in range(3):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"{self.url}/apis/v2beta1/runs", body
            ).close()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
