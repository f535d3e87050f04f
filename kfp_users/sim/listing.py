"""Tables of rows, and KFP's way of filtering, sorting and paging them."""

import base64
import bisect
import heapq
import json
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain, compress, repeat
from typing import Any, Generic, TypeVar
from urllib.parse import unquote_plus

from kfp_users.sim.model import Row
from kfp_users.sim.status import invalid, not_found, parse_stamp

R = TypeVar("R", bound=Row)
DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 20, 200

_AGE = operator.attrgetter("created_at", "id")
_OPERATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "EQUALS": operator.eq,
    "NOT_EQUALS": operator.ne,
    "GREATER_THAN": operator.gt,
    "GREATER_THAN_EQUALS": operator.ge,
    "LESS_THAN": operator.lt,
    "LESS_THAN_EQUALS": operator.le,
    "IN": lambda value, values: value in values,
    "IS_SUBSTRING": operator.contains,
}
_OPERATION_NUMBERS = dict(zip((1, 2, 3, 5, 6, 7, 8, 9), _OPERATIONS, strict=True))
_V1_STATES = {"TERMINATING": "CANCELING", "ERROR": "FAILED"}
_COMMON_KEYS = {
    "id": "id",
    "name": "name",
    "display_name": "name",
    "created_at": "created_at",
    "description": "description",
    "namespace": "namespace",
}


@dataclass(frozen=True)
class Predicate:
    attribute: str
    operation: str
    value: Any


@dataclass(frozen=True)
class Query:
    filter: str = ""
    sort_by: str = ""
    page_size: int = 0
    page_token: str = ""
    operation_key: str = "operation"
    storage_prefix: str = ""


@dataclass(frozen=True)
class Page(Generic[R]):
    rows: list[R]
    total: int
    next_token: str


class Table(Generic[R]):
    """Rows by ID, and oldest first for each value of the indexed attributes, so that common lists need no scan."""

    def __init__(self, kind: str, indexed: tuple[str, ...], keys: Mapping[str, str]) -> None:
        self.kind = kind
        self.rows: dict[str, R] = {}
        self._keys = {**_COMMON_KEYS, **keys}
        self._all: list[R] = []
        self._indexes: dict[str, dict[str, list[R]]] = {name: {} for name in ("name", "namespace", *indexed)}

    def add(self, row: R) -> R:
        self.rows[row.id] = row
        bisect.insort(self._all, row, key=_AGE)
        for attribute, index in self._indexes.items():
            bisect.insort(index.setdefault(getattr(row, attribute), []), row, key=_AGE)
        return row

    def remove(self, row: R) -> None:
        del self.rows[row.id]
        del self._all[bisect.bisect_left(self._all, _AGE(row), key=_AGE)]
        for attribute, index in self._indexes.items():
            rows = index[getattr(row, attribute)]
            del rows[bisect.bisect_left(rows, _AGE(row), key=_AGE)]
            if not rows:
                del index[getattr(row, attribute)]

    def remove_where(self, attribute: str, value: str) -> None:
        for row in self.where(attribute, value)[::-1]:
            self.remove(row)

    def get(self, identifier: str) -> R:
        if identifier not in self.rows:
            raise not_found(self.kind, identifier)
        return self.rows[identifier]

    def where(self, attribute: str, value: str) -> list[R]:
        return self._indexes[attribute].get(value, [])

    def page(self, scope: Mapping[str, str | set[str]], query: Query, fault: str | None = None) -> Page[R]:
        if query.page_size < 0:
            raise invalid(f"The page size should be greater than 0. Got {query.page_size}")
        size = query.page_size or DEFAULT_PAGE_SIZE
        filter_text, sort_by, cursor = _resume(query)
        attribute, descending = self._order(sort_by)
        scoped = [Predicate(name, "IN" if isinstance(value, set) else "EQUALS", value) for name, value in scope.items()]
        matches = self._matching(scoped + self._filter(filter_text, query))
        key = operator.attrgetter(attribute, "id")
        try:
            rows = _first(matches, key, descending, cursor, size + 2, presorted=attribute == "created_at")
        except TypeError:
            raise invalid("Invalid page token") from None
        # A token names the first row of the next page; the planted faults name one of its neighbours.
        following = size + {"repeat": -1 if size > 1 else 0, "skip": 1}.get(fault or "", 0)
        token = ""
        if len(rows) > max(size, following):
            token = base64.b64encode(json.dumps([filter_text, sort_by, key(rows[following])]).encode()).decode()
        rows = rows[:size]
        return Page(rows[::-1] if fault == "misorder" else rows, len(matches), token)

    def _matching(self, predicates: list[Predicate]) -> list[R]:
        """The rows that satisfy every predicate, oldest first."""
        looked_up = {index: rows for index, each in enumerate(predicates) if (rows := self._look_up(each)) is not None}
        rows = min(looked_up.values(), key=len, default=self._all)
        for index, predicate in enumerate(predicates):
            if looked_up.get(index) is not rows and len(looked_up.get(index, ())) < len(self._all):
                read, matches = operator.attrgetter(predicate.attribute), _OPERATIONS[predicate.operation]
                rows = list(compress(rows, map(matches, map(read, rows), repeat(predicate.value))))
        return rows

    def _look_up(self, predicate: Predicate) -> list[R] | None:
        """The rows that satisfy a predicate, if an index knows them."""
        if predicate.operation not in ("IN", "EQUALS"):
            return None
        wanted = predicate.value if predicate.operation == "IN" else [predicate.value]
        if predicate.attribute == "id":
            return sorted((self.rows[identifier] for identifier in wanted if identifier in self.rows), key=_AGE)
        if predicate.attribute not in self._indexes:
            return None
        found = [self.where(predicate.attribute, value) for value in wanted]
        return found[0] if len(found) == 1 else sorted(chain(*found), key=_AGE)

    def _order(self, sort_by: str) -> tuple[str, bool]:
        key, *direction = sort_by.lower().split() or ["created_at"]
        if direction not in ([], ["asc"], ["desc"]):
            raise invalid(f'Received invalid sort by format "{sort_by}". Supported format: "field_name desc"')
        if key not in self._keys:
            raise invalid(f'Invalid sorting field: "{key}" on listable type {self.kind}')
        return self._keys[key], direction == ["desc"]

    def _filter(self, text: str, query: Query) -> list[Predicate]:
        try:
            # KFP decodes the filter a second time.
            return [
                self._predicate(each, query) for each in json.loads(unquote_plus(text or "{}")).get("predicates", [])
            ]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise invalid(f"failed to parse valid filter from {text!r}: {error!r}") from None

    def _predicate(self, given: dict[str, Any], query: Query) -> Predicate:
        if given["key"] not in self._keys:
            raise invalid(f'no support for filtering on unrecognized field "{given["key"]}"')
        attribute = self._keys[given["key"]]
        operation = given[query.operation_key]
        operation = _OPERATION_NUMBERS.get(operation, operation)
        ((kind, value),) = ((name.lower(), value) for name, value in given.items() if "value" in name.lower())
        if operation not in _OPERATIONS or (operation == "IN") != kind.endswith("values"):
            raise invalid(f"cannot use operation {operation} with {kind}")
        if operation == "IS_SUBSTRING" and attribute.endswith("_at"):
            raise invalid(f"cannot use operation {operation} on {given['key']}")
        values = value.get("values", []) if operation == "IN" else [value]
        stored = [_stored(attribute, kind, each, query.storage_prefix) for each in values]
        return Predicate(attribute, operation, set(stored) if operation == "IN" else stored[0])


def _stored(attribute: str, kind: str, value: Any, storage_prefix: str) -> int | str:
    """A filter's value in the form in which its attribute is stored."""
    if attribute.endswith("_at"):
        return parse_stamp(value) if kind.startswith("timestamp") else int(value)
    if attribute in ("state", "storage_state"):
        state = str(value).upper().removeprefix(storage_prefix)
        return _V1_STATES.get(state, state)
    return str(value)


def _resume(query: Query) -> tuple[str, str, tuple[Any, ...] | None]:
    if not query.page_token:
        return query.filter, query.sort_by, None
    try:
        filter_text, sort_by, cursor = json.loads(base64.b64decode(query.page_token))
        resumed = str(filter_text), str(sort_by), tuple(cursor)
    except (ValueError, TypeError):
        raise invalid("Invalid page token") from None
    # Lists and numbers change type inside a real token, so a filter that has them never equals the token's.
    comparable = not re.search(r'"(\w+_values|(int|long|timestamp)_value)"', query.filter)
    if (query.filter or query.sort_by) and not (comparable and (query.filter, query.sort_by) == resumed[:2]):
        raise invalid(
            "page token does not match the supplied sort by and/or filtering criteria. "
            "Either specify the same criteria or leave the latter empty if page token is specified"
        )
    return resumed


def _first(
    rows: list[R], key: Callable[[R], Any], descending: bool, cursor: Any, count: int, presorted: bool
) -> list[R]:
    """The first `count` rows from the cursor on."""
    if not presorted:
        reached = operator.le if descending else operator.ge
        rest = rows if cursor is None else [row for row in rows if reached(key(row), cursor)]
        return (heapq.nlargest if descending else heapq.nsmallest)(count, rest, key=key)
    if descending:
        end = len(rows) if cursor is None else bisect.bisect_right(rows, cursor, key=key)
        return rows[max(0, end - count) : end][::-1]
    start = 0 if cursor is None else bisect.bisect_left(rows, cursor, key=key)
    return rows[start : start + count]
