"""Copying and removing runs in a KFP without a metadata store."""

import json
import time
import uuid

import pytest

from kfp_users.database import history as history_module
from kfp_users.database.connection import parse_url
from kfp_users.database.history import History, open_for_writing
from kfp_users.database.reading import Reader
from kfp_users.provision.database_cleanup import DatabaseCleanup
from tests.support.metadata import add_experiment, checksums
from tests.support.mysql import TASK_TABLES

pytestmark = pytest.mark.servers("mysql", "mariadb")


@pytest.fixture
def experiment_id(mysql):
    mysql.sql("DROP DATABASE metadb")
    mysql.sql("DROP TABLE mlpipeline.tasks")
    mysql.create(TASK_TABLES)
    return add_experiment(mysql, "ours")


def link(mysql, run_id, artifact_id):
    task_id = mysql.sql("SELECT MIN(UUID) AS id FROM mlpipeline.tasks WHERE RunUUID = %s", [run_id])[0]["id"]
    row = {"UUID": str(uuid.uuid4()), "ArtifactID": artifact_id, "TaskID": task_id, "RunUUID": run_id}
    mysql.insert("mlpipeline.artifact_tasks", **row)


def add_run(mysql, experiment_id, *, age=0, metric=True):
    """Three tasks, each child's ID before its parent's; a file, and a metric, which has no URI."""
    run_id, parent, created = str(uuid.uuid4()), None, int(time.time()) - age
    times = {"CreatedAtInSec": created, "FinishedAtInSec": created + 30}
    mysql.insert("mlpipeline.run_details", UUID=run_id, ExperimentUUID=experiment_id, **times)
    for task_id in sorted((str(uuid.uuid4()) for _ in range(3)), reverse=True):
        row = {"UUID": task_id, "RunUUID": run_id, "ParentTaskUUID": parent, "LogicalKey": task_id}
        mysql.insert("mlpipeline.tasks", **row, Fingerprint="abc", StartedInSec=created, pods=f'["{run_id}"]')
        parent = task_id
    ids = []
    for uri in (f"s3://bucket/train/{run_id}/step/model", *([None] if metric else [])):
        ids.append(str(uuid.uuid4()))
        row = {"UUID": ids[-1], "URI": uri, "URIHash": uri and run_id, "IdentityKey": uri and run_id}
        mysql.insert("mlpipeline.artifacts", **row, CreatedAtInSec=created)
        link(mysql, run_id, ids[-1])
    return run_id, ids


def delete(mysql, *run_ids):
    mysql.sql("DELETE FROM mlpipeline.run_details WHERE UUID IN %s", [run_ids])


def test_copies_are_whole_never_reused_and_leave_nothing(mysql, experiment_id, monkeypatch):
    monkeypatch.setattr(history_module, "_MOST_RUNS", 3)
    original, _ = add_run(mysql, experiment_id)
    url = mysql.account("kfp", "SELECT, INSERT, DELETE ON mlpipeline.*")
    before, history = checksums(mysql), History(open_for_writing(parse_url(url)), experiment_id, "copy-")
    *_, (_, last, _) = history.grow([original], 7)
    tasks = mysql.sql("SELECT * FROM mlpipeline.tasks WHERE RunUUID = %s", [last])
    assert len({task["ParentTaskUUID"] for task in tasks} & {task["UUID"] for task in tasks}) == 2
    assert {(task["Fingerprint"], *json.loads(task["pods"])) for task in tasks} == {("", last)}
    artifacts = mysql.sql(
        "SELECT a.*, r.CreatedAtInSec AS run_created FROM mlpipeline.artifacts a "
        "JOIN mlpipeline.artifact_tasks l ON l.ArtifactID = a.UUID JOIN mlpipeline.run_details r ON r.UUID = l.RunUUID "
        "WHERE r.UUID = %s",
        [last],
    )
    assert {each["URI"] for each in artifacts} == {None, f"s3://bucket/train/{last}/step/model"}
    assert (
        len({*(each["CreatedAtInSec"] for each in artifacts), tasks[0]["StartedInSec"], artifacts[0]["run_created"]})
        == 1
    )
    assert len(mysql.sql("SELECT DISTINCT URIHash FROM mlpipeline.artifacts WHERE URI IS NOT NULL")) == 8
    delete(mysql, last)
    assert (sum(history.remove()), checksums(mysql)) == (6, before)
    reader = Reader(mysql.connect(url))
    assert reader.tables() and not reader.missing


@pytest.mark.parametrize("may_write", [False, True])
@pytest.mark.parametrize("ended", [False, True])
def test_artifacts_are_counted_without_the_flag_and_removed_with_it(mysql, experiment_id, may_write, ended):
    _, (theirs, _) = add_run(mysql, experiment_id, age=60)
    gone, (orphan, _) = add_run(mysql, experiment_id, age=60)
    delete(mysql, gone)
    before, cleanup = checksums(mysql), DatabaseCleanup(parse_url(mysql.url), may_write=may_write)
    (first, (model, _)), (second, _) = add_run(mysql, experiment_id), add_run(mysql, experiment_id)
    for used in (theirs, orphan, model):
        link(mysql, second, used)
    if may_write and ended:
        assert cleanup.clean_metadata([first, second], only_deleted=False) == 0
    cleanup.note_artifacts([first, second])
    delete(mysql, first, second)
    left = cleanup.clean_metadata([first, second], only_deleted=True)
    assert (cleanup.removed_rows, left, checksums(mysql) == before) == ((4, 0, True) if may_write else (0, 4, False))
    assert set(cleanup.object_prefixes) == {f"s3://bucket/train/{run_id}" for run_id in (first, second)}


def test_an_artifact_that_another_run_uses_stays_and_is_counted(mysql, experiment_id):
    (ours, (model, _)), (theirs, _) = add_run(mysql, experiment_id), add_run(mysql, experiment_id)
    link(mysql, theirs, model)
    cleanup = DatabaseCleanup(parse_url(mysql.url), may_write=True)
    cleanup.clean_metadata([ours], only_deleted=False)
    delete(mysql, ours)
    assert (cleanup.clean_metadata([ours], only_deleted=True), cleanup.removed_rows) == (1, 1)


@pytest.mark.parametrize(("metric", "left"), [(False, 0), (True, None)])
def test_of_a_run_that_the_load_deleted_only_artifacts_with_a_uri_can_be_found(mysql, experiment_id, metric, left):
    (ours, _), (theirs, _) = add_run(mysql, experiment_id, metric=metric), add_run(mysql, experiment_id, metric=False)
    delete(mysql, ours, theirs)
    cleanup = DatabaseCleanup(parse_url(mysql.url), may_write=True)
    assert (cleanup.clean_metadata([ours], only_deleted=True), cleanup.removed_rows) == (left, 1)
