"""A real MySQL 8.4 or MariaDB of the tests' own, and small versions of the schemas of KFP and of the metadata store.

Tests ask for the fixture `mysql` of tests/conftest.py. They get the schemas empty, and no account but root's.
"""

import getpass
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pymysql
from pymysql.cursors import DictCursor

from kfp_users.database.connection import Connection, parse_url
from tests.support.loopback import free_port
from tests.support.waiting import wait_until

TEXT = "longtext NOT NULL DEFAULT ('')"
ID = "varchar(191) NOT NULL"
OF_RUN = "FOREIGN KEY (RunUUID) REFERENCES run_details (UUID) ON DELETE CASCADE ON UPDATE CASCADE"
TIMES = "create_time_since_epoch bigint NOT NULL DEFAULT 0, last_update_time_since_epoch bigint NOT NULL DEFAULT 0"


def _properties(owner):
    return f"""{owner}_id int NOT NULL, name varchar(255) NOT NULL, is_custom_property bool NOT NULL DEFAULT 1,
        int_value int, double_value double, string_value mediumtext,
        PRIMARY KEY ({owner}_id, name, is_custom_property)"""


# The keys and indexes are those of KFP 2.17. Most other columns are left out, and the rest have defaults.
TABLES = {
    "mlpipeline.experiments": f"""UUID {ID} PRIMARY KEY, Name varchar(128) NOT NULL, Description {TEXT},
        CreatedAtInSec bigint NOT NULL DEFAULT 0, LastRunCreatedAtInSec bigint NOT NULL DEFAULT 0,
        Namespace varchar(63) NOT NULL DEFAULT '', StorageState longtext NOT NULL DEFAULT ('AVAILABLE'),
        UNIQUE KEY idx_name_namespace (Name, Namespace)""",
    "mlpipeline.run_details": f"""UUID {ID} PRIMARY KEY, DisplayName {TEXT}, Name {TEXT}, Description {TEXT},
        Namespace varchar(63) NOT NULL DEFAULT '', ExperimentUUID varchar(64) NOT NULL DEFAULT '', JobUUID longtext,
        StorageState longtext NOT NULL DEFAULT ('AVAILABLE'), PipelineSpecManifest longtext,
        CreatedAtInSec bigint NOT NULL DEFAULT 0, ScheduledAtInSec bigint DEFAULT 0, FinishedAtInSec bigint DEFAULT 0,
        Conditions varchar(125) NOT NULL DEFAULT '', State longtext, StateHistory longtext,
        PipelineRuntimeManifest {TEXT}, WorkflowRuntimeManifest {TEXT},
        PipelineContextId bigint DEFAULT 0, PipelineRunContextId bigint DEFAULT 0,
        KEY namespace_createatinsec (Namespace, CreatedAtInSec),
        KEY namespace_conditions_finishedatinsec (Namespace, Conditions, FinishedAtInSec),
        KEY experimentuuid_createatinsec (ExperimentUUID, CreatedAtInSec),
        KEY experimentuuid_conditions_finishedatinsec (ExperimentUUID, Conditions, FinishedAtInSec)""",
    "mlpipeline.tasks": f"""UUID {ID} PRIMARY KEY, RunUUID {ID}, Name longtext, PodName {TEXT}, MLMDExecutionID {TEXT},
        Fingerprint {TEXT}, CreatedTimestamp bigint NOT NULL DEFAULT 0, StartedTimestamp bigint DEFAULT 0,
        FinishedTimestamp bigint DEFAULT 0, ParentTaskUUID longtext, State longtext, Payload longtext, {OF_RUN}""",
    "mlpipeline.run_metrics": f"""RunUUID {ID}, NodeID {ID}, Name {ID}, NumberValue double, Format longtext,
        Payload {TEXT}, PRIMARY KEY (RunUUID, NodeID, Name), {OF_RUN}""",
    "mlpipeline.resource_references": f"""ResourceUUID {ID}, ResourceType {ID}, ReferenceUUID {ID},
        ReferenceName {TEXT}, ReferenceType {ID}, Relationship {TEXT}, Payload {TEXT},
        PRIMARY KEY (ResourceUUID, ResourceType, ReferenceType),
        KEY referencefilter (ResourceType, ReferenceUUID, ReferenceType)""",
    "metadb.Type": "id int AUTO_INCREMENT PRIMARY KEY, name varchar(255) NOT NULL, type_kind tinyint NOT NULL",
    "metadb.Context": f"""id int AUTO_INCREMENT PRIMARY KEY, type_id int NOT NULL, name varchar(255) NOT NULL, {TIMES},
        UNIQUE KEY (type_id, name)""",
    "metadb.Execution": f"""id int AUTO_INCREMENT PRIMARY KEY, type_id int NOT NULL, last_known_state int,
        name varchar(255), {TIMES}, UNIQUE KEY (type_id, name)""",
    "metadb.Artifact": f"""id int AUTO_INCREMENT PRIMARY KEY, type_id int NOT NULL, uri text, state int,
        name varchar(255), {TIMES}, UNIQUE KEY (type_id, name)""",
    "metadb.ContextProperty": _properties("context"),
    "metadb.ExecutionProperty": _properties("execution"),
    "metadb.ArtifactProperty": _properties("artifact"),
    "metadb.ParentContext": "context_id int, parent_context_id int, PRIMARY KEY (context_id, parent_context_id)",
    "metadb.Association": """id int AUTO_INCREMENT PRIMARY KEY, context_id int NOT NULL, execution_id int NOT NULL,
        UNIQUE KEY (context_id, execution_id)""",
    "metadb.Attribution": """id int AUTO_INCREMENT PRIMARY KEY, context_id int NOT NULL, artifact_id int NOT NULL,
        UNIQUE KEY (context_id, artifact_id)""",
    "metadb.Event": """id int AUTO_INCREMENT PRIMARY KEY, artifact_id int NOT NULL, execution_id int NOT NULL,
        type int NOT NULL, milliseconds_since_epoch bigint, UNIQUE KEY (artifact_id, execution_id, type),
        KEY (execution_id)""",
    "metadb.EventPath": """event_id int NOT NULL, is_index_step bool NOT NULL DEFAULT 0, step_index int, step_key text,
        KEY (event_id)""",
}
# In place of `tasks` and the metadata store's, in a KFP that has no such store.
_CASCADE = "ON DELETE CASCADE ON UPDATE CASCADE"
TASK_TABLES = {
    "mlpipeline.tasks": f"""UUID {ID} PRIMARY KEY, RunUUID {ID}, pods json, Fingerprint varchar(255) NOT NULL,
        StartedInSec bigint DEFAULT 0, ParentTaskUUID varchar(191), LogicalKey varchar(64) UNIQUE,
        UNIQUE KEY (UUID, RunUUID), {OF_RUN}, FOREIGN KEY (ParentTaskUUID) REFERENCES tasks (UUID) {_CASCADE}""",
    "mlpipeline.artifacts": f"""UUID {ID} PRIMARY KEY, URI varchar(2048), URIHash varchar(64), Metadata json,
        CreatedAtInSec bigint NOT NULL DEFAULT 0, IdentityKey varchar(64) UNIQUE, KEY (CreatedAtInSec)""",
    "mlpipeline.artifact_tasks": f"""UUID {ID} PRIMARY KEY, ArtifactID {ID}, TaskID {ID}, RunUUID {ID}, {OF_RUN},
        FOREIGN KEY (ArtifactID) REFERENCES artifacts (UUID) {_CASCADE},
        FOREIGN KEY (TaskID, RunUUID) REFERENCES tasks (UUID, RunUUID) {_CASCADE}""",
}
_OWN_SCHEMAS = ("mysql", "information_schema", "performance_schema", "sys")


class MySql:
    """Listens on loopback. root has no password, as in KFP's manifests."""

    # As in KFP's manifests, native passwords are on. The metadata store's client knows no other.
    OPTIONS = (
        "--mysql-native-password=ON",
        "--innodb-flush-method=nosync",
        "--innodb-redo-log-capacity=32M",
        "--mysqlx=OFF",
    )

    def __init__(self, program, *options):
        # Not pytest's folder, whose path can be too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="kfp-load-mysql-"))
        self.data = self.folder / "data"
        self.port = free_port()
        self.url = f"mysql://root@127.0.0.1:{self.port}"
        options = ["--no-defaults", f"--user={getpass.getuser()}", f"--datadir={self.data}", *self.OPTIONS, *options]
        options += [f"--log-error={self.folder}/log", "--skip-log-bin", "--innodb-doublewrite=OFF"]
        subprocess.run(self._initializer(program, options), check=True, timeout=300, stdout=subprocess.DEVNULL)
        listen = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        self._process = subprocess.Popen([program, *options, *listen], stderr=subprocess.DEVNULL)
        try:
            self._root = self._first_connection()
        except BaseException:
            self.close()
            raise

    def sql(self, statement, values=None):
        """Runs one statement as root, and returns its rows."""
        with self._root.cursor() as cursor:
            cursor.execute(statement, values)
            return list(cursor.fetchall())

    def insert(self, table, **row):
        """Returns the id that the row was given, if its table counts them."""
        self.sql(f"INSERT INTO {table} ({', '.join(row)}) VALUES %s", [tuple(row.values())])
        return self._root.insert_id()

    def account(self, name, *rights, password="pass-word"):
        """The KFP_DB_URL of a new account with rights such as "SELECT ON mlpipeline.*"."""
        self.sql("CREATE USER %s IDENTIFIED BY %s", (name, password))
        for right in rights:
            self.sql(f"GRANT {right} TO %s", (name,))
        return f"mysql://{quote(name, safe='')}:{quote(password, safe='')}@127.0.0.1:{self.port}"

    def connect(self, url=None, **options):
        """The product's own connection: by default root's, and able to write."""
        return Connection(parse_url(url or self.url), **{"read_only": False, **options})

    def reset(self):
        """Undoes a test: its connections, settings, accounts and schemas."""
        others = "SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID() AND command <> 'Daemon'"
        for row in self.sql(others):
            try:
                self.sql("KILL %s", (row["id"],))
            except pymysql.Error as error:
                assert error.args[0] == 1094, error  # It has ended by itself.
        for name in self._changed_variables():
            self.sql(f"SET GLOBAL {name} = DEFAULT")
        for row in self.sql("SELECT user AS user FROM mysql.user WHERE host = '%'"):
            self.sql("DROP USER %s", (row["user"],))
        for row in self.sql("SHOW DATABASES"):
            if row["Database"] not in _OWN_SCHEMAS:
                self.sql(f"DROP DATABASE `{row['Database'].replace('`', '``')}`")
        self.sql("CREATE DATABASE mlpipeline")
        self.sql("CREATE DATABASE metadb")
        self.create(TABLES)
        self.sql("TRUNCATE performance_schema.events_statements_summary_by_digest")

    def create(self, tables):
        for table, columns in tables.items():
            self.sql(f"CREATE TABLE {table} ({columns})")

    def move_metadata(self, schema):
        """OpenShift AI has it in KFP's own schema."""
        self.sql(f"CREATE DATABASE IF NOT EXISTS {schema}")
        for table in TABLES:
            if table.startswith("metadb."):
                self.sql(f"RENAME TABLE {table} TO {table.replace('metadb', schema)}")
        self.sql("DROP DATABASE metadb")

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder)

    def _initializer(self, program, options):
        return [program, *options, "--initialize-insecure"]

    def _changed_variables(self):
        changed = "SELECT variable_name AS name FROM performance_schema.variables_info WHERE set_user = 'root'"
        rows = self.sql(f"{changed} AND variable_source = 'DYNAMIC' AND variable_name <> 'autocommit'")
        return [row["name"] for row in rows]

    def _first_connection(self):
        def connect():
            assert self._process.poll() is None, f"mysqld ended:\n{(self.folder / 'log').read_text()}"
            root = {"host": "127.0.0.1", "port": self.port, "user": "root"}
            with suppress(pymysql.OperationalError):
                return pymysql.connect(**root, autocommit=True, cursorclass=DictCursor)

        return wait_until(connect, "mysqld")


class MariaDb(MySql):
    """As OpenShift AI runs it: without the performance schema."""

    OPTIONS = ("--innodb-log-file-size=32M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync")

    def _initializer(self, program, options):
        installer = Path(program).resolve().parent.parent / "bin" / "mariadb-install-db"
        return [installer, *options, "--auth-root-authentication-method=normal", "--skip-test-db"]

    def _changed_variables(self):
        changed = "SELECT variable_name AS name FROM information_schema.system_variables"
        return [row["name"] for row in self.sql(f"{changed} WHERE global_value_origin = 'SQL'")]
