"""Reasoning about limits that leave no plain trace. Each is asked only when its component is a suspect."""

from kfp_users.diagnose.reason import Specialist
from kfp_users.diagnose.specialists import argo, client_limit, database, quota
from kfp_users.results.model import Component

SPECIALISTS: dict[Component, tuple[Specialist, ...]] = {
    "quota": (quota.used_up,),
    "database": (database.slow_statements, database.connections, database.cut_rows),
    "api-server": (client_limit.api_server,),
    "persistence-agent": (client_limit.agent,),
    "workflow-controller": (argo.parallelism, argo.pods_per_workflow, argo.throughput, argo.requeue_time),
}
