"""Says which Kubernetes right is missing, with the command that grants it."""

import re
import shlex
from collections.abc import Sequence

from kfp_users.results.installation import kubectl_command

_REFUSED_USER = re.compile(r'User "([^"]+)" cannot ')
_SERVICE_ACCOUNT = "system:serviceaccount:"


def grant_command(
    purpose: str, verbs: Sequence[str], resources: Sequence[str], namespace: str, refusal: str, context: str = ""
) -> str:
    """What an administrator runs to grant `verbs` on `resources`, such as `pods/log` or `workflows.argoproj.io`.

    An empty `namespace` means the whole cluster. `refusal` is Kubernetes' 403 message, which names the account.
    """
    user = match[1] if (match := _REFUSED_USER.search(refusal)) else "YOUR_USER"
    is_account = user.startswith(_SERVICE_ACCOUNT)
    subject = f"--serviceaccount={user.removeprefix(_SERVICE_ACCOUNT)}" if is_account else f"--user={user}"
    kubectl = kubectl_command(context, namespace)
    kind, name = "role" if namespace else "clusterrole", f"kfp-load-{purpose}"
    role = ["create", kind, name, f"--verb={','.join(verbs)}", f"--resource={','.join(resources)}"]
    binding = ["create", f"{kind}binding", name, f"--{kind}={name}", subject]
    return f"{kubectl} {shlex.join(role)} && {kubectl} {shlex.join(binding)}"
