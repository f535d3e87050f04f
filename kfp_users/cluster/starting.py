"""Creating a test's objects: all of them, or none."""

from kfp_users.cluster import launched
from kfp_users.cluster.kube import ClusterError, Kube
from kfp_users.cluster.launch import Object
from kfp_users.cluster.launched import Launched, component, name_of

# Asked about first, so that nobody starts a test that they can't follow, stop or remove.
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


def _lacking(kube: Kube, rights: dict[tuple[str, str], list[str]]) -> list[str]:
    refused = {name: [v for v in verbs if not kube.may(v, group, name)] for (group, name), verbs in rights.items()}
    return [f"{', '.join(verbs)} on {name}" for name, verbs in refused.items() if verbs]


def check_rights(kube: Kube, objects: list[Object]) -> None:
    makes_account = any(each["kind"] == "ServiceAccount" for each in objects)
    basic, for_account = _lacking(kube, _RIGHTS), _lacking(kube, _RIGHTS_FOR_AN_ACCOUNT if makes_account else {})
    if basic or for_account:
        other_way = "" if basic else ", or name an existing account with --service-account"
        raise ClusterError(
            f"RBAC: in the namespace {kube.namespace} you lack {'; '.join(basic + for_account)}. "
            f"Ask for these rights{other_way}. Nothing was created.",
            403,
        )


def start(kube: Kube, objects: list[Object]) -> Launched:
    check_rights(kube, objects)
    made: list[Object] = []
    for wanted in objects:
        try:
            made.append(kube.create(wanted))
        except ClusterError as error:
            # A call that got no answer may still have been carried out.
            raise ClusterError(f"{error} {_undo(kube, [*made, wanted] if error.passing else made)}") from None
    master = next(each for each in made if each["kind"] == "Job" and component(each) == "master")
    return launched.from_objects(kube, made[0], master)


def _undo(kube: Kube, made: list[Object]) -> str:
    try:
        for each in reversed(made):
            kube.delete(each["kind"], name_of(each), each["metadata"]["namespace"])
    except ClusterError:
        return "What was made could not be removed: see `kfp-load cluster status`."
    return "Nothing is left in the cluster."
