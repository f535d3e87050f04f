"""What `kfp-load run` gives to Locust."""

from kfp_users import MetricsReader, PipelineAuthor, RunBrowser, RunSubmitter, ScheduleOwner

__all__ = ["MetricsReader", "PipelineAuthor", "RunBrowser", "RunSubmitter", "ScheduleOwner"]
