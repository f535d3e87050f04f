"""The database is part of the installation."""

from kfp_users.compare.installations import Difference, Unread, compare_installations
from tests.diagnose.test_recorded import recorded


def test_a_new_index_and_a_raised_limit_are_listed_and_the_data_is_not():
    before, after = recorded("missing-index"), recorded("missing-index")
    table = after.database.table("mlpipeline", "run_details")
    table.indexes["by_time"], table.rows, after.database.max_connections = ["CreatedAtInSec"], 5, 500
    assert compare_installations([before], [after])[0] == [
        Difference("Database: max_connections", "151", "500"),
        Difference("Index of run_details on CreatedAtInSec", "none", "present"),
    ]


def test_a_database_that_one_side_did_not_read_is_said_once():
    before, after = recorded("missing-index"), recorded("missing-index")
    before.database = None
    assert compare_installations([before], [after]) == ([], [Unread("the database", ["baseline"])])
