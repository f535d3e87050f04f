"""Makes an edit in a Kubernetes object, if what it replaces is still there. No I/O."""

import json
from copy import deepcopy
from typing import Any

from kfp_users.installation.edits import Edit, edited
from kfp_users.results.installation import parse_quantity

Object = dict[str, Any]


def apply(target: Object, edit: Edit) -> bool:
    """In place. False if the object doesn't have what the edit expects, and is then as it was."""
    try:
        changed = deepcopy(target)
        is_made = _FORMS[edit.form](changed, edit)
    except (LookupError, StopIteration, TypeError, AttributeError, ValueError):
        return False
    if is_made:
        target.update(changed)
        for key in target.keys() - changed.keys():
            del target[key]
    return is_made


def container_of(target: Object, name: str) -> Object:
    found: Object = next(each for each in target["spec"]["template"]["spec"]["containers"] if each["name"] == name)
    return found


def _field(target: Object, edit: Edit) -> bool:
    return _replace(target, [str(key) for key in edit.path], edit.old, edit.new, is_amount="hard" in edit.path)


def _json(target: Object, edit: Edit) -> bool:
    parent, key = _at(target, edit.path[:-1]), edit.path[-1]
    present = parent.pop(key, None)
    if edit.new is not None:
        parent[key] = json.loads(edit.new)
    return bool(present == json.loads(edit.old or "null"))


def _resource(target: Object, edit: Edit) -> bool:
    resources = container_of(target, edit.container).setdefault("resources", {})
    if edit.old is None and resources.get(edit.path[0], {}).get(edit.path[1]) == "0":
        # OpenShift AI writes 0 for an amount that isn't given.
        edit = edit._replace(old="0")
    return _replace(resources, [str(key) for key in edit.path], edit.old, edit.new, is_amount=True)


def _replicas(target: Object, edit: Edit) -> bool:
    present, target["spec"]["replicas"] = target["spec"]["replicas"], int(edit.new or 0)
    return str(present) == edit.old


def _replace(parent: Object, path: list[str], old: str | None, new: str | None, *, is_amount: bool) -> bool:
    """Kubernetes leaves out what is empty, and writes an amount in its own way."""
    key, *rest = path
    if rest:
        is_made = _replace(parent.setdefault(key, {}), rest, old, new, is_amount=is_amount)
        if not parent[key]:
            del parent[key]
        return is_made
    present = parent.pop(key, None)
    if new is not None:
        parent[key] = new
    return present == old or bool(is_amount and present and parse_quantity(present) == parse_quantity(old))


def _variable(target: Object, edit: Edit) -> bool:
    container = container_of(target, edit.container)
    variables = container.setdefault("env", [])
    at = max((at for at, each in enumerate(variables) if each["name"] == edit.path[0]), default=len(variables))
    found = variables[at : at + 1]
    if found and "valueFrom" in found[0]:
        return False
    variables[at : at + 1] = [] if edit.new is None else [{"name": edit.path[0], "value": edit.new}]
    if not variables:
        del container["env"]
    return (found[0].get("value", "") if found else None) == edit.old


def _words(target: Object, edit: Edit) -> bool:
    old, new = (edit.old or "").splitlines(), (edit.new or "").splitlines()
    *path, at = edit.path if isinstance(edit.path[-1], int) else (*edit.path, None)
    container, field = _at(target, path[:-1]), path[-1]
    words = container.get(field, [])
    span = slice(None) if at is None else slice(int(at), int(at) + len(old))
    flags = {each.partition("=")[0] for each in container.get("command", []) + container.get("args", [])}
    is_added_since = not old and any(each.startswith("-") and each.partition("=")[0] in flags for each in new)
    if words[span] != old or is_added_since or int(at or 0) > len(words):
        return False
    words[span] = new
    container[field] = words
    if not words:
        del container[field]
    return True


def _text(target: Object, edit: Edit) -> bool:
    parent, key = _at(target, edit.path[:-1]), edit.path[-1]
    before = parent[key]
    parent[key] = edited(before, edit.old or "", edit.new or "")
    return parent[key] != before and not any(each in f"\n{before}" for each in edit.unless)


def _at(target: Any, path: Any) -> Any:
    for key in path:
        target = target[key]
    return target


_FORMS = {
    "field": _field,
    "json": _json,
    "resource": _resource,
    "replicas": _replicas,
    "variable": _variable,
    "words": _words,
    "text": _text,
}
