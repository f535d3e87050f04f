"""Opens the server's database for reading, or says what would make that possible."""

import re
import shlex
from collections.abc import Collection

from kfp_users.api.client import Kfp
from kfp_users.database.connection import (
    KFP_SCHEMA,
    METADATA_SCHEMA,
    NOT_POSTGRESQL,
    VARIABLE,
    Address,
    Connection,
    DatabaseError,
    quoted,
)
from kfp_users.database.dialect import PERFORMANCE, PROCESS
from kfp_users.database.reading import Reader, holds_experiments
from kfp_users.installation.edits import on_workload
from kfp_users.installation.sql import client_command, mysql_workload, sql_command
from kfp_users.results.installation import Installation, MissingAccess

_ACCOUNT = "kfp_load"
# Not 3306, which a MySQL on this machine may have.
_LOCAL_PORT = 13306


def open_reader(address: Address, kfp: Kfp) -> Reader:
    """Raises DatabaseError, also for another server's database, and CallFailed."""
    newest = kfp.list_experiments(page_size=1, sort_by="created_at desc").items
    connection = Connection(address)
    try:
        if not holds_experiments(connection, [each.id for each in newest]):
            raise DatabaseError(
                f"The database at {address} is not shown to be this server's: the schema {address.kfp_schema} lacks "
                f"the server's newest experiment. Check the host, the port and the schema in {VARIABLE}."
            )
        return Reader(connection)
    except DatabaseError:
        connection.close()
        raise


def rights(schema: str = KFP_SCHEMA) -> tuple[str, ...]:
    """Of an account that can only read. A right on a schema that doesn't exist does no harm."""
    return PROCESS, f"SELECT ON {schema}.*", f"SELECT ON {METADATA_SCHEMA}.*", PERFORMANCE


def not_set(installation: Installation | None) -> MissingAccess:
    installation = installation or Installation()
    if _uses_postgresql(installation):
        why = f"The database was not read, because {NOT_POSTGRESQL}"
        return MissingAccess(evidence="database", why=why, fix="Everything else is measured without it.")
    why = f"The database was not read, because {VARIABLE} is not set"
    schema = _setting(installation, "DBCONFIG_MYSQLCONFIG_DBNAME")
    # It goes into a shell's command.
    schema = schema if re.fullmatch(r"[\w-]+", schema, re.ASCII) else KFP_SCHEMA
    path = "" if schema == KFP_SCHEMA else f"/{schema}"
    grants = [f"GRANT {right} TO {_ACCOUNT}" for right in rights(quoted(schema) if path else schema)]
    if not (workload := mysql_workload(installation)):
        fix = (
            f"Have the database's administrator run this, with a new password: CREATE USER {_ACCOUNT} IDENTIFIED BY "
            f"'PASSWORD'; {'; '.join(grants)}; Then set {VARIABLE} to mysql://{_ACCOUNT}:PASSWORD@HOST:3306{path}."
        )
        return MissingAccess(evidence="database", why=why, fix=fix)
    # The shell makes the password, so that no result holds it. It reaches the server on standard input.
    login = f"{_ACCOUNT} IDENTIFIED BY '$kfp_db_password'"
    statements = [f"CREATE USER IF NOT EXISTS {login}", f"ALTER USER {login}", *grants]
    script = "; ".join(statements).replace("`", "\\`")
    commands = [
        "kfp_db_password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \\n')",
        f'echo "{script}" | {client_command(installation, workload)}',
    ]
    undo = [sql_command(installation, workload, f"DROP USER IF EXISTS {_ACCOUNT}")]
    fix = "In one shell, make an account that can only read, with a new password."
    if installation.context:
        forward = on_workload(installation, workload, "port-forward", f"{_LOCAL_PORT}:3306")
        commands.append(f"{{ {forward} >/dev/null & }}; kfp_db_forward=$!; sleep 3; kill -0 $kfp_db_forward")
        undo.append("kill $kfp_db_forward")
        host, fix = f"127.0.0.1:{_LOCAL_PORT}", f"{fix} Then run kfp-load in that shell."
    else:
        host = shlex.quote(f"{next(iter(workload.addresses), workload.name)}.{workload.namespace}:3306")
        fix += f" Then put {VARIABLE} in the Secret that --secret names."
    commands.append(f"export {VARIABLE}=mysql://{_ACCOUNT}:$kfp_db_password@{host}{path}")
    undo.append(f"unset {VARIABLE}")
    return MissingAccess(evidence="database", why=why, fix=fix, commands=tuple(commands), undo=tuple(undo))


def _setting(installation: Installation, name: str) -> str:
    setting = installation.setting("api-server", name)
    return (setting.value if setting else None) or ""


def _uses_postgresql(installation: Installation) -> bool:
    workload = installation.workload("database")
    driver = _setting(installation, "DB_DRIVER_NAME")
    return driver not in ("", "mysql") or bool(workload and "postgres" in workload.image)


def unusable(error: Exception) -> MissingAccess:
    why, _, fix = str(error).rpartition(". ")
    return MissingAccess(evidence="database", why=why or fix, fix=fix if why else f"Check {VARIABLE}.")


def lacks_rights(address: Address, missing: Collection[str]) -> MissingAccess:
    account = "'" + address.user.replace("\\", "\\\\").replace("'", "''") + "'"
    return MissingAccess(
        evidence="database",
        why=f"The account in {VARIABLE} lacks {', '.join(sorted(missing))}, so the database's figures are incomplete",
        fix="An administrator can grant that in the database.",
        commands=tuple(f"GRANT {right} TO {account};" for right in sorted(missing)),
        undo=tuple(f"REVOKE {right} FROM {account};" for right in sorted(missing)),
    )
