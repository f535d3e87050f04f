"""A test in a cluster, created by us or by kubectl: finds it by its labels, fetches its results and removes it."""

import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from kfp_users.cluster import diagnosis, layout, rbac, result_transfer
from kfp_users.cluster.layout import Object, PodEnvironment
from kfp_users.cluster.namespace import Namespace
from kfp_users.cluster.result_transfer import Outcome
from kfp_users.errors import InputError, KfpLoadError
from kfp_users.kube.client import KubeError
from kfp_users.text import one_line

# The settings go last, so that a removal that was interrupted can be repeated.
_REMOVED_KINDS = ("Job", "Service", "NetworkPolicy", "RoleBinding", "Role", "ServiceAccount", "ConfigMap")


class Fetched(NamedTuple):
    files: list[str]
    # None while the test is running.
    outcome: Outcome | None


def component(found: Object) -> str:
    return str(found["metadata"].get("labels", {}).get(layout.COMPONENT_LABEL, ""))


def name_of(found: Object) -> str:
    return str(found["metadata"]["name"])


def job_has_ended(job: Object) -> bool:
    conditions = job.get("status", {}).get("conditions", [])
    return any(each["type"] in ("Complete", "Failed") and each["status"] == "True" for each in conditions)


@dataclass
class Deployment:
    namespace: Namespace
    settings: PodEnvironment
    # Of the master's Job; empty when there is none.
    job_uid: str = ""
    created: str = ""
    scheduled: bool = False
    roles_in: tuple[str, ...] = ()
    # Each as NAMESPACE/NAME.
    read_roles: tuple[str, ...] = ()
    _known_id: str = ""

    @property
    def instance(self) -> str:
        return self.settings.instance

    @property
    def key(self) -> str:
        return self.settings.key_for(self.job_uid) or self.instance

    def known_id(self) -> str:
        """Empty until a master that chooses its own ID has recorded it."""
        self._known_id = self._known_id or self.settings.test_id
        if not self._known_id and (record := self.namespace.read("ConfigMap", result_transfer.id_name(self.key))):
            self._known_id = result_transfer.read_id(record)
        return self._known_id

    @property
    def test_id(self) -> str:
        """Its ID or, until that is known, its name."""
        return self.known_id() or self.instance

    def jobs(self) -> list[Object]:
        """The master's Job, then the workers'."""
        jobs = self.namespace.find("Job", layout.selector(self.instance))
        masters = [job for job in jobs if job["metadata"]["uid"] == self.job_uid]
        workers = [job for job in jobs if component(job) == "worker"]
        if self.scheduled:
            # The names of a CronJob's Jobs end with the minute for which they were scheduled.
            minutes = [name_of(job).rpartition("-")[2] for job in masters]
            workers = [job for job in workers if name_of(job).rpartition("-")[2] in minutes]
        return masters + workers

    def jobs_and_pods(self) -> tuple[list[Object], list[Object]]:
        jobs, pods = self.jobs(), self.namespace.find("Pod", layout.selector(self.instance))
        uids = {job["metadata"]["uid"] for job in jobs}
        return jobs, [pod for pod in pods if pod["metadata"]["labels"].get(layout.JOB_UID_LABEL) in uids]

    def master_pod_was_never_created(self) -> bool:
        """Tells a master pod that was never made from one that was deleted."""
        signs = ("active", "succeeded", "failed", "terminating", "uncountedTerminatedPods")
        statuses = [job.get("status", {}) for job in self.jobs() if component(job) == "master"]
        return any(not any(map(status.get, signs)) for status in statuses)

    def master(self) -> Object | None:
        labels = layout.selector(self.instance, "master")
        if self.job_uid:
            labels += f",{layout.JOB_UID_LABEL}={self.job_uid}"
        return next(iter(self.namespace.find("Pod", labels)), None)

    def failed_workers(self) -> list[Object]:
        pods = self.namespace.find("Pod", layout.selector(self.instance, "worker"), "status.phase=Failed")
        return [pod for pod in pods if pod["metadata"]["creationTimestamp"] >= self.created]

    def startup_problems(self, jobs: list[Object], pods: list[Object]) -> list[diagnosis.StartupProblem]:
        return diagnosis.startup_problems(jobs, pods, self.namespace.find("Event", fields="type=Warning"))

    def outcome(self) -> Outcome | None:
        record = self.namespace.read("ConfigMap", result_transfer.record_name(self.key))
        return result_transfer.read_record(record) if record else None

    def results_are_in_pod(self, master: Object) -> bool:
        return any(line.startswith(layout.RESULTS_IN_POD) for line in self.namespace.log(name_of(master), tailLines=3))

    def request_stop(self, master: Object, times: int) -> None:
        asked = master["metadata"].get("annotations", {}).get(layout.STOPS_ANNOTATION, "")
        if not asked.isdigit() or int(asked) < times:
            self.namespace.annotate(name_of(master), layout.STOPS_ANNOTATION, str(times))

    def fetch(self, folder: Path) -> Fetched | None:
        """The stored results, or else what a running master has so far. None when there are neither."""
        # In this order, because a master stores its results before it ends.
        master, outcome = self.master(), self.outcome()
        with tempfile.TemporaryFile() as archive:
            if outcome:
                self._read_parts(outcome.parts, archive)
            elif master and diagnosis.is_running(master):
                self.namespace.copy_output(name_of(master), [*layout.POD_COMMAND, "export"], archive)
            else:
                return None
            return Fetched(*result_transfer.unpack(archive, folder))

    def _read_parts(self, count: int, archive: IO[bytes]) -> None:
        for name in (result_transfer.part_name(self.key, number) for number in range(count)):
            if not (part := self.namespace.read("ConfigMap", name)):
                raise KfpLoadError(
                    f"The results can't be fetched: the ConfigMap {name} was deleted. "
                    f"`kfp-load cluster stop {self.test_id} --force` removes the rest."
                )
            archive.write(result_transfer.read_part(part))

    def remove(self) -> None:
        """Removes all of the test's objects or, under a CronJob, only its Jobs."""
        if self.scheduled:
            for job in self.jobs():
                self.namespace.delete("Job", name_of(job))
            return
        for other in self.roles_in:
            for kind in ("RoleBinding", "Role"):
                self.namespace.delete(kind, layout.object_name(self.instance), other)
        for kind in _REMOVED_KINDS:
            for found in sorted(self._own(kind), key=lambda each: component(each) == "settings"):
                self.namespace.delete(kind, name_of(found))

    def remove_read_roles(self) -> list[str]:
        """Returns the commands that remove those which this user may not. A CronJob keeps its roles."""
        commands = []
        for namespace, _, name in (each.partition("/") for each in (() if self.scheduled else self.read_roles)):
            # The annotation can be edited by users who could not delete another role themselves.
            if not name.startswith(layout.object_name(self.instance, "read-")):
                continue
            role, binding = rbac.role_kinds(namespace)
            try:
                for kind in (binding, role):
                    self.namespace.delete(kind, name, namespace)
            except KubeError as error:
                if error.status != 403:
                    raise
                place = ["-n", namespace] if namespace else []
                kinds = f"{binding},{role}".lower()
                commands.append(shlex.join(["kubectl", *place, "delete", kinds, name, "--ignore-not-found"]))
        return commands

    def _own(self, kind: str) -> list[Object]:
        try:
            return self.namespace.find(kind, layout.selector(self.instance))
        except KubeError as error:
            # A user who can't list roles started the test with --service-account, which creates none.
            if error.status == 403 and kind in ("RoleBinding", "Role", "ServiceAccount"):
                return []
            raise


def from_objects(namespace: Namespace, config_map: Object, job: Object | None) -> Deployment:
    try:
        settings = msgspec.convert(config_map.get("data", {}), PodEnvironment)
    except msgspec.ValidationError as error:
        raise InputError(f"The ConfigMap {name_of(config_map)} is damaged: {error}. Restore or delete it.") from None
    annotations = config_map["metadata"].get("annotations", {})
    uid = job["metadata"]["uid"] if job else ""
    return Deployment(
        namespace,
        settings,
        job_uid=uid,
        created=(job or config_map)["metadata"]["creationTimestamp"],
        scheduled=bool(job and name_of(job) != layout.object_name(settings.instance, "master")),
        roles_in=tuple(filter(None, annotations.get(layout.ROLES_ANNOTATION, "").split(","))),
        read_roles=tuple(filter(None, annotations.get(layout.READ_ROLES_ANNOTATION, "").split(","))),
    )


def find_all(namespace: Namespace) -> list[Deployment]:
    """Oldest first."""
    masters = namespace.find("Job", layout.selector(component="master"))
    found = []
    for config_map in namespace.find("ConfigMap", layout.selector(component="settings")):
        instance = config_map["metadata"]["labels"].get(layout.INSTANCE_LABEL, "")
        jobs = [job for job in masters if job["metadata"]["labels"].get(layout.INSTANCE_LABEL) == instance]
        found += [from_objects(namespace, config_map, job) for job in jobs]
        if not jobs and not namespace.find("CronJob", layout.selector(instance)):
            found.append(from_objects(namespace, config_map, None))
    return sorted(found, key=lambda test: test.created)


def find(namespace: Namespace, name: str) -> Deployment:
    """By a test's ID, or the latest of a name."""
    tests = find_all(namespace)
    if matching := [test for test in tests if name in (test.test_id, test.instance)]:
        return matching[-1]
    known = ", ".join(one_line(test.test_id) for test in tests[-10:])
    fix = f"It has: {known}." if known else "It has none: check -n and --context."
    raise InputError(f'There is no test "{one_line(name, 100)}" in the namespace {namespace.name}. {fix}')
