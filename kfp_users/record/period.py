"""Stretches of time, and the options that choose them."""

from datetime import UTC, datetime
from typing import NamedTuple

from kfp_users import text
from kfp_users.errors import InputError
from kfp_users.scenario.quantities import spelled_time
from kfp_users.scenario.words import Invalid

DAY = 86_400


class Period(NamedTuple):
    """Whole Unix seconds, as KFP stores them. `end` is not part of it."""

    start: int
    end: int

    @property
    def seconds(self) -> int:
        return self.end - self.start

    def holds(self, moment: float | None) -> bool:
        return moment is not None and self.start <= moment < self.end

    def __str__(self) -> str:
        start, end = (datetime.fromtimestamp(moment, UTC) for moment in self)
        clock = "%H:%M:%S" if self.seconds < 3600 else "%H:%M"
        end_format = clock if start.date() == end.date() else f"%Y-%m-%d {clock}"
        return f"{start:%Y-%m-%d {clock}} to {end:{end_format}} UTC"

    @property
    def as_options(self) -> str:
        since, until = (f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}" for moment in self)
        return f"--since {since} --until {until}"


def seconds_of(typed: str, option: str, least: int, most: int) -> int:
    try:
        seconds = spelled_time(typed)[0]
    except Invalid as invalid:
        raise InputError(f"{option}: {invalid}") from None
    if not least <= seconds <= most:
        limits = f"{text.duration(least)} to {text.duration(most)}"
        raise InputError(f"{option}: {text.one_line(typed)!r} can't be used. Write a time from {limits}.")
    return int(seconds)


def period_of(since: str, until: str | None, now: int) -> Period:
    period = Period(_moment(since, "--since", now), min(now, _moment(until, "--until", now) if until else now))
    if period.seconds < 1:
        later = "--until" if until and period.end < now else "now"
        raise InputError(f"--since: {text.one_line(since)!r} is not before {later}. Choose an earlier time.")
    return period


def _moment(typed: str, option: str, now: int) -> int:
    """A date, or how long ago."""
    try:
        moment = datetime.fromisoformat(typed.strip())
    except ValueError:
        try:
            return now - int(spelled_time(typed)[0])
        except Invalid as invalid:
            raise InputError(f"{option}: {invalid} A date works too, such as `2026-01-31T09:00`.") from None
    return max(0, int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))
