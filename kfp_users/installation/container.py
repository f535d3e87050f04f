"""A container's variables and flags, resolved as the kubelet and a shell resolve them. Secrets are never read."""

import re
import shlex
from collections.abc import Callable

from msgspec.structs import replace

from kfp_users.installation.objects import ConfigMap, Container, Variable
from kfp_users.results.installation import Place, Setting

# By its name. None if it can't be read.
ConfigMaps = Callable[[str], ConfigMap | None]

_CREDENTIAL = re.compile("PASS|PWD|SECRET|TOKEN|KEY|CREDENTIAL", re.IGNORECASE)
_KUBERNETES_REFERENCE = re.compile(r"\$\((\w+)\)")
_SHELL_REFERENCE = re.compile(r"\$\{?(\w+)(?::?-([^}]*))?\}?")
_MAX_REFERENCES = 5


class Configuration:
    """`variable` and `flag` give None for what isn't set, and a Setting without a value for what can't be known."""

    def __init__(self, container: Container, config_maps: ConfigMaps, index: int = 0) -> None:
        """`index` is the container's among its pod's."""
        self.container = container
        self.config_maps = config_maps
        self.line = container.command + container.args
        self._path = ("spec", "template", "spec", "containers", index)
        # Each with the position in `line` that it is from.
        self._words = [(at, part) for at, word in enumerate(self.line) for part in _split(word)]

    @property
    def is_hidden(self) -> bool:
        """Pebble starts a charm's program, with a command and variables that Kubernetes doesn't know."""
        return any(word.endswith("/pebble") for word in self.line[:1])

    @property
    def words(self) -> list[str]:
        return [word for _, word in self._words]

    def variable(self, name: str) -> Setting | None:
        return Setting(None) if self.is_hidden else self._variable(name, self.container.env, 0)

    def flag(self, name: str) -> Setting | None:
        """Go takes one dash or two, and MySQL takes underscores for dashes. The last occurrence counts."""
        if self.is_hidden:
            return Setting(None)
        for index, (at, word) in reversed(list(enumerate(self._words))):
            key, equals, value = word.partition("=")
            if key.startswith("-") and key.lstrip("-").replace("_", "-") == name.lstrip("-"):
                following = self._words[index + 1 : index + 2]
                if not equals:
                    value = following[0][1] if following and not following[0][1].startswith("-") else "true"
                return self._flag_value(value, self._flag_place(at, key, value))
        return None

    def in_config_map(self, name: str, key: str, place: Place | None) -> Place | None:
        """Completes a place in a key of a ConfigMap. None if that can't be changed."""
        found = self.config_maps(name)
        if not (place and found and found.metadata.name) or found.immutable:
            return None
        return replace(place, config_map=name, path=("data", key), owner=found.metadata.owner)

    def new_variable(self, name: str) -> Place | None:
        """Where to set one that isn't set."""
        for variable in reversed(self.container.env):
            if variable.name == name:
                reference = variable.value_from and variable.value_from.config_map_key_ref
                return self._key(reference.name, reference.key, removable=True).place if reference else None
        return Place(form="variable", path=(name,))

    def new_flag(self, name: str, program: str) -> Place | None:
        """Where to give one that isn't given, if the container runs the program itself or through a shell."""
        is_shell = any(re.fullmatch(r"(.*/)?(ba|da|a)?sh", word) for word in self.line)
        script = next((at + 1 for at, word in enumerate(self.line[:-1]) if re.fullmatch(r"-[a-z]*c", word)), None)
        if is_shell and script:
            text = self.line[script]
            runs_it = re.search(rf"(^|[;&\n]|\bexec )\s*([\w./-]*/)?{program}(\s|$)", text)
            if not runs_it or text.count(program) > 1:
                return None
            path = self._path_of(script)
            return Place(form="text", path=path, old=program, entry=f" {name}=%s", frame=f"{program}%s", unless=name)
        if self.line and not self.line[0].startswith("-") and self.line[0].rpartition("/")[2] != program:
            return None
        field = "command" if self.container.command and not self.container.args else "args"
        end = [len(getattr(self.container, field))] if self.line else []
        return Place(form="words", path=(*self._path, field, *end), entry=f"{name}=%s\n")

    def new_command(self, name: str, script: str) -> Place:
        """Where to give a flag by replacing the image's command, which is `script`."""
        return Place(form="words", path=(*self._path, "args"), entry=f" {name}=%s", frame=f"/bin/sh\n-c\n{script}%s")

    def _path_of(self, at: int) -> tuple[str | int, ...]:
        commands = len(self.container.command)
        return (*self._path, "command", at) if at < commands else (*self._path, "args", at - commands)

    def _flag_place(self, at: int, key: str, value: str) -> Place | None:
        path = self._path_of(at)
        if self.line[at] == f"{key}={value}" or (self.line[at : at + 2] == [key, value] and self._path_of(at + 1)[-1]):
            lead = f"{key}\n" if self.line[at] == key else f"{key}="
            # A list that was emptied is gone, and an earlier occurrence would take this one's place.
            removable = path[-1] and sum(word.partition("=")[0] == key for _, word in self._words) == 1
            return Place(
                form="words", path=path, old=lead + value, entry=f"{lead}%s", removed="" if removable else None
            )
        match = re.search(rf"""({re.escape(key)}(=| +)["']?){re.escape(value)}""", self.line[at])
        if match and self.line[at].count(match[1]) == 1:
            return Place(form="text", path=path, old=match[0], entry=f"{match[1]}%s", removed=None)
        return None

    def _flag_value(self, value: str, place: Place | None) -> Setting:
        if match := _KUBERNETES_REFERENCE.fullmatch(value) or _SHELL_REFERENCE.fullmatch(value):
            name, *fallback = match.groups()
            found = self.variable(name) or Setting(next(iter(fallback), None), True, place=self.new_variable(name))
            # Without its variable, the flag may be left with no value.
            return replace(found, place=found.place and replace(found.place, removed=None))
        return Setting(self._expand(value, self.container.env, 0), source="flag", place=place)

    def _variable(self, name: str, defined: list[Variable], depth: int) -> Setting | None:
        if _CREDENTIAL.search(name) or depth > _MAX_REFERENCES:
            return Setting(None)
        for index, variable in reversed(list(enumerate(defined))):
            if variable.name != name:
                continue
            if variable.value_from is None:
                # kubectl can't tell two of one name apart.
                is_single = sum(each.name == name for each in defined) == 1
                place = Place(form="variable", path=(name,), old=variable.value) if is_single else None
                return Setting(self._expand(variable.value, defined[:index], depth), place=place)
            if (reference := variable.value_from.config_map_key_ref) is None:
                return Setting(None)
            found = self.config_maps(reference.name)
            if found is None or reference.key in found.data or not reference.optional:
                return self._key(reference.name, reference.key, removable=reference.optional)
        return self._from_env_from(name)

    def _from_env_from(self, name: str) -> Setting | None:
        for source in reversed(self.container.env_from):
            if not name.startswith(source.prefix):
                continue
            if source.config_map_ref is None:
                # The Secret may set it.
                return Setting(None)
            found, key = self.config_maps(source.config_map_ref.name), name.removeprefix(source.prefix)
            if found is None or key in found.data:
                return self._key(source.config_map_ref.name, key, removable=True)
        return None

    def _key(self, name: str, key: str, *, removable: bool) -> Setting:
        value = (self.config_maps(name) or ConfigMap()).data.get(key)
        place = Place(form="field", path=(), old=value, removed="" if removable else None)
        return Setting(value, source=f"configmap/{name}", place=self.in_config_map(name, key, place))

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
