"""Reads the settings of the table, and where each is from. Only a number, a duration, true, false or a name is kept."""

import re
from datetime import datetime

from msgspec.structs import replace

from kfp_users.installation.container import Configuration
from kfp_users.installation.documents import added, parsed, place_in, value_at
from kfp_users.installation.objects import Volume
from kfp_users.installation.roles import image_version
from kfp_users.installation.setting_table import NAME, SETTINGS, TRUTH, Row, Version
from kfp_users.results.installation import UNLIMITED, Place, Role, Setting

_KEPT = re.compile(rf"(\d{{1,12}}(\.\d{{1,9}})?(ns|us|ms|s|m|h|B|[KMGT](i?B)?)?){{1,3}}|{TRUTH}|{UNLIMITED}")
_PROGRAMS: dict[Role, str] = {
    "persistence-agent": "persistence_agent",
    "schedule-controller": "controller",
    "workflow-controller": "workflow-controller",
}
_STOCK_AGENT = re.compile(r"(.*/)?(kfp-persistence-agent|ml-pipeline/persistenceagent)([:@].*)?")
# What that image runs. The releases that know the last two flags set their variables.
_AGENT_SCRIPT = (
    "exec persistence_agent --logtostderr=true --namespace=$NAMESPACE --numWorker=$NUM_WORKERS "
    "--ttlSecondsAfterWorkflowFinish=$TTL_SECONDS_AFTER_WORKFLOW_FINISH "
    "${EXECUTIONTYPE:+--executionType=$EXECUTIONTYPE} ${LOG_LEVEL:+--logLevel=$LOG_LEVEL}"
)


def read_settings(
    role: Role, config: Configuration, volumes: list[Volume], started: datetime | None = None
) -> dict[str, Setting]:
    """`started` is when the oldest of its running containers started."""
    settings = {}
    for name, row in SETTINGS.get(role, {}).items():
        if row.flag:
            setting = _from_flag(role, config, row)
        else:
            setting = _from_variable(config, volumes, row) if row.variable else _from_argo_config(config, row)
        if setting and (setting.value or row.default is not None):
            settings[name] = _checked(setting, row, config, started)
    return settings


def argo_flag(config: Configuration, name: str) -> Setting | None:
    """Argo also takes each flag from a variable."""
    return config.flag(name) or config.variable("ARGO_" + name.lstrip("-").upper().replace("-", "_"))


def argo_lease(config: Configuration) -> str:
    """Empty unless the controllers elect a leader, and go by their pods' names."""
    identity = next((each.value_from for each in config.container.env if each.name == "LEADER_ELECTION_IDENTITY"), None)
    is_pod_name = identity and identity.field_ref and identity.field_ref.field_path == "metadata.name"
    if not is_pod_name or (config.variable("LEADER_ELECTION_DISABLE") or Setting("")).value == "true":
        return ""
    instance = _from_argo_config(config, Row("", path=("instanceID",))).value
    return f"workflow-controller-{instance}" if instance else "workflow-controller"


def _checked(setting: Setting, row: Row, config: Configuration, started: datetime | None) -> Setting:
    value, place = (setting.value or "").strip(), setting.place
    if not re.fullmatch(NAME if row.pattern == NAME else _KEPT, value):
        return replace(setting, value=None, place=None)
    found = config.config_maps(place.config_map) if place and place.config_map and not place.reloaded else None
    uncertain = bool(place and found and started and found.written_after(str(place.path[-1]), started))
    return replace(setting, value=value, uncertain=uncertain)


def _version(config: Configuration) -> Version | None:
    match = re.match(r"v?(\d+)\.(\d+)\.?(\d*)", image_version(config.container.image) or "")
    return (int(match[1]), int(match[2]), int(match[3] or 0)) if match else None


def _reads_variable(config: Configuration, row: Row) -> bool:
    return bool(row.variable) and (_version(config) or row.variable_since) >= row.variable_since


def _from_flag(role: Role, config: Configuration, row: Row) -> Setting | None:
    # KFP's programs read no variables for their flags: only their images' own commands pass them on.
    is_argo = role == "workflow-controller"
    has_variable = _reads_variable(config, row) and (is_argo or not config.line)
    setting = config.flag(row.flag) or (config.variable(row.variable) if has_variable else None)
    if setting is None and row.default is not None:
        if has_variable and not is_argo:
            return Setting(row.default, default=True, place=config.new_variable(row.variable))
        if config.line or is_argo:
            place = config.new_flag(row.flag, _PROGRAMS[role])
        else:
            is_stock = _STOCK_AGENT.fullmatch(config.container.image)
            place = config.new_command(row.flag, _AGENT_SCRIPT) if is_stock else None
        setting = Setting(row.bare_default or row.default, default=True, source="flag", place=place)
    if setting and setting.source == "flag" and row.variable and not is_argo:
        return replace(setting, flag=row.flag)
    return replace(setting, value=setting.value or row.default) if setting and setting.default else setting


def _from_variable(config: Configuration, volumes: list[Volume], row: Row) -> Setting:
    if not _reads_variable(config, row):
        return Setting(None)
    if setting := config.variable(row.variable):
        return setting
    unset = Setting(row.default, default=True, place=config.new_variable(row.variable))
    # OpenShift AI, among others, mounts its own config.json over the image's.
    for mount in config.container.volume_mounts if row.path else ():
        if mount.mount_path.rstrip("/") not in ("/config", "/config/config.json"):
            continue
        volume = next((each.config_map for each in volumes if each.name == mount.name), None)
        if not volume or not (found := config.config_maps(volume.name)):
            return Setting(None)
        file = mount.sub_path or "config.json"
        key = next((each.key for each in volume.items if each.path == file), file)
        try:
            path = _as_spelled(parsed(found.data[key]), row.path)
        except (KeyError, ValueError):
            return Setting(None)
        if (value := value_at(parsed(found.data[key]), path)) is None:
            return replace(unset, value=row.bare_default or row.default)
        place = config.in_config_map(volume.name, key, place_in(found.data[key], path))
        return Setting(_text(value), source=f"configmap/{volume.name}", place=place)
    return unset


def _as_spelled(document: object, path: tuple[str, ...]) -> tuple[str, ...]:
    """The API server ignores the case of keys."""
    if not path or not isinstance(document, dict):
        return path
    key = next((each for each in document if str(each).lower() == path[0].lower()), path[0])
    return (key, *_as_spelled(document.get(key), path[1:]))


def _from_argo_config(config: Configuration, row: Row) -> Setting:
    """The ConfigMap has either a key for each setting, or all of them under `config` and no other key."""
    named = argo_flag(config, "--configmap")
    if named and named.value is None:
        return Setting(None)
    name = (named and named.value) or "workflow-controller-configmap"
    source = f"configmap/{name}"
    if (found := config.config_maps(name)) is None:
        return Setting(None, source=source)
    key, path = ("config", row.path) if "config" in found.data else (row.path[0], row.path[1:])
    text = found.data.get(key)
    try:
        document = parsed(text or "")
    except ValueError:
        return Setting(None, source=source)
    if path and not isinstance(document, dict | None):
        return Setting(None, source=source)
    place: Place | None
    if not path:
        # A comment may say anything, and the undo would have to hold it.
        place = None if "#" in (text or "") else Place(form="field", path=(), old=text)
    elif text is None:
        frame, entry = added(path)
        place = Place(form="field", path=(), entry=entry, frame=frame)
    else:
        place = place_in(text, path)
    if place := config.in_config_map(name, key, place):
        watches = config.variable("WATCH_CONTROLLER_SEMAPHORE_CONFIGMAPS") is None
        place = replace(place, reloaded=watches and (_version(config) or ()) >= row.reloaded_since)
    if (value := value_at(document, path)) is None:
        return Setting(row.default, default=True, source=source, place=place)
    return Setting(UNLIMITED if value == 0 and len(row.path) == 1 else _text(value), source=source, place=place)


def _text(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | str) else None
