"""Changes to Kubernetes' objects as data, and the commands that make them."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kfp_users.results.installation import Installation, Workload, kubectl_command, parse_quantity

_WAIT_S = 300
# The object of an edit that is made in the database.
MYSQL = "mysql"


class Edit(NamedTuple):
    namespace: str
    # As kubectl names it.
    object: str
    # One of Place's forms, "resource" or "replicas"; in an operator's resource, "json", whose values are JSON; in the
    # database, "global" or "index".
    form: str
    path: tuple[str | int, ...]
    # None for nothing.
    old: str | None
    new: str | None
    # For a variable or a resource.
    container: str = ""
    # What a text must not have yet.
    unless: tuple[str, ...] = ()

    def reversed(self) -> "Edit":
        return self._replace(old=self.new, new=self.old, unless=())


def edited(text: str, old: str, new: str) -> str:
    """What an edit of the form "text" makes of a whole text."""
    end = r"(?![^\W_]|\.)" if old[-1].isalnum() else ""
    return re.sub(re.escape(old) + end, lambda _: new, "\n" + text, count=1)[1:]


def edit_commands(context: str | None, edits: Sequence[Edit]) -> Iterator[str]:
    """Edits of one form to one object share a command."""
    groups: dict[object, list[Edit]] = {}
    for edit in edits:
        groups.setdefault((edit.namespace, edit.object, edit.form, edit.form == "text" and edit.path), []).append(edit)
    for group in groups.values():
        kubectl = kubectl_command(context, group[0].namespace)
        yield _text_command(kubectl, group) if group[0].form == "text" else f"{kubectl} {shlex.join(_words(group))}"


def name_of(workload: Workload) -> str:
    return f"{workload.kind.lower()}/{workload.name}"


def on_workload(installation: Installation, workload: Workload, verb: str, *words: str) -> str:
    return kubectl_command(installation.context, workload.namespace, *verb.split(), name_of(workload), *words)


def rollout_commands(installation: Installation, workload: Workload, replicas: int) -> Iterator[str]:
    """They return when the workload's new pods work."""
    yield on_workload(installation, workload, "rollout status", f"--timeout={_WAIT_S}s")
    if workload.lease and replicas:
        get = kubectl_command(installation.context, workload.namespace, "get")
        holder = f"{get} {shlex.quote(f'lease/{workload.lease}')} -o jsonpath='{{.spec.holderIdentity}}'"
        is_live = "go-template='{{not .metadata.deletionTimestamp}}'"
        yield until(f'{get} pod "$({holder})" --ignore-not-found -o {is_live}', "true")


def effect_command(context: str | None, edit: Edit) -> str:
    """Waits until an operator has made the edit, which is of an amount or of one word."""
    keys = (f"[{key}]" if isinstance(key, int) else "." + key.replace(".", r"\.") for key in edit.path)
    container = f'.spec.template.spec.containers[?(@.name=="{edit.container}")].resources' * (edit.form == "resource")
    get = kubectl_command(
        context, edit.namespace, "get", edit.object, "-o", f"jsonpath=<{{{container}{''.join(keys)}}}>"
    )
    # OpenShift AI writes 0 for an amount that isn't given.
    return until(get, "<0?>" if edit.new is None else f"<{_as_stored(edit.new)}>")


def _as_stored(value: str) -> str:
    """Kubernetes writes an amount with the largest unit that leaves it whole, in the same kind of unit if it can."""
    if not (amount := parse_quantity(value)):
        return _pattern(value)
    thousandths = round(amount * 1000)
    decimal, binary = ["m", "", *"kMGTP"], ["", "Ki", "Mi", "Gi", "Ti", "Pi"]
    units = binary if value.endswith("i") and thousandths % 1000 == 0 and amount >= 1024 else decimal
    sizes = {unit: round((parse_quantity(f"1{unit}") or 0) * 1000) for unit in units}
    unit = next(each for each in reversed(units) if thousandths % sizes[each] == 0)
    return f"{thousandths // sizes[unit]}{unit}"


def until(command: str, pattern: str) -> str:
    """Repeats a command until it prints a match, and fails if that takes too long."""
    check = f"{command} | grep -qE {shlex.quote(pattern)}"
    return f"(for i in $(seq {_WAIT_S // 2}); do {check} && exit; sleep 2; done; exit 1)"


def _words(edits: list[Edit]) -> list[str]:
    first = edits[0]
    if first.form == "variable":
        pairs = [f"{each.path[0]}-" if each.new is None else f"{each.path[0]}={each.new}" for each in edits]
        return ["set", "env", first.object, "-c", first.container, *pairs]
    if first.form == "replicas":
        return ["scale", first.object, f"--replicas={first.new}"]
    if first.form in ("words", "json"):
        return ["patch", first.object, "--type=json", "-p", _json([step for each in edits for step in _steps(each)])]
    patch: dict[str | int, Any] = {}
    for each in edits:
        parent = patch
        for key in each.path[:-1]:
            parent = parent.setdefault(key, {})
        parent[each.path[-1]] = each.new
    if first.form == "resource":
        patch = {"spec": {"template": {"spec": {"containers": [{"name": first.container, "resources": patch}]}}}}
    return ["patch", first.object, "-p", _json(patch)]


def _steps(edit: Edit) -> Iterator[object]:
    """A JSON patch, which fails if what it replaces is no longer there."""
    if edit.form == "json":
        path, present = _pointer(edit.path), json.loads(edit.old or "null")
        # A whole part may have gained someone else's values. Kubernetes takes null for what doesn't exist.
        if (edit.old or edit.new or "").startswith("{"):
            yield {"op": "test", "path": path, "value": present}
        yield {"op": "add", "path": path, "value": json.loads(edit.new)} if edit.new else {"op": "remove", "path": path}
        return
    old, new = (edit.old or "").splitlines(), (edit.new or "").splitlines()
    *parent, index = edit.path
    removed: list[object] = [*old] if isinstance(index, int) else [old] * bool(old)
    for value in removed:
        yield {"op": "test", "path": _pointer(edit.path), "value": value}
        yield {"op": "remove", "path": _pointer(edit.path)}
    if isinstance(index, int):
        yield from ({"op": "add", "path": _pointer([*parent, at]), "value": word} for at, word in enumerate(new, index))
    elif new:
        yield {"op": "add", "path": _pointer(edit.path), "value": new}


def _text_command(kubectl: str, edits: list[Edit]) -> str:
    """The text may hold other people's data, so the command reads it, as a patch on one line, and sed edits that.

    If the text is no longer as it was, sed prints nothing, and kubectl fails for want of a patch.
    """
    name, path = shlex.quote(edits[0].object), edits[0].path
    value = '{{printf "%q" (index . ' + " ".join(map(json.dumps, path)) + ")}}"
    template = shlex.quote(f"[{{op: replace, path: {_pointer(path)}, value: {value}}}]")
    seds = " | ".join(f"sed -nE {shlex.quote(_substitution(each))}" for each in edits)
    read = f"{kubectl} get {name} -o go-template={template}"
    return f'{kubectl} patch {name} --type=json -p "$({read} | {seds})"'


def _substitution(edit: Edit) -> str:
    old, new = edit.old or "", edit.new or ""
    pattern, replacement = _pattern(old), re.sub(r"[\\&/]", r"\\\g<0>", _quoted(new.removeprefix("\n")))
    if starts_line := old.startswith("\n"):
        replacement = rf"\1{replacement}"
    if old[-1].isalnum():
        pattern, replacement = f"{pattern}([^[:alnum:].])", f"{replacement}\\{1 + starts_line}"
    return "".join(f"/{_pattern(each)}/d; " for each in edit.unless) + f"s/{pattern}/{replacement}/p"


def _pattern(part: str) -> str:
    start = r'(value: "|\\n)' if part.startswith("\n") else ""
    return start + re.sub(r"[.[\\(){*+?|^$/]", r"\\\g<0>", _quoted(part.removeprefix("\n")))


def _quoted(part: str) -> str:
    return json.dumps(part)[1:-1]


def _pointer(path: Sequence[str | int]) -> str:
    return "".join(f"/{str(each).replace('~', '~0').replace('/', '~1')}" for each in path)


def _json(patch: object) -> str:
    return json.dumps(patch, separators=(",", ":"))
