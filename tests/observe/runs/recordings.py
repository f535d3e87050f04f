"""Workflows and pods recorded from KFP 2.17 with Argo 4.0, and the pure parts of the observer on a clock of our own."""

import json
from pathlib import Path

import msgspec

from kfp_users.kube.pods import Event, Pod
from kfp_users.kube.workflows import Workflow
from kfp_users.observe.runs.problems import Problems
from kfp_users.observe.runs.progress import ProgressMonitor
from kfp_users.observe.runs.store import RunStore
from kfp_users.results.model import RunRecord
from tests.support.pods import stamp

RECORDED = Path(__file__).with_name("recorded")


def recorded(name):
    """A run's Workflow and its pods. Its ID is "run"."""
    text = (RECORDED / f"{name}.jsonl").read_text()
    run_id = json.loads(text.splitlines()[0])["metadata"]["labels"]["pipeline/runid"]
    document, *pods = map(json.loads, text.replace(run_id, "run").splitlines())
    return document, pods


def workflow(run="run", phase="Running", nodes=(), finished=None, **status):
    metadata = {
        "name": f"wf-{run}",
        "namespace": "ns",
        "creationTimestamp": stamp(0),
        "labels": {"pipeline/runid": run},
    }
    status |= {"phase": phase, "nodes": {each["name"]: each for each in nodes}}
    return {"metadata": metadata, "status": status | ({} if finished is None else {"finishedAt": stamp(finished)})}


def node(name, phase="Running", start=0, end=None, **more):
    times = {"startedAt": stamp(start)} | ({} if end is None else {"finishedAt": stamp(end)})
    return {"name": name, "type": "Pod", "phase": phase} | times | more


class Observed:
    def __init__(self, *, cluster=True):
        self.now, self.said, self.seen_in = 0.0, [], []
        self.store = RunStore(self.clock, self.seen_in.append)
        self.problems = Problems(self.clock, self.said.append, lambda text: text.replace("hunter2", "[redacted]"))
        self.monitor = ProgressMonitor(self.store, self.problems, self.clock)
        self.monitor.pods_watched = self.monitor.autoscaler_visible = cluster

    def clock(self):
        return self.now

    def follow(self, run_id="run", *, stage=0, setup=False, v2=True, seconds=None, built_in=False):
        record = RunRecord(run_id=run_id, name="", operation="", pipeline="p", start=0, stage=stage)
        run = self.store.follow(record, setup=setup, v2=v2, step_seconds=seconds, built_in=built_in)
        self.monitor.follow(run, record)
        return run

    def see(self, *documents, deleted=False):
        for each in documents:
            if "uid" in each["metadata"]:
                self.store.pod_changed(msgspec.convert(each, Pod), "", added=True, deleted=deleted)
            else:
                self.store.workflow_changed(msgspec.convert(each, Workflow), added=True, deleted=deleted)

    def read(self, document):
        """As from KFP's API."""
        found = msgspec.convert(document, Workflow)
        self.store.workflow_reported(self.store.ours[found.run_id], found)

    def event(self, pod, reason, message=""):
        event = {"involvedObject": {"uid": pod["metadata"]["uid"]}, "reason": reason, "message": message}
        self.store.pod_event(msgspec.convert(event, Event))

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.monitor.check()

    def close(self, run_id="run", outcome="succeeded"):
        record = self.store.ours[run_id].record
        record.outcome = outcome
        self.monitor.run_closed(record)
        self.store.drop(run_id)
        self.monitor.finish(run_id)

    @property
    def found(self):
        return self.problems.result(self.monitor.shares())

    @property
    def states(self):
        return [(each.effect, each.state, each.runs) for each in self.found]
