"""Turns a scenario's pipeline into a package."""

import msgspec

from kfp_users.errors import InputError
from kfp_users.pipelines import builtin
from kfp_users.pipelines.package import Package
from kfp_users.pipelines.parameters import check
from kfp_users.pipelines.spec import Loop, Spec
from kfp_users.pipelines.upload import serialize
from kfp_users.pipelines.v1 import ArgoSpec, TektonSpec
from kfp_users.pipelines.v2 import V2Spec
from kfp_users.scenario.model import Format, Pipeline

_SPECS: dict[Format, type[Spec]] = {"v2": V2Spec, "argo": ArgoSpec, "tekton": TektonSpec}


def load_package(name: str, pipeline: Pipeline, *, will_run: bool, server_format: Format = "v2") -> Package:
    if pipeline.source not in builtin.PARAMETERS:
        raise InputError(f"pipeline {name}: only built-in pipelines can be loaded so far.")
    chosen = builtin.configure(pipeline)
    form = pipeline.format or server_format
    spec = _SPECS[form](builtin.build(chosen, form))
    declared = spec.parameters()
    values = check(declared, {"seconds": chosen.seconds} if chosen.timed else {}, complete=will_run)
    spec.disable_caching()
    shape = spec.shape(values)
    widest = max(shape.loops, key=lambda loop: loop.width or 0, default=Loop(None, None))
    inline = msgspec.json.encode(spec.inline()) if pipeline.inline else None
    return Package(
        format=spec.format,
        filename="pipeline.yaml",
        data=serialize(spec, pipeline.pad_to),
        parameters=values,
        inline=inline,
        service_account=pipeline.service_account,
        task_names=sorted(shape.task_names),
        pods=shape.pods,
        width=widest.width,
        parallelism=widest.parallelism,
        seconds=chosen.seconds,
    )
