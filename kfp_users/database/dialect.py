"""What differs between the servers that KFP stores its runs in."""

from typing import NamedTuple

PERFORMANCE = "SELECT ON performance_schema.*"
PROCESS = "PROCESS ON *.*"


class Query(NamedTuple):
    # None if every account may.
    right: str | None
    text: str


class Dialect(NamedTuple):
    name: str
    # Session variables, given the `seconds` that a statement may take.
    session: str
    # The status variable that counts refused connections, and those that count what else it includes.
    refusals: tuple[str, ...]
    # The count since the server started, as Value.
    deadlocks: Query
    # The connections that are `waiting` and `blocking`, and a `text` without values that the latter has sent.
    row_lock_waits: Query


_MAX_CONNECTIONS = ("Connection_errors_max_connections",)
_INNODB_METRIC = Query(
    PROCESS, "SELECT count AS Value FROM information_schema.innodb_metrics WHERE name = 'lock_deadlocks'"
)
# Those in the same queue block each other too, and are not the root.
_DATA_LOCK_WAITS = Query(
    PERFORMANCE,
    "SELECT w.processlist_id AS waiting, b.processlist_id AS blocking, s.digest_text AS text "
    "FROM performance_schema.data_lock_waits "
    "JOIN performance_schema.threads w ON w.thread_id = requesting_thread_id "
    "JOIN performance_schema.threads b ON b.thread_id = blocking_thread_id "
    "LEFT JOIN performance_schema.events_statements_current s ON s.thread_id = blocking_thread_id "
    "WHERE blocking_thread_id NOT IN (SELECT requesting_thread_id FROM performance_schema.data_lock_waits) LIMIT 200",
)
_INNODB_LOCK_WAITS = Query(
    PROCESS,
    "SELECT w.trx_mysql_thread_id AS waiting, b.trx_mysql_thread_id AS blocking, NULL AS text "
    "FROM information_schema.innodb_lock_waits "
    "JOIN information_schema.innodb_trx w ON w.trx_id = requesting_trx_id "
    "JOIN information_schema.innodb_trx b ON b.trx_id = blocking_trx_id WHERE b.trx_state <> 'LOCK WAIT' LIMIT 200",
)

MYSQL = Dialect(
    "MySQL",
    # Or the tables' sizes are up to a day old.
    "max_execution_time = {seconds}000, information_schema_stats_expiry = 0",
    _MAX_CONNECTIONS,
    _INNODB_METRIC,
    _DATA_LOCK_WAITS,
)
MYSQL_5 = Dialect("MySQL", "max_execution_time = {seconds}000", _MAX_CONNECTIONS, _INNODB_METRIC, _INNODB_LOCK_WAITS)
MARIADB = Dialect(
    "MariaDB",
    "max_statement_time = {seconds}",
    # It refuses most of them after the login, where Connection_errors_max_connections doesn't count.
    ("Aborted_connects", "Aborted_connects_preauth", "Access_denied_errors"),
    Query(None, "SHOW GLOBAL STATUS LIKE 'Innodb_deadlocks'"),
    _INNODB_LOCK_WAITS,
)


def dialect_of(version: str) -> Dialect:
    return MARIADB if "mariadb" in version.lower() else MYSQL_5 if version.startswith("5.") else MYSQL
