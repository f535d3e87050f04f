"""Opens the server's database for reading, or says what would make that possible."""

import shlex
from collections.abc import Collection

from kfp_users.api.client import Kfp
from kfp_users.database.connection import KFP_SCHEMA, METADATA_SCHEMA, VARIABLE, Address, Connection, DatabaseError
from kfp_users.database.reading import Reader, holds_experiments
from kfp_users.results.installation import Installation, MissingAccess, kubectl_command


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
    except DatabaseError:
        connection.close()
        raise
    return Reader(connection)


def not_set(installation: Installation | None) -> MissingAccess:
    grants = [
        f"GRANT SELECT ON {schema}.* TO kfp_load" for schema in (KFP_SCHEMA, METADATA_SCHEMA, "performance_schema")
    ]
    sql = "; ".join(["CREATE USER kfp_load IDENTIFIED BY 'PASSWORD'", "GRANT PROCESS ON *.* TO kfp_load", *grants])
    export = f"export {VARIABLE}=mysql://kfp_load:PASSWORD@"
    fix = f"In MySQL, run: {sql}. Then: {export}HOST:3306"
    if installation and (workload := installation.workload("database")):
        kubectl = kubectl_command(installation.context, workload.namespace)
        name = shlex.quote(f"{workload.kind.lower()}/{workload.name}")
        forward = f"({kubectl} port-forward {name} 3306 &)"
        fix = f'{kubectl} exec {name} -- mysql -e "{sql}" && {forward} && {export}127.0.0.1:3306'
    return MissingAccess(evidence="database", why=f"The database was not read, because {VARIABLE} is not set", fix=fix)


def unusable(error: Exception) -> MissingAccess:
    why, _, fix = str(error).rpartition(". ")
    return MissingAccess(evidence="database", why=why or fix, fix=fix if why else f"Check {VARIABLE}.")


def lacks_rights(address: Address, rights: Collection[str]) -> MissingAccess:
    account = "'" + address.user.replace("\\", "\\\\").replace("'", "''") + "'"
    return MissingAccess(
        evidence="database",
        why=f"The account in {VARIABLE} lacks {', '.join(sorted(rights))}, so the database's figures are incomplete",
        fix="In MySQL, run: " + "; ".join(f"GRANT {right} TO {account}" for right in sorted(rights)),
    )
