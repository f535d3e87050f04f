"""When a recurring run is due."""

import functools
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from kfp_users.sim.status import invalid

_CRON_RANGES = ((0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 6))
_CRON_NAMES = {"@hourly": "0 0 * * * *", "@daily": "0 0 0 * * *", "@weekly": "0 0 0 * * 0", "@monthly": "0 0 0 1 * *"}
_LONGEST_GAP_DAYS = 5 * 366


@dataclass(frozen=True)
class Trigger:
    """An interval or a cron expression. With neither there is one slot, at once."""

    interval: int = 0
    cron: str = ""
    start: int | None = None
    end: int | None = None

    def next_slot(self, created_at: int, last: int | None) -> int | None:
        if not self.interval and not self.cron:
            return created_at if last is None else None
        if last is None:
            last = created_at if self.start is None else self.start
        slot = last + self.interval if self.interval else _next_cron_slot(self.cron, last)
        return None if slot is None or (self.end is not None and slot > self.end) else slot


@functools.lru_cache(maxsize=256)
def parse_cron(text: str) -> tuple[list[int], ...]:
    """The allowed seconds, minutes, hours, days, months and weekdays."""
    fields = _CRON_NAMES.get(text, text).split()
    if len(fields) == 5:
        fields.append("*")
    try:
        return tuple(_cron_field(field, *bounds) for field, bounds in zip(fields, _CRON_RANGES, strict=True))
    except ValueError:
        raise invalid(
            f"Schedule cron is not a supported format(https://godoc.org/github.com/robfig/cron): {text}"
        ) from None


def _cron_field(text: str, lowest: int, highest: int) -> list[int]:
    values: set[int] = set()
    for part in text.split(","):
        span, _, step = part.partition("/")
        first, _, last = (f"{lowest}-{highest}" if span in ("*", "?") else span).partition("-")
        low, high = int(first), int(last or (highest if step else first))
        if not lowest <= low <= high <= highest:
            raise ValueError(part)
        values.update(range(low, high + 1, int(step or 1)))
    return sorted(values)


def _next_cron_slot(cron: str, after: int) -> int | None:
    seconds, minutes, hours, days, months, weekdays = parse_cron(cron)
    midnight = datetime.fromtimestamp(after, UTC).replace(hour=0, minute=0, second=0)
    for day in (midnight + timedelta(days=number) for number in range(_LONGEST_GAP_DAYS)):
        if day.month in months and day.day in days and day.isoweekday() % 7 in weekdays:
            starts = (int(day.timestamp()) + hour * 3600 + minute * 60 for hour in hours for minute in minutes)
            slots = (start + second for start in starts if start + 59 > after for second in seconds)
            if slot := next((slot for slot in slots if slot > after), None):
                return slot
    return None
