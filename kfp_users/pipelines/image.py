"""The container image of the built-in pipelines."""

import re

from msgspec.structs import replace

from kfp_users.scenario.model import Pipeline, Scenario
from kfp_users.scenario.operations import BUILT_IN_PIPELINES

# Alpine with a numeric, non-root user; nginx itself is never started. The kubelet needs the number to enforce
# runAsNonRoot, and KFP's launcher needs Alpine's CA roots to upload a step's log over HTTPS.
IMAGE = "nginxinc/nginx-unprivileged:1.30-alpine-slim"
# Runs as root, and has no CA roots. A result that names no image for a built-in was made with this one.
ROOT_IMAGE = "busybox:1.37"
# Before 2.3, the launcher makes an output artifact's folder in the image's own /, which only root can do.
_NO_SCRATCH_VOLUMES = re.compile(r"v?2\.[012]\.\d")


def with_images(scenario: Scenario, server_version: str | None) -> Scenario:
    """Names the image of every built-in, so that the result records it."""

    def named(pipeline: Pipeline) -> Pipeline:
        if pipeline.image or pipeline.source not in BUILT_IN_PIPELINES:
            return pipeline
        needs_root = pipeline.source == "metrics" and _NO_SCRATCH_VOLUMES.match(server_version or "")
        return replace(pipeline, image=ROOT_IMAGE if needs_root else IMAGE)

    return replace(scenario, pipelines={name: named(each) for name, each in scenario.pipelines.items()})


def recorded_image(pipeline: Pipeline) -> str | None:
    """Of a pipeline in a result. None for one from a file."""
    return pipeline.image or (ROOT_IMAGE if pipeline.source in BUILT_IN_PIPELINES else None)
