"""Follows a LoadTestShape. Locust's own loop would start the shape's clock before set-up and preload."""

import traceback
from collections.abc import Callable, Collection
from math import inf
from typing import Any

import gevent
from locust import LoadTestShape
from locust.exception import StopTest

from kfp_users.errors import InputError
from kfp_users.master.phases import LoadTest
from kfp_users.text import duration, one_line
from kfp_users.users.discovery import UserClass, operations_of

# As often as Locust asks a shape.
_TICK_SECONDS = 1.0


class ShapeFollower:
    def __init__(self, shape: LoadTestShape, test: LoadTest) -> None:
        # The classes of new users. As in Locust, a tick that names none keeps the last ones.
        self.classes = list(test.prepared.classes)
        self._shape = shape
        self._test = test
        performers = operations_of(self.classes)
        self._performers = [performers[load.do] for load in test.prepared.scenario.load]
        self._last: object = None
        self._following: gevent.Greenlet | None = None

    def first_users(self) -> tuple[int, float]:
        """The number of users and their spawn rate. Raises InputError."""
        self._shape.reset_time()
        if (users := self._tick()) is None:
            raise self._mistake("returned None at its first tick", "Return (users, spawn rate) until it should end.")
        self._last = (users, self.classes)
        return users

    def follow(self, set_users: Callable[[int, float], None]) -> None:
        """From the moment at which the load begins."""
        self._shape.reset_time()
        self._following = gevent.spawn(self._follow, set_users)

    def stop(self) -> None:
        if self._following is not None:
            self._following.kill()

    def idle_lines(self, running: Collection[str]) -> frozenset[int]:
        """The lines of `load` whose class isn't named, and isn't among those whose users are still `running`."""
        performers = enumerate(self._performers)
        return frozenset(line for line, each in performers if each not in self.classes and each.__name__ not in running)

    def _follow(self, set_users: Callable[[int, float], None]) -> None:
        test = self._test
        try:
            while not test.stop.requested.wait(_TICK_SECONDS) and (users := self._tick()):
                if (users, self.classes) != self._last:
                    self._last = (users, self.classes)
                    set_users(*users)
        except InputError as error:
            test.builder.incidents.invalid.append(f"The test ended early. {error}")
        else:
            status = test.current_status()
            # A shape that is as long as the scenario must not end it a moment too soon.
            all_but_over = status.length - status.elapsed <= _TICK_SECONDS and not test.prepared.question.chooses_stages
            if all_but_over or test.stop.requested.is_set():
                return
            if test.prepared.timed:
                test.builder.incidents.invalid.append(
                    f"The load shape ended after {duration(round(status.elapsed))}, before the scenario's end. "
                    "Lengthen the shape, or give the test no length of its own."
                )
        test.stop.ask()

    def _tick(self) -> tuple[int, float] | None:
        try:
            tick: Any = self._shape.tick()
        except StopTest:
            return None
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise self._mistake(f"raised {error!r} at {frame.filename}:{frame.lineno}", "Correct it.") from None
        match tick:
            case None:
                return None
            case [int() | float() as users, int() | float() as rate, *rest] if (
                0 <= users < inf and 0 < rate < inf and len(rest) <= 1
            ):
                if rest and rest[0] is not None:
                    self.classes = self._in_test(rest[0])
                return round(users), rate
        raise self._mistake(f"returned {tick!r}", "Return (users, spawn rate), with a rate above 0, or None to end.")

    def _in_test(self, named: Any) -> list[UserClass]:
        """By name, as Locust tells classes apart. A class whose operations were taken over stands for its subclass."""
        if not (isinstance(named, list | tuple | set) and named and all(isinstance(each, type) for each in named)):
            raise self._mistake(f"gave {named!r} as user classes", "Give a list of classes, or None.")
        found: list[UserClass] = []
        for name in sorted(each.__name__ for each in named):
            derived = [each for each in self._test.prepared.classes if name in (base.__name__ for base in each.__mro__)]
            if not derived:
                raise self._mistake(f"names {name}, which has no load", "Add one of its operations to the scenario.")
            found += [each for each in derived if each.__name__ == name] or derived
        return list(dict.fromkeys(found))

    def _mistake(self, what: str, fix: str) -> InputError:
        return InputError(f"The load shape {type(self._shape).__name__} {one_line(what)}. {fix}")
