"""The part of a cleanup that KFP's API can't do: copied runs, and the metadata that runs leave."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from kfp_users.api.names import copy_prefix
from kfp_users.batches import batches
from kfp_users.database import artifact_rows, metadata_rows
from kfp_users.database.connection import Address, Connection, DatabaseError
from kfp_users.database.history import History, open_for_writing
from kfp_users.database.schema import Schema

_RUNS_AT_ONCE, _MOST_PREFIXES = 100, 1000
# No run of this process's own test is older, even by the server's clock.
_EARLIEST = time.time() - 600


class DatabaseCleanup:
    """Its methods raise DatabaseError."""

    def __init__(self, address: Address, *, may_write: bool) -> None:
        self.may_write = may_write
        self.removed_rows = 0
        self.object_prefixes: list[str] = []
        self._address = address
        # Where KFP stores artifacts itself: the runs that were seen before they went, and what they had made.
        self._seen: set[str] = set()
        self._artifacts: set[str] = set()
        self._wrong_schema = False

    def remove_copies(self, experiment_id: str, test_id: str) -> Iterator[int]:
        """Yields how many each transaction removed."""
        schema = open_for_writing(self._address)
        with closing(schema.connection):
            yield from History(schema, experiment_id, copy_prefix(test_id)).remove()

    def note_artifacts(self, run_ids: Collection[str]) -> None:
        """Before these runs are deleted, since nothing leads to their artifacts afterwards. It never raises."""
        if unseen := set(run_ids) - self._seen:
            with suppress(DatabaseError), Connection(self._address) as connection:
                self._note(Schema(connection), unseen)

    def clean_metadata(self, run_ids: Collection[str], *, only_deleted: bool) -> int | None:
        """Removes these runs' metadata, if it may. Returns the rows that stay, or None if that isn't known."""
        with self._schema() as schema:
            self._note(schema, run_ids)
            ids = list(run_ids)
            if only_deleted:
                kept = set(_stored(schema, ids))
                ids = [each for each in ids if each not in kept]
            rows = self._clean_store(schema, ids)
            if not schema.has_artifacts:
                return rows
            artifacts = self._clean_artifacts(schema, ids, deleted=only_deleted)
            return None if artifacts is None else artifacts + (rows or 0)

    @contextmanager
    def _schema(self) -> Iterator[Schema]:
        writable = open_for_writing(self._address) if self.may_write else None
        with writable.connection if writable else Connection(self._address) as connection:
            yield writable or Schema(connection)

    def _clean_store(self, schema: Schema, run_ids: list[str]) -> int | None:
        contexts, rows = list[int](), 0
        for batch in batches(run_ids, _RUNS_AT_ONCE):
            contexts += metadata_rows.run_contexts(schema, batch)
            self._wrong_schema |= not (contexts or self.removed_rows) and metadata_rows.lacks_contexts(schema, batch)
        # The newest first, so that a run which used an earlier one's outputs no longer holds them.
        for some in batches(sorted(contexts, reverse=True), _RUNS_AT_ONCE):
            self._add_prefixes(metadata_rows.object_prefixes(schema, some))
            if self.may_write:
                with schema.connection.transaction():
                    self.removed_rows += metadata_rows.remove_rows(schema, some)
            rows += metadata_rows.count_rows(schema, some)
        # Only a database that we may write to has been shown to be the server's.
        shown = self.removed_rows or (self.may_write and schema.has_metadata and not self._wrong_schema)
        return rows if contexts or shown else None

    def _note(self, schema: Schema, run_ids: Collection[str]) -> None:
        for batch in batches(list(run_ids), _RUNS_AT_ONCE) if schema.has_artifacts else ():
            self._seen.update(_stored(schema, batch))
            made = artifact_rows.made_by(schema, batch)
            self._artifacts.update(made)
            self._add_prefixes(made.values())

    def _clean_artifacts(self, schema: Schema, run_ids: list[str], *, deleted: bool) -> int | None:
        known = True
        if unseen := set(run_ids) - self._seen:
            # The load has deleted these runs. Only a URI still tells whose an artifact was.
            uris = artifact_rows.unlinked_since(schema, _EARLIEST)
            folders = {each: folder for each, uri in uris.items() if (folder := artifact_rows.folder_of(uri, unseen))}
            self._artifacts.update(folders)
            self._add_prefixes(folders.values())
            known = bool(self.may_write or self._seen) and all(uris[each] for each in uris.keys() - self._artifacts)
        if self.may_write and deleted:
            self.removed_rows += artifact_rows.remove(schema, self._artifacts)
        elif self.may_write:
            for batch in batches(run_ids, _RUNS_AT_ONCE):
                self.removed_rows += artifact_rows.remove(schema, artifact_rows.made_by(schema, batch), batch)
        return artifact_rows.count(schema, self._artifacts) if known else None

    def _add_prefixes(self, prefixes: Iterable[str | None]) -> None:
        self.object_prefixes = list(dict.fromkeys([*self.object_prefixes, *filter(None, prefixes)]))[:_MOST_PREFIXES]


def _stored(schema: Schema, run_ids: list[str]) -> list[str]:
    statement = f"SELECT UUID FROM {schema.name('run_details')} WHERE UUID IN %s"
    return [each for batch in batches(run_ids, _RUNS_AT_ONCE) for each in schema.connection.column(statement, [batch])]
