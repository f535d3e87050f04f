import io
import json

import pytest

from kfp_users.sim.app import Simulator
from kfp_users.sim.settings import SimSettings, updated

START = 1_800_000_000


class Bench:
    """The simulator in this process, on a clock that moves only in `wait`."""

    def __init__(self, **settings):
        self.now = START
        self.simulator = Simulator(updated(SimSettings(), settings), lambda: self.now)
        self.http = self.simulator.app.test_client()
        self.api = f"/apis/{self.simulator.store.settings.apis[-1]}"

    def wait(self, seconds):
        self.now += seconds

    def set(self, **settings):
        reply = self.http.post("/sim/settings", json=settings)
        assert reply.status_code == 200, reply.text

    def state(self):
        return self.http.get("/sim/state").json

    def get(self, path, **query):
        return self.http.get(f"{self.api}/{path}", query_string=query)

    def post(self, path, **body):
        return self.http.post(f"{self.api}/{path}", json=body)

    def delete(self, path):
        return self.http.delete(f"{self.api}/{path}")

    def upload(self, content, name="pipeline", filename="pipeline.yaml"):
        file = io.BytesIO(content if isinstance(content, bytes) else json.dumps(content).encode())
        return self.http.post(f"{self.api}/pipelines/upload?name={name}", data={"uploadfile": (file, filename)})

    def start(self, spec=None, name="run", **fields):
        reply = self.post("runs", display_name=name, pipeline_spec=spec or self.chain(1), **fields)
        assert reply.status_code == 200, reply.text
        return reply.json["run_id"]

    def run(self, run):
        return self.get(f"runs/{run}").json

    def runs(self, **query):
        return self.get("runs", **{"page_size": 200, **query}).json.get("runs", [])

    @staticmethod
    def chain(length, name="chain"):
        tasks = {
            f"step-{n}": {"componentRef": {"name": "step"}, "dependentTasks": [f"step-{n - 1}"] if n else []}
            for n in range(length)
        }
        seconds = {"seconds": {"parameterType": "NUMBER_DOUBLE", "defaultValue": 10}}
        return {
            "pipelineInfo": {"name": name},
            "schemaVersion": "2.1.0",
            "components": {"step": {"executorLabel": "step"}},
            "root": {"dag": {"tasks": tasks}, "inputDefinitions": {"parameters": seconds}},
        }

    @classmethod
    def fanout(cls, width, limit=0):
        spec = cls.chain(1, "kfp-load-fanout")
        spec["components"]["body"] = {"dag": spec["root"]["dag"]}
        loop = {
            "componentRef": {"name": "body"},
            "parameterIterator": {"items": {"raw": json.dumps(list(range(width)))}},
            "iteratorPolicy": {"parallelismLimit": limit},
        }
        spec["root"]["dag"] = {"tasks": {"for-loop-1": loop}}
        return spec


@pytest.fixture
def bench(slow):
    return Bench


@pytest.fixture
def sim(slow):
    return Bench()
