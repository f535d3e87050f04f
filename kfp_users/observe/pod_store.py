"""The pods of our runs, kept up to date from watch events. No I/O."""

from collections.abc import Callable

from msgspec import Struct

from kfp_users.kube.pods import Event, Pod
from kfp_users.results.pods import PodRecord

# A pod can appear before we hear that its run is ours: after a create that timed out, minutes before.
KEEP_UNCLAIMED = 600.0


class _Entry(Struct):
    record: PodRecord
    run_id: str
    scope: str
    first_seen: float
    last_seen: float
    # When we first knew that it had started, however late.
    known_started: float | None = None


class PodStore:
    def __init__(self, clock: Callable[[], float], by_run: dict[str, list[PodRecord]]) -> None:
        """`by_run` is kept up to date with the pods of the runs that are followed."""
        self.by_run = by_run
        self._clock = clock
        self._ours: set[str] = set()
        self._records: dict[str, list[PodRecord]] = {}
        # These three are by the pod's UID.
        self._entries: dict[str, _Entry] = {}
        self._active: dict[str, _Entry] = {}
        self._pulls: dict[str, tuple[float, dict[str, float]]] = {}
        # These two are by run: its pods' UIDs, and when its last pod appeared.
        self._uids: dict[str, list[str]] = {}
        self._unclaimed: dict[str, float] = {}

    def follow(self, run_id: str) -> None:
        self._ours.add(run_id)
        self._unclaimed.pop(run_id, None)
        if run_id in self._records:
            self.by_run[run_id] = self._records[run_id]

    def release(self, run_id: str) -> None:
        """Treats a run as someone else's from now on, so that its pods are forgotten."""
        self._ours.discard(run_id)
        if self.by_run.pop(run_id, None):
            self._unclaimed[run_id] = self._clock()

    def counts(self) -> dict[str, float]:
        """Our pods at this moment, drivers included. The unschedulable are among the waiting."""
        pods = [entry.record for entry in self._active.values() if entry.run_id in self._ours]
        waiting = [pod for pod in pods if pod.started is None]
        return {
            "pods.running": len(pods) - len(waiting),
            "pods.waiting": len(waiting),
            "pods.unschedulable": sum(pod.scheduled is None and bool(pod.unschedulable) for pod in waiting),
        }

    def update(self, pod: Pod, scope: str, *, added: bool, deleted: bool, live: bool) -> None:
        now = self._clock()
        entry = self._entries.get(pod.metadata.uid) or self._enter(pod, scope, now, seen=added and live)
        record = entry.record
        entry.last_seen = now
        record.scheduled = record.scheduled or pod.scheduled
        record.unschedulable = pod.unschedulable or record.unschedulable
        if record.started is None:
            record.started = pod.started
            if record.started is not None:
                entry.known_started = now
                record.seen_running = now if live else None
                record.waiting = ""
            # As a waiting pod is torn down, its status no longer says what it waited for.
            elif not (record.waiting and pod.waiting == "ContainerStatusUnknown"):
                record.waiting = pod.waiting
        if record.started is not None:
            record.finished = pod.finished or record.finished
        if deleted or pod.ended or record.finished is not None:
            self._close(pod.metadata.uid)

    def pulled(self, event: Event) -> None:
        if (seconds := event.pull_s) is None:
            return
        uid = event.involved_object.uid
        _, by_container = self._pulls.setdefault(uid, (self._clock(), {}))
        by_container.setdefault(event.involved_object.field_path, seconds)
        if entry := self._entries.get(uid):
            entry.record.pull_s = sum(by_container.values())

    def active_in(self, scope: str) -> set[str]:
        return {uid for uid, entry in self._active.items() if entry.scope == scope}

    def vanished(self, uids: set[str]) -> None:
        """These were deleted while we weren't watching, so what became of them is unknown."""
        for uid in uids & self._active.keys():
            entry = self._active[uid]
            self._close(uid)
            if entry.record.started is None:
                entry.record.waiting = "deleted during a break in the watch"

    def forget_others(self) -> None:
        horizon = self._clock() - KEEP_UNCLAIMED
        for run_id, last in list(self._unclaimed.items()):
            if last < horizon:
                del self._unclaimed[run_id], self._records[run_id]
                for uid in self._uids.pop(run_id):
                    del self._entries[uid]
                    self._active.pop(uid, None)
        self._pulls = {uid: pull for uid, pull in self._pulls.items() if pull[0] >= horizon or uid in self._active}

    def _enter(self, pod: Pod, scope: str, now: float, *, seen: bool) -> _Entry:
        meta = pod.metadata
        run_id = pod.run_id
        record = PodRecord(
            name=meta.name,
            user_task=pod.user_task,
            created=meta.creation_timestamp.timestamp(),
            seen_created=now if seen else None,
            pull_s=sum(self._pulls[meta.uid][1].values()) if meta.uid in self._pulls else None,
        )
        entry = self._entries[meta.uid] = self._active[meta.uid] = _Entry(record, run_id, scope, now, now)
        self._records.setdefault(run_id, []).append(record)
        self._uids.setdefault(run_id, []).append(meta.uid)
        if run_id in self._ours:
            self.by_run[run_id] = self._records[run_id]
        else:
            self._unclaimed[run_id] = now
        return entry

    def _close(self, uid: str) -> None:
        """A pod that left without a finish time lasted as long as we saw it, not for ever."""
        entry = self._active.pop(uid, None)
        if entry is None or entry.record.finished is not None:
            return
        record = entry.record
        if record.started is None or entry.known_started is None:
            record.finished = record.created + int(entry.last_seen - entry.first_seen)
        else:
            record.finished = record.started + int(entry.last_seen - entry.known_started)
