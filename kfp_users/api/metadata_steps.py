"""A step's calls in KFP 2.17: to the metadata store, and to the API server for the cache."""

import json
from typing import Any
from uuid import uuid4

import msgspec

from kfp_users.api.metadata import MetadataStore, message
from kfp_users.api.objects import Named
from kfp_users.api.steps import Output, Step, StepRun, StepStore, new_fingerprint, now
from kfp_users.api.transport import Caller, Request
from kfp_users.api.wire import decoder, page_decoder, query

_TASKS = "/apis/v1alpha1/tasks"
_PIPELINE, _RUN = "system.Pipeline", "system.PipelineRun"
_RUNNING, _COMPLETE, _LIVE, _OUTPUT = 2, 3, 2, 4
# As long as the object store's settings, which a run's context and every artifact hold.
_SESSION = json.dumps({"Provider": "none", "Params": {"padding": "-" * 200}})


class MetadataSteps(StepStore):
    def __init__(self, call: Caller, namespace: str, url: str) -> None:
        super().__init__(call, namespace)
        self._store = MetadataStore(call, url)

    def look_up(self, pipeline: str, fingerprint: str) -> None:
        wanted = {"fingerprint": fingerprint, "pipelineName": f"pipeline/{pipeline}", "namespace": self._namespace}
        where = {"predicates": [{"op": "EQUALS", "key": key, "stringValue": each} for key, each in wanted.items()]}
        path = _TASKS + query({"page_size": 1, "sort_by": "created_at desc", "filter": json.dumps(where)})
        self._call(Request("ListTasksV1", "GET", path, page_decoder("tasks", Named), part="cache_lookup"))

    def begin(self, run_id: str, pipeline: str) -> StepRun:
        # With no `pipeline_root`, cleanup doesn't say that the run left files.
        about = _properties(namespace=self._namespace, resource_name="run-resource", pipeline_root="")
        parent = self._context_or_new(_PIPELINE, pipeline, [])
        own = self._context_or_new(_RUN, run_id, about + _properties(store_session_info=_SESSION))
        if not self._store.ask("GetParentContextsByContext", "Node", "Nodes", id=own.id).items:
            self._write("PutParentContexts", "Links", "Nodes", items=[{"child_id": own.id, "parent_id": parent.id}])
        dag = self._new_execution("system.DAGExecution", _properties(display_name="", task_name=""), [parent, own])
        return StepRun(run_id, pipeline, str(dag))

    def write(self, step: Step) -> None:
        fingerprint = new_fingerprint()
        self._launch(step, self._drive(step, fingerprint), fingerprint)

    def _drive(self, step: Step, fingerprint: str) -> int:
        run, dag = step.run, int(step.run.parent)
        contexts = [self._context(_PIPELINE, run.pipeline), self._context(_RUN, run.id)]
        self._read("GetParentContextsByContext", "Node", "Nodes", id=contexts[1].id)
        self._execution(dag)
        self._contexts_of(dag, first=True)
        # The artifacts that the run was given. There are none.
        self._store.ask("GetEventsByExecutionIDs", "ByIds", "Nodes", "other", ids=[dag])
        self._store.ask("GetArtifactsByID", "ByIds", "Nodes", "other")
        self.look_up(run.pipeline, fingerprint)
        inputs = {"fields": [{"key": "number", "value": {"number_value": 1}}]}
        properties = _properties(display_name=step.name, task_name=step.name, cache_fingerprint=fingerprint)
        properties += _properties(parent_dag_id=dag, inputs=inputs, pod_name="", pod_uid="", namespace="", image="")
        execution = self._new_execution("system.ContainerExecution", properties, contexts)
        self._execution(execution)
        return execution

    def _launch(self, step: Step, execution_id: int, fingerprint: str) -> None:
        began, execution = now(), self._execution(execution_id)
        contexts = self._contexts_of(execution_id, first=True)
        pod = {"pod_name": f"{step.name}-impl", "pod_uid": str(uuid4()), "namespace": self._namespace}
        for each in execution.custom_properties:
            if each.key in pod:
                each.value.string_value = pod[each.key]
        self._write("PutExecution", "PutExecution", "Node", "update_task", execution=execution)
        events = [
            {
                "event": {
                    "artifact_id": self._new_artifact(each),
                    "path": {"steps": [{"key": each.key}]},
                    "type": _OUTPUT,
                }
            }
            for each in step.outputs
        ]
        entry = {"namespace": self._namespace, "pipelineName": f"pipeline/{step.run.pipeline}", "runId": step.run.id}
        entry |= {"mlmdExecutionID": str(execution_id), "created_at": began, "finished_at": now()}
        body = msgspec.json.encode(entry | {"fingerprint": fingerprint})
        self._call(Request("CreateTaskV1", "POST", _TASKS, decoder(Named), body, repeatable=False, part="cache_entry"))
        execution.last_known_state = _COMPLETE
        execution.custom_properties.extend(message("Property", **each) for each in _properties(outputs={}))
        self._write(
            "PutExecution", "PutExecution", "Node", "update_task", execution=execution, events=events, contexts=contexts
        )
        # To see whether the parent has ended.
        self._execution(int(step.run.parent))
        self._contexts_of(int(step.run.parent))
        self._contexts_of(execution_id)

    def _context(self, kind: str, name: str) -> Any:
        return self._read("GetContextByTypeAndName", "ByName", "Contexts", type_name=kind, context_name=name)[0]

    def _context_or_new(self, kind: str, name: str, properties: list[Any]) -> Any:
        if not self._store.ask("GetContextByTypeAndName", "ByName", "Nodes", type_name=kind, context_name=name).items:
            type_id = self._write("PutContextType", "PutType", "Node", type={"name": kind}).id
            context = {"type_id": type_id, "name": name, "custom_properties": properties}
            self._write("PutContexts", "Contexts", "ByIds", items=[context])
        return self._context(kind, name)

    def _contexts_of(self, execution: int, *, first: bool = False) -> Any:
        """Each pod asks for the types once."""
        for kind in (_PIPELINE, _RUN) if first else ():
            self._read("GetContextType", "ByName", "Nodes", type_name=kind)
        return self._read("GetContextsByExecution", "Node", "Contexts", id=execution)

    def _execution(self, id: int) -> Any:
        return self._read("GetExecutionsByID", "ByIds", "Executions", ids=[id])[0]

    def _new_execution(self, kind: str, properties: list[Any], contexts: list[Any]) -> int:
        type_id = self._write("PutExecutionType", "PutType", "Node", type={"name": kind}).id
        new = {"type_id": type_id, "last_known_state": _RUNNING, "custom_properties": properties}
        return int(
            self._write("PutExecution", "PutExecution", "Node", "create_task", execution=new, contexts=contexts).id
        )

    def _new_artifact(self, output: Output) -> int:
        type_id = self._write("PutArtifactType", "PutType", "Node", type={"name": f"system.{output.type}"}).id
        properties = _properties(display_name=output.key, store_session_info=_SESSION, **output.metadata)
        new = {"type_id": type_id, "uri": output.uri, "state": _LIVE, "custom_properties": properties}
        ids = self._write("PutArtifacts", "Artifacts", "ByIds", "create_artifact", items=[new]).ids
        return int(self._read("GetArtifactsByID", "ByIds", "Nodes", ids=ids)[0].id)

    def _read(self, method: str, request: str, reply: str, **fields: Any) -> Any:
        return self._store.ask(method, request, reply, "other", may_be_empty=False, **fields).items

    def _write(self, method: str, request: str, reply: str, part: str = "other", **fields: Any) -> Any:
        return self._store.ask(method, request, reply, part, may_be_empty=request == "Links", **fields)


def _properties(**values: object) -> list[dict[str, Any]]:
    kinds: dict[type, str] = {str: "string_value", int: "int_value", dict: "struct_value"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in values.items()]
