"""Load tests for Kubeflow Pipelines.

The names below load on first use, because importing Locust patches the standard library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kfp_users.plugin.public import (
        CallFailed,
        KfpUser,
        MetricsReader,
        PipelineAuthor,
        RunBrowser,
        RunSubmitter,
        ScheduleOwner,
        StepRunner,
        operation,
        run_finished,
        test_judged,
    )

__version__ = "0.2.0"
__all__ = [
    "CallFailed",
    "KfpUser",
    "MetricsReader",
    "PipelineAuthor",
    "RunBrowser",
    "RunSubmitter",
    "ScheduleOwner",
    "StepRunner",
    "operation",
    "run_finished",
    "test_judged",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("kfp_users.plugin.public"), name)
