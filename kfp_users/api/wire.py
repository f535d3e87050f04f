"""The pieces of requests and replies that both API versions share."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote

import msgspec

from kfp_users.api.objects import Page
from kfp_users.api.proto_json import any_spelling, camel_case, decoder_of, set_fields

T = TypeVar("T")

_BOUNDARY = "kfp-load-5f0c2b7e9d1a4c68b3e7"
MULTIPART = f"multipart/form-data; boundary={_BOUNDARY}"
# The fields of errors, and of other services' answers.
_NOT_A_RESULT = {"error", "errors", "error_message", "errorMessage", "code", "message", "detail", "status", "success"}
_OBJECTS = re.compile(rb"\[\s*\{")


class Where(NamedTuple):
    """A predicate of a list's filter."""

    key: str
    operation: str
    value: str | int | tuple[str, ...]


def filter_text(predicates: Sequence[Where], operation_key: str) -> str:
    def encoded(where: Where) -> dict[str, Any]:
        head = {"key": where.key, operation_key: where.operation}
        if isinstance(where.value, tuple):
            return {**head, "string_values": {"values": where.value}}
        return {**head, "long_value" if isinstance(where.value, int) else "string_value": str(where.value)}

    return msgspec.json.encode({"predicates": [encoded(where) for where in predicates]}).decode() if predicates else ""


@lru_cache(maxsize=256)
def escaped(value: str) -> str:
    return quote(value, safe="")


def query(fields: dict[str, str | int]) -> str:
    text = "&".join([f"{name}={escaped(str(value))}" for name, value in fields.items() if value])
    return f"?{text}" if text else ""


def multipart(filename: str, data: bytes) -> bytes:
    disposition = f'Content-Disposition: form-data; name="uploadfile"; filename="{escaped(filename)}"'
    head = f"--{_BOUNDARY}\r\n{disposition}\r\nContent-Type: application/octet-stream\r\n\r\n"
    return b"".join((head.encode(), data, f"\r\n--{_BOUNDARY}--\r\n".encode()))


def decoder(kind: type[T]) -> Callable[[bytes], T]:
    return decoder_of(cast("Any", kind))


def page_decoder(key: str, kind: type[T]) -> Callable[[bytes], Page[T]]:
    return _page_decoder(key, cast("Any", kind))


@cache
def _page_decoder(key: str, kind: Any) -> Callable[[bytes], Page[Any]]:
    items = ("items", list[kind], msgspec.field(default=(), name=key))
    reply = msgspec.defstruct("ListReply", [items], bases=(Page,))
    own = {key, "total_size", "next_page_token"}
    # Any value in these fails, which sends a reply in camel case down the slower path.
    camel = [(f"_{name}", None, msgspec.field(default=None, name=name)) for name in set(map(camel_case, own)) - own]
    usual: Callable[[bytes], Any] = msgspec.json.Decoder(msgspec.defstruct("ListReply", camel, bases=(reply,))).decode

    def decode_page(body: bytes) -> Page[Any]:
        page: Page[Any] | None
        try:
            page = usual(body)
        except msgspec.ValidationError:
            page = None
        if page is None or not (page.items or body == b"{}"):
            page = cast("Page[Any]", any_spelling(reply)(body))
        if not page.items:
            _check_empty(body, key)
        return page

    return decode_page


def nothing(body: bytes) -> None:
    """Decodes the `{}` that answers a delete or an action."""
    if body != b"{}":
        _check_empty(body, "{}")


def _check_empty(body: bytes, wanted: str) -> None:
    """Any object would pass for an empty message. Unknown fields are allowed, unless they show it to be another one."""
    fields = set_fields(body)
    if wanted not in fields and (
        others := [name for name, value in fields.items() if name in _NOT_A_RESULT or _OBJECTS.match(memoryview(value))]
    ):
        raise ValueError(f"the reply contains {', '.join(sorted(others))} instead of {wanted}")
