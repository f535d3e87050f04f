"""Changes to objects that have an owner: made through an operator's resource, made with a note, or refused."""

from kfp_users.installation.documents import value_at
from kfp_users.installation.edits import Edit
from kfp_users.installation.operators import OPERATORS, Document, Path, differences, operator_of, with_value
from kfp_users.results.installation import Installation, Owner, Place

_OWNERS = {
    "Helm": "the values of the Helm release {}",
    "Argo CD": "the source of the Argo CD application {}",
    "Flux": "the source of Flux's Kustomization or HelmRelease {}",
    "Juju": "Juju, if `juju config {}` has an option for it",
}


class NoCommandError(Exception):
    """Says why, in the words that follow what to set."""


class OwnerEdits:
    def __init__(self, installation: Installation, notes: list[str]) -> None:
        self.installation, self.notes = installation, notes
        # What the operators then do to the objects that they own.
        self.effects: list[Edit] = []
        # For each owning resource, by its namespace and name: its content before and after.
        self._resources: dict[tuple[str, str], tuple[Document, Document]] = {}

    def edits(self) -> list[Edit]:
        return [
            Edit(namespace, name, "json", path, old, new)
            for (namespace, name), (before, after) in self._resources.items()
            for path, old, new in differences(before, after)
        ]

    def carry(
        self, owner: Owner, effect: Edit, path: Path, value: object, shown: tuple[Path, object] | None = None
    ) -> None:
        """Sets a field of the owner, so that its operator makes the `effect`. `shown` is a part that is in force."""
        operator, where = OPERATORS[owner.kind], f"{'.'.join(path)} of the {owner.kind} {owner.name}"
        found = next((each for each in self.installation.owners if Owner(each.kind, each.name) == owner), None)
        if value is None or not (found or operator.mirrored):
            why = "it can't just be left out" if value is None else "that could not be read"
            raise NoCommandError(f", in {where}. There is no command, because {why}.")
        key = (effect.namespace * operator.namespaced, f"{operator.short_name}/{owner.name}")
        self.check(found.owner if found else None, key[1])
        before, after = self._resources.get(key) or (found.content if found else {},) * 2
        if shown and value_at(after, shown[0]) is None:
            after = with_value(operator, after, *shown)
            before = before if found else after
        there = as_text(value_at(before, path))
        if there == str(value) and effect.old != effect.new:
            raise NoCommandError(f". There is no command: {where} has that value, and its operator has yet to act.")
        self._resources[key] = before, with_value(operator, after, path, value)
        # The object may have been changed past its operator, and won't get that value back.
        self.effects.append(effect._replace(old=there) if operator.mirrored else effect)

    def check(self, owner: Owner | None, target: str, *, is_left: bool = False) -> None:
        """`is_left` says that the owner's operator leaves this part of the object alone."""
        if not owner:
            return
        where = _OWNERS.get(owner.kind, "the {1} {0}").format(owner.name, owner.kind)
        if owner.kind == "Helm":
            self.notes.append(f"Make the same change in {where}, or an upgrade may revert it.")
        elif is_left:
            self.notes.append(f"As {where} has no field for this, it lasts only until the object is made anew.")
        elif operator_of(owner):
            raise NoCommandError(
                f". There is no command: {where} has no field for it, and its operator would put {target} back."
            )
        else:
            raise NoCommandError(f" through {where}. A change to {target} itself would be reverted.")


def field_of(owner: Owner | None, key: str) -> Path | None:
    return operator.fields.get(key) if (operator := operator_of(owner)) else None


def is_left_alone(owner: Owner | None, part: Place | str) -> bool:
    """Whether the owner's operator leaves it alone."""
    if not (operator := operator_of(owner)) or operator.writes is None:
        return False
    if isinstance(part, str):
        return part not in operator.writes
    return part.path[-1] not in operator.writes if part.config_map else part.form == "variable"


def as_text(value: object) -> str | None:
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").removesuffix(".")
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)
