"""The changes of the scale and of single rates that were made while a test ran."""

from collections.abc import Iterator
from math import inf

from msgspec import structs

from kfp_users import text
from kfp_users.results.model import Result
from kfp_users.scenario.model import Rate
from kfp_users.scenario.quantities import spelled_rate


def change_times(result: Result) -> list[float]:
    return sorted({*(each.at_s for each in result.scale_changes), *(each.at_s for each in result.rate_changes)})


def scale_at(result: Result, at: float = inf) -> float:
    return next((each.scale for each in reversed(result.scale_changes) if each.at_s <= at), result.scale)


def rates_at(result: Result, at: float = inf) -> dict[str, Rate]:
    """By line of `load`, as the scenario's file would say them: the scale multiplies these."""
    rates = {
        load.name: structs.replace(load.rate, per_second=load.rate.per_second / result.scale)
        for load in result.scenario.load
        if load.rate
    }
    return rates | {each.operation: each.rate for each in result.rate_changes if each.at_s <= at}


def factors_at(result: Result, at: float = inf) -> list[float]:
    """For each line of `load`, on the rate that the test began with."""
    first, rates, scale = rates_at(result, -inf), rates_at(result, at), scale_at(result, at) / result.scale
    return [
        scale * (rates[load.name].per_second / first[load.name].per_second) if load.rate else scale
        for load in result.scenario.load
    ]


def described_changes(result: Result) -> Iterator[str]:
    changes = [(each.at_s, f"the scale to {each.scale:g}") for each in result.scale_changes]
    changes += [(each.at_s, f"{each.operation} to {spelled_rate(each.rate)}") for each in result.rate_changes]
    return (f"{what} at {text.duration(at)}" for at, what in sorted(changes))
