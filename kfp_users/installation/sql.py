"""Commands that run SQL in the installation's own MySQL."""

import shlex

from kfp_users.installation.edits import on_workload
from kfp_users.results.installation import Installation, Workload

# Without -u, the client takes the container's user, which has no account. Stock KFP's root has no password.
_CLIENT = "MYSQL_PWD=$MYSQL_ROOT_PASSWORD mysql -u root"


def mysql_workload(installation: Installation) -> Workload | None:
    """None unless it runs MySQL's own image: it may be a proxy, or have another client and another login."""
    workload = installation.workload("database")
    image = workload.image.partition("@")[0].rpartition("/")[2].partition(":")[0] if workload else ""
    return workload if workload and image == "mysql" and "bitnami" not in workload.image else None


def client_command(installation: Installation, workload: Workload) -> str:
    """It reads statements from its standard input."""
    return on_workload(installation, workload, "exec -i", "-c", workload.container, "--", "sh", "-c", _CLIENT)


def sql_command(installation: Installation, workload: Workload, statement: str) -> str:
    return f"printf %s {shlex.quote(statement)} | {client_command(installation, workload)}"
