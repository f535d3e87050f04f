"""The built-in pipelines, written with the SDK.

A test never runs this: importing the SDK takes seconds. It reads the specs in ../compiled/ instead, which
`python -m kfp_users.pipelines.sdk.definitions` writes.
"""

import json
from collections.abc import Callable
from typing import Any

from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
from kfp import dsl
from msgspec.structs import replace

from kfp_users.pipelines.builtin import COMPILED, PARAMETERS, Builtin, command, metrics_arguments


def compile_builtin(builtin: Builtin) -> dict[str, Any]:
    def timed(seconds: float):  # type: ignore[no-untyped-def]  # The SDK reads a return type as an output.
        return dsl.ContainerSpec(image=builtin.image, command=command(builtin), args=[seconds])

    def instant():  # type: ignore[no-untyped-def]
        return dsl.ContainerSpec(image=builtin.image, command=command(builtin), args=["0"])

    def measuring(metrics: dsl.Output[dsl.Metrics]):  # type: ignore[no-untyped-def]
        return dsl.ContainerSpec(image=builtin.image, command=command(builtin), args=list(metrics_arguments(builtin)))

    body: Callable[..., Any] = measuring if builtin.metrics else timed if builtin.timed else instant
    body.__name__ = "step"
    component = dsl.container_component(body)

    def step(**inputs: float) -> Any:
        task = component(**inputs).set_caching_options(builtin.caching)
        for resource, count in builtin.resources.items():
            task.set_accelerator_type(resource).set_accelerator_limit(count)
        return task

    def add_later_steps(first: Any, seconds: float) -> None:
        tasks = {"step": first}
        for name, before in list(builtin.steps.items())[1:]:
            tasks[name] = step(seconds=seconds)
            if before:
                tasks[name].after(tasks[before])

    def single() -> None:
        step()

    def chain(seconds: float = builtin.seconds) -> None:
        add_later_steps(step(seconds=seconds), seconds)

    def fanout(seconds: float = builtin.seconds) -> None:
        with dsl.ParallelFor(list(range(builtin.width or 1)), parallelism=builtin.parallelism):
            repeated = step(seconds=seconds)
        add_later_steps(repeated, seconds)

    function = fanout if builtin.width else chain if builtin.timed else single
    spec: dict[str, Any] = MessageToDict(dsl.pipeline(function, name=builtin.title).pipeline_spec)
    return spec


if __name__ == "__main__":
    for name, defaults in PARAMETERS.items():
        # A chain grows from its first step.
        spec = compile_builtin(replace(Builtin(name=name, **defaults), length=1))
        (COMPILED / f"{name}.json").write_text(json.dumps(spec, indent=2, sort_keys=True) + "\n", encoding="utf-8")
