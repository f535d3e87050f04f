"""The installation as plain rows, and as the terminal text of `kfp-load inspect`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from kfp_users import text
from kfp_users.diagnose.ceilings import Ceiling
from kfp_users.installation.table import PARTS, title
from kfp_users.report import database
from kfp_users.report.terminal import cause_lines, command_lines
from kfp_users.results.installation import (
    SLOW_LIST_SECONDS,
    ClusterNode,
    Fault,
    Inspection,
    Installation,
    Setting,
    Workload,
    parse_quantity,
)
from kfp_users.results.model import Cause

ROLE_NAMES: dict[str, str] = {part.role: title(name).removeprefix("The ") for name, part in PARTS.items() if part.role}
ROLE_NAMES = {role: text.capitalised(name) for role, name in ROLE_NAMES.items()} | {"ui": "UI"}
_MAX_NODE_KINDS = 8
_LABEL_WIDTH = 12


class Section(NamedTuple):
    """A component, a quota or the nodes. All of it is plain text, which a page must escape."""

    title: str
    # What it is in Kubernetes.
    subject: str
    # Labels and values.
    rows: list[tuple[str, str]]
    settings: Sequence[tuple[str, str]] = ()


def sections(installation: Installation) -> list[Section]:
    """What could not be read has no section."""
    workloads = installation.workloads or []
    found = [_workload(each) for each in workloads if each.role != "other"]
    if others := [each for each in workloads if each.role == "other"]:
        rows = [(each.name, f"{_replicas(each)}, version {each.version or text.NOT_AVAILABLE}") for each in others]
        found.append(Section("Other workloads", f"in {others[0].namespace}", rows))
    for quota in installation.quotas or ():
        rows = [
            (name, f"{quota.used.get(name, text.NOT_AVAILABLE)} used of {hard}") for name, hard in quota.hard.items()
        ]
        found.append(Section("Quota", f"resourcequota/{quota.name} in {quota.namespace}", rows))
    if installation.quotas == []:
        found.append(Section("Quotas", "none", []))
    if installation.nodes:
        found.append(_nodes(installation.nodes, installation.node_count))
    return [
        Section(
            name,
            text.one_line(subject),
            [(text.one_line(label), text.one_line(value)) for label, value in rows],
            settings,
        )
        for name, subject, rows, settings in found
    ]


def setting_text(setting: Setting) -> str:
    if setting.value is None:
        return text.NOT_AVAILABLE
    remarks = ["default"] * setting.default + ["may not be in force until a restart"] * setting.uncertain
    return f"{setting.value} ({'; '.join(remarks)})" if remarks else setting.value


def ceiling_text(ceiling: Ceiling) -> str:
    whole = int(ceiling.value)
    return {
        "runs_per_s": f"{text.number(ceiling.value * 60)} runs a minute",
        "calls_per_s": f"{text.number(ceiling.value)} calls a second",
        "runs": f"{text.plural(whole, 'run')} at once",
        "pods": f"{text.plural(whole, 'pod')} at once",
        "pods_per_run": f"{text.plural(whole, 'pod')} a run",
        "seconds_per_step": f"{text.duration(ceiling.value)} a step",
    }[ceiling.unit]


def fault_text(fault: Fault) -> str:
    name = f"{fault.object} in {fault.namespace}" if fault.namespace else fault.object
    subject = f"{ROLE_NAMES[fault.role]} ({name})" if fault.role in ROLE_NAMES else name
    return text.one_line(f"{subject}: {fault.reason}. {fault.message}".rstrip(". ") + ".", 800)


def inspection_text(
    inspection: Inspection,
    ceilings: list[Ceiling],
    causes: Sequence[Cause] = (),
    unexplained: Sequence[str] = (),
    room: Sequence[str] = (),
) -> Iterator[RenderableType]:
    """A Text is a command or a short line, which the caller must not wrap."""
    installation = inspection.installation
    mark = "" if inspection.confirmed_by else " (unconfirmed)"
    yield from _opening(inspection)
    if causes or unexplained:
        yield _heading(f"What is wrong now{mark if installation.context is not None else ''}")
        # A command must stay on one line.
        yield from (line if line.style == "cyan" else Padding(line, 0, expand=False) for line in cause_lines(causes))
        yield from (_paragraph(text.one_line(line, 1000), 2 * bool(at)) for at, line in enumerate(unexplained))
    if inspection.faults or not (causes or unexplained or installation.context is None):
        yield from _health(inspection, mark)
    if inspection.lists:
        yield from _lists(inspection)
    if ceilings:
        yield _heading(f"Ceilings that the settings imply{mark}")
        yield _rows((Text(ceiling_text(each), "bold"), text.one_line(each.arithmetic)) for each in ceilings)
        yield _paragraph("CPU or the database may limit sooner: `kfp-load run capacity` measures it.", 2, "dim")
    if room:
        yield _heading("Room for the scenario's load")
        yield from (_paragraph(text.one_line(line, 1000), 4 if line.startswith(" ") else 2) for line in room)
    if found := sections(installation):
        yield _heading(f"Components{mark}")
        for name, subject, *blocks in found:
            yield Padding(Text.assemble((name, "bold"), f": {subject}"), (0, 0, 0, 2), expand=False)
            for rows in filter(None, blocks):
                yield _rows(((Text(label.ljust(_LABEL_WIDTH), "dim"), value) for label, value in rows), indent=4)
    if inspection.database:
        yield _heading("Database")
        yield _rows((Text(label, "dim"), value) for label, value in database.facts(inspection.database))
    if inspection.missing_access:
        yield _heading("Not read")
        for missing in inspection.missing_access:
            yield _paragraph(text.one_line(missing.why, 1000), 2)
            yield _paragraph(text.one_line(missing.fix, 1000), 2)
            yield from command_lines(missing)


def _opening(inspection: Inspection) -> Iterator[RenderableType]:
    installation = inspection.installation
    version = f" {installation.kfp_version}" if installation.kfp_version else ""
    mode = {None: "", True: ", multi-user", False: ", single-user"}[inspection.multi_user]
    yield _paragraph(f"KFP{version} at {inspection.url}{mode}", 0, "bold")
    if installation.context is None:
        return
    version = f" {installation.kubernetes_version}" if installation.kubernetes_version else ""
    account = f"context {installation.context}" if installation.context else "this pod's service account"
    yield _paragraph(text.one_line(f"Kubernetes{version}, read with {account}"), 0)
    if inspection.confirmed_by:
        yield _paragraph(text.one_line(f"This cluster is the server's: {inspection.confirmed_by}."), 0, "dim")
    else:
        warning = "UNCONFIRMED: nothing shows that this cluster is the server's, so it may be another KFP's."
        yield _paragraph(warning, 0, "bold yellow")


def _health(inspection: Inspection, mark: str) -> Iterator[RenderableType]:
    if faults := inspection.faults:
        yield _heading(f"Unhealthy now{mark}")
        yield _rows(
            (Text(each.state, "bold red" if each.state == "down" else "yellow"), fault_text(each)) for each in faults
        )
    elif inspection.installation.workloads is None:
        yield _heading("The components' health is not available.")
    else:
        unread = any(each.evidence != "database" for each in inspection.missing_access)
        extent = "Nothing that could be read is" if unread and not mark else "Nothing is"
        yield _heading(f"{extent} unhealthy now{mark}.")


def _lists(inspection: Inspection) -> Iterator[RenderableType]:
    yield _heading("The newest 10 of each list, asked for once")
    yield _rows(
        (
            Text(text.duration(each.seconds), "bold red" if each.seconds >= SLOW_LIST_SECONDS else ""),
            f"{each.name}: {text.one_line(each.error) if each.error else f'{each.total:,} in all'}",
        )
        for each in inspection.lists
    )


def _heading(title: str) -> RenderableType:
    return Text(f"\n{title}", "bold")


def _paragraph(words: str, indent: int, style: str = "") -> RenderableType:
    return Padding(Text(words, style, overflow="fold"), (0, 0, 0, indent), expand=False)


def _rows(rows: Iterable[tuple[Text, str]], indent: int = 2) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(overflow="fold", max_width=40)
    grid.add_column(overflow="fold")
    for label, value in rows:
        grid.add_row(label, Text(value))
    return Padding(grid, (0, 0, 0, indent), expand=False)


def _workload(workload: Workload) -> Section:
    resources = [
        f"{name} {', '.join(f'{key} {amount}' for key, amount in amounts.items())}" if amounts else f"no {name}"
        for name, amounts in (("requests", workload.requests), ("limits", workload.limits))
    ]
    rows = [("image", workload.image), ("replicas", _replicas(workload)), ("resources", "; ".join(resources))]
    if owner := workload.owner:
        hidden = f": its settings are inside the charm, and `juju config {owner.name}` lists those that it offers"
        rows.append(("managed by", f"{owner.kind} {owner.name}{hidden * (owner.kind == 'Juju')}"))
    settings = [(setting.flag or name, setting_text(setting)) for name, setting in workload.settings.items()]
    return Section(
        ROLE_NAMES[workload.role], f"{workload.kind.lower()}/{workload.name} in {workload.namespace}", rows, settings
    )


def _replicas(workload: Workload) -> str:
    if workload.pods is None:
        return str(workload.replicas)
    restarts = sum(pod.restarts for pod in workload.pods)
    ready = f"{sum(pod.ready for pod in workload.pods)} of {workload.replicas} ready"
    return f"{ready}, {text.plural(restarts, 'restart')}" if restarts else ready


def _nodes(nodes: list[ClusterNode], count: int | None) -> Section:
    """Alike nodes share a row."""
    kinds = Counter(map(node_text, nodes)).most_common()
    rows = [(text.plural(number, "node"), kind) for kind, number in kinds[:_MAX_NODE_KINDS]]
    if rest := sum(number for _, number in kinds[_MAX_NODE_KINDS:]):
        rows.append((text.plural(rest, "node"), "of other sizes"))
    total = f"{count:,}" if count else "more"
    return Section("Nodes", total if count == len(nodes) else f"the first {len(nodes)} of {total}", rows)


def node_text(node: ClusterNode) -> str:
    cpu, memory, pods = (parse_quantity(node.allocatable.get(name)) for name in ("cpu", "memory", "pods"))
    parts = [f"cpu {text.number(cpu)}", f"memory {text.size(memory)}", f"pods {text.number(pods)}", node.version]
    return ", ".join(filter(None, [*parts, "" if node.schedulable else "cordoned"]))
