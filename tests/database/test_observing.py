"""What the observer sees on MySQL and MariaDB, and what the rules make of it."""

import re
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import msgspec
import pytest
from msgspec import structs

from kfp_users.api.objects import Named, Page
from kfp_users.database.connection import DatabaseError, parse_url
from kfp_users.database.history import History, open_for_writing
from kfp_users.database.reading import Reader
from kfp_users.diagnose.causes import causes_now
from kfp_users.observe.database.access import lacks_rights, not_set, open_reader, rights
from kfp_users.observe.database.period import Period
from kfp_users.observe.inspection.lists import inspect_database
from kfp_users.results.database import HIDDEN_HOLDER, TimedList
from kfp_users.results.installation import Inspection, Installation, Setting, Workload
from tests.support.metadata import add_experiment, add_run, checksums
from tests.support.mysql import MariaDb
from tests.support.waiting import wait_until

pytestmark = pytest.mark.servers("mysql", "mariadb")

# The sleep stands for a table large enough to be slow.
RUNS_PAGE = (
    "SELECT rd.UUID, SLEEP(0.1) FROM (SELECT UUID, DisplayName FROM run_details WHERE StorageState <> 'hunter2' "
    "ORDER BY CreatedAtInSec DESC, UUID DESC LIMIT 11) AS rd"
)


@pytest.fixture
def reader(mysql):
    """With the account that the result tells the user to make."""
    url = mysql.account("kfp_load", *rights())
    rows = [(str(number), "e", number) for number in range(1, 3001)]
    values = ", ".join(["%s"] * len(rows))
    mysql.sql(f"INSERT INTO mlpipeline.run_details (UUID, ExperimentUUID, CreatedAtInSec) VALUES {values}", rows)
    mysql.sql("ANALYZE TABLE mlpipeline.run_details")
    with mysql.connect(url, read_only=True) as connection:
        yield Reader(connection)


@contextmanager
def executing(mysql, statement, url=None):
    with mysql.connect(url, seconds=60) as connection:
        connection.execute("USE mlpipeline")
        thread = threading.Thread(target=connection.execute, args=[statement])
        thread.start()
        yield thread
        thread.join()


def watch(mysql, reader, statement, url=None):
    period = Period(reader, 0)
    with executing(mysql, statement, url) as thread:
        wait_until(lambda: period.sample() and not thread.is_alive())
    return reader.describe(), period.close()


def slow_call_causes(database, load, seconds):
    """Lists count as slow from a second on, so every time is made a thousand times as long."""
    load = structs.replace(
        load, statements=[structs.replace(each, seconds=1000 * each.seconds) for each in load.statements]
    )
    lists = [TimedList(name="runs", seconds=1000 * seconds)]
    database = structs.replace(database, stages=[load])
    return causes_now(Inspection(url="", installation=Installation(), database=database, lists=lists))[0]


def test_a_missing_index_is_named_until_the_printed_command_has_made_it(mysql, reader):
    database, load = watch(mysql, reader, RUNS_PAGE)
    assert (load.statements[0].calls, reader.missing) == (1 if database.performance_schema else None, set())
    assert b"hunter2" not in msgspec.json.encode([database, load])
    (cause,) = slow_call_causes(database, load, load.statements[0].seconds)
    command = re.search("CREATE INDEX[^;]*;", cause.advice)[0]
    assert command == "CREATE INDEX run_details_createdatinsec ON mlpipeline.run_details (CreatedAtInSec);"
    assert "FROM run_details WHERE StorageState <> ? ORDER BY CreatedAtInSec DESC" in cause.evidence[0]
    assert list(slow_call_causes(database, load, 10 * load.statements[0].seconds)) == []
    mysql.sql(command)
    database, load = watch(mysql, reader, RUNS_PAGE)
    assert not [cause for cause in slow_call_causes(database, load, 1) if "CREATE INDEX" in cause.advice]


def test_without_the_performance_schema_samples_name_the_statement(mysql, reader):
    """As for KFP's prepared statements, which it has no totals for."""
    reader.missing.add("SELECT ON performance_schema.*")
    database, load = watch(mysql, reader, RUNS_PAGE)
    (cause,) = slow_call_causes(database, load, load.statements[0].seconds)
    assert load.statements[0].calls is None and "CREATE INDEX" in cause.advice and "took about" in cause.evidence[0]


def test_a_lock_on_a_whole_table_is_named(mysql, reader):
    period = Period(reader, 0)
    with mysql.connect() as backup:
        backup.execute("LOCK TABLES mlpipeline.run_details READ")
        with executing(mysql, "INSERT INTO run_details (UUID, ExperimentUUID) VALUES ('a', 'f')"):
            wait_until(lambda: any(each.waits_for_table for each in reader.running().values()))
            period.sample()
            backup.execute("UNLOCK TABLES")
    (cause,) = slow_call_causes(reader.describe(), period.close(), 1)
    assert (
        "blocked creating a run" in cause.summary
        and cause.evidence[-1].count("LOCK TABLES") == reader.describe().performance_schema
    )


@pytest.mark.servers("mysql")
def test_archiving_that_blocks_a_create_is_named(mysql, reader):
    period = Period(reader, 0)
    with mysql.connect() as archiver:
        archiver.execute("BEGIN")
        archiver.execute("USE mlpipeline")
        archiver.execute("UPDATE run_details SET StorageState = 'ARCHIVED' WHERE ExperimentUUID = 'e'")
        with executing(mysql, "INSERT INTO run_details (UUID, ExperimentUUID) VALUES ('hunter2', 'f')"):
            wait_until(reader.lock_waits)
            period.sample()
            archiver.execute("COMMIT")
    load = period.close()
    (cause,) = slow_call_causes(reader.describe(), load, load.lock_wait_s)
    assert "archiving an experiment blocked creating a run" in cause.summary
    assert b"hunter2" not in msgspec.json.encode(load)


@pytest.mark.parametrize("sees_all", [True, False])
def test_a_wait_for_a_row_is_seen_with_or_without_its_holder(mysql, reader, sees_all):
    reader.missing |= set() if sees_all else set(rights())
    period = Period(reader, 0)
    with executing(mysql, "UPDATE run_details SET Name = SLEEP(2) WHERE UUID = '1'") as holder:
        wait_until(lambda: any("SLEEP" in each.text for each in reader.running().values()))
        with executing(mysql, "DELETE FROM run_details WHERE UUID = '1'"):
            while holder.is_alive():
                period.sample()
                # InnoDB's list of transactions is renewed only after a tenth of a second in which nobody reads it.
                time.sleep(0.15)
    wait = period.close().lock_waits[0]
    assert wait.waiting.startswith("DELETE" if sees_all else "one of several")
    assert wait.blocking.startswith("UPDATE run_details" if sees_all else HIDDEN_HOLDER)


def test_kfps_own_account_sees_its_statements_where_all_is_in_one_schema(mariadb):
    """As on OpenShift AI."""
    mariadb.move_metadata("mlpipeline")
    url = mariadb.account("mlpipeline", "ALL ON mlpipeline.*")
    reader = Reader(mariadb.connect(url))
    database, load = watch(mariadb, reader, "SELECT SLEEP(1) FROM DUAL", url)
    assert (load.statements[0].text, load.deadlocks, reader.missing) == ("SELECT SLEEP(?) FROM DUAL", 0, set())
    assert load.between_statements_s is None and database.table("mlpipeline", "Context")


def test_mariadb_with_the_performance_schema_and_names_in_lower_case(mariadbd):
    with closing(MariaDb(mariadbd, "--performance-schema=ON", "--lower-case-table-names=1")) as server:
        server.reset()
        experiment_id = add_experiment(server, "history")
        run_id, _ = add_run(server, experiment_id, "original")
        before = checksums(server)
        copies = History(open_for_writing(parse_url(f"{server.url}/MLPipeline")), experiment_id, "copy-")
        list(copies.grow([run_id], 3))
        assert len(server.sql("SELECT 1 FROM metadb.EventPath")) == 4
        assert (sum(copies.remove()), checksums(server)) == (3, before)
        reader = Reader(server.connect(server.account("kfp_load", *rights())))
        database, load = watch(server, reader, "SELECT SLEEP(1) FROM run_details")
    (slow,) = [each for each in load.statements if "SLEEP" in each.text]
    assert (slow.calls, slow.plan[0].table, reader.missing) == (1, "run_details", set())
    assert load.between_statements_s is None and database.table("metadb", "Context")


def test_refused_connections_are_counted(mysql, reader):
    url, period, connections = mysql.account("server"), Period(reader, 0), []
    # Neither is a refusal for want of connections.
    socket.create_connection(("127.0.0.1", mysql.port)).close()
    with pytest.raises(DatabaseError):
        mysql.connect(url.replace("pass-", ""))
    mysql.sql("SET GLOBAL max_connections = 10")
    with pytest.raises(DatabaseError, match="no connection left"):
        connections += (mysql.connect(url) for _ in range(20))
    period.sample()
    load = period.close()
    assert load.refused_connections == 1 and load.most_connections >= 10


@pytest.mark.servers("mysql")
def test_missing_rights_are_named_and_their_figures_are_not_zero(mysql):
    url = mysql.account("o'neil", "SELECT ON mlpipeline.*")
    reader = Reader(mysql.connect(url))
    reader.describe()
    assert Period(reader, 0).close().deadlocks is None
    missing = lacks_rights(parse_url(url), reader.missing)
    assert "PROCESS ON *.*, SELECT ON `metadb`.*, SELECT ON performance_schema.*" in missing.why
    for statement in missing.commands:
        mysql.sql(statement)
    reader = Reader(mysql.connect(url))
    reader.describe()
    assert (Period(reader, 0).close().deadlocks, reader.missing) == (0, set())
    for statement in missing.undo:
        mysql.sql(statement)
    assert len(mysql.sql("SHOW GRANTS FOR `o'neil`")) == 2


def test_only_the_servers_own_database_is_read(mysql):
    def server_with(experiment_id):
        return SimpleNamespace(list_experiments=lambda **_: Page([Named(experiment_id)]))

    assert open_reader(parse_url(mysql.url), server_with(add_experiment(mysql, "a"))).describe().max_connections == 151
    with pytest.raises(DatabaseError, match="not shown to be this server's"):
        open_reader(parse_url(mysql.url), server_with("another"))


def test_inspect_asks_for_each_list_once_while_it_watches_the_database(mysql, reader):
    asked, newest = [], Page(items=[Named(add_experiment(mysql, "a"))])

    def list_runs(**conditions):
        asked.append(conditions.get("experiment_id", "all"))
        return Page(items=[])

    kfp = SimpleNamespace(list_experiments=lambda **_: newest, list_pipelines=lambda **_: newest, list_runs=list_runs)
    inspection = Inspection(url="http://kfp", installation=Installation())
    inspect_database(inspection, kfp, parse_url(f"mysql://kfp_load:pass-word@127.0.0.1:{mysql.port}"))
    assert (asked, len(inspection.database.stages)) == ([newest.items[0].id, "all"], 1)


@pytest.mark.parametrize(("image", "driver"), [("postgres:14", "mysql"), ("mysql:8.4", "pgx")])
def test_no_account_is_offered_for_postgresql(image, driver):
    server = Workload(role="api-server", namespace="n", name="api", settings={"DB_DRIVER_NAME": Setting(value=driver)})
    missing = not_set(Installation(workloads=[server, Workload(role="database", namespace="n", name="d", image=image)]))
    assert "PostgreSQL" in missing.why and not missing.commands


def test_the_plain_sql_for_a_server_elsewhere_makes_an_account_that_lacks_nothing(mysql):
    fix = not_set(None).fix
    for statement in re.findall("(?:CREATE|GRANT) [^;]*", fix):
        mysql.sql(statement)
    url = re.search(r"mysql://\S*3306", fix)[0].replace("HOST:3306", f"127.0.0.1:{mysql.port}")
    reader = Reader(mysql.connect(url))
    assert Period(reader, 0).close().deadlocks is not None and reader.describe().tables and not reader.missing


@pytest.mark.parametrize("schema", ["mlpipeline", "team-a"])
def test_the_accounts_commands_make_a_new_password_each_time_and_their_undo_removes_it(mysql, schema):
    mysql.sql(f"CREATE DATABASE IF NOT EXISTS `{schema}`")
    settings = {"DBCONFIG_MYSQLCONFIG_DBNAME": Setting(value=schema)}
    server = Workload(role="api-server", namespace="kubeflow", name="ml-pipeline", settings=settings)
    database = Workload(role="database", namespace="kubeflow", name="mysql", container="mysql", image="mysql:8.4")
    missing = not_set(Installation(context="", workloads=[server, database]))

    def run(commands):
        """With a kubectl that prints the SQL that it is sent."""
        script = "\n".join(["kubectl() { cat; echo; }", *commands, 'echo "url $KFP_DB_URL"'])
        sql, _, url = subprocess.check_output(["sh", "-ec", script], text=True).rpartition("url ")
        for statement in sql.split(";"):
            mysql.sql(statement)
        return url.strip().replace("mysql.kubeflow:3306", f"127.0.0.1:{mysql.port}")

    first, second = run(missing.commands), run(missing.commands)
    with mysql.connect(second, read_only=True) as connection:
        reader = Reader(connection)
        reader.describe()
    assert first != second and not reader.missing and parse_url(second).kfp_schema == schema
    assert run(missing.undo) == "" and not mysql.sql("SELECT 1 FROM mysql.user WHERE user = 'kfp_load'")
