"""The one interface to a KFP server. `v2.py` and `v1.py` have what differs between the API versions."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, Protocol, TypeVar, cast

import msgspec

from kfp_users.api import wire
from kfp_users.api.objects import Named, Page, RecurringRun, Run, VersionRef
from kfp_users.api.transport import Caller, Request
from kfp_users.api.wire import Where, decoder, escaped, page_decoder, query

T = TypeVar("T")
N = TypeVar("N", bound=Named)
Kind = Literal["pipeline", "version", "experiment", "recurring_run"]

# The server cuts larger pages to this silently.
MAX_PAGE = 200
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


class Upload(Protocol):
    @property
    def filename(self) -> str: ...
    @property
    def data(self) -> bytes: ...


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    """What a run executes: a pinned version, or an inline spec as JSON."""

    version: VersionRef | None = None
    inline: bytes | None = None
    # Whether the pipeline is in the v2 format, not Argo's or Tekton's.
    v2: bool = True
    parameters: dict[str, Any] = {}
    service_account: str | None = None

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Launch":
        typed = parameters if self.v2 else {name: str(value) for name, value in parameters.items()}
        return msgspec.structs.replace(self, parameters={**self.parameters, **typed})


class Kfp(ABC):
    """Every method is one request, and raises CallFailed unless the reply contains what was asked for."""

    ROOT: ClassVar[str]
    OPERATION_KEY: ClassVar[str]
    # Before `archive`, `terminate` and the like.
    ACTION: ClassVar[str]
    SCHEDULES: ClassVar[str]
    SCHEDULES_KEY: ClassVar[str]
    TYPES: ClassVar[Mapping[Kind, type[Named]]]

    __slots__ = ("_call", "namespace", "on_terminate", "prefix")

    def __init__(self, call: Caller, namespace: str = "", prefix: str = "") -> None:
        """`prefix` is put before the name of whatever is created, so that cleanup finds it."""
        self._call = call
        self.namespace = namespace
        self.prefix = prefix
        # Told the ID of each run just before it is terminated.
        self.on_terminate: Callable[[str], None] | None = None

    def upload_pipeline(self, name: str, package: Upload) -> Named:
        path = "/pipelines/upload" + query({"name": self._own(name), "namespace": self.namespace})
        return self._upload("create_pipeline", path, package, "pipeline")

    def upload_version(self, pipeline_id: str, name: str, package: Upload) -> Named:
        path = "/pipelines/upload_version" + query({"pipelineid": pipeline_id, "name": self._own(name)})
        return self._upload("upload_version", path, package, "version")

    def get_pipeline(self, pipeline_id: str) -> Named:
        return self._get("get_pipeline", f"/pipelines/{escaped(pipeline_id)}", pipeline_id, "pipeline")

    def get_version(self, pipeline_id: str, version_id: str) -> Named:
        return self._get("get_version", self._version_path(pipeline_id, version_id), version_id, "version")

    def list_pipelines(self, *, named: str = "", **paging: Any) -> Page[Named]:
        """`named` is a part of the name. Every list takes page_size, page_token and sort_by."""
        return self._list_named("pipelines", "pipelines", "pipeline", self._scope(), named, paging)

    def delete_pipeline(self, pipeline_id: str) -> None:
        """From 2.0 on, its versions must be deleted first."""
        self._act("delete_pipeline", "DELETE", f"/pipelines/{escaped(pipeline_id)}")

    def delete_version(self, pipeline_id: str, version_id: str) -> None:
        self._act("delete_version", "DELETE", self._version_path(pipeline_id, version_id))

    def create_experiment(self, name: str) -> Named:
        body = self._experiment_body(self._own(name))
        return self._create("create_experiment", "/experiments", body, decoder(self.TYPES["experiment"]))

    def get_experiment(self, experiment_id: str) -> Named:
        return self._get("get_experiment", f"/experiments/{escaped(experiment_id)}", experiment_id, "experiment")

    def list_experiments(self, *, named: str = "", **paging: Any) -> Page[Named]:
        return self._list_named("experiments", "experiments", "experiment", self._scope(), named, paging)

    def archive_experiment(self, experiment_id: str) -> None:
        self._act("archive_experiment", "POST", f"/experiments/{escaped(experiment_id)}:archive")

    def delete_experiment(self, experiment_id: str) -> None:
        self._act("delete_experiment", "DELETE", f"/experiments/{escaped(experiment_id)}")

    def create_run(self, name: str, experiment_id: str, launch: Launch) -> Run:
        """The bare call. An operation uses KfpUser.submit, which also applies limits.active_runs and tracks the run."""
        return self._create("start_run", "/runs", self._run_body(self._own(name), experiment_id, launch), self._run)

    def get_run(self, run_id: str) -> Run:
        return self._call(Request("get_run", "GET", f"{self.ROOT}/runs/{escaped(run_id)}", _same(self._run, run_id)))

    def get_run_json(self, run_id: str, *, full: bool = False) -> bytes:
        """The whole reply, tasks included. Servers with the artifact API give those only when `full`."""
        path = f"{self.ROOT}/runs/{escaped(run_id)}{'?view=FULL' if full else ''}"
        check = _same(self._run, run_id)
        return self._call(Request("get_run", "GET", path, lambda body: (check(body), body)[1]))

    def list_runs(
        self,
        *,
        experiment_id: str = "",
        state: str = "",
        named: str = "",
        ids: Sequence[str] = (),
        names: Sequence[str] = (),
        ended: bool = False,
        unarchived: bool = False,
        created_after: int = 0,
        experiment_ids: Sequence[str] = (),
        **paging: Any,
    ) -> Page[Run]:
        """The runs of an experiment, or else of the namespace, that meet all the conditions given."""
        where = self._run_conditions(state, ids, ended, unarchived)
        if named:
            where.append(Where("name", "IS_SUBSTRING", named))
        if names:
            where.append(Where("name", "IN", tuple(names)))
        if experiment_ids:
            where.append(Where("experiment_id", "IN", tuple(experiment_ids)))
        if created_after:
            where.append(Where("created_at", "GREATER_THAN", created_after))
        return self._list("list_runs", "/runs", self._runs_page, self._scope(experiment_id), where, **paging)

    def list_runs_outside(
        self, experiment_ids: Sequence[str], *, above: str, below: str, named: str, **paging: Any
    ) -> Page[Run]:
        """The runs whose experiment's ID is none of these, within the bounds given. An index serves it, from 2.1 on."""
        where = [Where("experiment_id", "NOT_EQUALS", each) for each in experiment_ids]
        where += [Where("experiment_id", "GREATER_THAN", above)] if above else []
        where += [Where("experiment_id", "LESS_THAN", below)] if below else []
        where.append(Where("name", "IS_SUBSTRING", named))
        return self._list("list_runs", "/runs", self._runs_page, self._scope(), where, **paging)

    def count_runs(self) -> int:
        """In the order of an index. In any other, MySQL reads and sorts every stored run to find the first."""
        return self.list_runs(page_size=1, sort_by="" if self.namespace else "id").total_size

    def terminate_run(self, run_id: str) -> None:
        if self.on_terminate:
            self.on_terminate(run_id)
        self._act("terminate_run", "POST", f"/runs/{escaped(run_id)}{self.ACTION}terminate")

    def retry_run(self, run_id: str) -> None:
        self._act("retry_run", "POST", f"/runs/{escaped(run_id)}{self.ACTION}retry")

    def archive_run(self, run_id: str) -> None:
        self._act("archive_run", "POST", f"/runs/{escaped(run_id)}:archive")

    def delete_run(self, run_id: str) -> None:
        self._act("delete_run", "DELETE", f"/runs/{escaped(run_id)}")

    def create_recurring_run(
        self, name: str, experiment_id: str, launch: Launch, *, interval: int, start: int, end: int
    ) -> Named:
        """`start` and `end` are Unix seconds. There is no schedule without an end, so a crash can't leave one going."""
        period = {"interval_second": str(interval), "start_time": _stamp(start), "end_time": _stamp(end)}
        body = self._run_body(self._own(name), experiment_id, launch) | self._enabled()
        body |= {"max_concurrency": "10", "trigger": {"periodic_schedule": period}}
        return self._create("create_recurring_run", f"/{self.SCHEDULES}", body, decoder(self.TYPES["recurring_run"]))

    def get_recurring_run(self, schedule_id: str) -> Named:
        path = f"/{self.SCHEDULES}/{escaped(schedule_id)}"
        return self._get("get_recurring_run", path, schedule_id, "recurring_run")

    def list_recurring_runs(self, *, named: str = "", experiment_id: str = "", **paging: Any) -> Page[RecurringRun]:
        scope = self._scope(experiment_id)
        page = self._list_named(self.SCHEDULES, self.SCHEDULES_KEY, "recurring_run", scope, named, paging)
        return cast("Page[RecurringRun]", page)

    def enable_recurring_run(self, schedule_id: str) -> None:
        self._act("enable_recurring_run", "POST", f"/{self.SCHEDULES}/{escaped(schedule_id)}{self.ACTION}enable")

    def disable_recurring_run(self, schedule_id: str) -> None:
        self._act("disable_recurring_run", "POST", f"/{self.SCHEDULES}/{escaped(schedule_id)}{self.ACTION}disable")

    def delete_recurring_run(self, schedule_id: str) -> None:
        self._act("delete_recurring_run", "DELETE", f"/{self.SCHEDULES}/{escaped(schedule_id)}")

    def request(self, method: str, path: str, body: object = None, *, name: str = "request") -> Any:
        """Any other route, from the host's root, with JSON in and out."""
        if (method := method.upper()) not in _METHODS:
            raise ValueError(f"{method!r} is not one of {', '.join(_METHODS)}")
        if not re.fullmatch("/[!-~]*", path):
            raise ValueError(f"{path!r} must start with / and be URL-encoded")
        data = b"" if body is None else msgspec.json.encode(body)
        return self._call(Request(name, method, path, msgspec.json.decode, data, repeatable=method == "GET"))

    def list_versions(self, pipeline_id: str, **paging: Any) -> Page[Named]:
        route, key, scope = self._versions_route(pipeline_id)
        return self._list_named(route, key, "version", scope, "", paging)

    @abstractmethod
    def _versions_route(self, pipeline_id: str) -> tuple[str, str, dict[str, str | int]]:
        """The route that lists them, the key of the reply's items, and the query."""

    @abstractmethod
    def _scope(self, experiment_id: str = "") -> dict[str, str | int]: ...

    @abstractmethod
    def _version_path(self, pipeline_id: str, version_id: str) -> str: ...

    @abstractmethod
    def _experiment_body(self, name: str) -> dict[str, Any]: ...

    @abstractmethod
    def _run_body(self, name: str, experiment_id: str, launch: Launch) -> dict[str, Any]: ...

    @abstractmethod
    def _enabled(self) -> dict[str, Any]: ...

    @abstractmethod
    def _run_conditions(self, state: str, ids: Sequence[str], ended: bool, unarchived: bool) -> list[Where]: ...

    @abstractmethod
    def _run(self, body: bytes) -> Run: ...

    @abstractmethod
    def _runs_page(self, body: bytes) -> Page[Run]: ...

    def _own(self, name: str) -> str:
        return name if name.startswith(self.prefix) else self.prefix + name

    def _get(self, name: str, path: str, wanted: str, kind: Kind) -> Named:
        return self._call(Request(name, "GET", self.ROOT + path, _same(decoder(self.TYPES[kind]), wanted)))

    def _act(self, name: str, method: str, path: str) -> None:
        self._call(Request(name, method, self.ROOT + path, wire.nothing))

    def _create(self, name: str, path: str, body: dict[str, Any], decode: Callable[[bytes], T]) -> T:
        return self._call(Request(name, "POST", self.ROOT + path, decode, msgspec.json.encode(body), repeatable=False))

    def _upload(self, name: str, path: str, package: Upload, kind: Kind) -> Named:
        body = wire.multipart(package.filename, package.data)
        return self._call(
            Request(name, "POST", self.ROOT + path, decoder(self.TYPES[kind]), body, wire.MULTIPART, False)
        )

    def _list_named(
        self, route: str, key: str, kind: Kind, scope: dict[str, str | int], named: str, paging: dict[str, Any]
    ) -> Page[Named]:
        where = [Where("name", "IS_SUBSTRING", named)] if named else []
        return self._list(f"list_{kind}s", f"/{route}", page_decoder(key, self.TYPES[kind]), scope, where, **paging)

    def _list(
        self,
        name: str,
        path: str,
        decode: Callable[[bytes], Page[T]],
        scope: dict[str, str | int],
        where: Sequence[Where] = (),
        *,
        page_size: int = 20,
        page_token: str = "",
        sort_by: str = "",
    ) -> Page[T]:
        fields = {**scope, "page_size": page_size}
        if page_token:
            # The token contains the filter and the order, and the server may refuse them a second time.
            fields["page_token"] = page_token
        else:
            fields["sort_by"] = sort_by
            # The server URL-decodes the filter a second time.
            fields["filter"] = wire.filter_text(where, self.OPERATION_KEY).replace("%", "%25").replace("+", "%2B")
        return self._call(Request(name, "GET", self.ROOT + path + query(fields), decode))


def _same(decode: Callable[[bytes], N], wanted: str) -> Callable[[bytes], N]:
    def decode_same(body: bytes) -> N:
        found = decode(body)
        if found.id != wanted:
            raise ValueError(f"asked for {wanted} and got {found.id}")
        return found

    return decode_same


def _stamp(unix_seconds: int) -> str:
    return datetime.fromtimestamp(unix_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
