"""What a cleanup has deleted. An object that is listed again was not deleted, whatever the server answered."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import inf

from msgspec import Struct

from kfp_users import text
from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Named
from kfp_users.api.session import for_each
from kfp_users.clock import Clock

# How long a server may keep failing, for example during a restart.
RETRY_SECONDS = 30.0
# The Kubernetes store lists from a cache, so one more sighting proves nothing.
_ANSWERS = 3


class _Attempts(Struct, gc=False):
    # How often the server gave a final answer, and the latest one if that was an error.
    answers: int = 0
    failure: CallFailed | None = None
    gone: bool = False


class Deletions:
    def __init__(self, clock: Clock, *, dry_run: bool, changed: Callable[[str, Named | None], None]) -> None:
        """`changed` hears of each deletion, and gets None when one is taken back."""
        self.counts: Counter[str] = Counter()
        self._clock = clock
        self._dry_run = dry_run
        self._changed = changed
        # By kind too: on 1.8 a pipeline and its first version share an ID.
        self._attempts: defaultdict[str, dict[str, _Attempts]] = defaultdict(dict)
        self._failing_since = inf
        self.begin_pass()

    def begin_pass(self) -> None:
        # Whether anything was sent, anything failed in a way that may pass, and anything was still there.
        self.tried = self.failed = self.repeated = False
        self._stuck: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def is_gone(self, kind: str, object_id: str) -> bool:
        return (attempts := self._attempts[kind].get(object_id)) is not None and attempts.gone

    def gone(self, kind: str) -> set[str]:
        return {object_id for object_id, attempts in self._attempts[kind].items() if attempts.gone}

    def delete(self, kind: str, listed: Iterable[Named], delete: Callable[[str], None]) -> None:
        """The objects must be ours, and have just been listed."""
        for_each(listed, lambda found: self._delete_one(kind, found, delete))

    def note_failure(self, failure: CallFailed) -> None:
        """Raises it if there is no use in going on. Only a deletion that works counts as recovery."""
        self._failing_since = min(self._failing_since, self._clock.monotonic())
        if failure.wants_login or self._clock.monotonic() - self._failing_since > RETRY_SECONDS:
            raise failure
        self.failed = True

    def problems(self) -> Iterator[str]:
        """What this pass has given up on."""
        for kind, stuck in self._stuck.items():
            example = f"{', such as' if len(stuck) > 1 else ':'} {next(iter(stuck.values()))}"
            yield f"{text.plural(len(stuck), kind.removesuffix('s'))} could not be deleted{example}"

    def _delete_one(self, kind: str, found: Named, delete: Callable[[str], None]) -> None:
        attempts = self._attempts[kind].setdefault(found.id, _Attempts())
        if attempts.gone:
            attempts.gone = False
            self.counts[kind] -= 1
            self._changed(kind, None)
        if attempts.answers >= _ANSWERS:
            why = attempts.failure or "the server accepts the request, and still lists it"
            if kind == "runs" and attempts.failure and attempts.failure.status == 404:
                why = f"its experiment is gone, so KFP refuses, and only the database can remove it: {why}"
            self._stuck[kind][found.id] = f"{text.one_line(found.name)} ({why})"
            return
        self.tried, self.repeated = True, self.repeated or attempts.answers > 0
        attempts.failure = None
        try:
            if not self._dry_run:
                delete(found.id)
        except CallFailed as failure:
            if failure.transient or failure.wants_login:
                self.note_failure(failure)
                return
            attempts.failure = failure
        attempts.answers += 1
        # 404 is also the answer for a run that stays because its experiment is gone. The next list tells.
        if attempts.failure is None or attempts.failure.status == 404:
            attempts.gone, self._failing_since = True, inf
            self.counts[kind] += 1
            self._changed(kind, found)
