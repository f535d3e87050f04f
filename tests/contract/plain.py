"""A plain-HTTP view of a KFP server through one API version, which removes what it creates."""

import json
import os
import re
import secrets
import time

import requests

from tests.support.waiting import wait_until

VERSIONS = ("v2beta1", "v1beta1")
MISSING = "00000000-0000-4000-8000-000000000000"
NEVER = "1970-01-01T00:00:00Z"
PATIENCE = 180


def spec(name="kfp-load-sleep", exit_code=0):
    """A one-step v2 pipeline that sleeps for its required parameter `seconds`."""
    seconds = {"parameters": {"seconds": {"parameterType": "NUMBER_DOUBLE"}}}
    command = ["sh", "-c", f"sleep $0; exit {exit_code}", "{{$.inputs.parameters['seconds']}}"]
    step = {
        "componentRef": {"name": "comp-step"},
        "inputs": {"parameters": {"seconds": {"componentInputParameter": "seconds"}}},
        "taskInfo": {"name": "step"},
    }
    return {
        "pipelineInfo": {"name": name},
        "schemaVersion": "2.1.0",
        "sdkVersion": "kfp-2.14.0",
        "components": {"comp-step": {"executorLabel": "exec-step", "inputDefinitions": seconds}},
        "deploymentSpec": {"executors": {"exec-step": {"container": {"image": "busybox:1.37", "command": command}}}},
        "root": {"dag": {"tasks": {"step": step}}, "inputDefinitions": seconds},
    }


def stamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def ok(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


def reference(kind, identifier, relationship="OWNER"):
    return {"key": {"type": kind, "id": identifier}, "relationship": relationship}


class Kfp:
    def __init__(self, url, version="v2beta1", namespace=""):
        self.url, self.version, self.namespace = url.rstrip("/"), version, namespace
        self.v1 = version == "v1beta1"
        self.name_key = "name" if self.v1 else "display_name"
        self.schedules = "jobs" if self.v1 else "recurringruns"
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = os.environ.get("KFP_CA_FILE", True)
        if token := os.environ.get("KFP_TOKEN"):
            self.session.headers["Authorization"] = f"Bearer {token}"
        self._experiments, self._pipelines = [], []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self.session:
            for experiment in self._experiments:
                self._remove_experiment(experiment)
            for pipeline in self._pipelines:
                for version in self.versions(pipeline) if self.get(f"pipelines/{pipeline}").ok else []:
                    ok(self.delete(self.version_path(pipeline, self.id(version, "pipeline_version"))))
                self.delete(f"pipelines/{pipeline}")

    def _remove_experiment(self, experiment):
        if self.get(f"experiments/{experiment}").status_code == 404:
            return
        schedules = [self.id(each, "recurring_run") for each in self.list_schedules(experiment)]
        for schedule in schedules:
            ok(self.act(self.schedules, schedule, "disable"))
        for run in self.runs(experiment, page_size=200):
            ok(self.delete(f"runs/{self.id(run, 'run')}"))
        for schedule in schedules:
            ok(self.delete(f"{self.schedules}/{schedule}"))
        ok(self.delete(f"experiments/{experiment}"))

    def before(self, *release):
        """Whether the server is an earlier release. One that names none counts as the newest."""
        named = re.match(r"(\d+)\.(\d+)", ok(self.get("healthz")).get("tag_name", ""))
        return bool(named) and tuple(map(int, named.groups())) < release

    def call(self, method, path, **options):
        url = f"{self.url}/apis/{self.version}/{path}"
        return self.session.request(method, url, timeout=PATIENCE, allow_redirects=False, **options)

    def get(self, path, **query):
        return self.call("GET", path, params=query)

    def post(self, path, body=None):
        return self.call("POST", path, json=body)

    def delete(self, path, **query):
        return self.call("DELETE", path, params=query)

    def act(self, collection, identifier, action):
        separator = "/" if self.v1 and "archive" not in action else ":"
        return self.post(f"{collection}/{identifier}{separator}{action}")

    def id(self, body, kind):
        return body.get("run", body)["id"] if self.v1 else body[f"{kind}_id"]

    def unique(self):
        return f"contract-{secrets.token_hex(5)}"

    def scope(self, experiment=None):
        kind, identifier = ("experiment_id", experiment) if experiment else ("namespace", self.namespace)
        if not identifier:
            return {}
        if not self.v1:
            return {kind: identifier}
        return {
            "resource_reference_key.type": kind.removesuffix("_id").upper(),
            "resource_reference_key.id": identifier,
        }

    def where(self, key, operation, **value):
        return json.dumps({"predicates": [{"key": key, "op" if self.v1 else "operation": operation, **value}]})

    def upload(self, name=None, content=None, filename="pipeline.yaml", pipeline=None):
        """Uploads a pipeline, or a version of `pipeline`."""
        query = {
            "name": name or self.unique(),
            **({"pipelineid": pipeline} if pipeline else {"namespace": self.namespace}),
        }
        files = {"uploadfile": (filename, content or json.dumps(spec()))}
        reply = self.call(
            "POST", "pipelines/upload_version" if pipeline else "pipelines/upload", params=query, files=files
        )
        if reply.ok and not pipeline:
            self._pipelines.append(self.id(reply.json(), "pipeline"))
        return reply

    def get_versions(self, pipeline, **query):
        if self.v1:
            return self.get(
                "pipeline_versions", **{"resource_key.type": "PIPELINE", "resource_key.id": pipeline}, **query
            )
        return self.get(f"pipelines/{pipeline}/versions", **query)

    def versions(self, pipeline):
        return ok(self.get_versions(pipeline, page_size=200)).get("versions" if self.v1 else "pipeline_versions", [])

    def version_path(self, pipeline, version):
        return f"pipeline_versions/{version}" if self.v1 else f"pipelines/{pipeline}/versions/{version}"

    def source(self, content=None):
        """A new pipeline's ID, and its version's."""
        pipeline = self.id(ok(self.upload(content=content)), "pipeline")
        return pipeline, self.id(self.versions(pipeline)[0], "pipeline_version")

    def create_experiment(self, name=None):
        body = {self.name_key: self.unique() if name is None else name}
        if self.namespace:
            owner = {"resource_references": [reference("NAMESPACE", self.namespace)]}
            body |= owner if self.v1 else {"namespace": self.namespace}
        reply = self.post("experiments", body)
        if reply.ok:
            self._experiments.append(self.id(reply.json(), "experiment"))
        return reply

    def experiment(self):
        return self.id(ok(self.create_experiment()), "experiment")

    def run_body(self, experiment, source, name=None, **parameters):
        name, config = self.unique() if name is None else name, {"parameters": parameters}
        if self.v1:
            references = [reference("EXPERIMENT", experiment), reference("PIPELINE_VERSION", source[1], "CREATOR")]
            return {"name": name, "pipeline_spec": {"runtime_config": config}, "resource_references": references}
        return {
            "display_name": name,
            "experiment_id": experiment,
            "pipeline_version_reference": {"pipeline_id": source[0], "pipeline_version_id": source[1]},
            "runtime_config": config,
        }

    def start(self, experiment, source, name=None, seconds=0):
        return self.id(ok(self.post("runs", self.run_body(experiment, source, name, seconds=seconds))), "run")

    def run(self, run):
        body = ok(self.get(f"runs/{run}"))
        return body["run"] if self.v1 else body

    def state(self, run):
        """In v2beta1's words."""
        return self.run(run).get("status" if self.v1 else "state", "").upper().replace("TERMINATING", "CANCELING")

    def wait(self, run, *states):
        wait_until(lambda: self.state(run) in (states or ("SUCCEEDED", "FAILED")))
        return self.state(run)

    def runs(self, experiment=None, **query):
        return ok(self.get("runs", **self.scope(experiment), **query)).get("runs", [])

    def schedule_body(self, experiment, source, enabled=False, **periodic):
        switch = {"enabled": True} if self.v1 else {"mode": "ENABLE"}
        trigger = {"periodic_schedule": {"interval_second": 3600, "end_time": stamp(time.time() + 600), **periodic}}
        body = self.run_body(experiment, source, seconds=0)
        return {**body, "max_concurrency": 10, "trigger": trigger, **(switch if enabled else {})}

    def list_schedules(self, experiment):
        return ok(self.get(self.schedules, **self.scope(experiment))).get("jobs" if self.v1 else "recurringRuns", [])
