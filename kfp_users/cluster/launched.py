"""A test that is in a cluster, however it got there: found by its labels, fetched and removed."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from kfp_users.cluster import diagnosis, layout, parcel
from kfp_users.cluster.kube import ClusterError, Kube
from kfp_users.cluster.launch import Object
from kfp_users.cluster.layout import Settings
from kfp_users.cluster.parcel import Ending
from kfp_users.errors import InputError, KfpLoadError
from kfp_users.text import one_line

# The settings go last, so that a removal that was interrupted can be repeated.
_REMOVED_KINDS = ("Job", "Service", "NetworkPolicy", "RoleBinding", "Role", "ServiceAccount", "ConfigMap")


class Fetched(NamedTuple):
    files: list[str]
    # None while the test goes on.
    ending: Ending | None


def component(found: Object) -> str:
    return str(found["metadata"].get("labels", {}).get(layout.COMPONENT_LABEL, ""))


def name_of(found: Object) -> str:
    return str(found["metadata"]["name"])


def job_has_ended(job: Object) -> bool:
    conditions = job.get("status", {}).get("conditions", [])
    return any(each["type"] in ("Complete", "Failed") and each["status"] == "True" for each in conditions)


@dataclass
class Launched:
    kube: Kube
    settings: Settings
    # Of the master's Job; empty when there is none.
    job_uid: str = ""
    created: str = ""
    scheduled: bool = False
    roles_in: tuple[str, ...] = ()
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
        if not self._known_id and (record := self.kube.read("ConfigMap", parcel.id_name(self.key))):
            self._known_id = parcel.read_id(record)
        return self._known_id

    @property
    def test_id(self) -> str:
        """What people call it by: its ID, or else its name."""
        return self.known_id() or self.instance

    def jobs(self) -> list[Object]:
        """The master's and the workers'."""
        jobs = self.kube.find("Job", layout.selector(self.instance))
        masters = [job for job in jobs if job["metadata"]["uid"] == self.job_uid]
        workers = [job for job in jobs if component(job) == "worker"]
        if self.scheduled:
            # A CronJob's Jobs end in the minute for which they were scheduled.
            minutes = [name_of(job).rpartition("-")[2] for job in masters]
            workers = [job for job in workers if name_of(job).rpartition("-")[2] in minutes]
        return masters + workers

    def jobs_and_pods(self) -> tuple[list[Object], list[Object]]:
        jobs, pods = self.jobs(), self.kube.find("Pod", layout.selector(self.instance))
        uids = {job["metadata"]["uid"] for job in jobs}
        return jobs, [pod for pod in pods if pod["metadata"]["labels"].get(layout.JOB_UID_LABEL) in uids]

    def master_is_unborn(self) -> bool:
        """Tells a master pod that was never made from one that was deleted."""
        signs = ("active", "succeeded", "failed", "terminating", "uncountedTerminatedPods")
        statuses = [job.get("status", {}) for job in self.jobs() if component(job) == "master"]
        return any(not any(map(status.get, signs)) for status in statuses)

    def master(self) -> Object | None:
        labels = layout.selector(self.instance, "master")
        if self.job_uid:
            labels += f",{layout.JOB_UID_LABEL}={self.job_uid}"
        return next(iter(self.kube.find("Pod", labels)), None)

    def failed_workers(self) -> list[Object]:
        pods = self.kube.find("Pod", layout.selector(self.instance, "worker"), "status.phase=Failed")
        return [pod for pod in pods if pod["metadata"]["creationTimestamp"] >= self.created]

    def obstacles(self, jobs: list[Object], pods: list[Object]) -> list[diagnosis.Obstacle]:
        return diagnosis.obstacles(jobs, pods, self.kube.find("Event", fields="type=Warning"))

    def ending(self) -> Ending | None:
        record = self.kube.read("ConfigMap", parcel.record_name(self.key))
        return parcel.read_record(record) if record else None

    def is_holding(self, master: Object) -> bool:
        return any(line.startswith(layout.HOLDING) for line in self.kube.log(name_of(master), tail_lines=3))

    def ask_to_stop(self, master: Object, times: int) -> None:
        asked = master["metadata"].get("annotations", {}).get(layout.STOPS_ANNOTATION, "")
        if not asked.isdigit() or int(asked) < times:
            self.kube.annotate(name_of(master), layout.STOPS_ANNOTATION, str(times))

    def fetch(self, folder: Path) -> Fetched | None:
        """The stored results, or else what a running master has so far. None when there are neither."""
        # In this order, because a master stores its results before it ends.
        master, ending = self.master(), self.ending()
        with tempfile.TemporaryFile() as archive:
            if ending:
                self._read_parts(ending.parts, archive)
            elif master and diagnosis.is_running(master):
                self.kube.copy_output(name_of(master), [*layout.POD_COMMAND, "export"], archive)
            else:
                return None
            return Fetched(*parcel.unpack(archive, folder))

    def _read_parts(self, count: int, archive: IO[bytes]) -> None:
        for name in (parcel.part_name(self.key, number) for number in range(count)):
            if not (part := self.kube.read("ConfigMap", name)):
                raise KfpLoadError(
                    f"The results can't be fetched: the ConfigMap {name} was deleted. "
                    f"`kfp-load cluster stop {self.test_id} --force` removes the rest."
                )
            archive.write(parcel.read_part(part))

    def remove(self) -> None:
        """Everything of ours; of a CronJob, just this test."""
        if self.scheduled:
            for job in self.jobs():
                self.kube.delete("Job", name_of(job))
            return
        for namespace in self.roles_in:
            for kind in ("RoleBinding", "Role"):
                self.kube.delete(kind, layout.object_name(self.instance), namespace)
        for kind in _REMOVED_KINDS:
            for found in sorted(self._own(kind), key=lambda each: component(each) == "settings"):
                self.kube.delete(kind, name_of(found))

    def _own(self, kind: str) -> list[Object]:
        try:
            return self.kube.find(kind, layout.selector(self.instance))
        except ClusterError as error:
            # Whoever may not see roles started the test with --service-account, and made none.
            if error.status == 403 and kind in ("RoleBinding", "Role", "ServiceAccount"):
                return []
            raise


def from_objects(kube: Kube, config_map: Object, job: Object | None) -> Launched:
    try:
        settings = msgspec.convert(config_map.get("data", {}), Settings)
    except msgspec.ValidationError as error:
        raise InputError(f"The ConfigMap {name_of(config_map)} is damaged: {error}. Restore or delete it.") from None
    roles_in = config_map["metadata"].get("annotations", {}).get(layout.ROLES_ANNOTATION, "")
    uid = job["metadata"]["uid"] if job else ""
    return Launched(
        kube,
        settings,
        job_uid=uid,
        created=(job or config_map)["metadata"]["creationTimestamp"],
        scheduled=bool(job and name_of(job) != layout.object_name(settings.instance, "master")),
        roles_in=tuple(filter(None, roles_in.split(","))),
    )


def find_all(kube: Kube) -> list[Launched]:
    """Oldest first."""
    masters = kube.find("Job", layout.selector(component="master"))
    found = []
    for config_map in kube.find("ConfigMap", layout.selector(component="settings")):
        instance = config_map["metadata"]["labels"].get(layout.INSTANCE_LABEL, "")
        jobs = [job for job in masters if job["metadata"]["labels"].get(layout.INSTANCE_LABEL) == instance]
        found += [from_objects(kube, config_map, job) for job in jobs]
        if not jobs and not kube.find("CronJob", layout.selector(instance)):
            found.append(from_objects(kube, config_map, None))
    return sorted(found, key=lambda test: test.created)


def find(kube: Kube, name: str) -> Launched:
    """By a test's ID, or the latest of a name."""
    tests = find_all(kube)
    if matching := [test for test in tests if name in (test.test_id, test.instance)]:
        return matching[-1]
    known = ", ".join(one_line(test.test_id) for test in tests[-10:])
    fix = f"It has: {known}." if known else "It has none: check -n and --context."
    raise InputError(f'There is no test "{one_line(name, 100)}" in the namespace {kube.namespace}. {fix}')
