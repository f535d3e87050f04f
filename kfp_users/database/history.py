"""The copied runs in one of our experiments. They come and go in small transactions, so either can be resumed."""

import hashlib
import time
from collections.abc import Iterator, Sequence

from kfp_users.database.connection import VARIABLE, Address, Connection, DatabaseError
from kfp_users.database.copy_rows import Copy, Original
from kfp_users.database.metadata_rows import listed, remove_rows, run_contexts
from kfp_users.database.reading import holds_experiments
from kfp_users.database.schema import Schema

_STATEMENT_SECONDS = 60
_MOST_RUNS, _MOST_BYTES = 200, 8_000_000
_DAY = 86_400
_SPAN = 365 * _DAY
# Multiples of the golden ratio fall evenly, so that every stage's history covers the whole year.
_GOLDEN = 0.6180339887498949


def open_for_writing(address: Address) -> Schema:
    """Raises DatabaseError unless the schemas are understood, and the account may add and remove their rows."""
    connection = Connection(address, seconds=_STATEMENT_SECONDS, read_only=False)
    try:
        # At this level, no gap between rows is locked, where others' new rows would wait.
        connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        schema = Schema(connection)
        schema.check_writable()
    except DatabaseError:
        connection.close()
        raise
    return schema


def require_experiments(connection: Connection, ids: Sequence[str]) -> None:
    if not holds_experiments(connection, ids):
        raise DatabaseError(
            f"The database at {connection.address} isn't this server's: it lacks an experiment that the server has. "
            f"Check the host, the port and the schema in {VARIABLE}."
        )


class History:
    def __init__(self, schema: Schema, experiment_id: str, name: str) -> None:
        """A copy is in this experiment, has a name that begins with `name`, and an ID that begins with a tag."""
        require_experiments(schema.connection, [experiment_id])
        self._schema = schema
        self._connection = schema.connection
        self._experiment_id = experiment_id
        self._name = name
        self._tag = hashlib.sha256(experiment_id.encode()).hexdigest()[:8]

    def grow(self, run_ids: Sequence[str], total: int) -> Iterator[tuple[int, str, str]]:
        """After each transaction it yields the number of copies, the ID of the last, and that of its original."""
        originals = [Original(self._schema, run_id) for run_id in run_ids]
        size = max(1, min(_MOST_RUNS, _MOST_BYTES // max(original.size for original in originals)))
        newest = int(time.time()) - _DAY
        for index, first in enumerate(range(self.count(), total, size)):
            original = originals[index % len(originals)]
            copies = [
                Copy(number, self._head(number), newest - int(number * _GOLDEN % 1 * _SPAN) - original.created_at)
                for number in range(first, min(first + size, total))
            ]
            with self._connection.transaction():
                original.copy(copies, self._experiment_id, self._name)
            yield copies[-1].number + 1, original.id_of(copies[-1]), original.run_id

    def count(self) -> int:
        """Copies are numbered from 0, and removed from the last."""
        last = self._last(1)
        return int(last[0][9:18].replace("-", ""), 16) + 1 if last else 0

    def remove(self) -> Iterator[int]:
        """Yields the number of copies that each transaction removed."""
        name, before = self._schema.name, None
        while run_ids := self._last(_MOST_RUNS, before):
            ids = [listed(run_ids)]
            with self._connection.transaction():
                remove_rows(self._schema, run_contexts(self._schema, run_ids), copies=True)
                self._connection.execute(f"DELETE FROM {name('tasks')} WHERE RunUUID IN %s", ids)
                self._connection.execute(f"DELETE FROM {name('run_metrics')} WHERE RunUUID IN %s", ids)
                self._connection.execute(
                    f"DELETE FROM {name('resource_references')} WHERE ResourceUUID IN %s AND ResourceType = 'Run'", ids
                )
                self._connection.execute(f"DELETE FROM {name('run_details')} WHERE UUID IN %s", ids)
            before = run_ids[-1]
            yield len(run_ids)

    def _head(self, number: int) -> str:
        """In ascending order, which makes adding and removing rows several times as fast."""
        return f"{self._tag}-{number >> 16:04x}-{number & 0xFFFF:04x}"

    def _last(self, count: int, before: str | None = None) -> list[str]:
        """`before` skips the rows just deleted, which InnoDB would otherwise pass over again each time."""
        return self._connection.column(
            f"SELECT UUID FROM {self._schema.name('run_details')} FORCE INDEX (PRIMARY) WHERE UUID > %s AND UUID < %s "
            "AND ExperimentUUID = %s AND LEFT(DisplayName, %s) = %s ORDER BY UUID DESC LIMIT %s",
            (self._tag, before or f"{self._tag}-z", self._experiment_id, len(self._name), self._name, count),
        )
