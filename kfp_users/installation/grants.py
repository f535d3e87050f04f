"""Says which Kubernetes right is missing, with the commands that grant it and take it away."""

import json
import re
import shlex
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from kfp_users.results.installation import Evidence, MissingAccess, kubectl_command

_REFUSED_USER = re.compile(r'User "([^"]+)" cannot ')
_SERVICE_ACCOUNT = "system:serviceaccount:"


class Grant(NamedTuple):
    # The right, in words.
    right: str
    # Empty where the account's name is not known.
    commands: tuple[str, ...] = ()
    undo: tuple[str, ...] = ()


def grant(
    purpose: str, verbs: Sequence[str], resources: Sequence[str], namespace: str, refusal: str, context: str = ""
) -> Grant:
    """Of `verbs` on `resources`, such as `pods/log`, `workflows.argoproj.io` or the path `/metrics`.

    An empty `namespace` means the whole cluster. `refusal` is Kubernetes' 403 message, which names the account.
    """
    right = f"{' and '.join(verbs)} {', '.join(resources)}"
    if not (match := _REFUSED_USER.search(refusal)):
        return Grant(right)
    user = match[1]
    is_account = user.startswith(_SERVICE_ACCOUNT)
    subject = f"--serviceaccount={user.removeprefix(_SERVICE_ACCOUNT)}" if is_account else f"--user={user}"
    # Other rights, or another account's, get another name, so that neither a grant nor its undo touches them.
    name = f"kfp-load-{purpose}-{zlib.crc32(f'{right} {user}'.encode()):08x}"
    kind = "Role" if namespace else "ClusterRole"
    # `kubectl create role` refuses a resource that isn't served, such as those of a missing metrics-server.
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}}
    manifest = json.dumps(role | {"rules": _rules(verbs, resources)}, separators=(",", ":"))
    kubectl, kind = kubectl_command(context, namespace), kind.lower()
    binding = shlex.join(["create", f"{kind}binding", name, f"--{kind}={name}", subject])
    commands = (
        f"echo {shlex.quote(manifest)} | {kubectl} apply -f -",
        f"{kubectl} {binding} --dry-run=client -o yaml | {kubectl} apply -f -",
    )
    return Grant(right, commands, (f"{kubectl} delete {kind}binding,{kind} {name} --ignore-not-found",))


def missing_rights(
    evidence: Evidence, why: str, grants: Sequence[Grant], known: MissingAccess | None = None
) -> MissingAccess:
    """`known` is what was missing before for the same evidence, whose commands are kept."""
    earlier = [known] if known else []
    every: list[Grant | MissingAccess] = [*earlier, *grants]
    return MissingAccess(
        evidence=evidence,
        why=why,
        fix=f"An administrator can let the account {'; '.join(dict.fromkeys(each.right for each in grants))}.",
        commands=tuple(dict.fromkeys(command for each in every for command in each.commands)),
        undo=tuple(dict.fromkeys(command for each in every for command in each.undo)),
    )


def _rules(verbs: Sequence[str], resources: Sequence[str]) -> list[dict[str, Sequence[str]]]:
    groups: dict[str, list[str]] = {}
    for resource in (each for each in resources if not each.startswith("/")):
        whole, slash, part = resource.partition("/")
        name, _, group = whole.partition(".")
        groups.setdefault(group, []).append(name + slash + part)
    rules: list[dict[str, Sequence[str]]] = [
        {"apiGroups": [group], "resources": names, "verbs": verbs} for group, names in groups.items()
    ]
    paths = [each for each in resources if each.startswith("/")]
    return [*rules, {"nonResourceURLs": paths, "verbs": verbs}] if paths else rules
