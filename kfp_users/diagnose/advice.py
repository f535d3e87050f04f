"""Next steps as commands. A setting is named only with its present value, or with the fact that it is unknown."""

import json
from math import ceil

from kfp_users.results.installation import Installation, Role, Workload, kubectl_command

# For a command about a component that could not be read.
_USUAL_NAMES: dict[Role, str] = {
    "api-server": "ml-pipeline",
    "persistence-agent": "ml-pipeline-persistenceagent",
    "workflow-controller": "workflow-controller",
    "metadata-store": "metadata-grpc-deployment",
}


def kubectl(installation: Installation, namespace: str, *words: str) -> str:
    return kubectl_command(installation.context, namespace, *words)


def on_workload(installation: Installation, role: Role, verb: str, *words: str) -> str:
    workload = installation.workload(role) or Workload(
        role=role, namespace="kubeflow", name=_USUAL_NAMES.get(role, role)
    )
    return kubectl(installation, workload.namespace, *verb.split(), f"{workload.kind.lower()}/{workload.name}", *words)


def number_of(installation: Installation, role: Role, name: str) -> float | None:
    """None when the setting is unknown, unlimited, or no number."""
    setting = installation.setting(role, name)
    try:
        value = float(setting.value or "") if setting else 0.0
    except ValueError:
        return None
    return value if 0 < value < 1e9 else None


def present(installation: Installation, role: Role, name: str) -> str:
    setting = installation.setting(role, name)
    if setting is None or setting.value is None:
        return f"{name} (its value could not be read)"
    return f"{name} (now {setting.value}{', the default' if setting.default else ''})"


def change(installation: Installation, role: Role, values: dict[str, object]) -> str:
    """The command that changes settings which are all made in the same way."""
    setting, workload = installation.setting(role, next(iter(values))), installation.workload(role)
    if setting and workload and setting.source.startswith("configmap/"):
        patch = json.dumps({"data": {name: str(value) for name, value in values.items()}})
        return kubectl(installation, workload.namespace, "patch", setting.source, "-p", patch)
    pairs = [f"{name}={value}" for name, value in values.items()]
    if next(iter(values)).startswith("--"):
        return f"{on_workload(installation, role, 'edit')} (and set {' '.join(pairs)} in its args)"
    return on_workload(installation, role, "set env", *pairs)


def raised(value: float | None, least: float = 1) -> int:
    """Far enough for the next limit to show."""
    return ceil(max((value or 0) * 4, least))
