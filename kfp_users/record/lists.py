"""The lists that recording needs, which are chosen by the time of creation, and whose rows keep their specs."""

from typing import Any, NamedTuple, TypeVar

from msgspec import Raw, Struct

from kfp_users.api.client import Kfp
from kfp_users.api.objects import Page
from kfp_users.api.server import Server
from kfp_users.api.transport import Caller, Request
from kfp_users.api.v1 import KfpV1
from kfp_users.api.v2 import KfpV2
from kfp_users.api.wire import Where, decoder, page_decoder
from kfp_users.record.period import Period

T = TypeVar("T")


class Scope(NamedTuple):
    """Runs that the database has an index for, in the order of their creation."""

    # On a multi-user server.
    namespace: str = ""
    experiment_id: str = ""
    # A single-user server ignores a list's namespace, but it applies a filter on it.
    stored_namespace: str | None = None
    # The runs of a kfp-load test, which are to be subtracted from their namespace's.
    own: bool = False


class _Namespaced(Struct):
    namespace: str = ""


class _Version(Struct):
    pipeline_spec: Raw = Raw()


class Lists(Kfp):
    def runs(self, scope: Scope, period: Period | None, kind: type[T], **paging: Any) -> Page[T]:
        """Oldest first."""
        where = _created(period) if period else []
        if scope.stored_namespace is not None:
            where.append(Where("namespace", "EQUALS", scope.stored_namespace))
        decode = page_decoder("runs", kind)
        return self._list("list_runs", "/runs", decode, self._scope(scope.experiment_id), where, **paging)

    def namespaces_of_schedules(self) -> list[str]:
        decode = page_decoder(self.SCHEDULES_KEY, _Namespaced)
        page = self._list("list_recurring_runs", f"/{self.SCHEDULES}", decode, self._scope(), page_size=1)
        return [schedule.namespace for schedule in page.items]

    def versions(self, pipeline_id: str, period: Period) -> tuple[int, int | None]:
        """How many a pipeline got, and the size of the first one's spec."""
        route, key, scope = self._versions_route(pipeline_id)
        decode = page_decoder(key, _Version)
        page = self._list("list_versions", f"/{route}", decode, scope, _created(period), page_size=1)
        return page.total_size, next((len(version.pipeline_spec) or None for version in page.items), None)

    def spec(self, pipeline_id: str, version_id: str) -> bytes:
        """As JSON. Empty if the reply has none."""
        path = self.ROOT + self._version_path(pipeline_id, version_id)
        return bytes(self._call(Request("get_version", "GET", path, decoder(_Version))).pipeline_spec)


class _ListsV2(Lists, KfpV2):
    pass


class _ListsV1(Lists, KfpV1):
    pass


def lists_of(server: Server, call: Caller, namespace: str) -> Lists:
    return _ListsV2(call, namespace) if server.api == "v2beta1" else _ListsV1(call, namespace)


def _created(period: Period) -> list[Where]:
    return [Where("created_at", "GREATER_THAN_EQUALS", period.start), Where("created_at", "LESS_THAN", period.end)]
