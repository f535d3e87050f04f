"""A site with a known history: the simulator in this process, on a clock that moves only when it is told to."""

import json
from collections import Counter
from types import SimpleNamespace

import msgspec

from kfp_users.api.client import Launch
from kfp_users.api.failures import failure_of
from kfp_users.api.objects import VersionRef
from kfp_users.api.server import Server
from kfp_users.api.transport import Target
from kfp_users.pipelines.loader import load_package
from kfp_users.record.mix import mix_of
from kfp_users.record.pacing import PacedCaller
from kfp_users.record.period import period_of
from kfp_users.record.scenario_file import scenario_text
from kfp_users.record.summary import summary_lines
from kfp_users.record.survey import Survey
from kfp_users.scenario.loader import load_scenario
from kfp_users.scenario.model import Pipeline
from kfp_users.sim.app import Simulator
from kfp_users.sim.settings import SimSettings, updated

START = 1_800_000_000
HOUR, DAY = 3600, 86_400
OURS = "kfp-load-260131-0915-k7xq-"


class Site:
    def __init__(self, folder, namespaces=("",), start=START, **settings):
        self.now = start
        self.folder = folder
        multi_user = namespaces != ("",)
        self.simulator = Simulator(updated(SimSettings(), settings | {"multi_user": multi_user}), self.monotonic)
        self.http = self.simulator.app.test_client()
        flavour = settings.get("flavour", "2.17")
        self.format = {"1.8": "argo", "tekton": "tekton"}.get(flavour, "v2")
        self.server = Server(
            target=Target(url="http://site"),
            api="v2beta1" if self.format == "v2" else "v1beta1",
            multi_user=multi_user,
            namespaces=list(namespaces),
            metrics="artifacts" if flavour == "next" else "v1beta1",
            artifact_api=flavour == "next",
        )
        # How long each of record's requests takes. It may raise CallFailed.
        self.seconds_for = lambda request: 0.02
        self.sent = []
        self._names = Counter()

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def kfp(self, namespace=""):
        return self.server.client(lambda request: self._serve(request)[0], namespace)

    def name(self, kind):
        self._names[kind] += 1
        return f"secret-{kind}-{self._names[kind]}"

    def experiment(self, namespace="", prefix=""):
        return self.kfp(namespace).create_experiment(prefix + self.name("experiment")).id

    def package(self, source, *, pad_to=None, form=None, inline=False, **params):
        pipeline = Pipeline(source=source, params=params, pad_to=pad_to, format=form, inline=inline)
        return load_package(source, pipeline, will_run=True, server_format=self.format)

    def pipeline(self, source="noop", prefix="", **how):
        """Uploads it unless it is inline, and gives what starts it."""
        package = self.package(source, **how)
        launch = Launch(v2=package.format == "v2", inline=package.inline).with_parameters(package.parameters)
        if package.inline:
            return launch
        pipeline = self.kfp().upload_pipeline(prefix + self.name("pipeline"), package)
        (version,) = self.kfp().list_versions(pipeline.id).items
        return msgspec.structs.replace(launch, version=VersionRef(pipeline.id, version.id))

    def start(self, experiment, launch, prefix=""):
        self.kfp().create_run(prefix + self.name("run"), experiment, launch)

    def steady(self, count, gap, experiments, launches, prefix=""):
        for number in range(count):
            self.start(experiments[number % len(experiments)], launches[number % len(launches)], prefix)
            self.now += gap

    def record(self, since="30d", until=None, window=HOUR, longest=120, time_limit=240):
        """The recording, its file as text and as `run` reads it, and what the terminal shows."""
        now = int(self.now) + 1
        caller = PacedCaller(self._send, self, time_limit, multi_user=self.server.multi_user)
        recording = Survey(self.server, caller, now).record(period_of(since, until, now), window)
        mix = mix_of(recording, longest)
        file = self.folder / "site.yaml"
        file.write_text(scenario_text(recording, mix))
        scenario = load_scenario(str(file))
        for name, pipeline in scenario.pipelines.items():
            load_package(name, pipeline, will_run=name != "upload", server_format=self.format)
        return SimpleNamespace(
            recording=recording,
            text=file.read_text(),
            words=" ".join(file.read_text().replace("#", " ").split()),
            scenario=scenario,
            lines={load.name: load for load in scenario.load},
            hourly={load.name: load.rate.per_second * HOUR for load in scenario.load if load.rate},
            summary=(summary := "\n".join([*summary_lines(recording, mix, "site.yaml"), ""])),
            printed=" ".join(summary.split()),
            seconds=caller.elapsed,
        )

    def _send(self, request, timeout):
        self.sent.append(SimpleNamespace(at=self.now, method=request.method, name=request.name, path=request.path))
        self.now += self.seconds_for(request)
        return self._serve(request)

    def _serve(self, request):
        reply = self.http.open(
            request.path, method=request.method, data=request.body, content_type=request.content_type
        )
        if reply.status_code != 200:
            raise failure_of(reply.status_code, "", reply.data)
        return request.decode(reply.data), len(reply.data)


def row_of_workflow(workflow):
    """A run in a list, as KFP makes it from this Workflow: a task for each node, under the node's last name."""
    status = workflow["status"]
    tasks = [
        {
            "display_name": node["name"].rpartition(".")[2],
            "state": node["phase"].upper(),
            "start_time": node["startedAt"],
            "end_time": node["finishedAt"],
        }
        for node in status["nodes"].values()
    ]
    times = {"created_at": workflow["metadata"]["creationTimestamp"], "finished_at": status["finishedAt"]}
    return json.dumps(times | {"run_details": {"task_details": tasks}}).encode()
