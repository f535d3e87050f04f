"""What a result records of the database. It holds no row's content and no statement's values.

The database is shared, so the figures include other clients' work. None means "could not be read".
"""

from msgspec import Struct

# In place of a lock's holder, where the account's rights or the server's options hide it.
HIDDEN_HOLDER = "a session that this account can't see"


class PlanStep(Struct, kw_only=True):
    """A row of EXPLAIN."""

    table: str
    # MySQL's word, such as ALL for a scan or ref for a lookup.
    access: str
    index: str | None = None
    rows: int = 0
    sorts: bool = False


class Statement(Struct, kw_only=True):
    schema: str
    # With ? for each value, and … for long lists of columns.
    text: str
    seconds: float
    # None where `seconds` is estimated from samples: for a prepared statement, or without the performance schema.
    calls: int | None = None
    # Only of a SELECT that was seen while it ran.
    plan: list[PlanStep] | None = None


class LockWait(Struct, kw_only=True):
    waiting: str
    # The latest statement of the transaction that held the lock.
    blocking: str
    # Estimated from samples.
    seconds: float


class Table(Struct, kw_only=True):
    schema: str
    name: str
    # InnoDB's estimates.
    rows: int
    size_bytes: int
    # Each column's type, and each index's columns.
    columns: dict[str, str] = {}
    indexes: dict[str, list[str]] = {}


class DatabaseLoad(Struct, kw_only=True):
    """What the database did during one stage."""

    stage: int
    # Those that took the most time, first.
    statements: list[Statement] = []
    lock_waits: list[LockWait] = []
    most_connections: int | None = None
    refused_connections: int | None = None
    lock_wait_s: float | None = None
    deadlocks: int | None = None
    # For how long transactions were open while none of their statements ran.
    between_statements_s: float | None = None
    # Read from disk because it wasn't in the buffer pool.
    disk_read_bytes: int | None = None
    # Of both schemas, at the stage's end.
    data_bytes: int | None = None


class Database(Struct, kw_only=True):
    version: str
    max_connections: int
    buffer_pool_bytes: int
    # Whether the server has it on. Without it, every statement's time is estimated from samples.
    performance_schema: bool | None = None
    # As last read, the largest first.
    tables: list[Table] = []
    stages: list[DatabaseLoad] = []

    def table(self, schema: str, name: str) -> Table | None:
        """Some servers store names in lower case, whatever a statement says."""
        return next((each for each in self.tables if each.schema == schema and each.name in (name, name.lower())), None)

    def during(self, stage: int) -> DatabaseLoad | None:
        return next((each for each in self.stages if each.stage == stage), None)


class TimedList(Struct, kw_only=True):
    """One list that `inspect` asked the API server for."""

    name: str
    seconds: float
    total: int | None = None
    error: str | None = None
