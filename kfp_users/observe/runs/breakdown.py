"""Divides a successful run's time into parts along its critical path. Pure functions.

Times within the Workflow are the cluster's whole-second stamps. Only their differences are used beside our clock.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from kfp_users.kube.pods import unix
from kfp_users.kube.workflows import StepName, WorkflowNode
from kfp_users.observe.runs.store import PodState, RunState
from kfp_users.results.run_evidence import Interval

_WAIT = "controller_wait"


class Breakdown(NamedTuple):
    # They add up to the run's end-to-end time.
    parts: dict[str, float]
    handovers: list[float]
    # The critical path in order, and then the other pods.
    intervals: list[Interval]
    # For each execution of a step: its name and its parts.
    steps: list[tuple[str, dict[str, float]]]


class _Task(Struct, eq=False):
    """One pod of the run."""

    step: StepName
    # False for the drivers of the pipeline itself and of its loops and conditions.
    of_step: bool
    # When Argo asked for the pod, and when it ended.
    asked: float
    end: float
    # Each part, with the time at which it ended.
    marks: list[tuple[str, float]]
    after: "_Task | None" = None


def break_down(run: RunState, end_to_end: float, submit: float, *, pulls_known: bool) -> Breakdown | None:
    """None unless the Workflow has ended and shows its pods."""
    span = run.workflow.span if run.workflow else None
    if not span or not (tasks := _tasks(run, pulls_known)):
        return None
    created, finished = span
    # The stamps can add a second. Any more means that the Workflow began before the create call was answered.
    submit = min(submit, end_to_end, max(0.0, end_to_end + 1 - (finished - created)))
    scale = min(1.0, (end_to_end - submit) / (finished - created)) if finished > created else 1.0

    def lay_out(label: str, marks: Iterable[tuple[str, float]], start: float, critical: bool) -> list[Interval]:
        intervals, cursor = [], min(max(start, created), finished)
        for part, until in marks:
            begin, cursor = cursor, min(max(until, cursor), finished)
            times = (submit + (stamp - created) * scale for stamp in (begin, cursor))
            intervals.append(Interval(label, part, next(times), next(times), critical))
        return intervals

    laid_out: dict[_Task, list[Interval]] = {}
    handovers, cursor = [], created
    for task in _critical_path(tasks):
        if laid_out:
            handovers.append(max(0.0, task.asked - cursor))
        laid_out[task] = lay_out(task.step.label, task.marks, cursor, True)
        cursor = max(cursor, *(until for _, until in task.marks))
    handovers.append(max(0.0, finished - cursor))
    (last_wait,) = lay_out("", [(_WAIT, finished)], cursor, True)
    path = [Interval("", "submit", 0.0, submit), *(each for own in laid_out.values() for each in own), last_wait]
    path.append(Interval("", "reporting", last_wait.end, max(last_wait.end, end_to_end)))
    others = []
    for task in tasks:
        if task not in laid_out:
            laid_out[task] = lay_out(task.step.label, task.marks, task.after.end if task.after else created, False)
            others += laid_out[task]
    executions: defaultdict[tuple[str, str], list[Interval]] = defaultdict(list)
    for task in tasks:
        if task.of_step:
            executions[task.step.name, task.step.key] += laid_out[task]
    steps = [(name, _sums(intervals)) for (name, _), intervals in executions.items()]
    return Breakdown(_sums(path), handovers, [each for each in path + others if each.end > each.start], steps)


def _sums(intervals: list[Interval]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for each in intervals:
        sums[each.part] = sums.get(each.part, 0.0) + each.end - each.start
    return {part: max(0.0, seconds) for part, seconds in sums.items()}


def _tasks(run: RunState, pulls_known: bool) -> list[_Task]:
    """By start, each with the pod that it had to wait for."""
    nodes = run.workflow.status.nodes if run.workflow else {}
    pods = run.pods_by_node()
    if not nodes:
        # Argo has moved the nodes to its database, so only the pods tell.
        nodes = {name: _node_of(state) for name, state in pods.items() if name}
    tasks = {}
    for key, node in nodes.items():
        asked, end = unix(node.started_at), unix(node.finished_at)
        if node.type == "Pod" and asked is not None and end is not None:
            step = run.step(node.name)
            marks = _marks(step.driver, asked, end, pods.get(node.name), run.step_seconds, pulls_known)
            tasks[key] = _Task(step, "dag-driver" not in node.template_name, asked, max(asked, end), marks)
    _link_dependencies(nodes, tasks)
    _link_queued(list(tasks.values()))
    return sorted(tasks.values(), key=lambda task: task.asked)


def _node_of(state: PodState) -> WorkflowNode:
    pod = state.pod
    ends = [ended.finished_at for each in pod.containers if (ended := each.state.terminated) and ended.finished_at]
    return WorkflowNode(
        name=pod.node_name,
        type="Pod",
        # Argo names a pod after its template.
        template_name=pod.metadata.name,
        started_at=pod.metadata.creation_timestamp,
        finished_at=max(ends, default=None),
    )


def _marks(
    driver: bool, asked: float, end: float, state: PodState | None, step_seconds: float | None, pulls_known: bool
) -> list[tuple[str, float]]:
    pod = state.pod if state else None
    scheduled, started, finished = (pod.scheduled, pod.started, pod.finished) if pod else (None, None, None)
    if state is None or scheduled is None or started is None or finished is None:
        return [(_WAIT, asked), ("drivers" if driver else "step_pods", end)]
    marks = [(_WAIT, state.pod.metadata.creation_timestamp.timestamp()), ("scheduling", scheduled)]
    if pulls_known:
        marks.append(("image_pull", min(scheduled + sum(state.pulls.values()), started)))
    if driver:
        return [*marks, ("drivers", end)]
    # A command of known length ran at the end of its container's time, which the stamps can shorten by a second.
    began = started if step_seconds is None else max(finished - step_seconds, started - 1)
    return [*marks, ("pod_overhead", began), ("user_code", finished), ("pod_overhead", end)]


def _link_dependencies(nodes: dict[str, WorkflowNode], tasks: dict[str, _Task]) -> None:
    """In Argo's graph a node is a child of what it depends on. Of the pods above it, it waited for the last to end."""
    parents = Counter(child for node in nodes.values() for child in node.children)
    ready = [key for key in nodes if not parents[key]]
    above: dict[str, _Task] = {}
    while ready:
        key = ready.pop()
        if key in tasks:
            tasks[key].after = above.get(key)
        latest = tasks.get(key) or above.get(key)
        for child in nodes[key].children:
            if latest and (child not in above or latest.end > above[child].end):
                above[child] = latest
            parents[child] -= 1
            if not parents[child] and child in nodes:
                ready.append(child)


def _link_queued(tasks: list[_Task]) -> None:
    """Links what the graph doesn't: a retry, an exit handler, or an iteration that waited under `parallelism`.

    The sign is another pod that both began and ended between a task's dependencies and its own start.
    """
    by_end = sorted(tasks, key=lambda task: task.end)
    ends = [task.end for task in by_end]
    for task in tasks:
        ready = task.after.end if task.after else 0.0
        for index in range(bisect_right(ends, task.asked) - 1, bisect_right(ends, ready) - 1, -1):
            if ready <= by_end[index].asked < task.asked:
                task.after = by_end[index]
                break


def _critical_path(tasks: list[_Task]) -> list[_Task]:
    path: dict[_Task, None] = {}
    task: _Task | None = max(reversed(tasks), key=lambda each: each.end)
    while task and task not in path:
        path[task] = None
        task = task.after
    return list(reversed(path))
