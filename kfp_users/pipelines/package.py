"""A pipeline, ready to upload and run."""

from typing import Any

from msgspec import Struct

from kfp_users.scenario.model import Format


class Package(Struct, frozen=True, kw_only=True):
    format: Format
    # What is uploaded.
    filename: str
    data: bytes
    # A run's parameters, checked against the pipeline's own. Typed for v2, strings for Argo and Tekton.
    parameters: dict[str, Any] = {}
    # For `inline: true`, as JSON: the run's `pipeline_spec` (v2), or the workflow manifest.
    inline: bytes | None = None
    service_account: str | None = None
    compile_s: float | None = None
    # The names under which the server lists the user's own tasks (not loops, conditions or drivers).
    task_names: list[str] = []
    # For one run; None when a loop's width or a condition is known only at run time.
    pods: int | None = None
    # Of its widest loop: how many iterations there are, and its own limit on them, if any.
    width: int | None = None
    parallelism: int | None = None
    # How long each task of a built-in takes.
    seconds: float | None = None

    def why_unsupported(self, api: str) -> str | None:
        """Why a server with this API version can't take it, as the rest of a sentence about the pipeline."""
        if self.format != "v2" or api != "v1beta1":
            return None
        fix = "Compile it with that server's SDK; `python:` names the environment."
        return f"is in the v2 format, and the server has only v1beta1. {fix}"
