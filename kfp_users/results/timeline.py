"""Keeps the timeline to a fixed size, however long the test."""

from itertools import zip_longest

from kfp_users.results.model import Slice, Step, Timeline
from kfp_users.results.tally import CallTally

MAX_STEPS = 400


def step_at(timeline: Timeline, at: float) -> Step:
    while (index := int(max(at, 0.0) // timeline.step_s)) >= MAX_STEPS:
        pairs = zip_longest(timeline.steps[::2], timeline.steps[1::2])
        timeline.steps = [_joined(first, second) if second else first for first, second in pairs]
        timeline.step_s *= 2
    while len(timeline.steps) <= index:
        timeline.steps.append(Step())
    return timeline.steps[index]


def slice_at(timeline: Timeline, at: float, operation: str) -> Slice:
    operations = step_at(timeline, at).operations
    if operation not in operations:
        operations[operation] = Slice()
    return operations[operation]


def add_calls(into: Slice, calls: CallTally | Slice) -> None:
    into.scheduled += calls.scheduled
    into.dropped += calls.dropped
    into.ok += calls.ok
    into.latency.merge(calls.latency)
    for name, count in calls.errors.items():
        into.errors[name] = into.errors.get(name, 0) + count


def add_levels(into: Step, active_runs: int | None, users: int | None) -> None:
    into.active_runs = _most(into.active_runs, active_runs)
    into.users = _most(into.users, users)


def _most(first: int | None, second: int | None) -> int | None:
    return second if first is None else first if second is None else max(first, second)


def _joined(first: Step, second: Step) -> Step:
    add_levels(first, second.active_runs, second.users)
    for operation, added in second.operations.items():
        merged = first.operations.setdefault(operation, Slice())
        add_calls(merged, added)
        merged.ended_ok += added.ended_ok
        merged.ended_failed += added.ended_failed
    return first
