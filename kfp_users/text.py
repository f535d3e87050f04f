"""How figures and text from users and servers are shown, the same in every output."""

import io
import re

NOT_AVAILABLE = "not available"
_GO_UNITS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "µs": 1e-6, "us": 1e-6, "ns": 1e-9}

_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]+"
)


def one_line(text: str, limit: int = 300) -> str:
    """Untrusted text without line breaks or terminal escape codes, cut to `limit` characters."""
    clean = _CONTROL.sub(" ", text[: limit * 4]).strip()
    return clean if len(clean) <= limit else clean[: limit - 1] + "…"


def make_lenient(stream: object) -> None:
    """A character that the terminal's encoding lacks becomes a question mark, in place of ending the command."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")


def csv_cell(text: str) -> str:
    """Untrusted text on one line, without terminal escape codes, that a spreadsheet won't take for a formula."""
    text = _CONTROL.sub(" ", text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def number(value: float | None) -> str:
    """About three significant digits, never in exponent form."""
    if value is None:
        return NOT_AVAILABLE
    size = abs(value)
    digits = 0 if size >= 100 else 1 if size >= 10 else 2 if size >= 0.1 else 4
    text = f"{value:,.{digits}f}"
    return text.rstrip("0").rstrip(".") if digits else text


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOT_AVAILABLE
    if 0 < abs(seconds) < 1:
        return f"{number(seconds * 1000)} ms"
    if seconds < 120:
        return f"{number(seconds)} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if count)


def go_seconds(duration: str) -> float | None:
    """Reads a duration as Go writes it, such as 1m30s."""
    parts = re.findall(r"(\d*\.?\d+)(h|ms|m|s|µs|us|ns)", duration)
    return sum(float(amount) * _GO_UNITS[unit] for amount, unit in parts) if parts else None


def rate(per_second: float | None, beside: float | None = None) -> str:
    """In the unit of `beside`, if given, so that 56.2/min isn't shown next to a target of 1/s."""
    if per_second is None:
        return NOT_AVAILABLE
    model = beside or per_second
    if model >= 1 or model == 0:
        return f"{number(per_second)}/s"
    return f"{number(per_second * 60)}/min" if model * 60 >= 0.999 else f"{number(per_second * 3600)}/h"


def percent(share: float | None) -> str:
    return NOT_AVAILABLE if share is None else f"{number(share * 100)}%"


def size(count: float | None) -> str:
    """A number of bytes, in decimal units."""
    if count is None:
        return NOT_AVAILABLE
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{number(count / factor)} {unit}"
    return f"{count:.0f} B"


def quantity(value: float, unit: str) -> str:
    return {"seconds": duration, "share": percent, "bytes": size}.get(unit, number)(value)


def capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
