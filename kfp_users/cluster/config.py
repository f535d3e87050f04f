"""The options that the manifests are made from, and their validation."""

import math
import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from kfp_users.api.host import ip_address, parse_host
from kfp_users.cluster import layout
from kfp_users.errors import InputError
from kfp_users.scenario.quantities import time_option
from kfp_users.text import one_line

# A CronJob's name has at most 52 characters, and ours adds 16.
MAX_NAME = 36
_OUR_OPTIONS = {
    *("-H", "--host", "--scenario", "--results", "--test-id", "--processes", "--master", "--worker"),
    *("--master-bind-host", "--master-bind-port", "--expect-workers", "--expect-workers-max-wait", "--web-port"),
}
_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_KEY = re.compile(rf"((?=[^/]{{1,253}}/){_LABEL.pattern}(\.{_LABEL.pattern})*/)?{_LABEL_VALUE.pattern}", re.ASCII)
# Pods are found and stopped by these.
_OUR_KEYS = {
    *(layout.NAME_LABEL, layout.INSTANCE_LABEL, layout.COMPONENT_LABEL, layout.STOPS_ANNOTATION),
    *(layout.JOB_NAME_LABEL, layout.JOB_UID_LABEL, "job-name", "controller-uid"),
}
_QUANTITY = re.compile(r"(\d+\.?\d*|\.\d+)(m|[kMGT]|[KMGT]i)?")
_TOLERATION = re.compile(
    r"(?P<key>[\w./-]+)(=(?P<value>[\w.-]*))?(:(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?"
)


class Resources(Struct, frozen=True):
    cpu: str
    memory: str


class DeploymentConfig(Struct, frozen=True, kw_only=True):
    # Part of every object's name: the test's ID, or a name for manifests that run more than once.
    instance: str
    test_id: str = ""
    namespace: str
    host: str
    image: str
    workers: int = 2
    # Options of `kfp-load run`.
    options: list[str] = []
    start_timeout: int = 300
    schedule: str | None = None
    multi_user: bool = False
    istio: bool = False
    # An existing account. With it, no account, role or binding is made.
    service_account: str | None = None
    # Whether the master gets nodes/proxy, which amounts to control of every node.
    allow_node_proxy: bool = False
    secret: str | None = None
    master: Resources = Resources("500m", "1Gi")
    worker: Resources = Resources("1", "512Mi")
    pull_policy: str | None = None
    pull_secrets: list[str] = []
    node_selector: dict[str, str] = {}
    tolerations: list[dict[str, str]] = []
    pod_labels: dict[str, str] = {}
    pod_annotations: dict[str, str] = {}
    run_as_user: int | None = None


def checked_name(text: str, option: str, limit: int = 63) -> str:
    if len(text) > limit or not _LABEL.fullmatch(text):
        raise InputError(
            f"{option} {_quoted(text)} can't be used. Write up to {limit} lowercase letters, digits and dashes."
        )
    return text


def checked_reference(text: str | None, option: str) -> str | None:
    if text is not None and not all(map(_LABEL.fullmatch, text.split("."))):
        raise InputError(
            f"{option} {_quoted(text)} isn't a valid Kubernetes name. Use lowercase letters, digits and dashes."
        )
    return text


def checked_image(text: str) -> str:
    if not re.fullmatch(r"[\w][\w./:@-]*", text):
        raise InputError(f"--image {_quoted(text)} isn't an image name. Write it like registry.example/kfp-load:1.")
    return text


def checked_host(text: str) -> str:
    """The host's URL, unless it means something else in a pod than on this machine."""
    host = parse_host(text)
    address = ip_address(host.name)
    if host.is_loopback or (address and address.is_unspecified):
        raise InputError(
            f"--host {_quoted(host.url)}: in a pod, that address is the pod itself. "
            "Use KFP's address inside the cluster, such as http://ml-pipeline.kubeflow:8888."
        )
    return host.url


def checked_options(words: Sequence[str]) -> list[str]:
    for word in words:
        option = word.partition("=")[0] if word.startswith("--") else word[:2]
        if re.search(r"://[^/]*@", word):
            raise InputError(
                "An address after `--` contains credentials, which would be stored in a ConfigMap. Use --secret."
            )
        if option in ("-n", "--kubeconfig", "--context"):
            raise InputError(f"{option} chooses where the test runs. Put it before `--`.")
        if option == "--namespace":
            raise InputError(
                "--namespace can't follow `--`. Put `namespaces` in the scenario, so that rights are granted."
            )
        if option in _OUR_OPTIONS:
            raise InputError(f"{option} can't follow `--`: kfp-load sets it. See `kfp-load cluster run --help`.")
    return list(words)


def checked_schedule(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"@\w+|[\w*/,?-]+( +[\w*/,?-]+){4}", text.strip()):
        raise InputError(f"--schedule {_quoted(text)} isn't a schedule. Write cron's five fields, such as '0 2 * * *'.")
    return text and text.strip()


def parse_seconds(text: str, option: str) -> int:
    return math.ceil(time_option(text, option))


def parse_resources(cpu: str, memory: str, role: str) -> Resources:
    if not (found := _QUANTITY.fullmatch(cpu)) or found[2] not in (None, "m") or float(found[1]) == 0:
        raise InputError(f"--{role}-cpu {_quoted(cpu)} isn't an amount of CPU. Write it like 1 or 500m.")
    # Kubernetes takes `512m` and `512` for half a byte and 512 bytes.
    if not (found := _QUANTITY.fullmatch(memory)) or found[2] in (None, "m") or float(found[1]) == 0:
        raise InputError(f"--{role}-memory {_quoted(memory)} isn't an amount of memory. Write it like 512Mi or 2Gi.")
    return Resources(cpu, memory)


def parse_node_selector(pairs: Iterable[str]) -> dict[str, str]:
    selected = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key.strip() or not equals:
            raise InputError(f"--node-selector {_quoted(pair)} isn't a label. Write KEY=VALUE.")
        selected[key.strip()] = value.strip()
    return selected


def parse_pod_labels(pairs: Iterable[str]) -> dict[str, str]:
    labels = _pod_metadata(pairs, "--pod-label")
    if "sidecar.istio.io/inject" in labels:
        raise InputError("--pod-label can't set sidecar.istio.io/inject. Pass --istio, or leave it out.")
    for key, value in labels.items():
        if value and not _LABEL_VALUE.fullmatch(value):
            raise InputError(
                f"--pod-label {key}: {_quoted(value)} isn't a label's value. Write up to 63 letters, digits, dots, "
                "dashes and underscores, or use --pod-annotation."
            )
    return labels


def parse_pod_annotations(pairs: Iterable[str]) -> dict[str, str]:
    return _pod_metadata(pairs, "--pod-annotation")


def _pod_metadata(pairs: Iterable[str], option: str) -> dict[str, str]:
    found = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals or not _KEY.fullmatch(key):
            raise InputError(f"{option} {_quoted(pair)} can't be used. Write KEY=VALUE, such as example.com/team=ml.")
        if key in _OUR_KEYS:
            raise InputError(f"{option} can't set {key}, which kfp-load needs for its pods. Use another key.")
        found[key] = value
    return found


def parse_toleration(text: str) -> dict[str, str]:
    """A taint as `kubectl taint` spells it."""
    if not (found := _TOLERATION.fullmatch(text.strip())):
        raise InputError(
            f"--toleration {_quoted(text)} isn't a taint. Write KEY, KEY=VALUE or KEY=VALUE:EFFECT, "
            "where EFFECT is NoSchedule, PreferNoSchedule or NoExecute."
        )
    given = {key: value for key, value in found.groupdict().items() if value is not None}
    return given | {"operator": "Equal" if "value" in given else "Exists"}


def _quoted(text: str) -> str:
    return f'"{one_line(text, 100)}"'
