"""The real metadata store on the tests' MySQL, behind gRPC-web, and the rows that KFP's runs leave."""

import socket
import subprocess
import uuid
from collections import Counter
from pathlib import Path

from tests.support.loopback import free_port
from tests.support.mysql import MariaDb
from tests.support.waiting import wait_until

CREATED = 1_790_000_000
METRICS = {f"metric-{number}": number + 0.5 for number in range(5)}
OUTPUT, INPUT = 4, 3


class MetadataServer:
    def __init__(self, command, mysql, folder):
        # It makes its own schema.
        mysql.sql("DROP DATABASE metadb")
        if not isinstance(mysql, MariaDb):
            mysql.sql("ALTER USER root@localhost IDENTIFIED WITH mysql_native_password BY ''")
        address, self._port, self._log = f"127.0.0.1:{free_port()}", free_port(), folder / "methods"
        self.url = f"http://127.0.0.1:{self._port}"
        self.store = subprocess.Popen([*command, address, "127.0.0.1", str(mysql.port)])
        with self._log.open("w") as log:
            bridge = [command[0], Path(__file__).with_name("grpc_web.py"), str(self._port), address]
            self._bridge = subprocess.Popen(bridge, stdout=log)

    def __enter__(self):
        def listens():
            assert self.store.poll() is None, "the metadata store ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self._port)) == 0

        try:
            wait_until(listens, "the metadata store", 150)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in (self.store, self._bridge):
            process.kill()
            process.wait()

    def calls(self):
        return Counter(self._log.read_text().split())


def add_experiment(mysql, name, experiment_id=None):
    experiment_id = experiment_id or str(uuid.uuid4())
    mysql.insert("mlpipeline.experiments", UUID=experiment_id, Name=name)
    return experiment_id


def add_run(mysql, experiment_id, name):
    """An ended run, in both schemas."""
    run_id, parent, child = (str(uuid.uuid4()) for _ in range(3))
    mysql.insert(
        "mlpipeline.run_details",
        UUID=run_id,
        DisplayName=name,
        Name="workflow-abcde",
        ExperimentUUID=experiment_id,
        CreatedAtInSec=CREATED,
        FinishedAtInSec=CREATED + 30,
        PipelineRuntimeManifest=f'{{"run": "{run_id}", "note": "100% \'é\'"}}',
    )
    for task_id, parent_id in ((parent, None), (child, parent)):
        payload = f"{task_id} of {run_id}"
        row = {"UUID": task_id, "RunUUID": run_id, "ParentTaskUUID": parent_id, "Payload": payload}
        mysql.insert("mlpipeline.tasks", **row, Fingerprint="abc", CreatedTimestamp=CREATED)
    mysql.insert("mlpipeline.run_metrics", RunUUID=run_id, NodeID="node", Name="accuracy", NumberValue=0.5)
    reference = {"ReferenceUUID": experiment_id, "ReferenceType": "Experiment"}
    mysql.insert("mlpipeline.resource_references", ResourceUUID=run_id, ResourceType="Run", **reference)
    return run_id, add_metadata(mysql, run_id)


def add_metadata(mysql, run_id, metrics=METRICS):
    """A root and a step, with one artifact. Returns the ids of the step and the artifact."""

    def insert(table, **row):
        return mysql.insert(f"metadb.{table}", **row)

    def found(table, **row):
        where = " AND ".join(f"{column} = %s" for column in row)
        rows = mysql.sql(f"SELECT id FROM metadb.{table} WHERE {where}", list(row.values()))
        return rows[0]["id"] if rows else insert(table, **row)

    def node(table, type_name, **row):
        kind = {"Execution": 0, "Artifact": 1, "Context": 2}[table]
        type_id = found("Type", name=type_name, type_kind=kind)
        return insert(table, type_id=type_id, create_time_since_epoch=CREATED * 1000, **row)

    def set_property(table, owner, name, **value):
        insert(f"{table}Property", **{f"{table.lower()}_id": owner}, name=name, is_custom_property=1, **value)

    pipeline = found("Context", type_id=found("Type", name="system.Pipeline", type_kind=2), name="train")
    context = node("Context", "system.PipelineRun", name=run_id)
    set_property("Context", context, "pipeline_root", string_value=f"minio://bucket/train/{run_id}")
    insert("ParentContext", context_id=context, parent_context_id=pipeline)
    root = node("Execution", "system.DAGExecution", name=f"run/{run_id}")
    step = node("Execution", "system.ContainerExecution")
    set_property("Execution", step, "parent_dag_id", int_value=root)
    artifact = node("Artifact", "system.Metrics", uri=f"minio://bucket/train/{run_id}/metrics")
    set_property("Artifact", artifact, "display_name", string_value="metrics")
    for name, value in metrics.items():
        set_property("Artifact", artifact, name, double_value=value)
    for owner in (context, pipeline):
        insert("Attribution", context_id=owner, artifact_id=artifact)
        for execution in (root, step):
            insert("Association", context_id=owner, execution_id=execution)
    event = insert(
        "Event", artifact_id=artifact, execution_id=step, type=OUTPUT, milliseconds_since_epoch=CREATED * 1000
    )
    insert("EventPath", event_id=event, is_index_step=0, step_key="metrics")
    return {"context": context, "step": step, "artifact": artifact}


def checksums(mysql):
    tables = mysql.sql(
        "SELECT CONCAT(table_schema, '.', table_name) AS name FROM information_schema.tables "
        "WHERE table_schema NOT IN ('mysql', 'information_schema', 'performance_schema', 'sys')"
    )
    return {
        row["Table"]: row["Checksum"] for row in mysql.sql(f"CHECKSUM TABLE {', '.join(t['name'] for t in tables)}")
    }
