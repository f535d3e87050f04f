"""The copied runs in one of our experiments. They come and go in small transactions, so either can be resumed."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

from kfp_users.database import artifact_rows
from kfp_users.database.connection import VARIABLE, Address, Connection, DatabaseError
from kfp_users.database.copy_rows import Copy, Original
from kfp_users.database.metadata_rows import listed, remove_rows, run_context_types, run_contexts
from kfp_users.database.reading import holds_experiments
from kfp_users.database.schema import Schema

_STATEMENT_SECONDS = 60
_MOST_RUNS, _MOST_BYTES = 200, 8_000_000
_DAY = 86_400
# The least and the greatest age of a copy. Where KFP archives old runs, they would leave the Runs page.
_AGES, _AGES_UNDER_RETENTION = (_DAY, 366 * _DAY), (600, 3600)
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
        self._ids = f"{self._tag}-0%"

    def grow(self, run_ids: Sequence[str], total: int) -> Iterator[tuple[int, str, str]]:
        """After each transaction it yields the number of copies, the ID of the last, and that of its original."""
        originals = [Original(self._schema, run_id) for run_id in run_ids]
        size = max(1, min(_MOST_RUNS, _MOST_BYTES // max(original.size for original in originals)))
        least, greatest = _AGES_UNDER_RETENTION if self._schema.expires_runs else _AGES
        newest, span = int(time.time()) - least, greatest - least
        for index, first in enumerate(range(self.count(), total, size)):
            original = originals[index % len(originals)]
            copies = [
                Copy(number, self._head(number), newest - int(number * _GOLDEN % 1 * span) - original.created_at)
                for number in range(first, min(first + size, total))
            ]
            with self._connection.transaction():
                original.copy(copies, self._experiment_id, self._name)
            yield copies[-1].number + 1, original.id_of(copies[-1]), original.run_id

    def count(self) -> int:
        """Copies are numbered from 0, and removed from the last."""
        last = self._last(1)
        return int(last[0][9:18].replace("-", ""), 16) + 1 if last else 0

    def has_expired(self) -> bool:
        """Whether KFP has archived a copy because of its age."""
        return self._schema.expires_runs and bool(
            self._connection.column(
                f"SELECT 1 FROM {self._schema.name('run_details')} FORCE INDEX (idx_run_gc_lifecycle) "
                "WHERE StorageState = 'ARCHIVED' AND UUID LIKE %s LIMIT 1",
                [self._ids],
            )
        )

    def remove(self) -> Iterator[int]:
        """Yields the number of copies that each transaction removed."""
        name, before = self._schema.name, None
        while run_ids := self._last(_MOST_RUNS, before):
            ids = [listed(run_ids)]
            with self._connection.transaction():
                remove_rows(self._schema, run_contexts(self._schema, run_ids), copies=True)
                if self._schema.has_artifacts:
                    self._connection.execute(f"DELETE FROM {name('artifact_tasks')} WHERE RunUUID IN %s", ids)
                self._connection.execute(f"DELETE FROM {name('tasks')} WHERE RunUUID IN %s", ids)
                self._connection.execute(f"DELETE FROM {name('run_metrics')} WHERE RunUUID IN %s", ids)
                self._connection.execute(
                    f"DELETE FROM {name('resource_references')} WHERE ResourceUUID IN %s AND ResourceType = 'Run'", ids
                )
                self._connection.execute(f"DELETE FROM {name('run_details')} WHERE UUID IN %s", ids)
            before = run_ids[-1]
            yield len(run_ids)
        self._remove_the_rest()

    def _remove_the_rest(self) -> None:
        """The copies' artifacts, and the metadata of copies that KFP or a person has deleted."""
        schema = self._schema
        for ids in self._tagged("artifacts", "UUID", "UUID", "TRUE") if schema.has_artifacts else ():
            artifact_rows.remove(schema, ids)
        for kind in run_context_types(schema):
            for contexts in self._tagged("Context", "name", "id", f"type_id = {kind}"):
                with self._connection.transaction():
                    remove_rows(schema, contexts, copies=True)

    def _tagged(self, table: str, key: str, wanted: str, where: str) -> Iterator[list[Any]]:
        """In batches, the `wanted` column of the rows whose `key` begins as a copy's ID does."""
        after = ""
        while rows := self._connection.rows(
            f"SELECT {key} AS place, {wanted} AS wanted FROM {self._schema.name(table)} "
            f"WHERE {where} AND {key} LIKE %s AND {key} > %s ORDER BY {key} LIMIT %s",
            (self._ids, after, _MOST_RUNS),
        ):
            yield [row["wanted"] for row in rows]
            after = rows[-1]["place"]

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
