"""Follows the database through a test, stage by stage, on one connection and with a few queries a second."""

import random
from collections import deque
from contextlib import suppress
from time import monotonic

from kfp_users.api.failures import CallFailed
from kfp_users.database.connection import Address, Connection, DatabaseError, address_from
from kfp_users.database.reading import Reader
from kfp_users.observe.base import INTERVAL, Context, Observer
from kfp_users.observe.database import access
from kfp_users.observe.database.period import Period
from kfp_users.results.database import Database
from kfp_users.results.model import Result, RunRecord, Unit

_SERIES: dict[str, tuple[str, Unit]] = {
    "database.connections": ("Database connections", "number"),
    "database.unanswered": ("Wait for a query that the database never answered", "seconds"),
}
# A port-forward that has ended refuses at once.
_HUNG_S = 3.0
# The pause is random, so that it never keeps step with a load at even intervals.
_PAUSES = (0.1, 0.5)
# How long after its last mark a stage counts as ended.
_STAGE_SLACK = 1.0
_MEASURED_RUNS = 20


class DatabaseObserver(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._address = address_from() if context.kfp else None
        self._reader: Reader | None = None
        self._database: Database | None = None
        self._period: Period | None = None
        self._next_record = 0.0
        # The latest runs, whose rows are measured.
        self._succeeded: deque[str] = deque(maxlen=_MEASURED_RUNS)
        self._run_bytes: int | None = None

    def start(self) -> None:
        context = self.context
        if not (context.kfp and self._address):
            return
        try:
            self._reader = access.open_reader(self._address, context.kfp(context.kfp_namespace))
            self._database = self._reader.describe()
            self._period = Period(self._reader, 0)
        except (DatabaseError, CallFailed) as error:
            context.observations.missing_access["database"] = access.unusable(error)
            context.note("database", f"The database is not observed. {error}")
            return
        address, reader = self._address, self._reader
        context.repeat("The database", lambda: self._sample(address, reader))

    def run_closed(self, record: RunRecord) -> None:
        if record.outcome == "succeeded":
            self._succeeded.append(record.run_id)

    def stop(self) -> None:
        if not (self._address and (reader := self._reader)):
            return
        try:
            # The sampler may have been killed in the middle of a query, which closes the connection.
            with suppress(DatabaseError), reader.connection:
                self._finish(reader)
            if self._period or self._succeeded:
                with Connection(self._address) as reader.connection:
                    self._finish(reader)
        except DatabaseError as error:
            self.context.note("database", f"The database's figures for the last stage are not available. {error}")

    def add_to(self, result: Result) -> None:
        result.database, missing = self._database, self.context.observations.missing_access
        if result.cost:
            result.cost.stored_bytes = self._run_bytes
        if self.context.kfp and not self._address:
            missing["database"] = access.not_set(result.installation)
        elif self._address and self._reader and self._reader.missing:
            missing["database"] = access.lacks_rights(self._address, self._reader.missing)

    def _sample(self, address: Address, reader: Reader) -> float:
        began = monotonic()
        try:
            windows = self.context.measurements.stages
            stage = max(0, len(windows) - 1)
            # Between stages and in the drain, the database works for our preload and polling.
            going = not windows or self.context.now() < windows[-1].end + _STAGE_SLACK
            if self._period and (self._period.stage != stage or not going):
                self._close_period(reader)
            if going and not self._period and self._database and not self._database.during(stage):
                self._period = Period(reader, stage)
            connections = self._period.sample() if self._period else reader.status()["Threads_connected"]
        except DatabaseError as error:
            if error.lost:
                if (waited := monotonic() - began) >= _HUNG_S:
                    self.context.record({"database.unanswered": waited}, _SERIES)
                reader.connection = Connection(address)
            raise
        if monotonic() >= self._next_record:
            self._next_record = monotonic() + INTERVAL
            self.context.record({"database.connections": connections}, _SERIES)
        return random.uniform(*_PAUSES) - INTERVAL if self._period else _STAGE_SLACK - INTERVAL

    def _finish(self, reader: Reader) -> None:
        self._close_period(reader)
        if self._database:
            self._run_bytes = reader.bytes_of_a_run(self._database.tables, list(self._succeeded))
        self._succeeded.clear()

    def _close_period(self, reader: Reader) -> None:
        if not (self._period and self._database):
            return
        load, self._database.tables = self._period.close(), reader.tables()
        load.data_bytes = sum(table.size_bytes for table in self._database.tables)
        self._database.stages.append(load)
        self._period = None
