"""A JSON Schema for editors. It describes the standard spelling; the parser forgives more, and checks more.

`kfp-load scenarios --schema` prints it, and `python -m kfp_users.scenario.schema > docs/scenario.schema.json`
publishes it.
"""

import json
from typing import Any, get_args

from kfp_users.scenario.model import Format
from kfp_users.scenario.operations import (
    BUILT_IN_PIPELINES,
    OPERATIONS,
    Choice,
    Name,
    Option,
    Size,
    WholeNumber,
    WholeSeconds,
)
from kfp_users.scenario.pipelines_section import MAX_WIDTH
from kfp_users.scenario.questions import QUESTIONS

Schema = dict[str, Any]

_NUMBER = r"[0-9]+(\.[0-9]+)?"
_TIME = rf"({_NUMBER} ?(ms|s|sec|seconds?|m|min|minutes?|h|hours?|d|days?) ?)+"


def _ref(name: str, description: str = "") -> Schema:
    reference = {"$ref": f"#/definitions/{name}"}
    # In draft 7 a reference hides its neighbours.
    return {"description": description, "allOf": [reference]} if description else reference


def _text(description: str) -> Schema:
    return {"description": description, "type": "string"}


def _flag(description: str) -> Schema:
    return {"description": description, "type": "boolean"}


def _whole(description: str, low: int, high: int = 1_000_000) -> Schema:
    return {"description": description, "type": "integer", "minimum": low, "maximum": high}


def _choice(description: str, *words: str) -> Schema:
    return {"description": description, "enum": list(words)}


def _either(description: str, *forms: Schema) -> Schema:
    return {"description": description, "anyOf": list(forms)}


def _several(description: str, item: Schema) -> Schema:
    return _either(description, item, {"type": "array", "items": item})


def _object(description: str, properties: dict[str, Schema], others: Schema | bool = False) -> Schema:
    return {"description": description, "type": "object", "properties": properties, "additionalProperties": others}


def _timing() -> dict[str, Schema]:
    return {
        "do": {**_text("The operation, when the line has a name of its own."), "examples": list(OPERATIONS)},
        "rate": _ref("rate", "How often the operation is called."),
        "count": _whole("The size of a burst, instead of a rate.", 1),
        "at": _ref("time", "When the burst is sent; at the start by default."),
        "over": _ref("time", "The time over which the burst is spread evenly; all at once by default."),
        "in_flight": _whole("The most calls of this line awaiting a reply.", 1),
    }


def _option(option: Option) -> Schema:
    match option:
        case WholeNumber():
            return {**_whole(option.description, option.low, option.high), "default": option.default}
        case WholeSeconds():
            return {**_ref("time", option.description), "default": f"{option.default:g}s"}
        case Size():
            return {"description": option.description, "type": ["string", "integer"], "default": f"{option.default}B"}
        case Choice():
            return {**_choice(option.description, *option.choices), "default": option.default or option.choices[0]}
        case Name():
            return _text(option.description)


def _line(description: str, keys: dict[str, Schema], *, others: bool) -> Schema:
    mapping = _object(description, _timing() | keys, others)
    mapping["oneOf"] = [{"required": ["rate"]}, {"required": ["count"]}]
    mapping["dependencies"] = {"at": ["count"], "over": ["count"]}
    return _either(description, _ref("rate"), mapping)


def _load() -> Schema:
    pipeline = {"pipeline": _ref("mix")}
    lines = {
        name: _line(
            f"An operation of {operation.user_class}.",
            {key: _option(option) for key, option in operation.takes.items()}
            | (pipeline if operation.pipeline else {}),
            others=False,
        )
        for name, operation in OPERATIONS.items()
    }
    named = _line("A custom operation, or a named line with `do`.", pipeline, others=True)
    return {**_object("What to send, and how often.", lines, named), "minProperties": 1}


def _recorded_run() -> Schema:
    amount = {"type": ["number", "string"]}
    keys = {
        "run_time": _ref("time", "How long a run holds one of Argo's slots."),
        "unfinished": _flag("They had not ended, so run_time is only the least that it can be."),
        "pods": {"description": "The pods of a run, with KFP's drivers.", "type": "number", "minimum": 0},
        "pod_time": _ref("time", "The lives of those pods, added up."),
        "step_time": _ref("time", "The part of pod_time in which the steps did their own work."),
        "requests": _object("What a step's pod requests: cpu, memory or a device.", {}, amount),
        "limits": _object("The limits of a step's pod.", {}, amount),
    }
    return {**_object("The mean of the site's runs that this pipeline stands in for.", keys), "required": ["run_time"]}


def _pipeline() -> Schema:
    keys = {
        "source": _ref("source"),
        "params": {"description": "The pipeline's parameters.", "type": "object"},
        "caching": _flag("Let KFP cache steps; off by default."),
        "pad_to": _either(
            "The size to pad each upload to, such as 1MB.",
            {"type": "string", "pattern": rf"^{_NUMBER} ?([kKMG]i?B?|B)$"},
            {"type": "integer", "minimum": 1},
        ),
        "python": _text("The interpreter that compiles a Python source."),
        "inline": _flag("Send the spec with each run, instead of an uploaded version."),
        "service_account": _text("The service account of its runs."),
        "image": _text("A built-in's container image."),
        "resources": _object("Extended resources for each pod of a built-in.", {}, _whole("Devices for each pod.", 1)),
        "format": _choice("A built-in's format.", *get_args(Format)),
        "recorded": _recorded_run(),
    }
    return _either("A pipeline.", _ref("source"), _object("A pipeline with settings.", keys))


def _definitions() -> dict[str, Schema]:
    per = " ?(/|per) ?"
    return {
        "time": _either(
            "A time with its unit, such as 500ms, 30s or 1m30s.",
            {"type": "string", "pattern": f"^{_TIME}$"},
            {"const": 0},
        ),
        "rate": {
            **_text("A total such as 2/s or 1/5m, or a rate for each user such as 6/min/user."),
            "pattern": rf"^{_NUMBER}( ?rp[smh]|{per}({_TIME}|s|sec|second|m|min|minute|h|hour|d|day))({per}user)?$",
        },
        "source": {**_text("A built-in's name, a file, or file.py:function."), "examples": list(BUILT_IN_PIPELINES)},
        "mix": _either(
            "A pipeline's name or source, a list of them, or names with weights.",
            _ref("source"),
            {"type": "array", "items": _ref("source"), "minItems": 1},
            _object("Names with weights.", {}, {"type": "number", "exclusiveMinimum": 0}),
        ),
        "pipeline": _pipeline(),
        "preload": _object(
            "Totals to have stored first. Keys left out keep the previous preload's values.",
            {
                "pipelines": _whole("Pipelines in all.", 0, 10_000_000),
                "versions_per_pipeline": _whole("Versions of each pipeline.", 1),
                "runs": _whole("Runs in all.", 0, 10_000_000),
                "metrics_per_run": _whole("Metrics of each run.", 0),
                "pipeline": _ref("source", "The pipeline that is uploaded and run."),
                "copy": _flag("Execute a few runs, and copy them in the database. Needs --allow-database-writes."),
            },
        ),
        "stage": {
            **_object(
                "A stage, which is judged on its own.",
                {
                    "duration": _ref("time"),
                    "scale": {"description": "Multiplies every rate; 0 is a pause.", "type": "number", "minimum": 0},
                    "ramp": _flag("Go linearly from the previous stage's scale, or from 0, to this stage's."),
                    "preload": _ref("preload"),
                },
            ),
            "required": ["duration"],
        },
        "limits": _object(
            "What protects the server and the generator.",
            {
                "active_runs": _whole("The most unfinished runs.", 1),
                "in_flight": _whole("The most calls awaiting a reply.", 1),
                "timeout": _ref("time", "The longest wait for one reply."),
                "polling": _ref("rate", "The highest rate of list requests for polling runs."),
                "when_full": _choice(
                    "What happens to a new run while the active_runs limit is reached.", "drop", "wait"
                ),
            },
        ),
        "abort": _object(
            "Stop when too many calls fail for a sustained time.",
            {
                "failed": {**_text("The share of all calls, such as 50%."), "pattern": f"^{_NUMBER} ?%$"},
                "after": _ref("time", "For how long without a break."),
            },
        ),
    }


def schema() -> Schema:
    observers = _object(
        "Observers, and PromQL queries by name.",
        {
            "pods": _flag("Watch the runs' pods."),
            "apiserver": _flag("Scrape the API server's /metrics."),
            "tasks": _flag("Fetch each run's task times when it ends."),
        },
        _text("A PromQL query."),
    )
    condition = {**_text("A condition, such as p95 < 500ms."), "pattern": r"^[a-z][a-z0-9_.]* ?(<=?|>=?|==) ?\S"}
    answers = {
        "capacity": {**_text("With find: capacity, the least rate, such as >= 30/min."), "pattern": r"^>=? ?[0-9]"},
        "headroom": {**_text("With find: capacity, the least multiple, such as >= 3."), "pattern": r"^>=? ?[0-9]"},
    }
    workload = {"type": "string", "pattern": "^(daemonset|deployment)/[^/]+/[^/]+$"}
    keys = {
        "description": _text("What the scenario is for."),
        "users": _whole("The number of users; -u overrides it.", 1),
        "spawn_rate": _either("Users started per second.", {"type": "number", "exclusiveMinimum": 0}, _ref("rate")),
        "duration": _ref("time", "How long load is sent; -t overrides it."),
        "stages": {"description": "Instead of duration.", "type": "array", "items": _ref("stage")},
        "warmup": _ref("time", "The first part of the test, which percentiles and expectations leave out."),
        "drain": _ref("time", "The longest wait for started runs, after the load ends."),
        "arrivals": _choice("How calls are spaced.", "even", "poisson"),
        "seed": _whole("Seeds the times of random arrivals.", 0, 2**63 - 1),
        "namespaces": _several("The namespaces of a multi-user server.", {"type": "string"}),
        "users_from": _several("Python files with your own operations.", {"type": "string"}),
        "image": _text("The container image of all built-in pipelines."),
        "format": _choice("The format of all built-in pipelines.", *get_args(Format)),
        "width": _whole("The width of each built-in fanout that has none of its own.", 1, MAX_WIDTH),
        "pipelines": _object("Pipelines by name.", {}, _ref("pipeline")),
        "preload": _ref("preload"),
        "load": _load(),
        "limits": _ref("limits"),
        "abort": _either("When to stop early, to protect the server.", _ref("abort"), {"const": "never"}),
        "observe": _several("What else to measure.", {"anyOf": [{"enum": ["pods", "apiserver", "tasks"]}, observers]}),
        "wait_for": _several("Workloads that must be ready first, as KIND/NAMESPACE/NAME.", workload),
        "expect": _object("Conditions by subject.", answers, _several("Conditions that must be met.", condition)),
        "checks": _flag("Check the server's responses; on by default."),
        "find": _choice("The question whose answer ends the result.", *QUESTIONS),
        "search": _object(
            "How far find: capacity may go when there are no stages. duration is its time budget.",
            {
                "max_scale": {
                    "description": "The largest factor on the rates of load.",
                    "type": "number",
                    "minimum": 1,
                },
                "max_runs": _whole("The most runs that the search may start, those of custom operations too.", 1),
                "confirm": {"description": "false ends the search once it has met a limit.", "type": "boolean"},
            },
        ),
        "cleanup": _choice("Whether to delete what the test created.", "always", "never"),
        "recorded": _object(
            "Where a recorded load comes from. kfp-load record writes it.",
            {
                "period": _text("The stretch of the site's history that the rates are from."),
                "date": _text("The day on which it was recorded, such as 2026-01-31."),
                "stored_runs": _whole("The runs that the site had stored.", 0, 10**12),
                "new_runs_per_day": {"description": "How fast that history grew.", "type": "number", "minimum": 0},
                "bursts_every": _ref("time", "The bursts of load come once in this time, on top of its rates."),
                "busiest_namespace": {**_text("Its share of the runs, such as 60%."), "pattern": f"^{_NUMBER} ?%$"},
            },
        ),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "kfp-load scenario",
        **_object("What a load test of Kubeflow Pipelines does, and what it expects.", keys),
        "required": ["load"],
        "not": {"required": ["duration", "stages"]},
        "definitions": _definitions(),
    }


if __name__ == "__main__":
    print(json.dumps(schema(), indent=2))
