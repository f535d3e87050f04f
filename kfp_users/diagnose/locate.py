"""Finds the hand-over at which calls or runs failed, waited or lost time, and whose it is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kfp_users import text
from kfp_users.diagnose.case import Case
from kfp_users.diagnose.stage import Stage
from kfp_users.diagnose.waiting import requeue_seconds
from kfp_users.installation.table import OWNER_OF_STATE, OWNER_OF_TIME, PARTS, RUN_POD_CALLS, behind
from kfp_users.results import checks
from kfp_users.results import run_evidence as states
from kfp_users.results.model import POD_CAP, POD_START_RATE, Component, ErrorGroup
from kfp_users.results.run_evidence import PART_NAMES, RunProblem
from kfp_users.results.tally import ACTIVE_RUNS, IN_FLIGHT
from kfp_users.scenario.operations import Trait

# How bad a symptom is. What spoils the test comes before what failed, and that before what was slow.
SPOILED, BROKEN, SLOW = 4, 2, 1

# The shares of a delay from which a wait or a part is looked into, and from which its owner answers for it.
_NOTABLE, _DOMINANT = 0.2, 0.4
_LONG_WAIT_S = 30.0
# In these states the message says what holds the run, so no lack of CPU explains it.
_HELD = (states.POSTPONED, states.POD_NOT_CREATED, "Unschedulable", "SchedulingGated", *PARTS["image"].states)
_NOT_STARTED = ("StartError", "CreateContainerError", "RunContainerError")
_NOT_CONFIGURED = ("CreateContainerConfigError", "FailedMount")
_TERMINATED = 143
_NO_CLAIM = re.compile(r'persistentvolumeclaim "[^"]+" not found')
_MAIN = ("", "main", "step-main")
_OF_ARGO = ("init", "wait")
# The containers of KFP, Argo and Tekton.
_USUAL = re.compile(r"|main|init|wait|kfp-launcher|step-.+|prepare|place-.+|working-dir-initializer")
# KFP's own statuses are those of gRPC's codes. It sends 429 only for a reply that is too large.
_OF_THE_GATEWAY = re.compile(
    r"http 429: (?!.*larger than max)|http 4(?!0[0-49]|29|99)|redirect:|login page:|auth: HTTP 401"
    r"|auth: HTTP 403: (?!.*(Failed to|[Aa]uthoriz|PermissionDenied))"
)
_OF_A_PROXY = re.compile(r"http 502|http 50[34].*(nginx|upstream|[Gg]ateway|Service (Temporarily )?Unavailable)")
# Such errors come of waiting, so whatever was slow on the way may explain them.
_OVERFLOW = re.compile(r"time(d )?out|deadline ?exceeded|too many connections|http 50[234]", re.IGNORECASE)
# KFP's and Argo's programs mark their errors. Their other lines name every service that they use.
_PLATFORM_ERROR = re.compile(r"[EF]\d{4} \d\d:|panic: |exec |time=\S+ level=(?i:error|fatal)|Error: ")
_ONLY_FOLLOWS = re.compile(r"cannot save (parameter|artifact)|^Error: exit status \d+$|sub-process exited")
_OF_A_CALL = re.compile(r'rpc error|dial |"https?://|[Tt]ime(d )?out|deadline|connection|EOF|x509|forbidden')
_COMMAND_FAILED = re.compile(r"failed to execute component: (exit status|signal:) ")
_BY_THE_LAUNCHER = re.compile(r"[IWEF]\d{4} \d\d:\S+ +\d+ \w+\.go:\d+\] ")
_LAUNCHER_FAILED = re.compile(r"F\d{4} \d\d:\S+ +\d+ main\.go:")
# The time in a pod, or in a call, is that of several components. These parts have one owner.
_ALONE = ("controller_wait", "scheduling", "image_pull", "user_code", "reporting")
_RUN_PATH: tuple[Component, ...] = ("workflow-controller", "persistence-agent", "scheduler", *RUN_POD_CALLS)


@dataclass(frozen=True, kw_only=True)
class Symptom:
    # Whose job it was. None for KFP's own containers in a run's pod, which only pass others' trouble on.
    owner: Component | None
    severity: int
    # Of the runs, of the calls, or of the delay.
    share: float = 1.0
    # Whether the owner answers for it unless something behind it does. Otherwise a cause needs more evidence.
    sure: bool = False
    # What the owner depended on here, if not what it usually calls.
    calls: Sequence[Component] | None = None
    # Whether it is a wait that a busy component could cause, and whether that wait would have ended by itself.
    waited: bool = False
    stuck: bool = False
    # What the platform said of it, and what the user's own container did.
    words: Sequence[str] = ()
    users_words: Sequence[str] = ()
    problem: RunProblem | None = None
    error: ErrorGroup | None = None
    # Without either of those: what happened, as the end of a sentence, the evidence, and the part of the time.
    effect: str = ""
    evidence: Sequence[str] = ()
    part: str = ""

    @property
    def suspects(self) -> list[Component]:
        if self.calls is None:
            return behind(self.owner) if self.owner else behind(*RUN_POD_CALLS)
        return [name for name in PARTS if name == self.owner or name in behind(*self.calls)]


def locate(case: Case) -> list[Symptom]:
    found = [_failed_calls(case, group) for group in case.errors]
    found += _runs(case)
    if stage := case.stage:
        found += [*_generator(case, stage), *_checks(stage), *_slow_calls(stage)]
        found += _slow_runs(stage) if stage.slow_runs else ()
    else:
        found += _without_load(case)
    return found


def of_problem(case: Case, problem: RunProblem) -> Symptom:
    waits = not problem.has_failed and problem.state not in _HELD
    symptom = Symptom(
        owner=OWNER_OF_STATE.get(problem.state),
        severity=SLOW if problem.effect == "delayed" and not problem.has_failed else BROKEN,
        share=case.runs_with([problem]) / max(case.runs, 1),
        sure=True,
        waited=waits,
        stuck=problem.effect == "stuck",
        words=[problem.message] if problem.message else [],
        problem=problem,
    )
    if _NO_CLAIM.search(problem.message) and not (problem.driver or problem.built_in):
        return replace(symptom, owner="step", calls=())
    if problem.state in (states.RUNNING, "PodInitializing", "Error") and not _USUAL.fullmatch(problem.container):
        # A pipeline in Argo's format can have sidecars of its own.
        has_webhooks = any("pods" in each.resources for each in case.signs.webhooks or ())
        is_added = problem.driver or problem.built_in or has_webhooks
        return replace(symptom, owner="admission" if is_added else "step", calls=(), waited=False)
    if problem.state == "Pending" and problem.node:
        # It has been placed, and the kubelet has not taken it up.
        return replace(symptom, owner="node")
    if symptom.owner:
        return symptom
    if problem.state == states.NO_NEWS:
        # KFP's API shows only what the agent has reported of what the controller has done.
        symptom = replace(symptom, sure=False, words=[])
        if problem.message == states.LAST_PENDING:
            return replace(symptom, owner="scheduler", calls=("node", "image", "persistence-agent"))
        if problem.step:
            own: Component | None = None if problem.driver or problem.built_in else "step"
            return replace(symptom, owner=own, calls=(*RUN_POD_CALLS, "workflow-controller", "persistence-agent"))
        return replace(symptom, owner="workflow-controller", calls=("persistence-agent",))
    if problem.state in (states.POD_DELETED, states.WORKFLOW_DELETED):
        return replace(symptom, sure=False, waited=False, calls=("node", "scheduler", "api-server"))
    if problem.container or problem.exit_code is not None or problem.state in (*_NOT_CONFIGURED, states.RUNNING):
        return _of_container(case, problem, symptom)
    # Argo, or someone else, ended it.
    return replace(symptom, owner="workflow-controller", sure=False, calls=("node", "image", *RUN_POD_CALLS))


def _of_container(case: Case, problem: RunProblem, symptom: Symptom) -> Symptom:
    """Only `main` of a user's step is the user's, and even there KFP's launcher runs before and after their code."""
    log, state = problem.log or [], problem.state
    is_main = problem.container in _MAIN and not problem.driver
    users = is_main and not problem.built_in
    if state in _NOT_STARTED:
        return replace(symptom, owner="step" if users else "image", calls=("admission",), waited=False)
    if state in _NOT_CONFIGURED:
        own = users and (state != "FailedMount" or "not found" in problem.message)
        calls: list[Component] = ["admission", "object-store"]
        return replace(symptom, owner="step" if own else "node", sure=users, calls=calls, waited=False)
    if state == "OOMKilled":
        # Our own containers ask for no limit, so one that they have was added to them.
        return replace(symptom, owner="step" if users else "admission" if problem.memory_limit else "node", calls=())
    launcher_failed = any(map(_LAUNCHER_FAILED.match, log)) and not any(map(_COMMAND_FAILED.search, log))
    if users and not launcher_failed:
        own_lines = [line for line in log if not _BY_THE_LAUNCHER.match(line)]
        # The launcher exits with 1 for its own errors too, so that code needs the log.
        # And SIGTERM comes from outside, as when its pod is deleted.
        sure = (problem.exit_code != 1 or problem.log is not None) and problem.exit_code != _TERMINATED
        return replace(symptom, owner="step", sure=sure, calls=None if sure else RUN_POD_CALLS, users_words=own_lines)
    errors = [line for line in log if _PLATFORM_ERROR.match(line) and not _ONLY_FOLLOWS.search(line)]
    symptom = replace(symptom, words=[*symptom.words, *errors], calls=RUN_POD_CALLS)
    if errors and not any(_OF_A_CALL.search(line) or _COMMAND_FAILED.search(line) for line in errors):
        return replace(symptom, owner=_instructed_by(problem, errors), waited=False)
    if state == states.RUNNING and not errors and not is_main:
        # Each retries one call without a word: a driver that to the metadata store, and Argo's its upload.
        silent: Component = "metadata-store" if problem.container in _MAIN else "object-store"
        # Where that store is seen to be up, the way to it is as likely to be at fault.
        return replace(symptom, owner=silent, sure=case.workload(silent) is None)
    return replace(symptom, sure=False, waited=symptom.waited or any(map(_OVERFLOW.search, errors)))


def _instructed_by(problem: RunProblem, errors: Sequence[str]) -> Component:
    """A container that fails without any call could not do as it was told."""
    if problem.container in _OF_ARGO:
        return "workflow-controller"
    is_of_a_step = problem.container in _MAIN and not (problem.driver and problem.step in ("", "root"))
    is_the_pipelines = is_of_a_step and not problem.built_in and not any("config" in line.lower() for line in errors)
    return "step" if is_the_pipelines else "api-server"


def _runs(case: Case) -> Iterator[Symptom]:
    """Delays count where runs were slow, and those of one owner explain enough of that."""
    symptoms = [
        of_problem(case, each)
        for each in case.problems
        if each.cut_short < each.runs or each.has_failed or case.mean_wait(each) >= _LONG_WAIT_S
    ]
    for symptom in symptoms:
        if symptom.severity == BROKEN:
            yield symptom
        elif not case.stage:
            # Any queue holds a run for a moment.
            is_brief = symptom.waited and symptom.problem and case.mean_wait(symptom.problem) < _LONG_WAIT_S
            yield replace(symptom, sure=symptom.sure and not is_brief)
        elif case.stage.slow_runs:
            alike = [each for each in symptoms if (each.owner, each.severity) == (symptom.owner, SLOW)]
            if (share := case.stage.share_of_delay(each.problem for each in alike if each.problem)) >= _NOTABLE:
                # Where calls suffer too, whoever calls the API server is only one more of its clients.
                suffer = "api-server" in symptom.suspects and bool(case.errors or case.slow_seconds)
                yield replace(symptom, share=share, sure=symptom.sure and not suffer)


def _failed_calls(case: Case, group: ErrorGroup) -> Symptom:
    said = f"{group.error_class}: {group.example}"
    symptom = Symptom(
        owner="api-server",
        severity=BROKEN,
        share=min(1.0, group.count / max(case.calls, 1)),
        waited=bool(_OVERFLOW.search(said)),
        words=[said if group.error_class else group.example],
        error=group,
    )
    if not (stage := case.stage):
        return replace(symptom, sure="http 500" in said)
    if _OF_THE_GATEWAY.match(said):
        return replace(symptom, owner="gateway", sure=True, waited=False)
    if _OF_A_PROXY.match(said):
        # It answers so when the server doesn't, so it is at fault only where the server was seen to be well.
        sure = bool(case.workload("api-server")) and group.error_class != "http 504" and not case.slow_seconds
        return replace(symptom, owner="gateway", calls=("api-server",), sure=sure)
    if stage.figures.cut_off and group.error_class.startswith("connection re"):
        return replace(symptom, owner="gateway", sure=True)
    # An error that only some calls get, or no answer at all, may come from anything before or behind the server.
    alone = [each.operations.get(group.operation) for each in stage.result.stages if each.probe]
    always = not stage.figures.operations[group.operation].ok or any(calls and calls.failed for calls in alone)
    is_refusal = group.error_class in ("http 400", "auth")
    return replace(symptom, sure=is_refusal or (always and group.error_class in ("http 500", "bad reply")))


def _generator(case: Case, stage: Stage) -> Iterator[Symptom]:
    figures, spoiled = stage.figures, "this says nothing about KFP"
    if why := figures.saturation:
        evidence = [f"{text.capitalised(why)}."]
        yield Symptom(owner="generator", severity=SPOILED, sure=True, effect=spoiled, evidence=evidence)
    if why := figures.cut_off:
        yield Symptom(owner="gateway", severity=SPOILED, sure=True, effect=spoiled, words=[why])
    # The scenario's limits are the cause only while the server's times stay level. Otherwise they merely follow it.
    if not (figures.backlog_growth_s or figures.runs.unfinished or case.errors or figures.verdict == "passed"):
        limits = stage.result.scenario.limits
        for reason, value in ((ACTIVE_RUNS, limits.active_runs), (IN_FLIGHT, limits.in_flight)):
            if dropped := sum(calls.drops.get(reason, 0) for calls in figures.operations.values()):
                effect, words = f"{text.plural(dropped, 'call')} went unsent", [f"{reason}={value}"]
                level = ["Response times stayed level meanwhile."]
                yield Symptom(
                    owner="generator", severity=SLOW, share=0.0, sure=True, effect=effect, words=words, evidence=level
                )


def _checks(stage: Stage) -> Iterator[Symptom]:
    for check in stage.result.checks:
        if check.violations:
            slots = check.name == checks.SLOTS
            yield Symptom(
                owner="scheduled-workflow-controller" if slots else "api-server",
                severity=BROKEN,
                share=0.5 * check.violations / max(check.checked, 1),
                # A schedule's run reaches KFP's API only through the agent.
                sure=slots and bool(stage.result.installation and stage.result.installation.workloads),
                calls=("persistence-agent",) if slots else None,
                effect=f"{check.violations:,} of {text.plural(check.checked, 'check')} failed",
                evidence=[f"It was checked that {check.description}: {check.detail}"],
                part=check.name,
            )


def _slow_calls(stage: Stage) -> Iterator[Symptom]:
    if lines := stage.slow_lines:
        uses_kubernetes = stage.result.server.multi_user or any(load.has(Trait.USES_KUBERNETES) for load in lines)
        names = ", ".join(load.name for load in lines[:3]) + " and others" * (len(lines) > 3)
        calls = [name for name in PARTS["api-server"].calls if uses_kubernetes or name != "control-plane"]
        yield Symptom(owner="api-server", severity=SLOW, calls=calls, waited=True, effect=f"calls of {names} were slow")


def _slow_runs(stage: Stage) -> Iterator[Symptom]:
    result, parts, grown = stage.result, stage.figures.runs.breakdown_s or {}, stage.growth
    slow = Symptom(owner=None, severity=SLOW, share=0.0, calls=_RUN_PATH, waited=True, effect="runs were slow")
    yield slow
    whole = f"A run took {text.duration(round(sum(parts.values())))}: {largest_parts(parts)}."
    for part, seconds in grown.items():
        if seconds and (share := seconds / sum(grown.values())) >= _NOTABLE:
            owner = OWNER_OF_TIME.get(part)
            # Argo's requeue and the steps' own time are the same at any load, so they explain no queue.
            usual = {"controller_wait": requeue_seconds(result) * (not stage.baseline), "user_code": seconds}
            unusual = max(0.0, seconds - usual.get(part, 0.0)) / sum(grown.values())
            counted = share if stage.missed_run_time and not stage.runs_queued else unusual
            sure = counted >= _DOMINANT and part in _ALONE
            # They also rank below whatever else was slow.
            share = share if unusual >= _DOMINANT or not sure else share - 1
            calls = RUN_POD_CALLS if part in ("drivers", "pod_overhead", "step_pods") else None
            yield replace(slow, owner=owner, share=share, sure=sure, calls=calls, evidence=[whole], part=part)
    # Two task lengths can show that a fan-out's missing tasks had no pods.
    no_pods = any(each.cause in (POD_CAP, POD_START_RATE) for each in result.findings)
    phases = {name: each.p99 for name, each in result.pods.phases_s.items()} if result.pods and stage.slow_pods else {}
    for phase, seconds in phases.items():
        if (
            not no_pods
            and phase in OWNER_OF_TIME
            and seconds > 1
            and (share := seconds / sum(phases.values())) >= _DOMINANT
        ):
            evidence = [f"Of a pod's start, up to {text.duration(seconds)} went to: {phase}."]
            owner, effect = OWNER_OF_TIME[phase], "pods started slowly"
            # Starting containers is most of any pod's start, so whatever else was found comes first.
            share *= owner != "node"
            yield replace(slow, owner=owner, share=share, sure=True, calls=None, effect=effect, evidence=evidence)
    if stage.narrow:
        sure, effect = no_pods and not result.simulated, "too few tasks ran at once"
        yield replace(slow, owner="workflow-controller", sure=sure, calls=None, effect=effect, part="fan-out")


def _without_load(case: Case) -> Iterator[Symptom]:
    """Nothing may have gone wrong yet, so each component is asked."""
    if case.slow_seconds:
        calls: list[Component] = ["database", "dns"]
        yield Symptom(owner="api-server", severity=SLOW, calls=calls, waited=True, effect="lists are slow")
    for name in PARTS:
        yield Symptom(owner=name, severity=SLOW, share=0.0, calls=None, waited=True, stuck=name != "node")


def largest_parts(parts: Mapping[str, float]) -> str:
    """Those that take a tenth of the time or more."""
    large = sorted((name for name in parts if parts[name] >= sum(parts.values()) / 10), key=lambda name: -parts[name])
    return ", ".join(f"{PART_NAMES.get(name, name)} {text.duration(round(parts[name]))}" for name in large)
