"""Groups runs into a few shapes. No clock and no I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import log
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from kfp_users.record.resources import Amounts, mean_of, of_a_step
from kfp_users.record.runs import Basis, SiteRun, Steps

MOST_SHAPES = 8
# Groups whose steps, widths and step times are all within this factor are one shape.
_ALIKE = 1.2
# Runs of one spec are divided where their step times leave a gap of this factor.
_GAP = 2.0
# Added to step times before they are compared, since a few seconds are within the error of the estimate.
_NOISE = 5.0


class Sample(NamedTuple):
    run: SiteRun
    steps: Steps
    # How many runs it stands for.
    weight: float

    @property
    def run_seconds(self) -> float:
        """For how long it held one of Argo's slots."""
        return self.steps.seconds if self.run.seconds is None else max(0.0, self.run.seconds - self.run.queued)


class Shape(Struct, kw_only=True):
    """Its figures are means over its runs."""

    share: float
    steps: float
    width: float
    depth: float
    looped: float
    parallel: bool
    step_seconds: float
    run_seconds: float
    pod_seconds: float
    pods: float | None
    # Of a step's pod. None if the specs of most of its runs don't tell.
    resources: Amounts | None
    basis: Basis
    v2: bool
    # Whether most of its runs were sent with their spec.
    inline: bool
    # A run of its most common spec.
    typical: SiteRun


def shapes_of(samples: Sequence[Sample]) -> list[Shape]:
    """The most common first."""
    total = _weight(samples)
    groups = sorted(_by_spec(samples), key=_weight, reverse=True)
    described = [(_shape(group, total), group) for group in groups]
    limit = log(_ALIKE)
    while (merged := _merged(described, limit)) is None:
        limit *= 1.3
    return [_shape(group, total) for group in sorted(merged, key=_weight, reverse=True)]


def _by_spec(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    groups = defaultdict(list)
    for each in samples:
        groups[each.run.source, each.steps.count, each.steps.form].append(each)
    for group in groups.values():
        group.sort(key=lambda each: each.steps.seconds)
        first = 0
        for place in range(1, len(group)):
            if group[place].steps.seconds + _NOISE > _GAP * (group[place - 1].steps.seconds + _NOISE):
                yield group[first:place]
                first = place
        yield group[first:]


def _merged(groups: Sequence[tuple[Shape, list[Sample]]], limit: float) -> list[list[Sample]] | None:
    """Each group joins the nearest larger one within `limit`. None if too many remain."""
    leaders: list[tuple[Shape, list[Sample]]] = []
    for shape, group in groups:
        near = [
            (distance, place)
            for place, (leader, members) in enumerate(leaders)
            if members[0].steps.form == group[0].steps.form and (distance := _distance(leader, shape)) <= limit
        ]
        if near:
            leaders[min(near)[1]][1].extend(group)
        elif len(leaders) < MOST_SHAPES:
            leaders.append((shape, list(group)))
        else:
            return None
    return [group for _, group in leaders]


def _distance(one: Shape, other: Shape) -> float:
    def figures(shape: Shape) -> tuple[float, float, float]:
        return max(shape.steps, 0.5), shape.width if shape.parallel else 1.0, shape.step_seconds + _NOISE

    return max(abs(log(first / second)) for first, second in zip(figures(one), figures(other), strict=True))


def _shape(group: Sequence[Sample], total: float) -> Shape:
    def mean(figure: Callable[[Sample], float]) -> float:
        return fmean(map(figure, group), [each.weight for each in group])

    steps = mean(lambda each: each.steps.count)
    return Shape(
        share=_weight(group) / total,
        steps=steps,
        width=mean(lambda each: each.steps.width),
        depth=mean(lambda each: each.steps.depth),
        looped=mean(lambda each: each.steps.looped),
        parallel=group[0].steps.parallel,
        step_seconds=mean(lambda each: each.steps.seconds * each.steps.count) / steps if steps else 0.0,
        run_seconds=mean(lambda each: each.run_seconds),
        pod_seconds=mean(lambda each: each.steps.pod_seconds),
        resources=_resources(group),
        basis=group[0].steps.basis,
        pods=None if any(each.steps.pods is None for each in group) else mean(lambda each: each.steps.pods or 0),
        v2=group[0].steps.v2,
        inline=mean(lambda each: each.run.version is None) > 0.5,
        typical=group[0].run,
    )


def _resources(group: Sequence[Sample]) -> Amounts | None:
    known = [each for each in group if each.run.resources is not None]
    if 2 * _weight(known) < _weight(group):
        return None
    return mean_of(
        (of_a_step(each.run.resources or {}, each.steps.task_seconds), each.weight * max(1.0, each.steps.pod_seconds))
        for each in known
    )


def _weight(samples: Sequence[Sample]) -> float:
    return sum(each.weight for each in samples)
