"""Just enough of KFP's API for a whole test, with the replies recorded from a real server. It validates nothing."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import count
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec

ROOT = "/apis/v2beta1"
_RECORDED = Path(__file__).resolve().parents[1] / "tests" / "contract" / "recorded" / "v2beta1"
_LISTS = {"runs": "runs", "experiments": "experiments", "pipelines": "pipelines", "versions": "pipeline_versions"}


class Stored(NamedTuple):
    name: str
    # A run's experiment, or a version's pipeline.
    parent: str = ""
    ends_at: float = -inf


class _NewObject(msgspec.Struct):
    display_name: str = ""
    experiment_id: str = ""


def recorded(name: str) -> dict[str, Any]:
    body: dict[str, Any] = json.loads((_RECORDED / f"{name}.json").read_text())["body"]
    return body


def _template(body: dict[str, Any], id_key: str) -> Callable[[str, str], bytes]:
    text = msgspec.json.encode({**body, id_key: "<id>", "display_name": "<name>"})
    return lambda id, name: text.replace(b"<id>", id.encode(), 1).replace(b"<name>", name.encode(), 1)


class CannedKfp:
    def __init__(self, *, run_bytes: int, run_seconds: float) -> None:
        # When each kind of request came, in `monotonic()` time, which all processes of a machine share.
        self.arrivals: defaultdict[str, list[float]] = defaultdict(list)
        self._run_seconds = run_seconds
        self._stored: defaultdict[str, dict[str, Stored]] = defaultdict(dict)
        self._children: defaultdict[str, dict[str, Stored]] = defaultdict(dict)
        self._walks: list[list[str]] = []
        self._ids = (f"00000000-0000-4000-8000-{number:012d}" for number in count())
        run = recorded("get_run_succeeded")
        tasks = run["run_details"]["task_details"]
        task_bytes = len(msgspec.json.encode(tasks[0]))
        tasks += tasks[:1] * round((run_bytes - len(msgspec.json.encode(run))) / task_bytes)
        self._pending = _template(recorded("create_run"), "run_id")
        self._templates = {
            "runs": _template(run, "run_id"),
            "experiments": _template(recorded("create_experiment"), "experiment_id"),
            "pipelines": _template(recorded("upload_pipeline"), "pipeline_id"),
            "versions": _template(recorded("upload_version"), "pipeline_version_id"),
        }
        self._history = cache(self._page_of_history)

    @property
    def objects(self) -> int:
        return sum(map(len, self._stored.values()))

    def stock(self, prefix: str, objects: int) -> None:
        """Seven runs in ten; the rest are pipelines, versions and experiments in equal parts."""
        load = self._add("experiments", Stored(f"{prefix}earlier"))
        for number in range(objects // 10):
            name = f"{prefix}stock-{number}"
            self._add("versions", Stored(name, self._add("pipelines", Stored(name))))
            if number:
                self._add("experiments", Stored(name))
            for _ in range(7):
                self._add("runs", Stored(name, load))

    def answer(self, method: str, url: str, body: bytes) -> tuple[str, bytes | None]:
        """The kind of request, as `arrivals` names it, and the reply; None for a 404."""
        path, _, query = url.partition("?")
        kind, reply = self._route(method, path.removeprefix(f"{ROOT}/").split("/"), dict(parse_qsl(query)), body)
        self.arrivals[kind].append(monotonic())
        return kind, reply

    def _route(self, method: str, path: list[str], query: dict[str, str], body: bytes) -> tuple[str, bytes | None]:
        match method, path:
            case "GET", ["runs", id]:
                return "get", self._show("runs", id)
            case "GET", ["", "apis", "v1beta1", "runs", _]:
                # The observer asks for a run's Workflow.
                return "other", b"{}"
            case "GET", ["runs"]:
                return self._list_runs(query)
            case "POST", ["runs" | "experiments" as kind]:
                new = msgspec.json.decode(body, type=_NewObject)
                stored = Stored(new.display_name, new.experiment_id, monotonic() + self._run_seconds)
                if kind == "runs":
                    return "create", self._pending(self._add(kind, stored), stored.name)
                return "other", self._show(kind, self._add(kind, stored))
            case "POST", ["pipelines", "upload_version"]:
                return "upload", self._show(
                    "versions", self._add("versions", Stored(query["name"], query["pipelineid"]))
                )
            case "POST", ["pipelines", "upload"]:
                id = self._add("pipelines", Stored(query["name"]))
                self._add("versions", Stored(query["name"], id))
                return "other", self._show("pipelines", id)
            case "DELETE", [*_, kind, id]:
                if stored_one := self._stored[kind].pop(id, None):
                    del self._children[stored_one.parent][id]
                return "delete", b"{}"
            case "GET", ["healthz"]:
                return "other", msgspec.json.encode(recorded("healthz"))
            case "GET", ["pipelines", id, "versions"]:
                return "other", self._page("versions", self._children[id], query)
            case "GET", ["experiments" | "pipelines" | "recurringruns" as kind]:
                return f"{kind} by {query.get('page_size')}", self._page(kind, self._named(kind, query), query)
            case "GET", [*_, "experiments" | "pipelines" | "versions" as kind, id]:
                return "other", self._show(kind, id)
        return "other", None

    def _add(self, kind: str, stored: Stored) -> str:
        id = next(self._ids)
        self._stored[kind][id] = self._children[stored.parent][id] = stored
        return id

    def _show(self, kind: str, id: str) -> bytes:
        stored = self._stored[kind].get(id) or Stored("someone-elses")
        pending = kind == "runs" and stored.ends_at > monotonic()
        return (self._pending if pending else self._templates[kind])(id, stored.name)

    def _list_runs(self, query: dict[str, str]) -> tuple[str, bytes]:
        if query.get("sort_by", "").startswith("created_at") and "filter" not in query:
            return "list", self._history(int(query["page_size"]))
        where = _conditions(query)
        if "run_id" not in where:
            return "other", self._page("runs", self._named("runs", query), query)
        runs, now, ids = self._stored["runs"], monotonic(), where["run_id"]["string_values"]["values"]
        self.arrivals["polled run"] += [now] * len(ids)
        ended_by = now if "finished_at" in where else inf
        return "poll", self._page("runs", [id for id in ids if id in runs and runs[id].ends_at <= ended_by], query)

    def _page_of_history(self, size: int) -> bytes:
        return self._page("runs", [next(self._ids) for _ in range(size)], {"page_size": str(size)})

    def _named(self, kind: str, query: dict[str, str]) -> Iterable[str]:
        part = _conditions(query).get("name", {}).get("string_value", "")
        among = self._children[query["experiment_id"]] if "experiment_id" in query else self._stored[kind]
        return (id for id, stored in among.items() if part in stored.name)

    def _page(self, kind: str, matching: Iterable[str], query: dict[str, str]) -> bytes:
        """A token names a list that was kept from the first page, so that no page costs more than another."""
        walk, start = map(int, query.get("page_token", f"{len(self._walks)}-0").split("-"))
        ids = self._walks[walk] if start else list(matching)
        if not ids:
            return b"{}"
        end, token = start + int(query.get("page_size", 20)), ""
        if end < len(ids):
            token = f"{walk}-{end}"
            self._walks += [] if start else [ids]
        items = [msgspec.Raw(self._show(kind, id)) for id in ids[start:end]]
        return msgspec.json.encode({_LISTS[kind]: items, "total_size": len(ids), "next_page_token": token})


def _conditions(query: dict[str, str]) -> dict[str, Any]:
    predicates = msgspec.json.decode(query["filter"])["predicates"] if "filter" in query else []
    return {predicate["key"]: predicate for predicate in predicates}
