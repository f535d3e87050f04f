"""Steps in a real MySQL or MariaDB."""

import pytest

from kfp_users.database.reading import Reader
from kfp_users.installation.changes import Patch
from kfp_users.installation.edits import MYSQL, Edit
from kfp_users.results.fix import Change
from kfp_users.tune.changer import StaleError
from kfp_users.tune.restoring import restore
from tests.tune.test_changer import Writer, begin, undo_from_elsewhere

INDEX = Edit(
    "",
    MYSQL,
    "index",
    ("mlpipeline", "run_details", "new"),
    None,
    "CREATE INDEX new ON mlpipeline.run_details (CreatedAtInSec)",
)
CONNECTIONS = Edit("", MYSQL, "global", ("max_connections",), "151", "600")
# MySQL rounds it up.
POOL = Edit("", MYSQL, "global", ("innodb_buffer_pool_size",), str(2**27), "200000000")


@pytest.fixture
def state(mysql, monkeypatch):
    monkeypatch.setenv("KFP_DB_URL", mysql.url)

    def read():
        indexes = {row["Key_name"] for row in mysql.sql("SHOW INDEX FROM mlpipeline.run_details")}
        return *mysql.sql("SELECT @@max_connections, @@innodb_buffer_pool_size")[0].values(), "new" in indexes

    return read


def made(kube, *edits):
    journal, changer = begin(kube)
    for edit in edits:
        changer.make(Patch(changes=[Change(setting=edit.path[-1], before=None, to=1)], edits=[edit]))
    return journal


def test_variables_and_an_index_are_made_and_undone(state):
    made(kube := Writer([]), INDEX, CONNECTIONS, POOL)
    assert state() == (600, 2**28, True)
    assert (undo_from_elsewhere(kube), state(), kube.objects) == ([], (151, 2**27, False), [])


@pytest.mark.servers("mariadb")
def test_in_mariadb_the_connections_and_an_index_are_made_and_undone(state):
    before = state()
    made(kube := Writer([]), INDEX, CONNECTIONS)
    assert state() == (600, before[1], True)
    assert (undo_from_elsewhere(kube), state()) == ([], before)


def test_what_someone_else_has_set_or_made_stays(state, mysql):
    made(kube := Writer([]), CONNECTIONS)
    mysql.sql("SET GLOBAL max_connections = 777")
    mysql.sql(INDEX.new)
    assert len(undo_from_elsewhere(kube)) == 1
    with pytest.raises(StaleError):
        made(kube, INDEX)
    assert (undo_from_elsewhere(kube), state()) == ([], (777, 2**27, True))


def test_without_the_database_the_undo_is_kept_for_later(state, monkeypatch, mysql):
    journal = made(kube := Writer([]), CONNECTIONS)
    monkeypatch.delenv("KFP_DB_URL")
    restored = restore(kube, journal, list(journal.steps), print)
    assert not restored.whole and "KFP_DB_URL" in restored.problems[0]
    monkeypatch.setenv("KFP_DB_URL", mysql.url)
    assert (undo_from_elsewhere(kube), state()[0]) == ([], 151)


def test_a_runs_stored_bytes_are_those_of_its_own_rows(mysql):
    for name, size in (("a", 10_000), ("b", 20_000), ("other", 900_000)):
        mysql.insert("mlpipeline.run_details", UUID=name, PipelineSpecManifest="x" * size)
        mysql.insert("mlpipeline.tasks", UUID=name, RunUUID=name, Payload="x" * 1000)
    with mysql.connect() as connection:
        reader = Reader(connection)
        assert reader.bytes_of_a_run(reader.tables(), ["a", "b"]) == pytest.approx(16_000, abs=50)
        assert reader.bytes_of_a_run(reader.tables(), []) is None
