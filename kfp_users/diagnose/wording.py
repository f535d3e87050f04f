"""Puts a cause into words, or else says what is known without one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kfp_users import text
from kfp_users.diagnose.case import Case
from kfp_users.diagnose.descend import Trail
from kfp_users.diagnose.reason import Reason
from kfp_users.diagnose.run_owner import of_problem
from kfp_users.diagnose.statements import statement_line
from kfp_users.diagnose.symptom import SLOW, Symptom
from kfp_users.installation.table import OF_ROLE, PARTS, RUN_POD_CALLS, behind, title
from kfp_users.results.installation import kubectl_command
from kfp_users.results.model import Cause, Component
from kfp_users.results.run_evidence import RUNNING
from kfp_users.results.signs import Edit, Message

_MOST_QUOTED, _LOG_LINES = 2, 3
# Where a component is silent, what it calls may be busy with something else.
_FLOOD = 50
_EFFECTS = {"failed": "failed", "stuck": "got stuck", "delayed": "had to wait"}


def cause(case: Case, reason: Reason, symptoms: Sequence[Symptom], trails: Sequence[Trail]) -> Cause:
    """The worst symptom comes first."""
    component, effect = reason.component, _effect(case, symptoms)
    # Programs warn of this and that as they start.
    own = [each for each in case.said_by(component) if (each.source, each.level, each.count) != ("log", "warning", 1)]
    messages = [*(each for trail in trails for each in trail.messages), *(own if reason.kind != "resources" else ())]
    # Why it ended tells more than what its callers met.
    messages.sort(key=lambda each: not (each.source == "previous log" and each in own))
    evidence = [*reason.evidence, *_quoted(case, symptoms), *map(_message, messages[:_LOG_LINES])]
    evidence += [_edit(case, each) for each in case.signs.edits if OF_ROLE.get(each.role) == component][:_MOST_QUOTED]
    if component == "control-plane" and (hooks := [each.name for each in case.signs.webhooks or () if not each.calls]):
        evidence.append(f"New objects also wait for these webhooks, whose time is not known: {', '.join(hooks[:5])}.")
    changing = case.pod_changing_webhooks
    if changing and (component in ("image", "scheduler") or any(each.part == "denied" for each in symptoms)):
        evidence.append(f"These webhooks may have changed the pods: {', '.join(changing[:5])}.")
    if not messages and not reason.evidence:
        flood = (each for name in behind(component) for each in case.said_by(name) if each.new and each.count >= _FLOOD)
        evidence += map(_message, list(flood)[:1])
    look, workload = list(reason.look), case.workload(component)
    if workload and not (look or reason.remedy.fix or reason.remedy.note) and reason.kind in ("unavailable", "bug"):
        name = f"{workload.kind.lower()}/{workload.name}"
        look = [kubectl_command(case.installation.context, workload.namespace, "logs", name, "--tail=200")]
    result = case.stage.result if case.stage else None
    problems, errors = (result.run_problems, result.errors) if result else (case.problems, ())
    return Cause(
        component=component,
        kind=reason.kind,
        summary=f"{reason.what}, so {effect}." if effect else f"{reason.what}.",
        evidence=list(dict.fromkeys(evidence)),
        advice=f"{reason.advice} {reason.remedy.note}".strip(),
        fix=reason.remedy.fix,
        look=look,
        run_problems=[at for at, each in enumerate(problems) if any(each is one.problem for one in symptoms)],
        errors=[at for at, each in enumerate(errors) if any(each is one.error for one in symptoms)],
    )


def unexplained(case: Case, symptoms: Sequence[Symptom]) -> list[str]:
    """What failed, whose job that is, what was ruled out, and the next step. Nothing if the verdict says it all."""
    result = case.stage.result if case.stage else None
    symptoms = [each for each in symptoms if each.effect or each.problem or each.error]
    cut_short = [each for each in case.problems if each.cut_short == each.runs and not each.has_failed]
    symptoms += [replace(of_problem(case, each), share=0.0) for each in cut_short]
    if not symptoms:
        ended = case.stage.figures.runs if case.stage else None
        if not (ended and (ended.failed or ended.lost)):
            return []
        symptoms = [Symptom(owner=None, severity=SLOW, effect="runs failed, and KFP did not show at which step")]
    symptoms.sort(key=lambda each: (-each.severity, not each.problem, -each.share))
    worst, effect = symptoms[0], _effect(case, symptoms)
    lines = [f"{text.capitalised(effect)}. {_whose(worst)}", *_quoted(case, symptoms)]
    if result and result.simulated:
        return [*lines, "The simulator has no cluster or database to look at."]
    if up := [name for name in reversed(worst.suspects) if (found := case.workload(name)) and found.pods]:
        cpu = ", and within their CPU limits" * any(case.samples(name, "cpu") for name in up)
        lines.append(f"These were up{cpu}: {_titles(up, 'and')}.")
    if well := case.answered:
        lines.append(f"These answered kfp-load at their Services: {_titles(sorted(well), 'and')}.")
    if case.slow_seconds and (load := case.database_load) and load.statements:
        lines.append(f"The database explains little of it. {statement_line(load.statements[0])}")
    said = [each for name in reversed(worst.suspects) for each in case.said_by(name)[:1] if each.new]
    lines += [*map(_message, said[:_LOG_LINES]), *(_edit(case, each) for each in case.signs.edits[-_LOG_LINES:])]
    if cut_short and worst.problem in cut_short:
        return [*lines, "Next: no run had waited for unusually long, so give them more time with `drain`."]
    if result and (missing := result.most_needed_access):
        return [*lines, f"Next: more evidence may tell. {missing.why.rstrip('.')}. {missing.fix}".strip()]
    if result and case.signs.paths is None and worst.problem and worst.problem.state == RUNNING:
        return [
            *lines,
            "Next: repeat it with `kfp-load cluster run`, which tries KFP's names and Services from inside.",
        ]
    if worst.owner and worst.problem:
        return [*lines, f"Next: look at {PARTS[worst.owner].title}. {PARTS[worst.owner].advice}"]
    return [*lines, "Next: read the logs of these components from that time. The report's timeline shows their load."]


def state_words(symptom: Symptom) -> str:
    """For hints that are about a state, or a part of a run's time."""
    if not (problem := symptom.problem):
        return symptom.part
    if symptom.part:
        limit = {"memory": problem.memory_limit, "cpu": problem.cpu_limit}.get(symptom.part)
        return f"{symptom.part}, limit {limit}" if limit else symptom.part
    return f"{problem.state}{f', exit code {problem.exit_code}' * bool(problem.exit_code)}"


def name_of(component: Component, symptom: Symptom) -> str:
    """There are many steps and images."""
    if component == "step" and symptom.problem:
        return text.capitalised(symptom.problem.place())
    if component == "image":
        return f"The image {symptom.problem.image}" if symptom.problem and symptom.problem.image else "An image"
    return title(component)


def _effect(case: Case, symptoms: Sequence[Symptom]) -> str:
    worst = next((each for each in symptoms if each.effect or each.problem or each.error), symptoms[0])
    if problem := worst.problem:
        count = case.runs_with(
            each.problem for each in symptoms if each.problem and each.problem.effect == problem.effect
        )
        runs = "the only run" if case.runs == 1 else f"{count:,} of {text.plural(case.runs, 'run')}"
        effect = "failed" if problem.has_failed else problem.effect
        return f"{runs} {_EFFECTS[effect]}"
    if worst.error:
        groups = [each.error for each in symptoms if each.error]
        names = {group.operation for group in groups}
        of = f" of {worst.error.operation}" if len(names) == 1 and case.stage else ""
        return f"{text.plural(sum(group.count for group in groups), 'call')}{of} failed"
    return worst.effect


def _whose(symptom: Symptom) -> str:
    part = PARTS[symptom.owner] if symptom.owner else None
    calls = symptom.calls if symptom.calls is not None else part.calls if part else RUN_POD_CALLS
    others = _titles([name for name in calls if name != symptom.owner], "or")
    job = f"It is the job of {part.title} to {part.job}. " if part else ""
    return f"{job}The fault could {'also ' * bool(job)}lie with {others}." if others else job.strip()


def _titles(components: Sequence[Component], word: str) -> str:
    *rest, last = [PARTS[name].title for name in components] or [""]
    return f"{', '.join(rest)} {word} {last}" if rest else last


def _quoted(case: Case, symptoms: Sequence[Symptom]) -> Iterator[str]:
    """The worst of them, in Kubernetes', Argo's or the server's own words."""
    for symptom in [each for each in symptoms if each.problem][:_MOST_QUOTED]:
        problem = symptom.problem
        assert problem is not None
        waited = f" for {text.duration(round(case.mean_wait(problem)))}" * (not problem.has_failed)
        runs = text.plural(case.runs_with([problem]), "run")
        yield f"{runs} {'waited' if waited else 'failed'}{waited} at {problem.place()} ({problem.detail()})."
        # KFP's programs repeat their error as they end.
        log = symptom.users_words[-_LOG_LINES:] or [line for line in symptom.words if line in (problem.log or ())][-1:]
        yield from (f"Log: {text.one_line(line, 600)}" for line in log)
    for group in [each.error for each in symptoms if each.error][:_MOST_QUOTED]:
        calls = f"{text.plural(group.count, 'call')} of {group.operation}: {group.error_class}" if case.stage else ""
        yield f"{calls or group.operation.capitalize()}: {group.example}"
    yield from dict.fromkeys(line for each in symptoms for line in each.evidence)


def _message(message: Message) -> str:
    who = title(OF_ROLE[message.role]) if message.role in OF_ROLE else message.object
    did = {"log": "logged", "previous log": "logged before it ended", "event": "had the event"}[message.source]
    times = f" {message.count:,} times" * (message.count > 1) + ", as before the test" * (not message.new)
    return f"{who} {did}{times}: {message.text}"


def _edit(case: Case, edit: Edit) -> str:
    since = "ago" if not case.stage else "before the test" if edit.at < 0 else "into the test"
    when = f"{text.duration(round(abs(edit.at)))} {since}"
    values = f" from {edit.before}" * bool(edit.before) + f" to {edit.after}" * bool(edit.after)
    return f"{edit.object} was changed {when}: {edit.what}{values}."
