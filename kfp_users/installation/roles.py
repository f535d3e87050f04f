"""Recognises KFP's components, as standalone KFP, Kubeflow, Charmed Kubeflow and OpenShift AI name them."""

import re

from kfp_users.installation.objects import Container, WorkloadObject
from kfp_users.installation.table import PARTS
from kfp_users.results.installation import Role

# By a workload's name or its `app` label, and by the last part of its image's name. Databases and object stores have
# no images here, since other software runs the same ones.
_NAMES: dict[Role, str] = {part.role: part.names for part in PARTS.values() if part.role and part.names}
_IMAGES: dict[Role, str] = {part.role: part.images for part in PARTS.values() if part.role and part.images}
_NAMES["ui"], _IMAGES["ui"] = (
    r"(.+-)?ml-pipeline-ui|ds-pipeline-ui-.+|kfp-ui",
    r"kfp-frontend|(odh-ml|ds)-pipelines-frontend.*",
)
_OLDER_IMAGES: dict[str, Role] = {"ml-pipeline/api-server": "api-server", "ml-pipeline/frontend": "ui"}
_SIDECARS = re.compile(r"istio-proxy|oauth2?-proxy|kube-rbac-proxy|linkerd-proxy|cloud-?sql-proxy|charm")


def role_of_name(name: str) -> Role:
    return next((role for role, pattern in _NAMES.items() if re.fullmatch(pattern, name)), "other")


def role_of(workload: WorkloadObject) -> Role:
    if is_named_for_role(workload):
        return role_of_name(workload.metadata.name)
    if any("globalKubernetesWebhookMode" in each for each in main_container(workload).args):
        # OpenShift AI runs the API server's image as a webhook too.
        return "other"
    labels = workload.spec.template.metadata.labels
    by_image = _role_of_image(main_container(workload).image)
    return by_image or role_of_name(labels.get("app") or labels.get("app.kubernetes.io/name", ""))


def is_named_for_role(workload: WorkloadObject) -> bool:
    return role_of_name(workload.metadata.name) != "other"


def main_container(workload: WorkloadObject) -> Container:
    containers = workload.spec.template.spec.containers or [Container()]
    return min(containers, key=lambda each: (not _role_of_image(each.image), bool(_SIDECARS.fullmatch(each.name))))


def image_version(image: str) -> str | None:
    """Its tag. None if it has only a digest."""
    return image.partition("@")[0].rpartition("/")[2].partition(":")[2] or None


def _role_of_image(image: str) -> Role | None:
    parts = image.partition("@")[0].split("/")
    parts[-1] = parts[-1].partition(":")[0]
    older = _OLDER_IMAGES.get("/".join(parts[-2:]))
    return older or next((role for role, pattern in _IMAGES.items() if re.fullmatch(pattern, parts[-1])), None)
