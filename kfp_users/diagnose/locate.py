"""Finds the hand-over at which calls or runs failed, waited or lost time, and whose it is."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from kfp_users import text
from kfp_users.api.transport import OF_THE_STORE
from kfp_users.diagnose.case import Case
from kfp_users.diagnose.checks import node_line, nodes_under
from kfp_users.diagnose.run_owner import of_problem
from kfp_users.diagnose.servers_count import lost_on_the_way
from kfp_users.diagnose.stage import Stage
from kfp_users.diagnose.symptom import BROKEN, OVERFLOW, SLOW, SPOILED, Symptom
from kfp_users.diagnose.waiting import requeue_seconds
from kfp_users.installation.table import OWNER_OF_TIME, PARTS, RUN_POD_CALLS, doing_job_of, title
from kfp_users.results import checks
from kfp_users.results.model import POD_CAP, POD_START_RATE, Component, ErrorGroup
from kfp_users.results.run_evidence import PART_NAMES
from kfp_users.results.tally import ACTIVE_RUNS, IN_FLIGHT
from kfp_users.scenario.operations import CACHE_PARTS, Trait, split_subject

# The shares of a delay from which a wait or a part is looked into, and from which its owner answers for it.
_NOTABLE, _DOMINANT = 0.2, 0.4
_LONG_WAIT_S = 30.0
_WORKING_CORES = 0.25
# KFP's own statuses are those of gRPC's codes. It sends 429 only for a reply that is too large.
_OF_THE_GATEWAY = re.compile(
    r"http 429: (?!.*larger than max)|http 4(?!0[0-49]|29|99)|redirect:|login page:|auth: HTTP 401"
    r"|auth: HTTP 403: (?!.*(Failed to|[Aa]uthoriz|PermissionDenied))"
)
# The error of a first call has the failure within a sentence.
_BEFORE_THE_FAILURE = re.compile(r"^.*?\((?=(http \d+|auth|redirect|login page): )")
_OF_A_PROXY = re.compile(r"tls: |http 502|http 50[34].*(nginx|upstream|[Gg]ateway|Service (Temporarily )?Unavailable)")
# The time in a pod, or in a call, is that of several components. These parts have one owner.
_ALONE = ("controller_wait", "scheduling", "image_pull", "user_code", "reporting")
_RUN_PATH: tuple[Component, ...] = ("workflow-controller", "persistence-agent", "scheduler", *RUN_POD_CALLS)


def locate(case: Case) -> list[Symptom]:
    found = [_or_the_gateways(case, _failed_calls(case, group)) for group in case.errors]
    found += _runs(case)
    if stage := case.stage:
        found += [*_generator(case, stage), *_checks(stage)]
        found += [_or_the_gateways(case, each) for each in _slow_calls(case, stage)]
        found += _slow_runs(stage) if stage.slow_runs else ()
        found += _too_little_time(case, stage)
    else:
        found += _without_load(case)
    return [_as_installed(case, each) for each in found]


def _as_installed(case: Case, symptom: Symptom) -> Symptom:
    if case.installation.metadata_store is not False:
        return symptom
    actual = partial(doing_job_of, installation=case.installation)
    calls = RUN_POD_CALLS if symptom.calls is None and symptom.owner is None else symptom.calls
    calls = calls and list(dict.fromkeys(map(actual, calls)))
    return replace(symptom, owner=symptom.owner and actual(symptom.owner), calls=calls)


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
    said = f"{group.error_class}: {group.example}" if group.error_class else _BEFORE_THE_FAILURE.sub("", group.example)
    symptom = Symptom(
        owner="api-server",
        severity=BROKEN,
        share=min(1.0, group.count / max(case.calls, 1)),
        waited=bool(OVERFLOW.search(said)),
        words=[said],
        error=group,
    )
    if group.example.startswith(OF_THE_STORE):
        # Only a status of gRPC's has come through the proxy in front of it.
        return replace(symptom, owner="metadata-store", sure=group.error_class.startswith("grpc"))
    if _OF_THE_GATEWAY.match(said):
        return replace(symptom, owner="gateway", sure=True, waited=False)
    if _OF_A_PROXY.match(said):
        # It answers so when the server doesn't, so it is at fault only where the server was seen to be well.
        sure = bool(case.workload("api-server")) and group.error_class != "http 504" and not case.slow_seconds
        return replace(symptom, owner="gateway", calls=("api-server",), sure=sure)
    if not (stage := case.stage):
        return replace(symptom, sure="http 500" in said)
    if stage.figures.cut_off and group.error_class.startswith("connection re"):
        return replace(symptom, owner="gateway", sure=True)
    # An error that only some calls get, or no answer at all, may come from anything before or behind the server.
    alone = [each.operations.get(group.operation) for each in stage.result.stages if each.probe]
    always = not stage.figures.operations[group.operation].ok or any(calls and calls.failed for calls in alone)
    is_refusal = group.error_class in ("http 400", "auth")
    return replace(symptom, sure=is_refusal or (always and group.error_class in ("http 500", "bad reply")))


def _or_the_gateways(case: Case, symptom: Symptom) -> Symptom:
    evidence = lost_on_the_way(case, symptom.error)
    return (
        replace(symptom, owner="gateway", calls=("api-server",), sure=True, evidence=evidence) if evidence else symptom
    )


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


def _too_little_time(case: Case, stage: Stage) -> Iterator[Symptom]:
    result, runs = stage.result, stage.figures.runs
    had = result.duration_s + result.scenario.drain - min((run.start for run in stage.runs), default=0.0)
    only_cut_short = case.problems and all(each.cut_short == each.runs for each in case.problems)
    if only_cut_short and runs.unfinished == runs.accepted and had < _LONG_WAIT_S:
        effect, words = f"{text.plural(runs.unfinished, 'run')} could not end", [f"drain, {text.duration(round(had))}"]
        yield Symptom(owner="generator", severity=SLOW, share=0.0, sure=True, effect=effect, words=words)


def _checks(stage: Stage) -> Iterator[Symptom]:
    for check in stage.result.checks:
        slots = check.name == checks.SLOTS
        if slots and check.status == "not available" and check.checked and stage.missed:
            owner: Component = "scheduled-workflow-controller"
            yield Symptom(owner=owner, severity=SLOW, effect="schedules' runs were late", evidence=[f"{check.detail}."])
        if check.violations:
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


def _slow_calls(case: Case, stage: Stage) -> Iterator[Symptom]:
    lines = stage.slow_lines
    uses_kubernetes = stage.result.server.multi_user or any(load.has(Trait.USES_KUBERNETES) for load in lines)
    calls = [name for name in PARTS["api-server"].calls if uses_kubernetes or name != "control-plane"]
    slow = Symptom(owner="api-server", severity=SLOW, calls=calls, waited=True)
    steps = [load for load in lines if load.has(Trait.WRITES_STEPS)]
    for load in steps:
        yield _slow_steps(case, stage, load.name, replace(slow, effect=f"calls of {load.name} were slow", part="steps"))
    if lines := [load for load in lines if load not in steps]:
        names = ", ".join(load.name for load in lines[:3]) + " and others" * (len(lines) > 3)
        yield replace(slow, effect=f"calls of {names} were slow")


def _slow_steps(case: Case, stage: Stage, line: str, slow: Symptom) -> Symptom:
    """A step may call two components. The owner is the only one that missed a limit, or else took most of the time."""
    seconds = {part: times.sum for part, times in stage.figures.operations[line].measured.parts.items()}
    missed = {part for name, part in (split_subject(each.subject) for each in stage.missed) if name == line and part}
    store = stage.result.server.step_store or "api-server"

    def called(part: str) -> Component:
        return "api-server" if part in CACHE_PARTS else store

    def spent(component: Component) -> float:
        return sum(each for part, each in seconds.items() if called(part) == component)

    owner = max(sorted(set(map(called, missed or seconds))), key=spent, default=store)
    evidence, cores = [], case.busiest(owner, "cpu")
    if whole := sum(seconds.values()):
        longest = max(seconds, key=seconds.__getitem__)
        place = f"{line}.{longest}" if store == "api-server" else f"calls to {PARTS[owner].title}"
        share = (seconds[longest] if store == "api-server" else spent(owner)) / whole
        evidence.append(f"Steps spent {text.percent(share)} of their time on {place}.")
    if cores is not None:
        stored = f", and the database {text.number(used)}" if (used := case.busiest("database", "cpu")) else ""
        evidence.append(f"{title(owner)} used {text.number(cores)} cores{stored}.")
        evidence += map(node_line, nodes_under(case, owner, "database")[:1])
    # One that was idle waited for something else.
    sure = not stage.result.simulated and (cores is None or cores >= _WORKING_CORES)
    calls = slow.calls if owner == "api-server" else None
    return replace(slow, owner=owner, calls=calls, sure=sure, seconds=spent(owner), evidence=evidence)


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
        slow = Symptom(owner="api-server", severity=SLOW, calls=calls, waited=True, effect="lists are slow")
        yield _or_the_gateways(case, slow)
    for name in (each for each in PARTS if doing_job_of(each, case.installation) == each):
        yield Symptom(owner=name, severity=SLOW, share=0.0, calls=None, waited=True, stuck=name != "node")


def largest_parts(parts: Mapping[str, float]) -> str:
    """Those that take a tenth of the time or more."""
    large = sorted((name for name in parts if parts[name] >= sum(parts.values()) / 10), key=lambda name: -parts[name])
    return ", ".join(f"{PART_NAMES.get(name, name)} {text.duration(round(parts[name]))}" for name in large)
