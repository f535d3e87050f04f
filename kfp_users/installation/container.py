"""A container's variables and flags, resolved as the kubelet and a shell resolve them. Secrets are never read."""

import re
import shlex
from collections.abc import Callable, Mapping

from kfp_users.installation.objects import Container, Variable
from kfp_users.results.installation import Setting

# A ConfigMap's data by its name: empty if there is no such ConfigMap, and None if it can't be read.
ConfigMaps = Callable[[str], Mapping[str, str] | None]

_CREDENTIAL = re.compile("PASS|PWD|SECRET|TOKEN|KEY|CREDENTIAL", re.IGNORECASE)
_KUBERNETES_REFERENCE = re.compile(r"\$\((\w+)\)")
_SHELL_REFERENCE = re.compile(r"\$\{?(\w+)(?::?-([^}]*))?\}?")
_MAX_REFERENCES = 5


class Configuration:
    """Its methods give None for what isn't set, and a Setting without a value for what can't be known."""

    def __init__(self, container: Container, config_maps: ConfigMaps) -> None:
        self.container = container
        self.config_maps = config_maps
        self.words = [part for word in container.command + container.args for part in _split(word)]

    def variable(self, name: str) -> Setting | None:
        return self._variable(name, self.container.env, 0)

    def flag(self, name: str) -> Setting | None:
        """Go takes one dash or two, and MySQL takes underscores for dashes. The last occurrence counts."""
        for index, word in reversed(list(enumerate(self.words))):
            key, equals, value = word.partition("=")
            if key.startswith("-") and key.lstrip("-").replace("_", "-") == name.lstrip("-"):
                following = self.words[index + 1 : index + 2]
                if not equals:
                    value = following[0] if following and not following[0].startswith("-") else "true"
                return self._flag_value(value)
        return None

    def _flag_value(self, value: str) -> Setting:
        if match := _KUBERNETES_REFERENCE.fullmatch(value) or _SHELL_REFERENCE.fullmatch(value):
            name, *fallback = match.groups()
            return self.variable(name) or Setting(next(iter(fallback), None), default=True)
        return Setting(self._expand(value, self.container.env, 0), source="flag")

    def _variable(self, name: str, defined: list[Variable], depth: int) -> Setting | None:
        if _CREDENTIAL.search(name) or depth > _MAX_REFERENCES:
            return Setting(None)
        for index, variable in reversed(list(enumerate(defined))):
            if variable.name != name:
                continue
            if variable.value_from is None:
                return Setting(self._expand(variable.value, defined[:index], depth))
            if (reference := variable.value_from.config_map_key_ref) is None:
                return Setting(None)
            data = self.config_maps(reference.name)
            if data is None or reference.key in data or not reference.optional:
                return Setting((data or {}).get(reference.key), source=f"configmap/{reference.name}")
        return self._from_env_from(name)

    def _from_env_from(self, name: str) -> Setting | None:
        for source in reversed(self.container.env_from):
            if not name.startswith(source.prefix):
                continue
            if source.config_map_ref is None:
                # The Secret may set it.
                return Setting(None)
            data, key = self.config_maps(source.config_map_ref.name), name.removeprefix(source.prefix)
            if data is None or key in data:
                return Setting((data or {}).get(key), source=f"configmap/{source.config_map_ref.name}")
        return None

    def _expand(self, value: str, defined: list[Variable], depth: int) -> str | None:
        names = _KUBERNETES_REFERENCE.findall(value)
        if len(names) > _MAX_REFERENCES:
            return None
        for name in names:
            found = self._variable(name, defined, depth + 1)
            if found is None or found.value is None:
                return None
            value = value.replace(f"$({name})", found.value)
        return value


def _split(word: str) -> list[str]:
    """One argument may be a whole command line, as after `sh -c`."""
    try:
        return shlex.split(word.replace("\\\n", " "), comments=True)
    except ValueError:
        return word.split()
