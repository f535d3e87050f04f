"""The names that `kfp_users` exports. Importing any of them attaches kfp-load to Locust."""

from kfp_users.api.failures import CallFailed
from kfp_users.master.events import run_finished, test_judged
from kfp_users.plugin import hooks
from kfp_users.users.base import KfpUser, operation
from kfp_users.users.built_in import MetricsReader, PipelineAuthor, RunBrowser, RunSubmitter, ScheduleOwner, StepRunner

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

hooks.install()
