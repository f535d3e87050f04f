"""How long do pods take to start, and where does the time go?"""

from kfp_users import text
from kfp_users.questions import Details, Question
from kfp_users.results.judge import is_unobserved, samples_needed
from kfp_users.results.model import Finding, Judgement, PodsResult, Result
from kfp_users.results.pods import PULLING, REPORTING, SCHEDULING, STARTING
from kfp_users.results.shortfall import CANT_TELL

_ASKED = "How long do pods take to start?"

_SLOW = {SCHEDULING: "scheduling", PULLING: "image pulls", STARTING: "container start", REPORTING: "status reporting"}


class PodStartup(Question):
    def answer(self, result: Result, details: Details) -> Finding:
        if result.pods is None or not result.pods.pods:
            return _without_pods(result)
        stopped = result.ended_by in ("stopped", "aborted") and result.runs.unfinished > 0
        return explain_pod_startup(result.pods, result.expectations, stopped=stopped)


QUESTION = PodStartup


def explain_pod_startup(pods: PodsResult, judgements: list[Judgement], *, stopped: bool = False) -> Finding:
    """`stopped` is whether the test ended early, with runs still going."""
    objectives = [judgement for judgement in judgements if judgement.subject == "pod_startup"]
    missed = [judgement for judgement in objectives if not (judgement.passed or is_unobserved(judgement))]
    never = "had not started when the test was stopped" if stopped else "never started"
    finding = Finding(question=_ASKED, headline="", evidence=_evidence(pods, objectives, never))
    finding.figures = {"pods": pods.pods, "never_started": pods.never_started}
    if pods.startup_s:
        finding.figures |= {"p50_s": pods.startup_s.p50, "p99_s": pods.startup_s.p99}

    if pods.never_started or not pods.startup_s:
        reason = max(pods.waiting, key=pods.waiting.__getitem__, default="Pending")
        finding.headline = f"{pods.never_started:,} of {text.plural(pods.pods, 'pod')} {never}: {reason}."
        finding.cause = CANT_TELL if stopped else "never started"
        return finding

    slow_end = "at p99" if pods.startup_s.count >= samples_needed("p99") else "at most"
    finding.headline = (
        f"{text.plural(pods.pods, 'pod')} started in {text.duration(pods.startup_s.p50)} at the median "
        f"and {text.duration(pods.startup_s.p99)} {slow_end}"
    )
    if not missed:
        met = objectives and all(each.passed and not each.note for each in objectives)
        finding.headline += ", within the objective." if met else "."
        return finding
    first = missed[0]
    which = ", which misses" if first.stage is None else f". Stage {first.stage + 1}, with {first.shown}, misses"
    finding.headline += f"{which} {first.text}."
    # A median objective is missed by the usual pod, any other by the slowest ones.
    usual = first.text.startswith(("p50", "mean"))
    weights = {name: phase.mean * phase.count if usual else phase.p99 for name, phase in pods.phases_s.items()}
    slowest = max((name for name in weights if name in _SLOW), key=weights.__getitem__, default=None)
    if slowest is None:
        finding.cause = CANT_TELL
    else:
        finding.headline += f" The longest phase was: {slowest}."
        finding.cause = _SLOW[slowest]
    return finding


def _without_pods(result: Result) -> Finding:
    why = "no pod of this test's runs was seen"
    advice = "Run it again with --kubeconfig for the server's cluster, and an account that may list and watch pods."
    if not result.runs.accepted:
        why, advice = "the test created no run", "Mend what kept it from creating runs, and run it again."
    elif missing := next((each for each in result.missing_access if each.evidence == "pods"), None):
        why, advice = missing.why.rstrip("."), missing.fix
    headline = f"Pod start-up is {text.NOT_AVAILABLE}: {why}."
    return Finding(question=_ASKED, headline=headline, cause=CANT_TELL, advice=advice)


def _evidence(pods: PodsResult, objectives: list[Judgement], never: str) -> list[str]:
    lines = [f"{text.plural(count, 'pod')} {never}: {reason}." for reason, count in pods.waiting.items()]
    lines += [
        f"{name.capitalize()}: median {text.duration(phase.p50)}, p99 {text.duration(phase.p99)} "
        f"({text.plural(phase.count, 'pod')})."
        for name, phase in pods.phases_s.items()
    ]
    if pods.phases_s:
        lines.append("Kubernetes' timestamps have 1 s resolution, so each phase may be off by up to 1 s.")
    return lines + [f"{judgement.text}: {judgement.note}" for judgement in objectives if judgement.note]
