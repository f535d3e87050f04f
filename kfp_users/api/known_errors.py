"""Server errors whose cause is known."""

from kfp_users.api.failures import CallFailed
from kfp_users.text import one_line


def remedy_for(failure: CallFailed | None) -> str:
    """What to do about it, or nothing."""
    if failure is not None and "Failed to parse task details" in failure.message:
        return (
            "The database truncates a run's task details and metrics. Raise "
            "DBConfig.MySQLConfig.GroupConcatMaxLen in the API server's config (4194304 as shipped, 1024 if unset)."
        )
    return ""


def why_unlisted(failure: CallFailed | None) -> str:
    """A failed list of runs with its remedy, or nothing if none is known."""
    remedy = remedy_for(failure)
    return f"Runs could not be listed ({one_line(str(failure), 150)}). {remedy}" if remedy else ""
