"""The part of a cleanup that KFP's API can't do: copied runs, and what runs leave in the metadata store."""

from collections.abc import Collection, Iterator
from contextlib import closing

from kfp_users.api.names import copy_prefix
from kfp_users.database import metadata_rows
from kfp_users.database.connection import Address, Connection
from kfp_users.database.history import History, open_for_writing
from kfp_users.database.schema import Schema

_RUNS_AT_ONCE, _MOST_PREFIXES = 100, 1000


class DatabaseCleanup:
    """Its methods raise DatabaseError."""

    def __init__(self, address: Address, *, may_write: bool) -> None:
        self.may_write = may_write
        self.removed_rows = 0
        self.object_prefixes: list[str] = []
        self._address = address

    def remove_copies(self, experiment_id: str, test_id: str) -> Iterator[int]:
        """Yields how many each transaction removed."""
        schema = open_for_writing(self._address)
        with closing(schema.connection):
            yield from History(schema, experiment_id, copy_prefix(test_id)).remove()

    def clean_metadata(self, run_ids: Collection[str], *, only_deleted: bool) -> int | None:
        """Removes these runs' metadata, if it may. Returns the rows that stay, or None if that isn't known."""
        ids, rows = list(run_ids), 0
        writable = open_for_writing(self._address) if self.may_write else None
        connection = writable.connection if writable else Connection(self._address)
        with closing(connection):
            schema, contexts = writable or Schema(connection), list[int]()
            for first in range(0, len(ids), _RUNS_AT_ONCE):
                batch = ids[first : first + _RUNS_AT_ONCE]
                stored = f"SELECT UUID FROM {schema.name('run_details')} WHERE UUID IN %s"
                kept = connection.column(stored, [batch]) if only_deleted else []
                contexts += metadata_rows.run_contexts(schema, [each for each in batch if each not in kept])
            # The newest first, so that a run which used an earlier one's outputs no longer holds them.
            contexts.sort(reverse=True)
            for first in range(0, len(contexts), _RUNS_AT_ONCE):
                some = contexts[first : first + _RUNS_AT_ONCE]
                prefixes = [*self.object_prefixes, *metadata_rows.object_prefixes(schema, some)]
                self.object_prefixes = list(dict.fromkeys(prefixes))[:_MOST_PREFIXES]
                if self.may_write:
                    with connection.transaction():
                        self.removed_rows += metadata_rows.remove_rows(schema, some)
                rows += metadata_rows.count_rows(schema, some)
        # Only a database that we may write to has been shown to be the server's.
        return rows if contexts or (self.may_write and schema.has_metadata) else None
