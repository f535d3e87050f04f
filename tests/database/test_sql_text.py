import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymysql.converters import escape_string

from kfp_users.database.sql_text import shortened, table_read, to_explain, without_values

COLUMNS = "UUID, ExperimentUUID, DisplayName, Name, StorageState, CreatedAtInSec"


@given(st.text(), st.integers(0), st.integers(0, 200))
def test_no_value_survives_wherever_the_statement_is_cut(value, number, length):
    statement = f"UPDATE t2 SET a = '{escape_string(value)}secret', `b c` = {number} WHERE d IN (0x5ec, \"secret\")"
    assert without_values(statement) == "UPDATE t2 SET a = ?, `b c` = ? WHERE d IN (?)"
    assert "sec" not in without_values(statement[:length])


def test_comments_and_prefixed_strings_go():
    assert without_values("SELECT /* it's secret */ _utf8mb4'x', x'5e', 1.5e3 -- secret\nFROM t") == "SELECT ? FROM t"


def test_a_digest_reads_like_a_statement():
    digest = "SELECT `r` . `a` , `r` . `b` , `r` . `c` , `r` . `d` , `r` . `e` FROM `t` WHERE `a` IN ( ? )"
    assert shortened(digest) == "SELECT … FROM t WHERE a IN (?)"


@pytest.mark.parametrize(
    ("inner", "equal", "order"),
    [
        ("ORDER BY CreatedAtInSec DESC, UUID DESC LIMIT 11", [], "CreatedAtInSec"),
        ("WHERE StorageState <> 'x' ORDER BY CreatedAtInSec DESC, UUID DESC LIMIT 11", [], "CreatedAtInSec"),
        (
            "WHERE Namespace = 'a' AND State = 'b' ORDER BY DisplayName ASC LIMIT 11",
            ["Namespace", "State"],
            "DisplayName",
        ),
        (
            "WHERE Namespace = 'a' AND (Name < 'x' OR (Name = 'x' AND UUID <= 'y')) ORDER BY Name DESC LIMIT 11",
            ["Namespace"],
            "Name",
        ),
    ],
)
def test_the_rows_that_a_list_picks_are_found_inside_its_joins(inner, equal, order):
    statement = (
        f'SELECT {COLUMNS}, CONCAT("[", GROUP_CONCAT(rr.Payload SEPARATOR ","), "]") AS refs FROM (SELECT {COLUMNS} '
        f"FROM run_details {inner}) AS rd LEFT JOIN resource_references AS rr ON rr.ResourceType='Run' GROUP BY rd.UUID"
    )
    read = table_read(shortened(without_values(statement)))
    assert (read.table, read.equal, read.order) == ("run_details", equal, order)


@pytest.mark.parametrize(
    "text", ["DELETE FROM t", "SELECT a FROM t FOR UPDATE", "SELECT ? INTO OUTFILE ?", "SELECT ?; DO ?"]
)
def test_only_plain_reads_are_explained(text):
    assert to_explain(text) is None
