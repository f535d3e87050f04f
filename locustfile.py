"""Lets plain `locust` run kfp-load from this folder."""

from kfp_users import MetricsReader, PipelineAuthor, RunBrowser, RunSubmitter, ScheduleOwner

__all__ = ["MetricsReader", "PipelineAuthor", "RunBrowser", "RunSubmitter", "ScheduleOwner"]
