"""What the simulator can be told, at start with --set and live through /sim/settings."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import yaml

from kfp_users.errors import InputError

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=0)]

ROUTES = (
    *("healthz", "upload_pipeline", "create_pipeline", "get_pipeline", "list_pipelines", "delete_pipeline"),
    *("upload_version", "get_version", "list_versions", "delete_version"),
    *("create_experiment", "get_experiment", "list_experiments", "delete_experiment"),
    *("archive_experiment", "unarchive_experiment"),
    *("create_run", "get_run", "list_runs", "delete_run", "terminate_run", "retry_run", "archive_run"),
    *("unarchive_run", "report_metrics"),
    *("create_recurring_run", "get_recurring_run", "list_recurring_runs", "delete_recurring_run"),
    *("enable_recurring_run", "disable_recurring_run"),
    *("create_task", "list_tasks", "create_artifact", "create_artifacts", "get_artifact", "list_artifacts"),
    *("list_artifact_tasks", "get_task", "update_task", "update_tasks", "find_cached_task", "metrics"),
)


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: Literal[
        "status", "login_page", "redirect", "cut_json", "hang", "reset", "trickle",
        "create_then_error", "create_then_hang",
    ]  # fmt: skip
    share: Share = 1.0
    routes: list[str] = []
    status: Annotated[int, msgspec.Meta(ge=400, le=599)] = 500
    seconds: Amount = 600.0


class SimSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Times are seconds, rates are per second, and None means no limit. docs/simulator.md explains each."""

    flavour: Literal["2.17", "1.8", "tekton", "next"] = "2.17"
    pipeline_store: Literal["database", "kubernetes"] = "database"
    succeeded_status: str = "Succeeded"
    failed_status: str = "Failed"
    seed: int = 0

    latency: Amount = 0.0
    route_latency: dict[str, Amount] = {}
    latency_per_stored_run: Amount = 0.0
    create_rate: Positive | None = None
    create_burst: Count = 1

    run_seconds: Amount = 2.0
    run_slots: Count | None = None
    report_lag: Amount = 0.0
    task_start_rate: Positive | None = None
    task_slots: Count | None = None
    ignore_parallelism: bool = False

    multi_user: bool = False
    namespaces: list[str] = []
    tokens: list[str] = []
    cookies: list[str] = []
    dex_user: str = ""
    dex_password: str = ""
    session_seconds: Amount = 86400.0

    faults: list[Fault] = []
    stall: tuple[Amount, Amount] | None = None
    stall_trigger: str = ""
    stall_until: Amount = 0.0

    metrics_limit: Count | None = None
    list_fault: Literal["repeat", "skip", "misorder"] | None = None
    unreadable_share: Share = 0.0
    vanish_share: Share = 0.0
    slot_doubled_share: Share = 0.0
    slot_missed_share: Share = 0.0

    cpu_cores: Annotated[int, msgspec.Meta(ge=1)] = 2
    cpu_share: Share | None = None
    memory_bytes: Count | None = None

    @property
    def legacy(self) -> bool:
        """A server from before KFP 2.0."""
        return self.flavour in ("1.8", "tekton")

    @property
    def apis(self) -> tuple[str, ...]:
        if self.legacy:
            return ("v1beta1",)
        return ("v2beta1",) if self.flavour == "next" else ("v1beta1", "v2beta1")


_TYPES = {field.name: field.type for field in msgspec.structs.fields(SimSettings)}


def updated(settings: SimSettings, changes: Mapping[str, Any]) -> SimSettings:
    """A copy with `changes` applied: all of them, or none."""
    values = {key: _value(key, value) for key, value in changes.items()}
    result = msgspec.structs.replace(settings, **values)
    routes = [*result.route_latency, *(route for fault in result.faults for route in fault.routes)]
    for route in [*routes, result.stall_trigger] if result.stall_trigger else routes:
        if route not in ROUTES:
            raise InputError(f"The simulator has no route {route!r}. {_suggest(route, ROUTES)}")
    if result.stall and result.stall[0] > result.stall[1]:
        raise InputError("Simulator setting stall: the window ends before it starts. Write it as FROM,TO, such as 4,7.")
    return result


def from_assignments(assignments: Iterable[str]) -> SimSettings:
    """Settings from `key=value` words. Lists and maps are written in JSON or YAML's flow style."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment!r} has no value. Write it as key=value, such as latency=0.05.")
        try:
            changes[key] = yaml.safe_load(text) if text.startswith(("[", "{")) else text
        except (yaml.YAMLError, ValueError, RecursionError):
            raise InputError(f"--set {key}: {text[:200]!r} is not valid JSON or YAML. Check its brackets.") from None
    return updated(SimSettings(), changes)


def _value(key: str, value: Any) -> Any:
    if key not in _TYPES:
        raise InputError(f"The simulator has no setting {key!r}. {_suggest(key, _TYPES)}")
    if key == "flavour":
        value = str(value)
    elif key == "faults" and isinstance(value, dict):
        value = [value]
    elif value == "null":
        value = None
    elif isinstance(value, str) and (key == "stall" or get_origin(_TYPES[key]) is list):
        value = [word.strip() for word in value.split(",") if word.strip()]
    try:
        return msgspec.convert(value, _TYPES[key], strict=False)
    except msgspec.ValidationError as error:
        choices = get_args(_TYPES[key]) if get_origin(_TYPES[key]) is Literal else ()
        fix = f"Choose from: {', '.join(choices)}." if choices else "See docs/simulator.md for its values."
        raise InputError(f"Simulator setting {key}: {error}. {fix}") from None


def _suggest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."
