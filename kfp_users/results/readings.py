"""The samples of one observed quantity."""

from math import ceil, fsum

from msgspec import Struct

from kfp_users.results.model import Series, Unit

MAX_POINTS = 400


class Readings(Struct):
    label: str
    unit: Unit = "number"
    # (at, value) in the order taken. A sample that failed leaves a gap.
    values: list[tuple[float, float]] = []

    def between(self, start: float, end: float) -> list[float]:
        """The values taken from `start` to `end`, both included."""
        return [value for at, value in self.values if start <= at <= end]

    def series(self) -> Series:
        """Thinned by time, so that gaps stay gaps and each span keeps its highest value."""
        spans = [[sample] for sample in self.values]
        if len(spans) > MAX_POINTS:
            first, last = min(self.values)[0], max(self.values)[0]
            width = (last - first) / MAX_POINTS or 1.0
            by_span: dict[int, list[tuple[float, float]]] = {}
            for sample in self.values:
                by_span.setdefault(max(1, min(ceil((sample[0] - first) / width), MAX_POINTS)), []).append(sample)
            spans = [by_span[index] for index in sorted(by_span)]
        points = [
            (round(span[0][0], 3), fsum(value for _, value in span) / len(span), max(value for _, value in span))
            for span in spans
        ]
        return Series(label=self.label, unit=self.unit, points=points)
