"""Numbers, times, rates, shares and sizes as people type them. What is ambiguous raises Invalid."""

import re
from decimal import Decimal

from kfp_users.errors import InputError
from kfp_users.scenario.model import Rate
from kfp_users.scenario.words import Invalid, quote, tidy

MAX_RATE = 100_000
MAX_SECONDS = 365 * 86_400

_NUMBER = r"[-+]?(?:[0-9]+(?:[.,_' ][0-9]+)*\.?|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?"
_SECONDS = {"ms": Decimal("0.001"), "s": Decimal(1), "m": Decimal(60), "h": Decimal(3600), "d": Decimal(86_400)}
_TIME_UNITS = {
    spelling: unit
    for unit, spellings in {
        "ms": "ms msec msecs millis millisecond milliseconds",
        "s": "s sec secs second seconds",
        "m": "m min mins minute minutes",
        "h": "h hr hrs hour hours",
        "d": "d day days",
    }.items()
    for spelling in spellings.split()
}
_BYTES = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SIZE_UNITS = {
    **{unit.lower(): unit for unit in _BYTES},
    **{unit.lower().removesuffix("b"): unit for unit in _BYTES},
    "byte": "B",
    "bytes": "B",
}
_FLAGS = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(("false", "no", "off", "n", "0"), False)


def _typed(text: str) -> str:
    if len(text) > 100:
        raise Invalid(f"{quote(text)} is too long for a quantity. Write one number, with its unit if it has one.")
    return tidy(text)


def is_bare(text: str) -> bool:
    """Whether it is a number and nothing more."""
    return re.fullmatch(_NUMBER, _typed(text)) is not None


def decimal(text: str) -> Decimal:
    """A finite number of either sign. Decimal keeps `0.1%` and `1.1h` exact until the last step."""
    if not is_bare(text):
        raise Invalid(f"{quote(text)} isn't a finite number. Write one in digits, such as `10`.")
    typed = _typed(text)
    if re.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}", typed):
        readings = f"`{typed.replace(',', '')}` or `{typed.replace(',', '.')}`"
        raise Invalid(f"{quote(text)} is ambiguous, as its comma may mark thousands or decimals. Write {readings}.")
    if re.fullmatch(r"[-+]?[1-9][0-9]{0,2}(?:[,_' ][0-9]{3})+(?:\.[0-9]+)?", typed):
        typed = re.sub("[,_' ]", "", typed)
    typed = typed.replace(",", ".")
    if not re.fullmatch(r"[-+]?[0-9]*\.?[0-9]*(?:e.*)?", typed):
        raise Invalid(f"{quote(text)} has separators in odd places. Write it like `1500` or `1.5`.")
    value = Decimal(typed)
    if value and not Decimal("1e-12") <= abs(value) <= Decimal("1e19"):
        raise Invalid(f"{quote(text)} is out of range. Write a number of an ordinary size.")
    return value or Decimal(0)


def amount(text: str) -> Decimal:
    if (value := decimal(text)) < 0:
        raise Invalid(f"{quote(text)} is negative. Remove the minus sign.")
    return value


def plain(value: Decimal) -> str:
    return f"{value.normalize():f}"


def whole(text: str, low: int, high: int) -> int:
    typed = _typed(text)
    if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", typed):
        fix = f"Write it without one, such as `{typed.replace('.', '')}`."
        raise Invalid(f"{quote(text)} is ambiguous, as its point may mark thousands or decimals. {fix}")
    # In a whole number, a comma before three digits can only mark thousands.
    value = decimal(typed.replace(",", "") if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", typed) else text)
    if value != value.to_integral_value() or not low <= value <= high:
        raise Invalid(f"{quote(text)} can't be used. Write a whole number from {low:,} to {high:,}.")
    return int(value)


def flag(text: str) -> bool:
    if tidy(text) not in _FLAGS:
        raise Invalid(f"{quote(text)} is neither true nor false. Write `true` or `false`.")
    return _FLAGS[tidy(text)]


def _time_parts(text: str) -> list[tuple[Decimal, str]]:
    typed = _typed(text)
    if is_bare(typed):
        if amount(typed) == 0:
            return [(Decimal(0), "s")]
        raise Invalid(f"{quote(text)} has no unit. Write `{typed}ms`, `{typed}s` or `{typed}m`.")
    if clock := re.fullmatch(r"([0-9]+):([0-5][0-9]):([0-5][0-9])", typed):
        return [(Decimal(part), unit) for part, unit in zip(clock.groups(), "hms", strict=True)]
    if clock := re.fullmatch(r"([0-9]+):([0-9]{2})", typed):
        raise Invalid(f"{quote(text)} is ambiguous. Write `{clock[1]}m{clock[2]}s` or `{clock[1]}h{clock[2]}m`.")
    part = rf"({_NUMBER}) ?([a-z]+)\.?,? ?(?:and )?"
    found = re.findall(part, typed)
    if not found or re.sub(part, "", typed) or any(unit not in _TIME_UNITS for _, unit in found):
        raise Invalid(f"{quote(text)} isn't a time. Write it like `500ms`, `30s`, `1m30s` or `2h`.")
    parts = [(amount(number), _TIME_UNITS[unit]) for number, unit in found]
    if len({unit for _, unit in parts}) < len(parts):
        raise Invalid(f"{quote(text)} has the same unit twice. Write it like `1h30m`.")
    return parts


def spelled_time(text: str) -> tuple[Decimal, str]:
    """Seconds, and the standard spelling in the user's own units."""
    parts = _time_parts(text)
    total = sum((count * _SECONDS[unit] for count, unit in parts), Decimal(0))
    if total > MAX_SECONDS:
        raise Invalid(f"{quote(text)} is over the limit of 365 days. Write a shorter time.")
    return total, "".join(plain(count) + unit for count, unit in parts)


def seconds(text: str) -> float:
    return float(spelled_time(text)[0])


def positive_seconds(text: str) -> float:
    if (value := seconds(text)) == 0:
        raise Invalid(f"{quote(text)} is zero. Write a time above zero, such as `30s`.")
    return value


def time_option(text: str, place: str) -> float:
    """A time typed outside a scenario. A bare number is seconds, as in Locust's own options."""
    try:
        return positive_seconds(f"{text}s" if is_bare(_typed(text)) else text)
    except Invalid as problem:
        raise InputError(f"{place}: {problem}") from None


def rate(text: str) -> Rate:
    typed = _typed(text)
    if is_bare(typed) and amount(typed) > 0:
        raise Invalid(f"{quote(text)} has no unit. Write `{typed}/s`, `{typed}/min` or `{typed}/min/user`.")
    typed = re.sub(r"^every ", "1/", re.sub(r" ?[rq]p([smh])\b", r"/\1", typed))
    head, *divisors = re.split(r" ?/ ?| (?:per|every|an?) ", typed)
    count = re.sub(r" ?(?:calls?|requests?|reqs?|runs?|times?|x)$", "", head)
    periods = [divisor for divisor in divisors if divisor not in ("user", "users")]
    if is_bare(count) and amount(count) == 0:
        raise Invalid(f"{quote(text)} would send nothing. Remove the line, or write a rate above zero.")
    unreadable = Invalid(f"{quote(text)} isn't a rate. Write it like `2/s`, `30/min`, `1/5m` or `6/min/user`.")
    if not is_bare(count) or len(periods) != 1 or len(divisors) > 2:
        raise unreadable
    try:
        period, _ = spelled_time(f"1{periods[0]}" if periods[0][:1].isalpha() else periods[0])
    except Invalid:
        raise unreadable from None
    if period == 0 or amount(count) / period > MAX_RATE:
        raise Invalid(f"{quote(text)} is over the limit of {MAX_RATE:,}/s. Write a lower rate.")
    return Rate(float(amount(count) / period), per_user=len(divisors) == 2)


def spelled_rate(value: Rate) -> str:
    """As `rate` reads it, to six digits."""
    units = (("s", 1), ("min", 60), ("h", 3600))
    unit, factor = next((each for each in units if value.per_second * each[1] >= 0.999), units[-1])
    return f"{value.per_second * factor:g}/{unit}{'/user' if value.per_user else ''}"


def total_rate(text: str) -> float:
    if (value := rate(text)).per_user:
        raise Invalid(f"{quote(text)} is per user, but this rate is a total. Remove `/user`.")
    return value.per_second


def spelled_share(text: str) -> tuple[float, str]:
    """A share from 0 to 1, and its standard spelling."""
    found = re.fullmatch(rf"({_NUMBER}) ?(?:%|percent|per cent)", _typed(text))
    if not found or not 0 <= (percent := decimal(found[1])) <= 100:
        raise Invalid(f"{quote(text)} isn't a share. Write a percentage from `0%` to `100%`.")
    return float(percent / 100), f"{plain(percent)}%"


def spelled_size(text: str) -> tuple[int, str]:
    """Bytes, and the standard spelling in the user's own unit."""
    found = re.fullmatch(rf"({_NUMBER}) ?([a-z]*)", _typed(text))
    # To Kubernetes a lone `m` means thousandths.
    if not found or found[2] not in _SIZE_UNITS or (found[2] == "m" and "m" in text):
        raise Invalid(f"{quote(text)} isn't a size. Write it like `500kB`, `1MB` or `2GiB`.")
    unit = _SIZE_UNITS[found[2]]
    count = Decimal(whole(found[1], 0, 10**15)) if unit == "B" else amount(found[1])
    return round(count * _BYTES[unit]), plain(count) + unit
