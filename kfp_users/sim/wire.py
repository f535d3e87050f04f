"""Protobuf's JSON conventions, which both API versions follow."""

import re
from typing import Any, TypeVar

import msgspec

from kfp_users.sim.status import ApiError, Code, invalid, parse_stamp, stamp
from kfp_users.sim.triggers import Trigger, parse_cron

Json = dict[str, Any]
T = TypeVar("T")

# Below these keys the names are the user's, and keep their case.
_FREE_FORM = ("parameters", "pipeline_spec", "metadata")


class Message(msgspec.Struct, forbid_unknown_fields=True):
    """A request body, or a part of one."""


class RuntimeConfig(Message):
    parameters: Json = {}
    pipeline_root: str = ""


class Schedule(Message):
    start_time: str = ""
    end_time: str = ""
    interval_second: int | str = 0
    cron: str = ""


class TriggerBody(Message):
    periodic_schedule: Schedule | None = None
    cron_schedule: Schedule | None = None


def decode(content: bytes, shape: type[T]) -> T:
    try:
        return msgspec.convert(_snake_case(msgspec.json.decode(content or b"{}")), shape)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise ApiError(Code.INVALID_ARGUMENT, f"proto: {error}", bare=True) from None


def _snake_case(value: Any) -> Any:
    if isinstance(value, list):
        return [_snake_case(each) for each in value]
    if not isinstance(value, dict):
        return value
    named = {key if key.islower() else re.sub("([A-Z])", r"_\1", key).lower(): each for key, each in value.items()}
    return {key: each if key in _FREE_FORM else _snake_case(each) for key, each in named.items() if each is not None}


def integer(value: int | str) -> int:
    """An int64, which JSON may carry as text."""
    try:
        return int(value)
    except ValueError:
        raise ApiError(Code.INVALID_ARGUMENT, f"invalid value for an integer: {value!r}", bare=True) from None


def present(**fields: Any) -> Json:
    """Empty values are left out of replies."""
    return {name: value for name, value in fields.items() if value}


def read_trigger(body: TriggerBody | None) -> Trigger:
    schedule = (body.periodic_schedule or body.cron_schedule) if body else None
    if body is None or schedule is None:
        return Trigger()
    interval = integer(schedule.interval_second)
    if body.cron_schedule:
        parse_cron(schedule.cron)
    elif interval < 1:
        raise invalid(f"Found invalid period schedule interval {interval}. Set at interval to least 1 second")
    start, end = (parse_stamp(text) if text else None for text in (schedule.start_time, schedule.end_time))
    return Trigger(interval, schedule.cron, start, end)


def show_trigger(trigger: Trigger) -> Json:
    window = present(start_time=trigger.start and stamp(trigger.start), end_time=trigger.end and stamp(trigger.end))
    if trigger.cron:
        return {"cron_schedule": {**window, "cron": trigger.cron}}
    return {"periodic_schedule": {**window, "interval_second": str(trigger.interval)}} if trigger.interval else {}
