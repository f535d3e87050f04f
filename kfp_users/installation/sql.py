"""Commands that run SQL in the installation's own MySQL or MariaDB."""

import re
import shlex

from kfp_users.installation.edits import on_workload
from kfp_users.results.installation import Installation, Workload

# By the image's name. Without -u, the client takes the container's user, which has no account.
_CLIENTS = {
    # Stock KFP's root has no password.
    "mysql": "MYSQL_PWD=$MYSQL_ROOT_PASSWORD mysql -u root",
    "mariadb": "MYSQL_PWD=${MARIADB_ROOT_PASSWORD:-$MYSQL_ROOT_PASSWORD} mariadb -u root",
    # Red Hat's, where root needs none on the socket.
    r"mariadb-\d+(-c\d+s)?": "mysql -u root",
}


def mysql_workload(installation: Installation) -> Workload | None:
    """None unless it runs a known image: it may be a proxy, or have another client and another login."""
    workload = installation.workload("database")
    return workload if workload and _client(workload) and "bitnami" not in workload.image else None


def image_name(workload: Workload) -> str:
    return workload.image.partition("@")[0].rpartition("/")[2].partition(":")[0]


def _client(workload: Workload) -> str:
    return next((client for name, client in _CLIENTS.items() if re.fullmatch(name, image_name(workload))), "")


def client_command(installation: Installation, workload: Workload) -> str:
    """It reads statements from its standard input."""
    return on_workload(installation, workload, "exec -i", "-c", workload.container, "--", "sh", "-c", _client(workload))


def sql_command(installation: Installation, workload: Workload, statement: str) -> str:
    return f"printf %s {shlex.quote(statement)} | {client_command(installation, workload)}"
