"""Turns a scenario's pipeline into a package."""

from typing import Any

import msgspec

from kfp_users.errors import InputError
from kfp_users.pipelines import builtin
from kfp_users.pipelines.package import Package
from kfp_users.pipelines.parameters import check
from kfp_users.pipelines.source import read_source
from kfp_users.pipelines.spec import Loop, Spec, lookup
from kfp_users.pipelines.upload import serialize
from kfp_users.pipelines.v1 import ArgoSpec, TektonSpec
from kfp_users.pipelines.v2 import V2Spec
from kfp_users.scenario.model import Format, Pipeline
from kfp_users.text import one_line

_SPECS: dict[Format, type[Spec]] = {"v2": V2Spec, "argo": ArgoSpec, "tekton": TektonSpec}
# Kubernetes allows an object 256 KiB of annotations, and the server adds a few of its own.
MAX_V1_RUN_PADDING = 250 * 1024


def load_package(name: str, pipeline: Pipeline, *, will_run: bool, server_format: Format = "v2") -> Package:
    """Raises InputError with a line for each problem. A pipeline that won't run may lack parameters."""
    try:
        if pipeline.source in builtin.PARAMETERS:
            return _load_builtin(pipeline, will_run, pipeline.format or server_format)
        return _load_file(pipeline, will_run)
    except InputError as error:
        place = f"{pipeline.origin}: " if pipeline.origin else ""
        lines = [f"{place}pipeline {name}: {problem}" for problem in str(error).split("\n")]
        raise InputError("\n".join(one_line(line, 2500) for line in lines)) from None


def _load_builtin(pipeline: Pipeline, will_run: bool, form: Format) -> Package:
    chosen = builtin.configure(pipeline)
    spec = _SPECS[form](builtin.build(chosen, form))
    package = _package(spec, pipeline, {"seconds": chosen.seconds} if chosen.timed else {}, will_run)
    return msgspec.structs.replace(package, seconds=chosen.seconds)


def _load_file(pipeline: Pipeline, will_run: bool) -> Package:
    try:
        spec, compile_s = read_source(pipeline.source, pipeline.python)
        package = _package(spec, pipeline, pipeline.params, will_run)
        # Names and counts came from the file: check their types here, not in a worker.
        return msgspec.convert(msgspec.structs.asdict(package) | {"compile_s": compile_s}, Package)
    except KeyError as error:
        cause = f"{one_line(str(error), 100)} is missing"
    except RecursionError:
        cause = "a component contains itself"
    except (TypeError, AttributeError, ValueError, OverflowError) as error:
        cause = f"a value is of the wrong kind: {one_line(str(error), 100)}"
    # The server is the judge of a spec. Only damage to the parts that we read or change ends up here.
    raise InputError(f"{pipeline.source}: the spec is damaged ({cause}). Compile the pipeline again.")


def _package(spec: Spec, pipeline: Pipeline, given: dict[str, Any], will_run: bool) -> Package:
    if not pipeline.caching:
        spec.disable_caching()
    declared = spec.parameters()
    values = check(declared, given, presets=spec.presets, complete=will_run)
    spec.embed(values)
    shape = spec.shape({name: parameter.default for name, parameter in declared.items()} | values)
    widest = max(shape.loops, key=lambda loop: loop.width or 0, default=Loop(None, None))
    if will_run and pipeline.pad_to and not pipeline.inline and spec.format != "v2":
        _check_run_padding(spec, pipeline.pad_to)
    # Before the padding, which is for uploads.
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
    )


def _check_run_padding(spec: Spec, pad_to: int) -> None:
    annotations = msgspec.json.encode(lookup(spec.document, "metadata", "annotations"))
    most = len(serialize(spec, None)) + max(MAX_V1_RUN_PADDING - len(annotations), 0)
    if pad_to > most:
        raise InputError(
            f"padded past {most:,} bytes, this v1 pipeline can be uploaded but not run, because Kubernetes limits "
            "annotations. Lower `pad_to`, or define a second pipeline without it for the runs."
        )
