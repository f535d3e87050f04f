"""Checks a scenario's `params` against those that a pipeline declares."""

import json
import math
import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, Literal

from msgspec import Struct

from kfp_users.errors import InputError
from kfp_users.scenario import quantities
from kfp_users.scenario.words import Invalid
from kfp_users.text import one_line

# "text" is a v1 parameter: any value, sent as a string.
Kind = Literal["integer", "number", "duration", "boolean", "string", "list", "mapping", "text"]

# v2 sends every number as a double.
_EXACT = 2**53


class Parameter(Struct, frozen=True):
    kind: Kind
    required: bool = False
    default: Any = None
    # Whether a run may have no value for it at all.
    optional: bool = False
    choices: tuple[Any, ...] = ()
    bounds: tuple[float, float] | None = None


def check(
    declared: dict[str, Parameter],
    given: dict[str, Any],
    *,
    presets: dict[str, Any] | None = None,
    complete: bool = True,
) -> dict[str, Any]:
    """The given values under their declared names and types. Every problem is reported in one error."""
    values: dict[str, Any] = {}
    seen: set[str] = set()
    problems = []
    replaced = {_declared_name(written, declared) for written in given}
    kept = {
        name: value
        for name, value in (presets or {}).items()
        if name in declared and name not in replaced and value is not None
    }
    for written, value in (kept | given).items():
        name = _declared_name(written, declared)
        if name is None:
            problems.append(_unknown(written, declared))
        elif name in seen:
            problems.append(f"parameter {_show(name)} is given twice. Remove {_show(written)}.")
        else:
            seen.add(name)
            if value is None and declared[name].optional:
                continue
            try:
                values[name] = _convert(declared[name], value)
            except ValueError as error:
                problems.append(f"parameter {_show(name)} is {_show(value)}. Write {error}.")
    if complete:
        problems += [
            f"parameter {_show(name)} has no default. Add it under `params`, as {_KINDS[parameter.kind][1]}."
            for name, parameter in declared.items()
            if parameter.required and name not in seen
        ]
    if problems:
        raise InputError("\n".join(problems))
    return values


def _declared_name(written: str, declared: dict[str, Parameter]) -> str | None:
    if written in declared:
        return written
    matches = [name for name in declared if _fold(name) == _fold(written)]
    return matches[0] if len(matches) == 1 else None


def _fold(name: str) -> str:
    return re.sub(r"[-_\s]", "_", name.strip().casefold())


def _unknown(written: str, declared: dict[str, Parameter]) -> str:
    if close := get_close_matches(written, declared, n=1):
        fix = f"Did you mean {_show(close[0])}?"
    elif declared:
        fix = f"Remove it, or use one of: {one_line(', '.join(declared))}."
    else:
        fix = "Remove it: this pipeline takes none."
    return f"there is no parameter {_show(written)}. {fix}"


def _show(value: Any) -> str:
    return "empty" if value is None else one_line(json.dumps(value, ensure_ascii=False, default=str), 80)


def _convert(parameter: Parameter, value: Any) -> Any:
    """Raises ValueError with what to write instead."""
    convert, wanted = _KINDS[parameter.kind]
    if parameter.bounds:
        wanted += " from {:,} to {:,}".format(*parameter.bounds)
    if parameter.choices:
        wanted = "one of " + one_line(", ".join(map(_show, parameter.choices)))
    try:
        result = convert(value)
    except (Invalid, ValueError, TypeError, OverflowError, RecursionError):
        raise ValueError(wanted) from None
    if parameter.bounds and not parameter.bounds[0] <= result <= parameter.bounds[1]:
        raise ValueError(wanted)
    if parameter.choices and result not in parameter.choices:
        raise ValueError(wanted)
    return result


def _number(value: Any) -> float:
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            value = float(quantities.decimal(value))
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError
    return float(value)


def _integer(value: Any) -> int:
    if isinstance(value, str):
        return quantities.whole(value, -_EXACT, _EXACT)
    if not _number(value).is_integer() or abs(value) > _EXACT:
        raise ValueError
    return int(value)


def _duration(value: Any) -> float:
    has_unit = isinstance(value, str) and not quantities.is_bare(value)
    return quantities.seconds(value) if has_unit else _number(value)


def _boolean(value: Any) -> bool:
    return quantities.flag(str(value))


def _string(value: Any) -> str:
    # A scenario keeps 1.10 as text, but by now TRUE has lost its capitals.
    if type(value) not in (str, int, float):
        raise ValueError
    return str(value)


def _collection(kind: type) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        value = json.loads(value) if isinstance(value, str) else value
        if not isinstance(value, kind):
            raise ValueError
        return json.loads(json.dumps(value, allow_nan=False))

    return convert


def _text(value: Any) -> str:
    """As the 1.8 SDK's client sends it."""
    if value is None:
        raise ValueError
    return json.dumps(value, allow_nan=False) if isinstance(value, list | dict) else str(value)


_KINDS: dict[Kind, tuple[Callable[[Any], Any], str]] = {
    "integer": (_integer, "a whole number"),
    "number": (_number, "a number"),
    "duration": (_duration, "a number of seconds"),
    "boolean": (_boolean, "true or false"),
    "string": (_string, "text in quotes"),
    "list": (_collection(list), "a list, such as [1, 2]"),
    "mapping": (_collection(dict), "a mapping, such as {key: value}"),
    "text": (_text, "text or a number"),
}
