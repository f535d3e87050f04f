"""Load tests for Kubeflow Pipelines.

The names below load on first use, because importing Locust patches the standard library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kfp_users.api.failures import CallFailed
    from kfp_users.load.user import KfpUser, operation
    from kfp_users.load.users import MetricsReader, PipelineAuthor, RunBrowser, RunSubmitter, ScheduleOwner

__version__ = "0.1.0"
__all__ = [
    "CallFailed",
    "KfpUser",
    "MetricsReader",
    "PipelineAuthor",
    "RunBrowser",
    "RunSubmitter",
    "ScheduleOwner",
    "operation",
]

_HOMES = {"CallFailed": "api.failures", "KfpUser": "load.user", "operation": "load.user"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'load.users')}"), name)
