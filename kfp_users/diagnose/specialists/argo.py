"""The limits of Argo's controller."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from kfp_users import text
from kfp_users.diagnose.case import Case
from kfp_users.diagnose.ceilings import PODS_PER_RUN
from kfp_users.diagnose.reason import Reason, present, raised, setting
from kfp_users.diagnose.symptom import Symptom
from kfp_users.diagnose.waiting import requeue_seconds
from kfp_users.results.fix import Value
from kfp_users.results.run_evidence import DEFAULT_REQUEUE_S, NOT_ADVANCED

_ARGO: Final = "workflow-controller"
# Its requests wait this long for its Kubernetes client, or it uses this share of a limit, when that is the limit.
_CLIENT_WAIT, _WORKERS_BUSY, _NEAR_QPS = 0.2, 0.8, 0.9
# The requeue explains a run's time from this share of it on, unless more than the other share was some other wait.
_DOMINANT, _OTHER_WAIT = 0.4, 0.15


def parallelism(case: Case, symptom: Symptom) -> Iterator[Reason]:
    said = " ".join(symptom.words)
    if "resource creation rate-limit" in said:
        values = {"resourceRateLimit": raised(case.number(_ARGO, "resourceRateLimit"), 10)}
        yield _raise(case, "Argo limits how fast it creates pods", values, symptom.share)
    if "too many workflows are already running" not in said:
        return
    limits = {name: case.number(_ARGO, name) for name in ("parallelism", "namespaceParallelism")}
    if known := sorted((value, name) for name, value in limits.items() if value):
        value, name = known[0]
        what = f"Argo runs only {text.plural(int(value), 'Workflow')} at a time ({name}={value:.0f})"
        yield _raise(case, what, {name: raised(value, 10)}, symptom.share)
    else:
        advice = "Raise parallelism or namespaceParallelism (their values could not be read) in Argo's ConfigMap."
        yield Reason(_ARGO, "configured limit", "Argo limits how many Workflows run at a time", advice, symptom.share)


def pods_per_workflow(case: Case, symptom: Symptom) -> Iterator[Reason]:
    """Argo leaves no message on the tasks that this limit holds back, so the peak has to show it."""
    name = "workflowDefaults.parallelism"
    if not (case.stage and symptom.waited and (limit := case.number(_ARGO, name))):
        return
    if rows := [
        row for row in case.stage.result.parallelism if 0.7 * limit <= row.peak <= limit < (row.requested or 0)
    ]:
        what = f"Argo runs at most {limit:.0f} pods of one Workflow at a time ({name}={limit:.0f})"
        evidence = [f"{row.pipeline} asked for {row.requested} tasks at once, and ran {row.peak}." for row in rows]
        yield _raise(case, what, {name: max(row.requested or 0 for row in rows)}, 0.9, evidence)


def throughput(case: Case, symptom: Symptom) -> Iterator[Reason]:
    if symptom.owner != _ARGO or not symptom.waited:
        return
    qps, workers = case.number(_ARGO, "--qps"), case.number(_ARGO, "--workflow-workers")
    waited, sent, busy = (case.busiest(_ARGO, each) or 0.0 for each in ("client_wait", "requests", "busy_workers"))
    # Argo 4.0.5 doesn't export that wait.
    logged = [each.text for each in case.said_by(_ARGO) if "client-side throttling" in each.text and each.count > 2]
    values: dict[str, Value] = {"--qps": raised(qps, 40), "--burst": 2 * raised(qps, 40)}
    if waited >= _CLIENT_WAIT:
        sign = f"Its requests to Kubernetes waited {text.duration(waited)} each for that limit."
    elif logged or (qps and sent >= _NEAR_QPS * qps):
        sign = f"It sent Kubernetes {text.number(sent)} requests a second." if sent else f"It logged: {logged[0]}"
    elif workers and busy >= _WORKERS_BUSY * workers and (symptom.problem or symptom.effect):
        values = {"--workflow-workers": raised(workers, 32)}
        sign = f"{text.number(busy)} of its {workers:.0f} workers were busy."
    else:
        return
    evidence = [sign]
    if depth := case.busiest(_ARGO, "queue_depth"):
        evidence.append(f"{text.number(depth)} Workflows waited in its queue.")
    yield _raise(case, f"Argo's controller fell behind, limited by {next(iter(values))}", values, 0.7, evidence)


def requeue_time(case: Case, symptom: Symptom) -> Iterator[Reason]:
    """It is the same at any load, so it explains a missed objective, and never a growing queue."""
    stage, name = case.stage, "DEFAULT_REQUEUE_TIME"
    if not (stage and symptom.waited) or stage.baseline or stage.runs_queued:
        return
    parts, seconds = stage.figures.runs.breakdown_s or {}, requeue_seconds(stage.result)
    total, requeue = sum(parts.values()), case.installation.requeue_s or 0.0
    # At its default, something else is the likelier news.
    is_raised, waits = requeue > DEFAULT_REQUEUE_S, [each for each in case.problems if each.state == NOT_ADVANCED]
    if is_raised and waits and all(each.cut_short == each.runs for each in case.problems):
        evidence = [f"A run of one step waits for it {PODS_PER_RUN} times, so {text.duration(PODS_PER_RUN * requeue)}."]
        strength = _DOMINANT
    elif (
        symptom.owner == _ARGO
        and stage.missed_run_time
        and seconds > _DOMINANT * total
        and parts["controller_wait"] - seconds <= _OTHER_WAIT * total
    ):
        evidence = [f"It took {text.duration(round(seconds))} of a run's {text.duration(round(total))}."]
        strength = seconds / total - (not is_raised)
    else:
        return
    advice = f"Lower {present(case, _ARGO, name)}, at the cost of more requests to Kubernetes."
    what, remedy = "Argo's requeue delay follows each pod", setting(case, _ARGO, {name: "2s"})
    yield Reason(_ARGO, "configured limit", what, advice, strength, evidence, remedy)


def _raise(case: Case, what: str, values: Mapping[str, Value], strength: float, evidence: Sequence[str] = ()) -> Reason:
    advice = f"Raise {present(case, _ARGO, next(iter(values)))}."
    return Reason(_ARGO, "configured limit", what, advice, strength, evidence, setting(case, _ARGO, values))
