"""Server errors whose cause is known."""

from kfp_users.api.failures import CallFailed


def remedy_for(failure: CallFailed | None) -> str:
    """What to do about it, or nothing."""
    if failure is not None and "Failed to parse task details" in failure.message:
        return (
            "The database truncates a run's task details and metrics. Raise "
            "DBConfig.MySQLConfig.GroupConcatMaxLen in the API server's config (4194304 as shipped, 1024 if unset)."
        )
    return ""
