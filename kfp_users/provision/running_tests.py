"""Tells the tests that are still running from those that have ended or were killed, by their heartbeats."""

from collections.abc import Callable, Iterable
from math import ceil

from kfp_users import text
from kfp_users.api.objects import Named, unix_time
from kfp_users.api.ownership import owned, owner_of
from kfp_users.clock import Clock
from kfp_users.provision.claim import is_first_experiment, reused_by
from kfp_users.provision.heartbeat import INTERVALS_VALID, RETRY_SECONDS, valid_seconds

# From a test's first experiment to its first heartbeat.
_STARTING_SECONDS = 5


class RunningTests:
    def __init__(self, experiments_of: Callable[[str | None], list[Named]], clock: Clock, clock_offset: float) -> None:
        """`experiments_of` lists a test's experiments in all namespaces, or any test's. It raises CallFailed."""
        # The tests whose objects must stay, each with the reason.
        self.spared: dict[str, str] = {}
        self._experiments_of = experiments_of
        self._clock = clock
        self._clock_offset = clock_offset
        self._known: set[str] = set()

    def watch(self, progress: Callable[[str], None]) -> None:
        """Waits until each test has sent a new heartbeat, or its last one has expired."""
        first = listed = self._experiments_of(None)
        began = self._clock.monotonic()
        waits = {each.id: self._seconds_to_watch(each) for each in first}
        self._known = {_test_of(each) for each in first}
        while True:
            new = [each for each in listed if each.id not in waits]
            self._spare({_test_of(each) for each in new}, listed)
            watched = self._clock.monotonic() - began
            undecided = {
                _test_of(each): left
                for each in sorted(listed, key=lambda each: waits.get(each.id, 0))
                if (left := waits.get(each.id, 0) - watched) > 0 and _test_of(each) not in self.spared
            }
            if not undecided:
                return
            longest = text.duration(ceil(max(undecided.values())))
            progress(f"Waiting up to {longest} to see whether these tests still run: {', '.join(sorted(undecided))}")
            self._clock.sleep(min(RETRY_SECONDS, *undecided.values()))
            listed = self._experiments_of(None)

    def spares(self, found: Named) -> bool:
        """A test makes an experiment before anything else. So one that had none and has one now has just begun."""
        test_id = owner_of(found)
        if test_id and test_id not in self._known:
            if experiments := self._experiments_of(test_id):
                self._spare([test_id], experiments)
            self._known.add(test_id)
        return test_id in self.spared

    def _spare(self, running: Iterable[str], experiments: list[Named]) -> None:
        for test_id in running:
            self.spared[test_id] = "it is still running"
            for reused in filter(None, map(reused_by, owned(test_id, experiments))):
                self.spared.setdefault(reused, f"the running test {test_id} reuses its preload")

    def _seconds_to_watch(self, experiment: Named) -> float:
        created = unix_time(experiment.created_at)
        age = 0.0 if created is None else max(0.0, self._clock.time() + self._clock_offset - created)
        if (valid := valid_seconds(experiment, _test_of(experiment))) is not None:
            # After an outage every heartbeat has expired, so even then its test gets the time to send the next.
            return max(valid - age, valid / INTERVALS_VALID + 2 * RETRY_SECONDS)
        return _STARTING_SECONDS - age if is_first_experiment(experiment) else 0.0


def _test_of(experiment: Named) -> str:
    return owner_of(experiment) or ""
