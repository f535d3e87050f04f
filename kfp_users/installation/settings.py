"""The settings that limit KFP. Only those named here are kept, and only if the value is a number or a duration.

The defaults are those of KFP 1.8 to 2.17 and of Argo 3 and 4.
"""

import re
from collections.abc import Callable

import msgspec
import yaml
from msgspec.structs import replace

from kfp_users.installation.container import Configuration
from kfp_users.installation.objects import Volume
from kfp_users.installation.roles import image_version
from kfp_users.results.installation import UNLIMITED, Role, Setting

_NUMBER_OR_DURATION = re.compile(r"(\d{1,12}(\.\d{1,9})?(ns|us|ms|s|m|h|[KMG](i?B)?)?){1,3}")
# From this version on, the schedule controller's image passes its variables on as flags.
_SCHEDULE_VARIABLES_SINCE = (2, 16)
_ARGO_LIMITS = {
    "parallelism": ("parallelism",),
    "namespaceParallelism": ("namespaceParallelism",),
    "resourceRateLimit": ("resourceRateLimit", "limit"),
    "resourceRateLimit.burst": ("resourceRateLimit", "burst"),
    "workflowDefaults.parallelism": ("workflowDefaults", "spec", "parallelism"),
}


def read_settings(role: Role, config: Configuration, volumes: list[Volume]) -> dict[str, Setting]:
    readers: dict[Role, Callable[[], dict[str, Setting]]] = {
        "api-server": lambda: _api_server(config, volumes),
        "persistence-agent": lambda: _agent(config),
        "schedule-controller": lambda: _schedule_controller(config),
        "workflow-controller": lambda: _argo(config),
        "database": lambda: _database(config),
    }
    return {name: _checked(setting) for name, setting in readers.get(role, dict)().items()}


def argo_flag(config: Configuration, name: str) -> Setting | None:
    """Argo also takes each flag from a variable."""
    return config.flag(name) or config.variable("ARGO_" + name.lstrip("-").upper().replace("-", "_"))


def _checked(setting: Setting) -> Setting:
    value = (setting.value or "").strip()
    return replace(setting, value=value if value == UNLIMITED or _NUMBER_OR_DURATION.fullmatch(value) else None)


def _api_server(config: Configuration, volumes: list[Volume]) -> dict[str, Setting]:
    return {
        name: config.variable(name) or _in_config_file(config, volumes, name) or Setting(default, default=True)
        for name, default in (("CLIENTQPS", "5"), ("CLIENTBURST", "10"))
    }


def _in_config_file(config: Configuration, volumes: list[Volume], name: str) -> Setting | None:
    """OpenShift AI, among others, mounts its own config.json over the image's."""
    for mount in config.container.volume_mounts:
        if mount.mount_path.rstrip("/") not in ("/config", "/config/config.json"):
            continue
        reference = next((volume.config_map for volume in volumes if volume.name == mount.name), None)
        data = config.config_maps(reference.name) if reference else None
        try:
            content = msgspec.json.decode((data or {})[mount.sub_path or "config.json"], type=dict[str, object])
        except (KeyError, msgspec.DecodeError):
            return Setting(None)
        for key, value in content.items():
            if reference and key.upper() == name:
                return Setting(str(value), source=f"configmap/{reference.name}")
    return None


def _agent(config: Configuration) -> dict[str, Setting]:
    ttl = "TTL_SECONDS_AFTER_WORKFLOW_FINISH"
    return {
        "NUM_WORKERS": _passed_on(config, "NUM_WORKERS", "--numWorker", "2", "2"),
        "--clientQPS": config.flag("--clientQPS") or Setting("5", default=True, source="flag"),
        "--clientBurst": config.flag("--clientBurst") or Setting("10", default=True, source="flag"),
        ttl: _passed_on(config, ttl, "--ttlSecondsAfterWorkflowFinish", "86400", "604800"),
    }


def _schedule_controller(config: Configuration) -> dict[str, Setting]:
    version = re.match(r"v?(\d+)\.(\d+)", image_version(config.container.image) or "")
    is_older = version is not None and (int(version[1]), int(version[2])) < _SCHEDULE_VARIABLES_SINCE
    return {
        name: _passed_on(config, name, flag, None if is_older else default, default)
        for name, flag, default in (("CLIENT_QPS", "--clientQPS", "5"), ("CLIENT_BURST", "--clientBurst", "10"))
    }


def _passed_on(config: Configuration, name: str, flag: str, in_image: str | None, in_program: str) -> Setting:
    """A variable that the image's command passes on as a flag. `in_image` is None if the image doesn't."""
    if in_image and not config.words:
        return config.variable(name) or Setting(in_image, default=True)
    setting = config.flag(flag) or Setting(in_program, default=True, source="flag")
    if setting.source == "flag":
        return replace(setting, flag=flag)
    return replace(setting, value=setting.value or in_image) if setting.default else setting


def _database(config: Configuration) -> dict[str, Setting]:
    """Without their defaults, because a file in the image or on a volume may set them."""
    return {name: found for name in ("--max-connections", "--innodb-buffer-pool-size") if (found := config.flag(name))}


def _argo(config: Configuration) -> dict[str, Setting]:
    flags = {
        name: argo_flag(config, name) or Setting(default, default=True, source="flag")
        for name, default in (("--qps", "20"), ("--burst", "30"), ("--workflow-workers", "32"))
    }
    requeue = config.variable("DEFAULT_REQUEUE_TIME") or Setting("10s", default=True)
    return _argo_limits(config) | flags | {"DEFAULT_REQUEUE_TIME": requeue}


def _argo_limits(config: Configuration) -> dict[str, Setting]:
    named = config.flag("--configmap") or config.variable("ARGO_CONFIGMAP")
    name = (named and named.value) or "workflow-controller-configmap"
    source, content = f"configmap/{name}", _argo_content(config, name)
    limits = {}
    for key, path in _ARGO_LIMITS.items():
        value: object = content
        for part in path:
            value = value.get(part) if isinstance(value, dict) else None
        if content is None or not isinstance(value, int | float | str | None):
            limits[key] = Setting(None, source=source)
        elif value is None or (value == 0 and len(path) == 1):
            limits[key] = Setting(UNLIMITED, default=value is None, source=source)
        else:
            limits[key] = Setting(str(value), source=source)
    if limits["resourceRateLimit.burst"].value in (None, UNLIMITED):
        del limits["resourceRateLimit.burst"]
    return limits


def _argo_content(config: Configuration, name: str) -> dict[str, object] | None:
    """The ConfigMap has either a key for each setting, or all of them under `config`."""
    if (data := config.config_maps(name)) is None:
        return None
    try:
        if "config" not in data:
            return {path[0]: yaml.safe_load(data.get(path[0], "")) for path in _ARGO_LIMITS.values()}
        content = yaml.safe_load(data["config"]) or {}
    except (yaml.YAMLError, ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) else None
