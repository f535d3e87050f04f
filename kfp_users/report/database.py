"""The database as plain rows, for the report and for `kfp-load inspect`."""

from kfp_users import text
from kfp_users.database.dialect import dialect_of
from kfp_users.results.database import Database, DatabaseLoad

_MOST_TABLES = 5


def facts(database: Database) -> list[tuple[str, str]]:
    data = text.size(sum(table.size_bytes for table in database.tables) if database.tables else None)
    rows = [
        ("version", f"{dialect_of(database.version).name} {database.version.partition('-MariaDB')[0]}"),
        ("max_connections", f"{database.max_connections:,}"),
        ("buffer pool", f"{text.size(database.buffer_pool_bytes)}, for {data} of data"),
    ]
    if database.performance_schema is False:
        rows.append(("performance schema", "off, so statements are timed by samples, and quick ones are missed"))
    for table in database.tables[:_MOST_TABLES]:
        indexes = "; ".join(", ".join(columns) for columns in table.indexes.values()) or "nothing"
        size = f"{text.size(table.size_bytes)}, about {text.plural(table.rows, 'row')}, indexed by {indexes}"
        rows.append((f"{table.schema}.{table.name}", size))
    return [(text.one_line(label), text.one_line(value)) for label, value in rows]


def activity(database: Database, load: DatabaseLoad) -> str:
    return (
        f"Connections: {text.number(load.most_connections)} of {database.max_connections:,} at most, "
        f"{text.number(load.refused_connections)} refused. Waiting for locks: {text.duration(load.lock_wait_s)}. "
        f"Deadlocks: {text.number(load.deadlocks)}. Read from disk: {text.size(load.disk_read_bytes)}."
    )
