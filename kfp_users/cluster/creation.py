"""Creates all the objects that a test needs, or none."""

from kfp_users.cluster import deployment, layout, read_roles
from kfp_users.cluster.deployment import Deployment, component, name_of
from kfp_users.cluster.granting import Granter
from kfp_users.cluster.layout import Object
from kfp_users.cluster.logs import Say
from kfp_users.cluster.namespace import Namespace
from kfp_users.kube.client import KubeError

# Checked first, so that nobody starts a test that they can't follow, stop or remove.
_RIGHTS = {
    ("", "pods"): ["list", "patch"],
    ("", "pods/log"): ["get"],
    ("", "events"): ["list"],
    ("", "configmaps"): ["create", "get", "list", "delete"],
    ("", "services"): ["create", "list", "delete"],
    ("batch", "jobs"): ["create", "list", "delete"],
    ("batch", "cronjobs"): ["list"],
    ("networking.k8s.io", "networkpolicies"): ["create", "list", "delete"],
}
_RIGHTS_FOR_AN_ACCOUNT = {
    ("", "serviceaccounts"): ["create", "list", "delete"],
    ("rbac.authorization.k8s.io", "roles"): ["create", "list", "delete"],
    ("rbac.authorization.k8s.io", "rolebindings"): ["create", "list", "delete"],
}


def _missing_rights(namespace: Namespace, rights: dict[tuple[str, str], list[str]]) -> list[str]:
    refused = {name: [v for v in verbs if not namespace.may(v, group, name)] for (group, name), verbs in rights.items()}
    return [f"{', '.join(verbs)} on {name}" for name, verbs in refused.items() if verbs]


def check_rights(namespace: Namespace, objects: list[Object]) -> None:
    makes_account = any(each["kind"] == "ServiceAccount" for each in objects)
    basic, for_account = (
        _missing_rights(namespace, _RIGHTS),
        _missing_rights(namespace, _RIGHTS_FOR_AN_ACCOUNT if makes_account else {}),
    )
    if basic or for_account:
        other_way = "" if basic else ", or name an existing account with --service-account"
        raise KubeError(
            f"RBAC: in the namespace {namespace.name} you lack {'; '.join(basic + for_account)}. "
            f"Ask for these rights{other_way}. Nothing was created.",
            403,
        )


def create_all(namespace: Namespace, objects: list[Object], say: Say) -> Deployment:
    check_rights(namespace, objects)
    granter = Granter(namespace, objects, say)
    needed = [each for each in objects if not read_roles.is_read_role(each)]
    # The settings must not name a role that the user will be unable to delete.
    annotations = needed[0]["metadata"].setdefault("annotations", {})
    annotations.pop(layout.READ_ROLES_ANNOTATION, None)
    annotations |= granter.annotation
    made: list[Object] = []
    for wanted in needed:
        try:
            if wanted["kind"] == "Job" and component(wanted) == "master":
                granter.create(made)
            made.append(namespace.create(wanted))
        except KubeError as error:
            # A call that got no answer may still have succeeded.
            raise KubeError(f"{error} {_roll_back(namespace, [*made, wanted] if error.retryable else made)}") from None
    master = next(each for each in made if each["kind"] == "Job" and component(each) == "master")
    return deployment.from_objects(namespace, made[0], master)


def _roll_back(namespace: Namespace, made: list[Object]) -> str:
    try:
        for each in reversed(made):
            namespace.delete(each["kind"], name_of(each), each["metadata"].get("namespace", ""))
    except KubeError:
        return "The objects already created could not be removed: see `kfp-load cluster status`."
    return "Nothing is left in the cluster."
