"""Which pipeline of a weighted mix an arrival uses."""

from collections.abc import Mapping

_GOLDEN = 0.6180339887498949
# A pipeline that is rarer than this is left out of `first_numbers`.
_RAREST = 1000


def first_numbers(weights: Mapping[str, float]) -> list[int]:
    """The first arrival that uses each pipeline."""
    return sorted({choose(weights, number): number for number in reversed(range(_RAREST))}.values()) if weights else [0]


def choose(weights: Mapping[str, float], number: int) -> str:
    """Steps of the golden ratio keep even a few arrivals close to the weights, on any number of workers."""
    *firsts, last = weights
    if firsts:
        point = number * _GOLDEN % 1 * sum(weights.values())
        for name in firsts:
            if (point := point - weights[name]) < 0:
                return name
    return last
