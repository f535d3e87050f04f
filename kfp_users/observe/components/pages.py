"""Figures from the /metrics pages of the kubelet, of Argo's controller and of any Go process."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from kfp_users.exposition import Sample, samples, total
from kfp_users.observe.components.figures import Capacity, Component, Counters, Figure

_QUEUE = "workflow_queue"
_CLIENT_WAIT = "client_rate_limiter_latency"


def container_usage(page: str, found: Sequence[Component], counters: Counters) -> Iterator[Figure]:
    """From the kubelet's /metrics/resource."""
    starts = {each: sample.value for each, sample in _of(found, page, "container_start_time_seconds")}
    for each, cpu in _of(found, page, "container_cpu_usage_seconds_total"):
        key = ("cpu", each.namespace, each.pod, starts.get(each))
        if cpu.taken and (rise := counters.rise(key, cpu.taken, cpu.value)):
            yield Figure(each.role, each.pod, "cpu", rise.amounts[0] / rise.seconds, cpu.taken, rise.seconds)
    for each, memory in _of(found, page, "container_memory_working_set_bytes"):
        # The kubelet writes zero for a container that it has not measured yet.
        if memory.taken and memory.value:
            yield Figure(each.role, each.pod, "memory", memory.value, memory.taken)


def node_usage(page: str, node: str, capacity: Capacity, counters: Counters) -> Iterator[Figure]:
    """From the kubelet's /metrics/resource."""
    for cpu in samples(page, "node_cpu_usage_seconds_total"):
        if cpu.taken and (rise := counters.rise(("node", node), cpu.taken, cpu.value)):
            share = rise.amounts[0] / rise.seconds / capacity.cores
            yield Figure("node", node, "cpu_share", share, cpu.taken, rise.seconds)
    for memory in samples(page, "node_memory_working_set_bytes"):
        if memory.taken:
            yield Figure("node", node, "memory_share", memory.value / capacity.memory, memory.taken)


def throttling(page: str, found: Sequence[Component], counters: Counters) -> Iterator[Figure]:
    """From the kubelet's /metrics/cadvisor. `id` is the control group, which a restart replaces.

    A pod's group has the sum of its containers' limits, and the kernel counts a period for the group that ran out
    first. A container that is always stopped can so show under half, and the larger of the two shares is taken.
    """
    stopped = {sample.labels.get("id"): sample for sample in samples(page, "container_cpu_cfs_throttled_periods_total")}
    elapsed = {sample.labels.get("id"): sample for sample in samples(page, "container_cpu_cfs_periods_total")}
    for each, periods in _among(found, elapsed.values()):
        own = periods.labels.get("id", "")
        groups: dict[Hashable, tuple[float, ...]] = {
            ("throttled", each.pod, group): (taken, stopped[group].value, elapsed[group].value)
            for group in (own, own.rpartition("/")[0])
            if group in stopped and group in elapsed and (taken := elapsed[group].taken)
        }
        if own in stopped and periods.taken and (rises := counters.rises(groups)):
            # An idle container has no periods.
            share = max(part / whole if whole else 0.0 for part, whole in (rise.amounts for rise in rises))
            yield Figure(each.role, each.pod, "throttled", share, periods.taken, rises[0].seconds)


def process_usage(page: str, of: Component, taken: float, counters: Counters) -> Iterator[Figure]:
    """The memory is the resident set, which is usually larger than the container's working set."""
    key = ("process", of.pod, total(page, "process_start_time_seconds"))
    cpu = total(page, "process_cpu_seconds_total")
    if cpu is not None and (rise := counters.rise(key, taken, cpu)):
        yield Figure(of.role, of.pod, "cpu", rise.amounts[0] / rise.seconds, taken, rise.seconds)
    if memory := total(page, "process_resident_memory_bytes"):
        yield Figure(of.role, of.pod, "memory", memory, taken)


def controller_work(page: str, of: Component, taken: float, counters: Counters) -> Iterator[Figure]:
    """Nothing for a replica that isn't the leader, whose page is empty."""
    started = total(page, "process_start_time_seconds")

    def argo(name: str, **labels: str) -> float | None:
        return total(page, f"argo_workflows_{name}", **labels)

    gauges = {
        # Argo 3.6 renamed it.
        "queue_depth": argo("queue_depth_(?:gauge|count)", queue_name=_QUEUE),
        "busy_workers": argo("workers_busy_count", worker_type=_QUEUE),
    }
    for quantity, value in gauges.items():
        if value is not None:
            yield Figure(of.role, of.pod, quantity, value, taken)
    requests = argo("k8s_request_total")
    if requests is None:
        return
    if rise := counters.rise(("requests", of.pod, started), taken, requests):
        yield Figure(of.role, of.pod, "requests", rise.amounts[0] / rise.seconds, taken, rise.seconds)
    # Argo 4.0 and earlier don't export the second.
    histograms = {"queue_latency": ("queue_latency", {"queue_name": _QUEUE}), "client_wait": (_CLIENT_WAIT, {})}
    for quantity, (name, labels) in histograms.items():
        # A histogram appears with its first entry.
        seconds, count = argo(f"{name}_sum", **labels) or 0.0, argo(f"{name}_count", **labels) or 0.0
        if (rise := counters.rise((quantity, of.pod, started), taken, seconds, count)) and rise.amounts[1]:
            yield Figure(of.role, of.pod, quantity, rise.amounts[0] / rise.amounts[1], taken, rise.seconds)


def _of(found: Sequence[Component], page: str, name: str) -> Iterator[tuple[Component, Sample]]:
    return _among(found, samples(page, name))


def _among(found: Sequence[Component], series: Iterable[Sample]) -> Iterator[tuple[Component, Sample]]:
    wanted = {(each.namespace, each.pod, each.container): each for each in found}
    for sample in series:
        labels = sample.labels
        if each := wanted.get((labels.get("namespace", ""), labels.get("pod", ""), labels.get("container", ""))):
            yield each, sample
