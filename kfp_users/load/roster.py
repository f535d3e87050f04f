"""Which user performs an arrival."""

import logging
from collections import Counter, defaultdict
from typing import Any

from locust.env import Environment

from kfp_users.load.call import Call


class Roster:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._users: defaultdict[tuple[type, str], list[Any]] = defaultdict(list)
        self._stand_ins: dict[tuple[type, str], Any] = {}
        self._joined: Counter[type] = Counter()
        self._turn = 0

    def next_place(self, user: Any) -> int:
        """Counts the users of a class, so that they can be dealt to the namespaces in turn."""
        self._joined[type(user)] += 1
        return self._joined[type(user)] - 1

    def join(self, user: Any) -> None:
        self._users[type(user), user.namespace].append(user)

    def leave(self, user: Any) -> None:
        if user in (users := self._users[type(user), user.namespace]):
            users.remove(user)

    def pick(self, user_class: type, call: Call) -> Any:
        key = (user_class, call.space.namespace)
        if users := self._users.get(key):
            self._turn += 1
            return users[self._turn % len(users)]
        # Locust may put no user of a class on this worker, and the rate must hold all the same.
        if key not in self._stand_ins:
            stand_in = user_class(self._environment)
            stand_in.namespace = call.space.namespace
            with call.unmeasured():
                stand_in.on_start()
            self._stand_ins.setdefault(key, stand_in)
        return self._stand_ins[key]

    def dismiss_stand_ins(self) -> None:
        """As Locust does for its own users. One's failure must not keep the last report from being sent."""
        for stand_in in self._stand_ins.values():
            try:
                stand_in.as_set_up(stand_in.on_stop)
            except Exception as error:
                logging.error("%s.on_stop raised %r", type(stand_in).__name__, error)
