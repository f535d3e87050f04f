"""One `kfp-load tune`, from its checks to its summary."""

import getpass
import shlex
import socket
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.text import Text

from kfp_users import __version__, text
from kfp_users.api.host import ip_address, parse_host
from kfp_users.api.session import Session
from kfp_users.errors import KfpLoadError
from kfp_users.installation.snapshot import describe
from kfp_users.interrupts import Interrupts
from kfp_users.kube.writer import KubeWriter
from kfp_users.results.output import write_output
from kfp_users.scenario.model import Scenario
from kfp_users.tune import outputs
from kfp_users.tune.changer import Changer
from kfp_users.tune.decisions import Idea
from kfp_users.tune.kustomize import component
from kfp_users.tune.loop import Tuner
from kfp_users.tune.model import Goal, Tuning
from kfp_users.tune.preview import preview
from kfp_users.tune.site import Site
from kfp_users.tune.watching import Watcher


@dataclass(frozen=True, kw_only=True)
class Request:
    scenario: Scenario
    goal: Goal
    target: float | None
    ideas: list[Idea]
    seconds: float
    folder: Path
    kubeconfig: str | None
    context: str | None
    allow_changes: bool
    allow_database_writes: bool
    keep: bool


def tune(request: Request, session: Session, console: Console) -> int:
    """Returns the exit code. Raises KfpLoadError before it has changed anything."""
    site = Site(session, KubeWriter(request.kubeconfig, request.context))
    cluster = [f"--context={site.kube.context}", *([f"--kubeconfig={request.kubeconfig}"] * bool(request.kubeconfig))]
    undo_command = shlex.join(["kfp-load", "tune", "--undo", *cluster])
    objections, url = site.objections(undo_command), session.server.target.url
    if proof := site.reader.location.proof:
        where = f"namespace {site.snapshot.namespace} of context {site.kube.context}"
        console.print(Text(text.one_line(f"{url} is the KFP in {where}: {proof}.", 1000), "bold"))
    if not (request.allow_changes and request.context):
        for part in preview(describe(site.snapshot), request.ideas):
            console.print(part)
        options = shlex.join(["--context", site.kube.context or "NAME", "--allow-changes"])
        objections.append(f"Nothing was changed. To tune it, give {options}.")
    if objections:
        raise KfpLoadError("\n".join(objections))
    tuning = Tuning(
        version=__version__,
        started_at=round(time.time(), 3),
        url=url,
        context=site.kube.context,
        simulated=session.server.simulated,
        scenario=request.scenario.name,
        goal=request.goal,
        target=request.target,
    )
    console.print(f"It takes {text.duration(request.seconds)} at most. If it is killed, run: {undo_command}")
    host = parse_host(url).name
    if host == "localhost" or getattr(ip_address(host), "is_loopback", False):
        console.print("A change that replaces the API server's pod ends a port-forward, so run that in a loop.")
    tuner = _tuner(
        request, site, tuning, cluster, partial(outputs.write, tuning, request.folder, undo_command), console
    )
    tuner.run()
    tuning.duration_s = round(time.time() - tuning.started_at, 1)
    kustomization, tuning.by_hand = component(tuner.kept, tuner.watcher.changer.originals)
    tuning.component = outputs.COMPONENT if kustomization else None
    try:
        if kustomization:
            write_output(request.folder / outputs.COMPONENT / "kustomization.yaml", kustomization)
        tuner.save()
    finally:
        for part in outputs.summary(tuning, request.folder, undo_command):
            console.print(part)
    return tuning.exit_code


def holder(action: str) -> str:
    return f"{action} by {getpass.getuser()} on {socket.gethostname()}, since {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _tuner(
    request: Request, site: Site, tuning: Tuning, cluster: list[str], save: partial[None], console: Console
) -> Tuner:
    server, deadline = site.session.server, time.monotonic() + request.seconds
    target = [f"--host={server.target.url}", *["--insecure"] * server.target.insecure]
    target += [f"--namespace={name}" for name in server.namespaces if name]
    target += ["--allow-database-writes"] * request.allow_database_writes

    def say(line: str) -> None:
        left = f"{max(0, round((deadline - time.monotonic()) / 60))}m left".rjust(8)
        shown = " " * line.startswith(" ") * 2 + text.one_line(line, 1000)
        console.print(Text.assemble((f"{left}  ", "dim"), (shown, "dim" if line.startswith(" ") else "")))

    interrupts = Interrupts(hangup=True)
    journal = site.claim(holder("tune"))
    watcher = Watcher(
        site=site,
        journal=journal,
        changer=Changer(site.kube, journal),
        interrupts=interrupts,
        say=say,
        folder=request.folder,
        options=[*target, *cluster],
        cleanup_command=shlex.join(["kfp-load", "cleanup", *target]),
    )
    return Tuner(
        tuning=tuning,
        scenario=request.scenario,
        watcher=watcher,
        deadline=deadline,
        ideas=request.ideas,
        keep=request.keep,
        may_index=request.allow_database_writes,
        save=save,
    )
