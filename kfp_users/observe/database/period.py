"""What the database does between two moments: exact totals from its counters, and details from samples."""

import re
from collections import Counter, defaultdict
from time import monotonic

from kfp_users.database.reading import Blocker, Reader, Running
from kfp_users.database.sql_text import shortened
from kfp_users.results.database import HIDDEN_HOLDER, DatabaseLoad, LockWait, Statement
from kfp_users.text import one_line

_MOST_STATEMENTS, _MOST_LOCK_WAITS = 5, 3
_MOST_TEXTS, _LONGEST_TEXT = 500, 1500
# Fewer samples would overstate a quick statement.
_LEAST_SIGHTINGS = 3
_WRITE = re.compile("INSERT|UPDATE|DELETE|REPLACE", re.IGNORECASE)
_UNSEEN = "a statement that had ended before it was seen"
_SOME_WRITE = "one of several statements that write"
_TABLE_LOCK = "a lock on a whole table or server, as a backup or a change of the schema takes"


class Period:
    def __init__(self, reader: Reader, stage: int) -> None:
        self.stage = stage
        self._reader = reader
        self._status, self._deadlocks, self._digests = reader.status(), reader.deadlocks(), reader.digests()
        self._between = reader.between_statements()
        self._most_connections = self._status["Threads_connected"]
        self._sampled_at = monotonic()
        # Estimated seconds.
        self._running: defaultdict[Running, float] = defaultdict(float)
        self._waits: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._sightings: Counter[Running] = Counter()
        # By connection. A transaction holds a write's locks until it ends.
        self._writes: dict[int, str] = {}

    def sample(self) -> int:
        """Returns the number of connections."""
        now, status = monotonic(), self._reader.status()
        seconds, self._sampled_at = now - self._sampled_at, now
        running = self._reader.running()
        for statement in running.values():
            if statement in self._running or len(self._running) < _MOST_TEXTS:
                self._running[statement] += seconds
                self._sightings[statement] += 1
        row_waits = status["Innodb_row_lock_current_waits"]
        blockers = self._reader.lock_waits() if row_waits else {}
        if blockers is None:
            # That it waits shows even where the holder doesn't. Of more writes than waits, one may be the holder.
            writes = [each.text for each in running.values() if _WRITE.match(each.text) and not each.waits_for_table]
            for text in writes if len(writes) == row_waits else [_SOME_WRITE] * row_waits if writes else []:
                self._waits[shortened(text), HIDDEN_HOLDER] += seconds
            blockers = {}
        if for_tables := [connection for connection, each in running.items() if each.waits_for_table]:
            blockers |= self._reader.table_lock_waits() or dict.fromkeys(for_tables, Blocker(0, _TABLE_LOCK))
        busy = {*running, *(blocker.connection for blocker in blockers.values())}
        self._writes = {connection: text for connection, text in self._writes.items() if connection in busy}
        self._writes |= {connection: each.text for connection, each in running.items() if _WRITE.match(each.text)}
        for connection, blocker in blockers.items():
            if connection in running:
                blocking = self._writes.get(blocker.connection) or blocker.text or _UNSEEN
                self._waits[shortened(running[connection].text), shortened(blocking)] += seconds
        self._most_connections = max(self._most_connections, status["Threads_connected"])
        return status["Threads_connected"]

    def close(self) -> DatabaseLoad:
        status, deadlocks = self._reader.status(), self._reader.deadlocks()

        def rise(name: str) -> int | None:
            # A counter falls when the server has restarted.
            return status[name] - self._status[name] if status.get(name, -1) >= self._status.get(name, 0) else None

        before, between = self._between, self._reader.between_statements()
        refused, *others = map(rise, self._reader.connection.dialect.refusals)
        waited = rise("Innodb_row_lock_time")
        waits = sorted(self._waits.items(), key=lambda each: -each[1])[:_MOST_LOCK_WAITS]
        return DatabaseLoad(
            stage=self.stage,
            statements=self._statements(),
            lock_waits=[
                LockWait(waiting=one_line(waiting), blocking=one_line(blocking), seconds=round(seconds, 1))
                for (waiting, blocking), seconds in waits
            ],
            most_connections=self._most_connections,
            refused_connections=None
            if refused is None or None in others
            else max(0, refused - sum(filter(None, others))),
            # The counter leaves out the waits that are still going on.
            lock_wait_s=None if waited is None else round(max(waited / 1000, sum(self._waits.values())), 3),
            deadlocks=None if deadlocks is None or self._deadlocks is None else max(0, deadlocks - self._deadlocks),
            between_statements_s=None if before is None or between is None else round(max(0.0, between - before), 3),
            disk_read_bytes=rise("Innodb_data_read"),
        )

    def _statements(self) -> list[Statement]:
        """Digests leave out prepared statements and those still running, and lump long ones. Samples fill that in."""
        counted: dict[tuple[str, str], Statement] = {}
        for key, totals in self._reader.digests().items():
            before = self._digests.get(key)
            calls, seconds = totals.calls - (before.calls if before else 0), totals.seconds
            if calls > 0:
                seconds -= before.seconds if before else 0
                counted[key] = Statement(schema=key[0], text=totals.text, seconds=seconds, calls=calls)
        sampled: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        # By default, MariaDB doesn't say which digest a running statement has.
        by_words = {(schema, _words(each.text)): digest for (schema, digest), each in counted.items()}
        for running, seconds in self._running.items():
            if self._sightings[running] >= _LEAST_SIGHTINGS:
                digest = running.digest or by_words.get((running.schema, _words(running.text)))
                sampled[running.schema, digest or running.text][running.text] = round(seconds * 1000)
        for key, texts in sampled.items():
            statement = counted.setdefault(key, Statement(schema=key[0], text="", seconds=0.0))
            statement.text = texts.most_common(1)[0][0]
            if statement.calls is None or texts.total() / 1000 > statement.seconds + 5:
                statement.seconds = texts.total() / 1000
        slowest = sorted(counted.items(), key=lambda each: -each[1].seconds)[:_MOST_STATEMENTS]
        for key, statement in slowest:
            statement.plan = self._reader.plan(statement.schema, statement.text) if key in sampled else None
            statement.text = one_line(shortened(statement.text), _LONGEST_TEXT)
            statement.seconds = round(statement.seconds, 3)
        return [statement for _, statement in slowest]


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))
