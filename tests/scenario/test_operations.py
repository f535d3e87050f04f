"""The table of built-in operations."""

from kfp_users.scenario.operations import OPERATIONS, REPLACEABLE

IN_0_1_0 = {
    *("create_pipeline", "upload_version", "get_pipeline", "list_pipelines", "list_versions", "delete_pipeline"),
    *("create_experiment", "start_run", "terminate_run", "retry_run", "archive_run", "delete_run"),
    *("archive_experiment", "create_recurring_run", "list_recurring_runs", "list_runs", "get_run"),
    *("list_experiments", "walk_runs", "open_runs_page", "list_metrics", "report_metrics"),
}


def test_a_later_operation_never_takes_a_name_from_a_user():
    assert OPERATIONS.keys() - REPLACEABLE == IN_0_1_0
