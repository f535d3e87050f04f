"""`--scale N`: a scenario with every rate and burst multiplied."""

from msgspec.structs import replace

from kfp_users.errors import InputError
from kfp_users.scenario import quantities
from kfp_users.scenario.model import MAX_BURST, MAX_SCALE, Load, Scenario
from kfp_users.scenario.words import Invalid, quote
from kfp_users.text import number


def read_scale(typed: str) -> float:
    """A factor such as `3`, `0.5` or `3x`. Raises Invalid."""
    if (scale := quantities.amount(typed.lower().strip("x\u00d7 "))) > MAX_SCALE:
        raise Invalid(f"{quote(typed)} is over the limit of {MAX_SCALE:,}. Raise the rates instead.")
    return float(scale)


def scale_option(typed: str, place: str = "--scale") -> float:
    """A scale typed outside a scenario: on the command line, or in the web form."""
    try:
        if not typed.strip():
            raise Invalid("the value is empty. Give a number such as `3` or `0.5`.")
        if not (scale := read_scale(typed)):
            raise Invalid("0 would send nothing. Give a number above 0, such as `3` or `0.5`.")
    except Invalid as problem:
        raise InputError(f"{place}: {problem}") from None
    return scale


def scaled(scenario: Scenario, scale: float) -> Scenario:
    """Limits and preloads stay as they are. A burst is rounded, and keeps at least one call."""
    if scale == 1:
        return scenario
    return replace(scenario, load=[_scaled(load, scale) for load in scenario.load], scale=scenario.scale * scale)


def _scaled(load: Load, scale: float) -> Load:
    if load.rate is None:
        load, limit = replace(load, count=max(1, int(load.count * scale + 0.5))), f"{MAX_BURST:,} calls"
    else:
        rate = replace(load.rate, per_second=load.rate.per_second * scale)
        load, limit = replace(load, rate=rate), f"{quantities.MAX_RATE:,}/s"
    if load.count > MAX_BURST or (load.rate and load.rate.per_second > quantities.MAX_RATE):
        cause = f"A scale of {number(scale)} takes {quote(load.name)} over the limit of {limit}"
        raise InputError(f"{cause}. Give a lower one.")
    return load
