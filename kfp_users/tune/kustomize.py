"""The kept steps as a kustomize component. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import yaml

from kfp_users.installation.edits import MYSQL, Edit
from kfp_users.installation.setting_table import SETTINGS
from kfp_users.tune.changer import RESTART, Key, describe
from kfp_users.tune.journal import Step
from kfp_users.tune.objects import Object, apply
from kfp_users.tune.planning import described

_LINES = ("command", "args")
_USE = "Add this folder to `components` in the kustomization.yaml of your KFP, and check it with `kubectl diff -k`."


def component(steps: Sequence[Step], originals: Mapping[Key, Object]) -> tuple[bytes | None, list[str]]:
    """kustomization.yaml, if it would change anything, and a sentence for each step that must be made by hand."""
    changed, by_hand, listed = {key: deepcopy(each) for key, each in originals.items()}, [], []
    for step in steps:
        # What an operator has made is in nobody's manifests.
        owned = [each for each in step.edits if _is_owned(originals.get((each.namespace, each.object), {}))]
        if apart := next(
            (each for each in step.edits if _is_apart(each) or (each in owned and each.path != RESTART)), None
        ):
            key = (apart.namespace, apart.object)
            in_key = apart.object.startswith("configmap/")
            where = f"the key {apart.path[-1]} of {describe(key)}" if in_key else describe(key)
            statement = f": {apart.new}" if apart.form == "index" else "."
            by_hand.append(f"In {where}, make {described(step.changes)}{statement}")
            continue
        listed.append(described(step.changes))
        if owned:
            by_hand.append(f"After {described(step.changes)}, restart {owned[0].object}.")
        for edit in (each for each in step.edits if each not in owned):
            # The restart before this one may be of a step that was left out.
            target = changed[edit.namespace, edit.object]
            if not apply(target, edit) and edit.path == RESTART:
                apply(target, edit._replace(old=None))
    patches = [
        {"target": {"kind": each["kind"], "name": each["metadata"]["name"]}, "patch": _Block(_yaml(patch))}
        for key, each in originals.items()
        for patch in _patches(each, changed[key])
    ]
    if not patches:
        return None, by_hand
    comments = ["Written by `kfp-load tune`. It changes:", *(f"- {each}" for each in listed), _USE, *by_hand]
    body = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": patches}
    return ("".join(f"# {line}\n" for line in comments) + _yaml(body)).encode(), by_hand


def _is_owned(target: Object) -> bool:
    return bool(target.get("metadata", {}).get("ownerReferences"))


def _is_apart(edit: Edit) -> bool:
    """A patch replaces a key whole, and staging's text may name its own bucket or database."""
    in_text = edit.form == "text" and edit.object.startswith("configmap/")
    return edit.object == MYSQL or (in_text and edit.path[-1] not in SETTINGS["workflow-controller"])


def _patches(before: Object, after: Object) -> Iterator[object]:
    merged = _difference(before, after)
    if merged:
        yield {"apiVersion": before["apiVersion"], "kind": before["kind"], "metadata": {"name": "any"}} | merged
    # A command line is replaced whole too, so the build fails if production's is another.
    for at, (old, new) in enumerate(zip(_containers(before), _containers(after), strict=True)):
        path = f"/spec/template/spec/containers/{at}"
        for field in (each for each in _LINES if old.get(each) != new.get(each)):
            expected = [(f"{path}/name", old["name"]), (f"{path}/{field}", old.get(field))]
            tests = [{"op": "test", "path": place, "value": value} for place, value in expected]
            yield [*tests, {"op": "add", "path": f"{path}/{field}", "value": new.get(field, [])}]


def _difference(before: Any, after: Any) -> Any:
    """As a strategic merge patch. The lists that an edit can change have named items."""
    if isinstance(after, list):
        old = {each["name"]: each for each in before or ()}
        parts = ((each["name"], _difference(old.get(each["name"]), each)) for each in after if each not in old.values())
        return [{"name": name} | part for name, part in parts if part]
    if not isinstance(after, dict):
        return after
    old = before or {}
    differing = (key for key in {**old, **after} if old.get(key) != after.get(key) and key not in _LINES)
    found = {key: _difference(old.get(key), after.get(key)) for key in differing}
    return {key: value for key, value in found.items() if value not in ({}, [])}


def _containers(target: Object) -> list[Object]:
    found: list[Object] = target.get("spec", {}).get("template", {}).get("spec", {}).get("containers", [])
    return found


class _Block(str):
    pass


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(_Block, lambda dumper, each: dumper.represent_scalar("tag:yaml.org,2002:str", each, "|"))


def _yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000)
