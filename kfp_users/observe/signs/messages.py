"""Groups what was said by its shape, and tells what is new."""

from collections.abc import Callable, Iterable
from math import inf
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from kfp_users import text
from kfp_users.results.delta import masked
from kfp_users.results.signs import Level, Message

# How far before a test its messages are compared with.
BEFORE_S = 600.0
TEXT_LENGTH = 700
MOST_PER_ROLE = 12
_MOST_GROUPS = 40
_MORE_FREQUENT, _FEWEST_TO_COMPARE = 4.0, 5
_SHAPE_PARTS = 12

Shape = tuple[Level, tuple[str, ...]]


class _Group(Struct):
    text: str = ""
    before: int = 0
    count: int = 0
    first: float = inf
    last: float = -inf
    lasting: bool = False


class Tally:
    """What one container or object said. Times are Unix times, and the test `began` at one."""

    def __init__(
        self, role: str, source: Literal["log", "previous log", "event"], name: str, namespace: str, began: float
    ) -> None:
        self.head = Message(role=role, source=source, object=name, namespace=namespace, text="")
        self.groups: dict[Shape, _Group] = {}
        # For how long before the test it is known what it said.
        self.before_s = BEFORE_S
        # What it has not said since then belongs to its start.
        self.settled = -inf
        self._began = began
        self._unredacted: dict[Shape, str] = {}

    def add(self, level: Level, said: str, at: float, count: int = 1, *, lasting: bool = False) -> None:
        """What is `lasting` counts however old it is. Call `redact` afterwards."""
        # Part by part, since masking cuts a long text, and the last part tells errors apart.
        parts = said.split(": ")
        shape = (level, tuple(masked(part[:TEXT_LENGTH]) for part in parts[:1] + parts[1:][-_SHAPE_PARTS:]))
        if shape not in self.groups and len(self.groups) >= _MOST_GROUPS:
            rarest = min(self.groups, key=lambda each: (self.groups[each].count, self.groups[each].last))
            del self.groups[rarest]
            self._unredacted.pop(rarest, None)
        group = self.groups.setdefault(shape, _Group())
        if at < self._began:
            group.before += count
        if at >= self._began or lasting:
            group.count += count
            group.lasting |= lasting
            group.first, group.last = min(group.first, at), max(group.last, at)
            self._unredacted[shape] = said

    def redact(self, redact: Callable[[str], str]) -> None:
        """Only the latest of each group, since that is slow."""
        while self._unredacted:
            shape, said = self._unredacted.popitem()
            self.groups[shape].text = shortened(redact(said))


def messages(tallies: Iterable[Tally], during_s: float, zero: float) -> list[Message]:
    """The replicas of a role share a message. `zero` is the Unix time of 0 on the test's clock."""
    merged: dict[tuple[str, str, Shape], Message] = {}
    usual: dict[tuple[str, Shape], float] = {}
    for tally in tallies:
        head = tally.head
        for shape, group in tally.groups.items():
            rate = group.before / max(tally.before_s, 1.0)
            usual[head.role, shape] = usual.get((head.role, shape), 0.0) + rate
            if not group.text or (group.last <= tally.settled and not group.lasting):
                continue
            first, last = round(group.first - zero, 3), round(group.last - zero, 3)
            own = replace(head, level=shape[0], text=group.text, count=group.count, first_at=first, last_at=last)
            if other := merged.get(key := (head.role, head.source, shape)):
                latest = max(own, other, key=lambda each: each.last_at)
                own = replace(latest, count=own.count + other.count, first_at=min(first, other.first_at))
            merged[key] = own
    by_role: dict[str, list[Message]] = {}
    for (role, source, shape), message in merged.items():
        # A container that has just exited is read under both names.
        twin = merged.get((role, "previous log", shape)) if source == "log" else None
        if twin is None or twin.last_at < message.last_at or twin.count < message.count:
            expected = usual[role, shape] * during_s
            message.new = not expected or message.count >= max(expected * _MORE_FREQUENT, _FEWEST_TO_COMPARE)
            by_role.setdefault(role, []).append(message)
    return sorted((each for own in by_role.values() for each in sorted(own, key=_rank)[:MOST_PER_ROLE]), key=_rank)


def _rank(message: Message) -> tuple[object, ...]:
    return not message.new, ("exit", "error", "warning").index(message.level), -message.count, -message.last_at


def shortened(said: str) -> str:
    """In the middle, since Go puts the root of an error last."""
    if len(said) > TEXT_LENGTH:
        head = TEXT_LENGTH // 3
        said = f"{said[:head]}…{said[head + 1 - TEXT_LENGTH :]}"
    return text.one_line(said, TEXT_LENGTH)
