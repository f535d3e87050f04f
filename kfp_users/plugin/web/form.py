"""The fields of a start or change form. Ours and Locust's use the same names."""

from collections.abc import Mapping
from math import inf

from kfp_users.errors import InputError
from kfp_users.scenario.model import Rate
from kfp_users.scenario.quantities import rate, time_option
from kfp_users.scenario.scaling import scale_option
from kfp_users.scenario.words import Invalid, quote
from kfp_users.text import one_line

Form = Mapping[str, str]
RATE = "rate."


def users(form: Form) -> int | None:
    if not (typed := form.get("user_count", "").strip()):
        return None
    try:
        count = int(typed)
    except ValueError:
        raise InputError(f"Users: {quote(typed)} is not a whole number. Give one such as 10.") from None
    if count < 1:
        raise InputError(f"The number of users is {count}. Give at least 1. To end a test's load, press Stop.")
    return count


def spawn_rate(form: Form) -> float | None:
    if not (typed := form.get("spawn_rate", "").strip()):
        return None
    try:
        if 0 < (per_second := float(typed)) < inf:
            return per_second
    except ValueError:
        pass
    raise InputError(f"The spawn rate is {quote(typed)}. Give a number above 0.")


def scale(form: Form) -> float | None:
    return scale_option(typed, "Scale") if (typed := form.get("scale", "").strip()) else None


def rates(form: Form) -> dict[str, Rate]:
    """By line of `load`."""
    found = {}
    for field, typed in form.items():
        name = field.removeprefix(RATE)
        try:
            if field != name and typed.strip():
                found[name] = rate(typed)
        except Invalid as problem:
            raise InputError(f"{one_line(name, 100)}: {problem}") from None
    return found


def run_time(form: Form) -> float | None:
    return time_option(typed, "Run time") if (typed := form.get("run_time", "").strip()) else None
