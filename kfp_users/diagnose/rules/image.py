"""An image could not be pulled, or took long to."""

import re
from collections.abc import Iterator

from kfp_users.diagnose.case import SLOW, Case, Match
from kfp_users.diagnose.evidence import quoted, runs_of
from kfp_users.diagnose.run_time import dominant_part
from kfp_users.results.model import Cause
from kfp_users.results.pods import PULLING

_NO_IMAGE = re.compile("ImagePullBackOff|ErrImagePull|InvalidImageName|ErrImageNeverPull|failed to look-up entrypoint")
_PREPULL = "Put the image on the nodes beforehand, use a nearer registry, or use a smaller image."


def cannot_be_pulled(case: Case) -> Iterator[Match]:
    problems = [each for each in case.broken() if _NO_IMAGE.search(f"{each.state} {each.message}")]
    if not problems:
        return
    image = next((f"The image {each.image}" for each in problems if each.image), "An image")
    cause = Cause(
        component="image",
        kind="unavailable",
        summary=f"{image} can't be pulled, which stopped {runs_of(case, problems)}.",
        evidence=quoted(case, problems),
        advice="Check its name, and that the nodes can reach its registry and have its pull secret. "
        "For the built-in pipelines, the scenario's `image` names another.",
    )
    yield Match(case.weight(problems), cause, problems)


def slow_pull(case: Case) -> Iterator[Match]:
    if (part := dominant_part(case, "image_pull", PULLING)) is not None:
        summary = "Pods waited for their images to be pulled."
        cause = Cause(component="image", kind="resources", summary=summary, evidence=[part.evidence], advice=_PREPULL)
        yield Match(SLOW + part.share, cause)


RULES = (cannot_be_pulled, slow_pull)
