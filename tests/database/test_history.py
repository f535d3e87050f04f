"""Copying and removing runs, on MySQL and MariaDB."""

import time
from itertools import islice

import pytest

from kfp_users.database import history as history_module
from kfp_users.database.connection import DatabaseError, parse_url
from kfp_users.database.history import History, open_for_writing
from kfp_users.database.metadata_rows import run_contexts
from kfp_users.provision.database_cleanup import DatabaseCleanup
from kfp_users.results.model import Leftovers
from tests.support.messages import naming
from tests.support.metadata import INPUT, MetadataServer, add_experiment, add_run, checksums

pytestmark = pytest.mark.servers("mysql", "mariadb")

NAME = "kfp-load-260131-0915-k7xq-copy-"


@pytest.fixture
def site(mysql, monkeypatch):
    """Someone else's run, two of ours, and an empty experiment for the copies."""
    monkeypatch.setattr(history_module, "_MOST_RUNS", 4)
    add_run(mysql, add_experiment(mysql, "theirs"), "their run")
    own = add_experiment(mysql, "ours")
    return [add_run(mysql, own, name)[0] for name in "ab"], add_experiment(mysql, "history")


def history(mysql, experiment_id, url=None):
    return History(open_for_writing(parse_url(url or mysql.url)), experiment_id, NAME)


def count(mysql, table):
    return mysql.sql(f"SELECT COUNT(*) AS n FROM {table}")[0]["n"]


@pytest.mark.parametrize("increment", [1, 3])
def test_copies_are_whole_runs_of_their_own(mysql, site, increment):
    originals, experiment_id = site
    mysql.sql(f"SET GLOBAL auto_increment_increment = {increment}")
    *_, (total, last, original) = history(mysql, experiment_id).grow(originals, 11)
    runs = mysql.sql("SELECT * FROM mlpipeline.run_details WHERE ExperimentUUID = %s ORDER BY UUID", [experiment_id])
    assert (total, runs[-1]["UUID"], original) == (11, last, originals[0])
    assert [(run["DisplayName"], run["Name"]) for run in runs] == [(f"{NAME}{n}",) * 2 for n in range(11)]
    assert {run["FinishedAtInSec"] - run["CreatedAtInSec"] for run in runs} == {30}
    ages = sorted((time.time() - run["CreatedAtInSec"]) / 86_400 for run in runs)
    assert 0 < ages[0] < 30 and 300 < ages[-1] < 367
    assert runs[-1]["PipelineRuntimeManifest"] == f'{{"run": "{last}", "note": "100% \'é\'"}}'
    parent, child = mysql.sql("SELECT * FROM mlpipeline.tasks WHERE RunUUID = %s ORDER BY ParentTaskUUID", [last])
    assert (child["ParentTaskUUID"], child["Payload"]) == (parent["UUID"], f"{child['UUID']} of {last}")
    assert child["Fingerprint"] == ""
    references = mysql.sql("SELECT ReferenceUUID FROM mlpipeline.resource_references WHERE ResourceUUID = %s", [last])
    assert references == [{"ReferenceUUID": experiment_id}]
    for table, each in {"mlpipeline.run_metrics": 1, "metadb.Association": 4, "metadb.EventPath": 1}.items():
        assert count(mysql, table) == 14 * each
    # Every step's parent is its own run's root, and its output is its own run's artifact.
    linked = mysql.sql(
        "SELECT DISTINCT c.name FROM metadb.Context c JOIN metadb.Association a ON a.context_id = c.id "
        "JOIN metadb.ExecutionProperty p ON p.execution_id = a.execution_id AND p.name = 'parent_dag_id' "
        "JOIN metadb.Execution root ON root.id = p.int_value AND root.name = CONCAT('run/', c.name) "
        "JOIN metadb.Event e ON e.execution_id = a.execution_id JOIN metadb.EventPath ON event_id = e.id "
        "JOIN metadb.Artifact f ON f.id = e.artifact_id AND LOCATE(c.name, f.uri)"
    )
    assert len(linked) == 14


def test_copying_and_removing_resume_and_leave_every_other_row_as_it_was(mysql, site):
    originals, experiment_id = site
    # In our experiment, with a name like a copy's, and yet not one.
    add_run(mysql, experiment_id, f"{NAME}99")
    before = checksums(mysql)
    next(history(mysql, experiment_id).grow(originals, 11))
    assert [total for total, *_ in history(mysql, experiment_id).grow(originals, 11)] == [8, 11]
    assert list(islice(history(mysql, experiment_id).remove(), 1)) == [4]
    assert [total for total, *_ in history(mysql, experiment_id).grow(originals, 9)] == [9]
    assert sum(history(mysql, experiment_id).remove()) == 9
    assert checksums(mysql) == before


def test_copies_of_a_run_that_used_an_older_artifact_leave_nothing(mysql, site):
    mysql.sql("UPDATE metadb.Artifact SET create_time_since_epoch = create_time_since_epoch - 5000")
    before = checksums(mysql)
    list(history(mysql, site[1]).grow(site[0], 3))
    assert (sum(history(mysql, site[1]).remove()), checksums(mysql)) == (3, before)


def test_a_connection_lost_in_a_transaction_is_named_and_leaves_no_part_of_a_run(mysql, site):
    originals, experiment_id = site
    before, schema = checksums(mysql), open_for_writing(parse_url(mysql.url))
    (own_id,), execute = schema.connection.column("SELECT CONNECTION_ID()"), schema.connection.execute

    def killed_halfway(statement, values=None):
        if "INSERT INTO `metadb`.`Association`" in statement:
            mysql.sql("KILL %s", [own_id])
        return execute(statement, values)

    schema.connection.execute = killed_halfway
    with pytest.raises(DatabaseError, match=naming(f"127.0.0.1:{mysql.port}", "lost")):
        list(History(schema, experiment_id, NAME).grow(originals, 4))
    assert checksums(mysql) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("ALTER TABLE mlpipeline.run_details DROP COLUMN DisplayName", "lacks run_details.DisplayName"),
        ("CREATE TABLE mlpipeline.run_notes (RunUUID text)", "also have rows in run_notes"),
        ("DROP TABLE metadb.EventPath", "metadb isn't one that kfp-load understands"),
        ("DROP DATABASE metadb", "no schema metadb that this account can see"),
        ("DELETE FROM mlpipeline.experiments WHERE Name = 'history'", "isn't this server's"),
    ],
)
def test_an_unknown_schema_and_another_servers_database_are_refused(mysql, site, change, message):
    mysql.sql(change)
    with pytest.raises(DatabaseError, match=message):
        history(mysql, site[1])


def copy_and_remove(mysql, site, url=None, contexts="metadb.Context"):
    before, stored = checksums(mysql), count(mysql, contexts)
    list(history(mysql, site[1], url).grow(site[0], 5))
    assert count(mysql, contexts) == stored + 5
    assert (sum(history(mysql, site[1], url).remove()), checksums(mysql)) == (5, before)


@pytest.mark.parametrize("schema", ["mlpipeline", "mlmd"])
def test_the_metadata_is_found_where_it_is_by_an_account_with_only_those_schemas(mysql, site, schema):
    mysql.move_metadata(schema)
    url = mysql.account("kfp", "ALL ON mlpipeline.*", f"ALL ON {schema}.*")
    copy_and_remove(mysql, site, url, f"{schema}.Context")
    assert DatabaseCleanup(parse_url(url), may_write=False).clean_metadata(site[0], only_deleted=False) == 42


def test_the_real_stores_tables_in_mariadb(mariadb, metadata_server_command, tmp_path):
    with MetadataServer(metadata_server_command, mariadb, tmp_path):
        experiment_id = add_experiment(mariadb, "history")
        copy_and_remove(mariadb, ([add_run(mariadb, experiment_id, "original")[0]], experiment_id))


def test_another_installations_metadata_is_not_taken_for_this_ones(mysql, site):
    mysql.sql("UPDATE mlpipeline.run_details SET State = 'SUCCEEDED', PipelineSpecManifest = '{}'")
    mysql.sql("UPDATE metadb.Context SET name = id")
    with pytest.raises(DatabaseError, match="lacks the run"):
        list(history(mysql, site[1]).grow(site[0], 1))
    assert DatabaseCleanup(parse_url(mysql.url), may_write=True).clean_metadata(site[0], only_deleted=False) is None
    assert len(list(history(mysql, site[1], f"{mysql.url}?metadata-schema=none").grow(site[0], 1))) == 1
    mysql.move_metadata("theirs")
    mysql.sql("CREATE TABLE theirs.run_details (UUID int)")
    with pytest.raises(DatabaseError, match="no schema metadb"):
        history(mysql, site[1])


@pytest.mark.servers("mysql")
def test_an_invisible_key_is_left_to_the_server(mysql, site):
    """As on Azure."""
    mysql.sql("ALTER TABLE metadb.EventPath ADD my_row_id bigint unsigned AUTO_INCREMENT INVISIBLE PRIMARY KEY FIRST")
    copy_and_remove(mysql, site)


def test_copies_stay_inside_kfps_retention_and_their_archiving_is_noticed(mysql, site):
    mysql.sql("CREATE INDEX idx_run_gc_lifecycle ON mlpipeline.run_details (StorageState(20), FinishedAtInSec)")
    mysql.sql("UPDATE mlpipeline.run_details SET StorageState = 'ARCHIVED' WHERE DisplayName = 'their run'")
    copies = history(mysql, site[1])
    *_, (_, last, _) = copies.grow(site[0], 11)
    runs = mysql.sql("SELECT FinishedAtInSec AS t FROM mlpipeline.run_details WHERE ExperimentUUID = %s", [site[1]])
    assert all(0 < time.time() - run["t"] < 2 * 3600 for run in runs) and not copies.has_expired()
    mysql.sql("UPDATE mlpipeline.run_details SET StorageState = 'ARCHIVED' WHERE UUID = %s", [last])
    assert copies.has_expired()


def test_the_metadata_of_copies_that_kfp_has_deleted_goes_too(mysql, site):
    before = checksums(mysql)
    list(history(mysql, site[1]).grow(site[0], 9))
    mysql.sql("DELETE FROM mlpipeline.run_details WHERE ExperimentUUID = %s", [site[1]])
    mysql.sql("DELETE FROM mlpipeline.resource_references WHERE ReferenceUUID = %s", [site[1]])
    assert (sum(history(mysql, site[1]).remove()), checksums(mysql)) == (0, before)


def test_a_new_column_is_copied_as_it_is(mysql, site):
    mysql.sql("ALTER TABLE mlpipeline.run_details ADD `50% `` new` varchar(9) CHARACTER SET latin1 DEFAULT 'unset'")
    mysql.sql("UPDATE mlpipeline.run_details SET `50% `` new` = 'é'")
    list(history(mysql, site[1]).grow(site[0], 2))
    assert [row["v"] for row in mysql.sql("SELECT `50% `` new` AS v FROM mlpipeline.run_details")] == ["é"] * 5


@pytest.mark.parametrize("rights", ["SELECT", "SELECT, INSERT"])
def test_an_account_that_could_not_remove_copies_adds_none(mysql, site, rights):
    url = mysql.account("reader", f"{rights} ON mlpipeline.*", f"{rights} ON metadb.*")
    with pytest.raises(DatabaseError, match=r"(INSERT|DELETE) command denied .* Grant"):
        history(mysql, site[1], url)


def after_deleting(mysql, run_ids, *, may_write=True):
    mysql.sql("DELETE FROM mlpipeline.run_details WHERE UUID IN %s", [run_ids])
    mysql.sql("DELETE FROM mlpipeline.resource_references WHERE ResourceUUID IN %s", [run_ids])
    cleanup = DatabaseCleanup(parse_url(mysql.url), may_write=may_write)
    left = Leftovers(runs=len(run_ids), metadata_rows=cleanup.clean_metadata(run_ids, only_deleted=True))
    left.object_prefixes = cleanup.object_prefixes
    return cleanup.removed_rows, left


def test_metadata_is_counted_without_the_flag_and_removed_with_it(mysql, site):
    before = checksums(mysql)
    run_id, _ = add_run(mysql, site[1], "ours")
    removed, left = after_deleting(mysql, [run_id], may_write=False)
    assert (removed, left.metadata_rows, left.object_prefixes) == (0, 21, [f"minio://bucket/train/{run_id}"])
    removed, left = after_deleting(mysql, [run_id])
    assert (removed, left.metadata_rows) == (21, 0)
    assert checksums(mysql) == before


def test_a_run_that_is_still_stored_keeps_its_metadata(mysql, site):
    before = checksums(mysql)
    assert DatabaseCleanup(parse_url(mysql.url), may_write=True).clean_metadata(site[0], only_deleted=True) == 0
    assert checksums(mysql) == before


@pytest.mark.parametrize("how", ["input", "cache"])
def test_metadata_that_another_run_refers_to_stays(mysql, site, how):
    (used, ours), (_, theirs) = add_run(mysql, site[1], "ours"), add_run(mysql, site[1], "theirs")
    if how == "input":
        mysql.insert("metadb.Event", artifact_id=ours["artifact"], execution_id=theirs["step"], type=INPUT)
    else:
        reference = {"name": "cached_execution_id", "string_value": str(ours["step"])}
        mysql.insert("metadb.ExecutionProperty", execution_id=theirs["step"], **reference)
    unused, _ = add_run(mysql, site[1], "ours too")
    removed, left = after_deleting(mysql, [used, unused])
    assert (removed, left.metadata_rows) == (21, 21)


def test_another_runs_artifact_that_ours_used_stays(mysql, site):
    _, theirs = add_run(mysql, site[1], "theirs")
    before = checksums(mysql)
    run_id, ours = add_run(mysql, site[1], "ours")
    mysql.insert("metadb.Event", artifact_id=theirs["artifact"], execution_id=ours["step"], type=INPUT)
    mysql.insert("metadb.Attribution", context_id=ours["context"], artifact_id=theirs["artifact"])
    after_deleting(mysql, [run_id])
    assert checksums(mysql) == before


def test_finding_a_few_runs_metadata_reads_few_rows(mysql, site, monkeypatch):
    monkeypatch.setattr(history_module, "_MOST_RUNS", 200)
    originals, experiment_id = site
    list(history(mysql, experiment_id).grow(originals, 1000))
    runs = [row["UUID"] for row in mysql.sql("SELECT UUID FROM mlpipeline.run_details LIMIT 20")]
    schema = open_for_writing(parse_url(mysql.url))
    with schema.connection as connection:
        connection.execute("FLUSH STATUS")
        assert len(run_contexts(schema, runs)) == 20
        assert sum(int(row["Value"]) for row in connection.rows("SHOW SESSION STATUS LIKE 'Handler_read%'")) < 200
