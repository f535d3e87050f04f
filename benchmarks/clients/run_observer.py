"""The master's observer of runs, alone in a process, on the replayed Kubernetes. Prints what it cost, as JSON."""

from gevent import monkey

monkey.patch_all()

import json  # noqa: E402
import sys  # noqa: E402
from collections import deque  # noqa: E402
from itertools import count  # noqa: E402
from time import process_time, sleep, time  # noqa: E402

from benchmarks.replay import RUN_SECONDS, run_id  # noqa: E402
from kfp_users.kube.cluster import Cluster  # noqa: E402
from kfp_users.observe.base import Context  # noqa: E402
from kfp_users.observe.runs.observer import RunObserver  # noqa: E402
from kfp_users.results.model import RunRecord  # noqa: E402
from kfp_users.scenario.model import Observe, Scenario  # noqa: E402

_MOST_LAG = 2.0
_GIVE_UP = 300.0


def _lag(observer: RunObserver) -> float:
    """The replay's resource versions are its events' times."""
    assert observer.watches is not None
    watches = [*observer.watches.workflows.values(), *observer.watches.pods.values(), *observer.watches.events.values()]
    return observer.context.now() - min(float(watch.version or 0) for watch in watches)


def observe(kubeconfig: str, active: int, zero: float, seconds: float) -> dict[str, float]:
    cluster = Cluster(kubeconfig, None, simulated=False)
    scenario = Scenario(name="benchmark", load=[], observe=Observe(pods=True))
    context = Context(
        scenario, namespaces=[], now=lambda: time() - zero, scrape=bytes, prometheus=None, cluster=cluster
    )
    context.keep_pods = False
    observer, kube = RunObserver(context), cluster.connect()
    observer.start()
    records: deque[RunRecord] = deque()
    marks: list[tuple[float, float, int, int]] = []
    due, closed = time(), 0
    for number in count():
        start = number * RUN_SECONDS / active
        sleep(max(0.0, start - context.now()))
        records.append(RunRecord(run_id=run_id(number), name="", operation="", pipeline="", start=start, submit_s=0.0))
        observer.run_accepted(records[-1])
        if len(records) > active:
            record = records.popleft()
            record.outcome, record.end, record.end_to_end_s = "succeeded", start, RUN_SECONDS
            observer.run_closed(record)
            closed += 1
        if time() > due + _GIVE_UP:
            sys.exit("The watches did not catch up with the events.")
        # The events of the runs that were active at the start come all at once, and are not measured.
        if closed and time() >= due and _lag(observer) < _MOST_LAG:
            broken_down = sum(tally.broken_down for tally in context.measurements.runs.values())
            marks.append((time(), process_time(), kube.requests, closed - broken_down))
            due = time() + seconds
            if len(marks) == 2:
                break
    elapsed, cpu, requests, missed = (last - first for first, last in zip(*marks, strict=True))
    if context.notes:
        sys.exit(context.notes[0])
    return {"cores": cpu / elapsed, "requests": requests / elapsed, "missed": missed}


if __name__ == "__main__":
    print(json.dumps(observe(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4]))))
