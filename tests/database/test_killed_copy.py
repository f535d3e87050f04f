"""Cleanup after a test was killed while it copied runs: KFP's API in memory, over the rows of a real MySQL."""

import pytest

from kfp_users.api.names import copy_prefix, history_experiment
from kfp_users.database import history
from kfp_users.database.connection import parse_url
from kfp_users.provision.cleanup import Cleaner
from kfp_users.provision.database_cleanup import DatabaseCleanup
from tests.support.clock import VirtualClock
from tests.support.fake_kfp import Stored
from tests.support.metadata import add_experiment, add_run, checksums
from tests.support.shared_kfp import SharedKfp, SharedServer
from tests.support.tracked import PREFIX, TEST_ID

pytestmark = pytest.mark.servers("mysql", "mariadb")


class KfpOverMySql(SharedKfp):
    def list_runs(self, **conditions):
        objects, mysql = self.server.objects, self.server.mysql
        rows = {row["UUID"]: row for row in mysql.sql("SELECT * FROM mlpipeline.run_details")}
        for run in self.server.all("run"):
            if run.id not in rows:
                del objects[run.id]
        for run_id, row in rows.items():
            objects.setdefault(run_id, Stored("run", run_id, row["DisplayName"], "", 1, row["ExperimentUUID"], ends=1))
        self.server.objects = dict(sorted(objects.items()))
        return super().list_runs(**conditions)

    def _delete(self, object_id):
        super()._delete(object_id)
        for table, key in (("run_details", "UUID"), ("resource_references", "ResourceUUID"), ("experiments", "UUID")):
            self.server.mysql.sql(f"DELETE FROM mlpipeline.{table} WHERE {key} = %s", [object_id])


@pytest.mark.parametrize("reads_database", [False, True])
def test_a_cleanup_that_may_not_write_leaves_the_way_to_all_metadata(mysql, monkeypatch, reads_database):
    monkeypatch.setattr(history, "_MOST_RUNS", 4)
    server, address = SharedServer(VirtualClock()), parse_url(mysql.url)
    server.mysql, server.kfp = mysql, lambda purpose, namespace, attempts: KfpOverMySql(server, purpose, "", attempts)
    add_run(mysql, add_experiment(mysql, "theirs", server.add("experiment", "theirs").id), "theirs")
    before = checksums(mysql)
    own, copies = (
        add_experiment(mysql, name, server.add("experiment", name).id)
        for name in (f"{PREFIX}load", history_experiment(TEST_ID))
    )
    originals = [add_run(mysql, own, f"{PREFIX}stored-{number}")[0] for number in range(3)]
    next(history.History(history.open_for_writing(address), copies, copy_prefix(TEST_ID)).grow(originals, 100))
    server.clock.run(server.kfp("", "", 1).count_runs)

    active = server.objects[originals[0]]
    active.ends = server.clock.time() + 3600

    def clean(database):
        return server.clock.run(Cleaner(server, TEST_ID, clock=server.clock, database=database).run)

    first = clean(DatabaseCleanup(address, may_write=False) if reads_database else None)
    assert first.status == "incomplete" and first.command.endswith("--allow-database-writes")
    assert set(originals) <= set(server.objects) and active.ends < server.clock.time() + 5
    assert clean(DatabaseCleanup(address, may_write=True)).status == "done"
    assert checksums(mysql) == before
