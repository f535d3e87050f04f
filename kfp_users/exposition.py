"""Picks metrics out of a page in Prometheus' text format. Pages reach megabytes, so the rest is never parsed."""

import re
from math import fsum, isfinite

from msgspec import Struct

_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


class Sample(Struct, frozen=True):
    labels: dict[str, str]
    value: float
    # Unix time on the source's clock, where the page gives one.
    taken: float | None


def samples(page: str, name: str) -> list[Sample]:
    pattern = rf"\n{name}(\{{[^\n]*\}})?[ \t]+({_NUMBER})(?:[ \t]+(\d{{1,15}}))?(?=\s|$)"
    return [
        Sample(dict(_LABEL.findall(labels)), float(value), int(stamp) / 1000 if stamp else None)
        for labels, value, stamp in re.findall(pattern, "\n" + page)
        if isfinite(float(value))
    ]


def total(page: str, name: str, **labels: str) -> float | None:
    """The sum of a metric's series that have these labels. None if there is none."""
    values = [each.value for each in samples(page, name) if labels.items() <= each.labels.items()]
    return fsum(values) if values else None
