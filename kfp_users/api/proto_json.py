"""Reads any valid proto3 JSON into our structs.

KFP writes the fields' own names and leaves out what is unset, and that is decoded in one step. The mapping also allows
null for what is unset, lowerCamelCase names, integers in quotes and enums by number. Such a reply takes a slower path.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from msgspec import Meta, Raw, inspect

_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_elements = msgspec.json.Decoder(list[Raw]).decode
_NULL = Raw(b"null")


def enum(*names: str) -> Meta:
    """Annotates a str with the enum's names, in the order of their numbers."""
    return Meta(extra={"enum": names})


def camel_case(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)


def set_fields(body: bytes | Raw) -> dict[str, Raw]:
    """An object's fields, undecoded, without those that are null."""
    return {name: value for name, value in _fields(body).items() if value != _NULL}


@cache
def any_spelling(kind: Any) -> Callable[[bytes], Any]:
    """The slower path."""
    shape = inspect.type_info(kind)
    return lambda body: msgspec.convert(_usual(body, shape), kind, strict=False)


@cache
def decoder_of(kind: Any) -> Callable[[bytes], Any]:
    usual = msgspec.json.Decoder(kind).decode
    # Otherwise a reply in camel case would pass, with most of its fields taken for unknown ones.
    fails_on_camel_case = any(each.required and "_" in each.encode_name for each in msgspec.structs.fields(kind))

    def decode(body: bytes) -> Any:
        if not fails_on_camel_case and b'"createdAt"' in body:
            return any_spelling(kind)(body)
        try:
            return usual(body)
        except msgspec.ValidationError:
            return any_spelling(kind)(body)

    return decode


def _usual(raw: bytes | Raw, shape: inspect.Type) -> Any:
    """Only the fields that we use are decoded, so that a large reply doesn't become millions of objects."""
    match shape:
        case inspect.Metadata(extra={"enum": names}):
            value = msgspec.json.decode(raw)
            # A number that we don't know is a newer server's value, like a name that we don't know.
            return dict(enumerate(names)).get(value, str(value)) if type(value) is int else value
        case inspect.RawType():
            return raw
        case inspect.Metadata(type=inner) | inspect.UnionType(types=(inspect.StructType() as inner, *_)):
            return _usual(raw, inner)
        case inspect.ListType(item_type=item) | inspect.VarTupleType(item_type=item):
            return [_usual(element, item) for element in _elements(raw)]
        case inspect.StructType(fields=wanted):
            given = set_fields(raw)
            return {
                each.encode_name: _usual(given[name], each.type)
                for each in wanted
                for name in _spellings(each.encode_name)
                if name in given
            }
    return msgspec.json.decode(raw)


@cache
def _spellings(name: str) -> set[str]:
    return {name, camel_case(name), re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", name)}
