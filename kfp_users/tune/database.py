"""Edits of MySQL's variables and indexes, through KFP_DB_URL."""

import re
import time

from kfp_users.database.connection import VARIABLE, Connection, DatabaseError, address_from, quoted
from kfp_users.installation.edits import Edit

# Building an index takes long.
_SECONDS = 1800
_NO_SUCH_INDEX = 1091
_VARIABLES = ("max_connections", "innodb_buffer_pool_size")


def present(edit: Edit) -> str | None:
    """A variable's value. An index is taken to be the edit's own, since one of that name keeps it from being made."""
    with _connection() as connection:
        if edit.form == "index":
            where = "table_schema = %s AND table_name = %s AND index_name = %s"
            exists = connection.column(f"SELECT 1 FROM information_schema.statistics WHERE {where}", edit.path)
            return (edit.old or edit.new) if exists else None
        return str(connection.column(f"SELECT @@GLOBAL.{_variable(edit)}")[0])


def make(edit: Edit) -> str | None:
    """Returns what is there now, since MySQL rounds the size of its buffer pool. An index's value is its statement."""
    with _connection() as connection:
        if edit.form != "index":
            connection.execute(f"SET GLOBAL {_variable(edit)} = %s", [int(edit.new or 0)])
            _await_resizing(connection)
        elif edit.new:
            connection.execute(edit.new)
        else:
            schema, table, name = map(str, edit.path)
            try:
                # This also waits for one that is still being built.
                connection.execute(f"DROP INDEX {quoted(name)} ON {quoted(schema, table)}")
            except DatabaseError as error:
                if error.code != _NO_SUCH_INDEX:
                    raise
    return present(edit)


def _await_resizing(connection: Connection) -> None:
    """Meanwhile, MySQL ignores another size for its buffer pool."""
    for _ in range(_SECONDS):
        time.sleep(1)
        rows = connection.rows("SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_resize_status'")
        if all(re.match("Completed|Size did not change|$", row["Value"]) for row in rows):
            return


def _variable(edit: Edit) -> str:
    if edit.path[0] not in _VARIABLES:
        raise DatabaseError("The undo names a variable of MySQL's that tune never sets. Check who has edited it.")
    return str(edit.path[0])


def _connection() -> Connection:
    if (address := address_from()) is None:
        raise DatabaseError(f"A change in the database needs {VARIABLE}. Set it, with an account that may make it.")
    return Connection(address, seconds=_SECONDS, read_only=False)
