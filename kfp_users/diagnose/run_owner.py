"""Whose job it was where runs failed or waited, by their state, their container and its log."""

import re
from collections.abc import Sequence
from dataclasses import replace

from kfp_users.diagnose.case import Case
from kfp_users.diagnose.symptom import BROKEN, OVERFLOW, SLOW, Symptom
from kfp_users.installation.table import OWNER_OF_STATE, PARTS, RUN_POD_CALLS, doing_job_of
from kfp_users.results import run_evidence as states
from kfp_users.results.installation import parse_quantity
from kfp_users.results.model import Component
from kfp_users.results.run_evidence import RunProblem

# In these states the message says what holds the run, so no lack of CPU explains it.
_HELD = (states.POSTPONED, states.POD_NOT_CREATED, "Unschedulable", "SchedulingGated", *PARTS["image"].states)
_NOT_STARTED = ("StartError", "CreateContainerError", "RunContainerError")
_NOT_CONFIGURED = ("CreateContainerConfigError", "FailedMount")
_NO_SUCH_COMMAND, _SIGNALLED, _TERMINATED = (126, 127), 128, 143
# A pod's Secrets and its token are kept in its memory.
_OUT_OF_MEMORY = re.compile(r"kubernetes\.io~(projected|secret)/.*no space left|OOM-killed|memory limit too low")
# With fewer cores than this, even to start a program takes many seconds.
_LEAST_CORES, _AT_WORK = 0.05, (states.CREATING, "PodInitializing", states.RUNNING)
# The operating system's errors tell of the pod's surroundings.
_DENIED = re.compile(r"read-only file system|permission denied|operation not permitted|serviceaccount/\S+: no such")
_RAN_OUT = re.compile(r"no space left|too many open files|cannot allocate memory|input/output error")
_NO_PROGRAM = re.compile(r"\bexec: |exec format error|no command specified|no users found|chdir to cwd")
_NO_OBJECT = re.compile(r'(secret|configmap) "[^"]+" not found|non-existent \w+ key')
_DECLARED = re.compile(r"(artifact|parameter) \S+ failed to load|no such file|argument list too long")
_NO_CLAIM = re.compile(r'persistentvolumeclaim "[^"]+" not found')
_MAIN = ("", "main", "step-main")
_OF_ARGO = ("init", "wait")
# The containers of KFP, Argo and Tekton.
_USUAL = re.compile(r"|main|init|wait|kfp-launcher|step-.+|prepare|place-.+|working-dir-initializer")
# KFP's and Argo's programs mark their errors. Their other lines name every service that they use.
_PLATFORM_ERROR = re.compile(r"[EF]\d{4} \d\d:|panic: |exec |time=\S+ level=(?i:error|fatal)|Error: ")
_NO_REASON = re.compile(r"Stopped with strategy|workflow shutdown|^child '|No more retries|exit code \d")
_OF_THE_DEFINITION = re.compile(r"invalid spec| is invalid: |(?i:failed|unable) to resolve|[Pp]odSpecPatch")
_ROUTINE = re.compile(r"[IW]\d{4} \d\d:|time=\S+ level=")
_ONLY_FOLLOWS = re.compile(r"cannot save (parameter|artifact)|^Error: exit status \d+$|sub-process exited")
_OF_A_CALL = re.compile(
    r'rpc error|dial |"https?://|[Tt]ime(d )?out|deadline|connection|EOF|x509|forbidden|Unauthorized'
)
# Go gives only the status with which a proxy refused to connect.
OWN_PROXY = r'proxyconnect |"https://\S+": (Forbidden|Proxy Authentication Required|Bad Gateway|Service Unavailable)$'
_COMMAND_FAILED = re.compile(r"failed to execute component: (exit status|signal:) ")
_SIGNAL = re.compile(r"(?<=failed to execute component: )signal: .+")
_BY_THE_LAUNCHER = re.compile(r"[IWEF]\d{4} \d\d:\S+ +\d+ \w+\.go:\d+\] ")
_LAUNCHER_FAILED = re.compile(r"F\d{4} \d\d:\S+ +\d+ main\.go:")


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
    if problem.state == "OOMKilled" or _OUT_OF_MEMORY.search(problem.message):
        return replace(symptom, owner=_limited_by(case, problem, "memory"), calls=(), waited=False, part="memory")
    if problem.state in _AT_WORK and 0 < (parse_quantity(problem.cpu_limit) or 0) < _LEAST_CORES:
        return replace(symptom, owner=_limited_by(case, problem, "cpu"), calls=(), waited=False, part="cpu")
    if problem.state in (states.RUNNING, "PodInitializing", "Error") and not _USUAL.fullmatch(problem.container):
        # A pipeline in Argo's format can have sidecars of its own.
        is_added = problem.driver or problem.built_in or case.pod_changing_webhooks
        owner: Component = "admission" if is_added else "step"
        return replace(symptom, owner=owner, calls=(), waited=False, users_words=problem.log or ())
    if problem.state == states.POD_NOT_CREATED and " is invalid: " in problem.message:
        return _not_carried_out(problem, symptom)
    if problem.state == "Pending" and problem.node:
        # It has been placed, and the kubelet has not taken it up.
        return replace(symptom, owner="node")
    if problem.state == "PodInitializing" and problem.container:
        # The node has started it.
        return replace(symptom, owner=None, sure=False, calls=("node", *RUN_POD_CALLS))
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
    if problem.pod and problem.node and problem.state not in ("Failed", "Error"):
        # The kubelet refused or ended the whole pod, and gave this reason.
        return replace(symptom, owner="node")
    # Argo, or someone else, ended it.
    symptom = replace(symptom, owner="workflow-controller", sure=False, calls=("node", "image", *RUN_POD_CALLS))
    gives_a_reason = problem.message and not _NO_REASON.search(problem.message)
    return _not_carried_out(problem, symptom) if problem.has_failed and gives_a_reason and not problem.node else symptom


def _not_carried_out(problem: RunProblem, symptom: Symptom) -> Symptom:
    """Argo says why it can't go on. That is the pipeline's own matter if it is about a definition that isn't ours."""
    is_users = not (problem.driver or problem.built_in) and _OF_THE_DEFINITION.search(problem.message)
    if is_users:
        return replace(symptom, owner="step", sure=True, calls=("admission",), part="instructions")
    return replace(symptom, sure=not _OF_A_CALL.search(problem.message), part="instructions")


def _of_container(case: Case, problem: RunProblem, symptom: Symptom) -> Symptom:
    """Only `main` of a user's step is the user's, and even there KFP's launcher runs before and after their code."""
    log, state = problem.log or [], problem.state
    is_main = problem.container in _MAIN and not problem.driver
    users = is_main and not problem.built_in
    if problem.exit_code in _NO_SUCH_COMMAND and not users:
        return replace(symptom, owner="image", calls=(), waited=False)
    if state == "CreateContainerConfigError" and problem.container in _OF_ARGO:
        # Argo's settings make these, whatever rule they then break.
        return replace(symptom, owner="workflow-controller", calls=("object-store",), waited=False)
    if state in (*_NOT_STARTED, *_NOT_CONFIGURED):
        calls: list[Component] = ["admission", "object-store", "control-plane"]
        return replace(symptom, owner=_kept_from_starting(case, problem, users=users), calls=calls, waited=False)
    launcher_failed = any(map(_LAUNCHER_FAILED.match, log)) and not any(map(_COMMAND_FAILED.search, log))
    if users and not launcher_failed:
        own_lines = [line for line in log if not _BY_THE_LAUNCHER.match(line)]
        own_lines += [found[0] for line in log if (found := _SIGNAL.search(line))][-1:]
        # The launcher exits with 1 for its own errors too, so that code needs the log.
        # And SIGTERM comes from outside, as when its pod is deleted.
        sure = (problem.exit_code != 1 or problem.log is not None) and problem.exit_code != _TERMINATED
        return replace(symptom, owner="step", sure=sure, calls=None if sure else RUN_POD_CALLS, users_words=own_lines)
    said = [line for line in log if not _ONLY_FOLLOWS.search(line)]
    errors = [line for line in said if _PLATFORM_ERROR.match(line)]
    if not errors and (problem.driver or not is_main) and 0 < (problem.exit_code or 0) < _SIGNALLED:
        # A program that ends before its logging is set up says why in its first line.
        errors = [line for line in said if not _ROUTINE.match(line)][:1]
    symptom = replace(symptom, words=[*symptom.words, *errors], calls=RUN_POD_CALLS)
    of_others = (line for line in errors if _OF_A_CALL.search(line) or _COMMAND_FAILED.search(line))
    if errors and all(re.search(OWN_PROXY, line) for line in of_others):
        return _failed_by_itself(case, problem, symptom, errors)
    if state == states.RUNNING and not errors and not is_main:
        # Each retries one call without a word: a driver that to the metadata store, and Argo's its upload.
        silent: Component = "metadata-store" if problem.container in _MAIN else "object-store"
        silent = doing_job_of(silent, case.installation)
        # Where that store is seen to be up, the way to it is as likely to be at fault.
        return replace(symptom, owner=silent, sure=case.workload(silent) is None)
    return replace(symptom, sure=False, waited=symptom.waited or any(map(OVERFLOW.search, errors)))


def _kept_from_starting(case: Case, problem: RunProblem, *, users: bool) -> Component:
    """The kubelet names what the pod asks for and lacks. Any other reason is its own."""
    if _NO_PROGRAM.search(problem.message):
        return "step" if users else "image"
    if problem.state == "CreateContainerConfigError" or _NO_OBJECT.search(problem.message):
        return _added_by(case) if problem.driver or problem.built_in else "step"
    return "node"


def _added_by(case: Case) -> Component:
    """What KFP did not ask for in a pod comes from a webhook, if there is one, or else from Argo's defaults."""
    return "admission" if case.signs.webhooks is None or case.pod_changing_webhooks else "workflow-controller"


def _limited_by(case: Case, problem: RunProblem, resource: str) -> Component:
    """Whoever gave the container that limit."""
    is_default = resource in (problem.default_limits or ())
    if problem.container in _MAIN and not (problem.driver or problem.built_in or is_default):
        return "step"
    if not getattr(problem, f"{resource}_limit"):
        return "node"
    if is_default or problem.default_limits is None:
        return "admission"
    if problem.container in _MAIN and not problem.driver:
        # Our own steps ask for no limit.
        return _added_by(case)
    return "workflow-controller" if problem.container in _OF_ARGO else "api-server"


def _failed_by_itself(case: Case, problem: RunProblem, symptom: Symptom, errors: Sequence[str]) -> Symptom:
    """A container that fails without any call could not do as it was told, or wasn't allowed to."""
    said, is_of_argo = " ".join(errors), problem.container in _OF_ARGO
    symptom = replace(symptom, waited=False, part="instructions")
    if _DENIED.search(said) and (problem.driver or problem.built_in):
        # These work as KFP makes them.
        return replace(symptom, owner=_added_by(case), part="denied")
    if _RAN_OUT.search(said):
        return replace(symptom, owner="node", part="")
    if _NO_PROGRAM.search(said) and (problem.driver or problem.built_in or is_of_argo):
        return replace(symptom, owner="image", part="")
    is_of_a_step = problem.container in _MAIN and not (problem.driver and problem.step in ("", "root"))
    is_declared = is_of_argo and _DECLARED.search(said)
    if (is_of_a_step or is_declared) and not problem.built_in and "config" not in said.lower():
        return replace(symptom, owner="step")
    return replace(symptom, owner="workflow-controller" if is_of_argo else "api-server")
