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

from kfp_users.pipelines.builtin import COMPILED, PARAMETERS, Builtin, command


def compile_builtin(builtin: Builtin) -> dict[str, Any]:
    def timed(seconds: float):  # type: ignore[no-untyped-def]  # The SDK reads a return type as an output.
        return dsl.ContainerSpec(image=builtin.image, command=command(builtin), args=[seconds])

    def instant():  # type: ignore[no-untyped-def]
        return dsl.ContainerSpec(image=builtin.image, command=command(builtin), args=["0"])

    body: Callable[..., Any] = timed if builtin.timed else instant
    body.__name__ = "step"
    component = dsl.container_component(body)

    def step(**inputs: float) -> Any:
        task = component(**inputs).set_caching_options(builtin.caching)
        for resource, count in builtin.resources.items():
            task.set_accelerator_type(resource).set_accelerator_limit(count)
        return task

    def single() -> None:
        step()

    def chain(seconds: float = builtin.seconds) -> None:
        last = step(seconds=seconds)
        for _ in range(builtin.length - 1):
            last = step(seconds=seconds).after(last)

    def fanout(seconds: float = builtin.seconds) -> None:
        with dsl.ParallelFor(list(range(builtin.width or 1)), parallelism=builtin.parallelism):
            step(seconds=seconds)

    function = fanout if builtin.width else chain if builtin.timed else single
    spec: dict[str, Any] = MessageToDict(dsl.pipeline(function, name=builtin.title).pipeline_spec)
    return spec


if __name__ == "__main__":
    for name, defaults in PARAMETERS.items():
        # A chain grows from its first step.
        spec = compile_builtin(replace(Builtin(name=name, **defaults), length=1))
        (COMPILED / f"{name}.json").write_text(json.dumps(spec, indent=2, sort_keys=True) + "\n", encoding="utf-8")
