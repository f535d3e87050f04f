"""The pieces of requests and replies that both API versions share."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote

import msgspec

from kfp_users.api.objects import Page

T = TypeVar("T")

_BOUNDARY = "kfp-load-5f0c2b7e9d1a4c68b3e7"
MULTIPART = f"multipart/form-data; boundary={_BOUNDARY}"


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
    return _decoder(cast("Any", kind))


def page_decoder(key: str, kind: type[T]) -> Callable[[bytes], Page[T]]:
    return _page_decoder(key, cast("Any", kind))


@cache
def _decoder(kind: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(kind).decode


@cache
def _page_decoder(key: str, kind: Any) -> Callable[[bytes], Page[Any]]:
    items = ("items", list[kind], msgspec.field(default=(), name=key))
    decode = _decoder(msgspec.defstruct("ListReply", [items], bases=(Page,)))

    def decode_page(body: bytes) -> Page[Any]:
        page: Page[Any] = decode(body)
        # An empty list is `{}`, which any other JSON object would pass for.
        if not page.items and (others := _keys(body) - {key, "total_size", "next_page_token"}):
            raise ValueError(f"the reply holds {', '.join(sorted(others))} in place of {key}")
        return page

    return decode_page


def nothing(body: bytes) -> None:
    """Decodes the `{}` that answers a delete or an action."""
    if keys := _keys(body):
        raise ValueError(f"the reply holds {', '.join(sorted(keys))} in place of {{}}")


def _keys(body: bytes) -> set[str]:
    return set(msgspec.json.decode(body, type=dict[str, msgspec.Raw]))
