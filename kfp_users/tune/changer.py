"""Makes and undoes steps. The undo is stored before anything is written, and nobody else's value is overwritten."""

import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Literal
from urllib.parse import quote

from kfp_users.errors import KfpLoadError
from kfp_users.installation.changes import Patch
from kfp_users.installation.edits import MYSQL, Edit, name_of
from kfp_users.installation.operators import is_in_table, operator_named
from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.writer import KubeWriter
from kfp_users.tune import database
from kfp_users.tune.journal import Journal, Rollout, Step
from kfp_users.tune.objects import Object, apply

# What has become of an edit: it is in force, its old value is back, or there is a third.
State = Literal["made", "reverted", "changed"]
Key = tuple[str, str]

# Unlike `kubectl rollout restart`, this leaves nothing once it is undone.
RESTART = ("spec", "template", "metadata", "annotations", "kfp-load/tuned")
_ROOTS = {
    "deployment": "/apis/apps/v1",
    "statefulset": "/apis/apps/v1",
    "configmap": "/api/v1",
    "resourcequota": "/api/v1",
}
# Controllers write an object's status at any time.
_ATTEMPTS = 5


class StaleError(KfpLoadError):
    """What a step would replace is no longer there."""


class Changer:
    def __init__(self, kube: KubeWriter, journal: Journal) -> None:
        self._kube, self._journal = kube, journal
        # Each object as it was before our first edit.
        self.originals: dict[Key, Object] = {}

    def make(self, patch: Patch) -> Step:
        """Raises KfpLoadError, and may then have made a part of it, which the journal has."""
        edits = list(patch.edits)
        for workload in patch.restarted:
            template = read(self._kube, (workload.namespace, name_of(workload)))["spec"]["template"]
            token = template["metadata"].get("annotations", {}).get(RESTART[-1])
            edits.append(Edit(workload.namespace, name_of(workload), "field", RESTART, token, secrets.token_hex(4)))
        for key, own in _by_object(edits):
            if key[1] == MYSQL:
                fits = all(database.present(each) == each.old for each in own)
            else:
                self.originals.setdefault(key, deepcopy(target := read(self._kube, key)))
                fits = _all_made(own, target)
            if not fits:
                raise _stale(key)
        rollouts = [Rollout(each.namespace, name_of(each), each.lease) for each in patch.rolled]
        self._journal.steps.append(
            step := Step(changes=patch.changes, edits=edits, effects=patch.effects, rollouts=rollouts)
        )
        self._journal.save()
        for key, own in _by_object(edits):
            if key[1] == MYSQL:
                for edit in own:
                    edits[edits.index(edit)] = edit._replace(new=database.make(edit))
                self._journal.save()
            elif not self._rewrite(key, partial(_all_made, own)):
                raise _stale(key)
        return step

    def states(self, steps: Sequence[Step]) -> list[State]:
        """Of each step, by its edit that has fared worst. A later step may have built on an earlier one."""
        found: dict[int, list[State]] = {id(each): [] for each in steps}
        for key, own in _by_object([edit for step in steps for edit in step.edits]):
            # A database that is busy or down says nothing of its variables.
            states: list[State] = (
                ["made"] * len(own) if key[1] == MYSQL else _unmade(own, _read_if_there(self._kube, key))
            )
            for edit, state in zip(own, states, strict=True):
                found[id(next(step for step in steps if any(edit is each for each in step.edits)))].append(state)
        return [max(each, key=("made", "reverted", "changed").index) for each in found.values()]

    def undo(self, steps: Sequence[Step]) -> list[str]:
        """Returns a sentence for each value that was left. Whatever can be undone is, before an error is raised."""
        left: list[str] = []
        errors = []
        for key, own in _by_object([edit for step in steps for edit in step.edits]):
            try:
                states = self._undo(key, own)
            except KfpLoadError as error:
                errors.append(error)
                continue
            others = [edit for edit, state in zip(own, states, strict=True) if state == "changed"]
            for step in (step for step in steps if any(edit in others for edit in step.edits)):
                names = " or ".join(each.setting for each in step.changes)
                left.append(f"Someone else has changed {names} since, so their value stays in {describe(key)}.")
        if errors:
            raise errors[0]
        self._journal.steps = [each for each in self._journal.steps if not any(each is step for step in steps)]
        return list(dict.fromkeys(left))

    def _undo(self, key: Key, edits: list[Edit]) -> list[State]:
        if key[1] == MYSQL:
            return _undo_in_database(edits)
        operator = operator_named(key[1].partition("/")[0])
        if not all(is_in_table(operator, each) if operator else each.form != "json" for each in edits):
            raise KfpLoadError(
                f"The undo names a field of {describe(key)} that tune never sets. Check who has edited it."
            )
        states: list[State] = ["changed"] * len(edits)

        def unmake(target: Object) -> bool:
            states[:] = _unmade(edits, target)
            return "made" in states

        self._rewrite(key, unmake)
        return states

    def _rewrite(self, key: Key, edit: Callable[[Object], bool]) -> bool:
        """Writes what `edit` makes of the object, if it returns True."""
        for attempt in range(1, _ATTEMPTS + 1):
            if not ((target := _read_if_there(self._kube, key)) and edit(target)):
                return False
            try:
                self._kube.replace(_path(key), target)
                break
            except KubeError as error:
                if error.status != 409 or attempt == _ATTEMPTS:
                    raise
        return True


def read(kube: Kube, key: Key) -> Object:
    found: Object = json.loads(kube.get(_path(key)))
    return found


def describe(key: Key) -> str:
    return "the database" if key[1] == MYSQL else f"{key[1]} in {key[0]}" if key[0] else key[1]


def lagging(kube: Kube, steps: Sequence[Step], *, undone: bool) -> list[Key]:
    """The objects that their operator has yet to change, or to change back."""
    late = []
    for key, own in _by_object([edit for step in steps for edit in step.effects]):
        target = _read_if_there(kube, key)
        is_as_before, states = _all_made(own, deepcopy(target)), set(_unmade(own, target))
        if ("made" in states and not is_as_before) if undone else states != {"made"}:
            late.append(key)
    return late


def _read_if_there(kube: Kube, key: Key) -> Object:
    try:
        return read(kube, key)
    except KubeError as error:
        if error.status == 404:
            return {}
        raise


def _path(key: Key) -> str:
    kind, _, name = key[1].partition("/")
    if operator := operator_named(kind):
        return operator.path(key[0], name)
    if kind not in _ROOTS:
        raise KfpLoadError("The undo names a kind of object that tune never changes. Check who has edited it.")
    return f"{_ROOTS[kind]}/namespaces/{quote(key[0], safe='')}/{kind}s/{quote(name, safe='')}"


def _by_object(edits: Sequence[Edit]) -> Iterator[tuple[Key, list[Edit]]]:
    """ConfigMaps come first in both directions, since a new pod reads them."""
    keys = dict.fromkeys((each.namespace, each.object) for each in edits)
    for key in sorted(keys, key=lambda key: not key[1].startswith("configmap/")):
        yield key, [each for each in edits if (each.namespace, each.object) == key]


def _all_made(edits: Sequence[Edit], target: Object) -> bool:
    return all(apply(target, each) for each in edits)


def _unmade(edits: Sequence[Edit], target: Object) -> list[State]:
    """Takes them out of the object, the last first, and says in which state each was."""
    were_made = [bool(target) and apply(target, each.reversed()) for each in reversed(edits)][::-1]
    # What can be made again from here was only undone, perhaps along with the edit that it built on.
    again = deepcopy(target)
    fit = [bool(target) and apply(again, each) for each in edits]
    return ["made" if made else "reverted" if fits else "changed" for made, fits in zip(were_made, fit, strict=True)]


def _undo_in_database(edits: Sequence[Edit]) -> list[State]:
    states: list[State] = []
    for edit in reversed(edits):
        value, earlier = database.present(edit), [each.old for each in edits if each.path == edit.path]
        states.append("made" if value == edit.new else "reverted" if value in earlier else "changed")
        # An index that isn't there yet may still be being built.
        if states[-1] == "made" or edit.form == "index":
            database.make(edit._replace(old=edit.new, new=None if edit.form == "index" else edit.old))
    return states[::-1]


def _stale(key: Key) -> StaleError:
    return StaleError(f"Someone else has changed {describe(key)} since it was read.")
