"""How Locust starts users: a batch at once, then one batch after another at the spawn rate."""

from math import ceil, floor
from typing import NamedTuple

from kfp_users.scenario.model import Scenario


class Ramp(NamedTuple):
    users: int
    spawn_rate: float

    @property
    def batch(self) -> int:
        return min(self.users, max(1, floor(self.spawn_rate)))

    @property
    def seconds(self) -> float:
        """Until the last user starts."""
        return (ceil(self.users / self.batch) - 1) * self._pause if self.users else 0.0

    def started_within(self, seconds: float) -> int:
        return min(self.users, self.batch * max(1, ceil(round(seconds / self._pause, 6)))) if self.users else 0

    def user_seconds(self, until: float) -> float:
        """The sum, over the users, of how long each has been running by then."""
        ramping = min(until, self.seconds)
        steps, rest = divmod(ramping, self._pause)
        return self.batch * (steps + 1) * (steps * self._pause / 2 + rest) + self.users * (until - ramping)

    @property
    def _pause(self) -> float:
        return self.batch / self.spawn_rate


def follows_users(scenario: Scenario) -> bool:
    return any(load.rate and load.rate.per_user for load in scenario.load)


def waits_for_all_users(scenario: Scenario) -> bool:
    """A question compares stages or trials, so their rates must not be rising for another reason."""
    return bool(scenario.find) and follows_users(scenario)


def ramp_during_load(scenario: Scenario) -> Ramp:
    at_once = waits_for_all_users(scenario) or scenario.spawn_rate is None
    return Ramp(scenario.users, scenario.users if at_once else scenario.spawn_rate or 1.0)
