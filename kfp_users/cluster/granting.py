"""Creates as much of the observers' roles as the user may grant, and says what the result will lack."""

from collections.abc import Callable
from contextlib import suppress

from kfp_users.cluster import layout, read_roles
from kfp_users.cluster.layout import Object
from kfp_users.cluster.namespace import Namespace
from kfp_users.kube.client import KubeError
from kfp_users.text import one_line


class Granter:
    def __init__(self, namespace: Namespace, objects: list[Object], say: Callable[[str], None]) -> None:
        """Leaves out the roles that the user could not create, or could not remove again."""
        self._namespace, self._say = namespace, say
        self._pairs: list[tuple[Object, Object]] = []
        wanted = list(filter(read_roles.is_read_role, objects))
        for role, binding in zip(wanted[::2], wanted[1::2], strict=True):
            if self._may_manage(role) and self._may_manage(binding):
                self._pairs.append((role, binding))
            else:
                self._go_without(role, f"you may not create and delete {role['kind']}s and their bindings")

    @property
    def annotation(self) -> dict[str, str]:
        return read_roles.annotation([role for role, _ in self._pairs])

    def create(self, made: list[Object]) -> None:
        """Adds to `made` whatever may exist afterwards. Raises KubeError only if Kubernetes itself fails."""
        owners = self._owners()
        for role, binding in self._pairs:
            if owners and not _scope(role):
                role["metadata"]["ownerReferences"] = binding["metadata"]["ownerReferences"] = owners
            try:
                self._create_role(role, made)
                self._create(binding, made)
            except KubeError as error:
                if error.retryable:
                    raise
                if error.status == 404:
                    self._say_missing(role, f"there is no namespace {_scope(role)}")
                else:
                    self._go_without(role, str(error).partition(". RBAC forbids")[0].rstrip("."))

    def _create_role(self, role: Object, made: list[Object]) -> None:
        """Kubernetes lets users grant only the rights that they have, so a refused role is cut down to those."""
        try:
            self._create(role, made)
        except KubeError as error:
            if error.status != 403:
                raise
            lacking = [each for each in role["rules"] if not self._has(each, _scope(role))]
            if not lacking:
                raise
            names = ", ".join(_name(resource, each) for each in lacking for resource in each["resources"])
            why = f"you can't grant reading {names}, as you don't have that right"
            if not (rules := [each for each in role["rules"] if each not in lacking]):
                raise KubeError(why, 403) from None
            self._create(role | {"rules": rules}, made)
            self._go_without(role, why, partly=True)

    def _create(self, wanted: Object, made: list[Object]) -> None:
        try:
            made.append(self._namespace.create(wanted))
        except KubeError as error:
            # A call that got no answer may still have succeeded.
            made += [wanted] * error.retryable
            raise

    def _owners(self) -> list[Object]:
        """Makes Kubernetes delete the cluster-wide roles if the test's namespace is deleted under it."""
        with suppress(KubeError):
            needed = any(not _scope(role) for role, _ in self._pairs)
            if needed and (found := self._namespace.read("Namespace", self._namespace.name)):
                identity = {key: found["metadata"][key] for key in ("name", "uid")}
                return [{"apiVersion": "v1", "kind": "Namespace"} | identity]
        return []

    def _may_manage(self, found: Object) -> bool:
        resource, scope = f"{found['kind'].lower()}s", _scope(found)
        return all(self._namespace.may(verb, layout.RBAC_GROUP, resource, scope) for verb in ("create", "delete"))

    def _has(self, rule: Object, scope: str) -> bool:
        return all(
            self._namespace.may(verb, rule["apiGroups"][0], resource, scope, name)
            for verb in rule["verbs"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [""])
        )

    def _go_without(self, role: Object, why: str, *, partly: bool = False) -> None:
        where = f"in the namespace {_scope(role)}" if _scope(role) else "in this cluster"
        fix = "A cluster administrator can give you the right, or start the test."
        self._say_missing(role, f"{where}, {why}. {fix}".rstrip("."), partly=partly)

    def _say_missing(self, role: Object, why: str, *, partly: bool = False) -> None:
        purpose = role["metadata"]["annotations"][read_roles.PURPOSE_ANNOTATION].removeprefix(read_roles.PURPOSE)
        shown = "may show only part of" if partly else "won't show"
        self._say(f"The test goes on, but {shown} {purpose}: {one_line(why, 600)}.")


def _scope(found: Object) -> str:
    return str(found["metadata"].get("namespace", read_roles.WHOLE_CLUSTER))


def _name(resource: str, rule: Object) -> str:
    return ".".join(filter(None, [resource, rule["apiGroups"][0]]))
