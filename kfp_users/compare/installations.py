"""What differs between the installations of a comparison's two sides."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from kfp_users import text
from kfp_users.report.installation import ROLE_NAMES, node_text
from kfp_users.results.database import Database
from kfp_users.results.installation import ClusterNode, Installation, Workload
from kfp_users.results.model import Result

CLUSTER = "the cluster"
_DATABASE = "the database"
_NONE = "none"


class Difference(Struct):
    what: str
    baseline: str
    candidate: str


class Unread(Struct):
    """It may or may not differ."""

    what: str
    # "baseline", "candidate" or both.
    sides: list[str]


class _Fact(NamedTuple):
    what: str
    # None when it could not be read.
    value: str | None
    # The fact that this one is a detail of.
    parent: str = ""
    # Its value in a result that lacks it.
    if_absent: str | None = _NONE


def compare_installations(
    baseline: Sequence[Result], candidate: Sequence[Result]
) -> tuple[list[Difference], list[Unread]]:
    if baseline[0].simulated:
        return [], []
    facts_of = partial(_facts, with_database=any(result.database for result in [*baseline, *candidate]))
    sides = {"baseline": [*map(facts_of, baseline)], "candidate": [*map(facts_of, candidate)]}
    every = {fact.what: fact for tests in sides.values() for facts in tests for fact in facts.values()}
    differences, unread = [], []
    # A part that is unread or missing on a side is said once, and not again for each of its details.
    settled: set[str] = set()
    for what, fact in every.items():
        values = {
            side: [t[what].value if what in t else fact.if_absent for t in tests] for side, tests in sides.items()
        }
        if fact.parent in settled:
            settled.add(what)
        elif lacking := [side for side, found in values.items() if None in found]:
            unread.append(Unread(what, lacking))
            settled.add(what)
        elif set(values["baseline"]) != set(values["candidate"]):
            before, after = (" or ".join(dict.fromkeys(map(str, found))) for found in values.values())
            differences.append(Difference(text.one_line(what), text.one_line(before, 600), text.one_line(after, 600)))
            settled.add(what)
    return differences, [Unread(text.one_line(each.what), each.sides) for each in unread]


def _facts(result: Result, *, with_database: bool) -> dict[str, _Fact]:
    installation = result.installation or Installation()
    facts = [
        _Fact("KFP's version", installation.kfp_version or result.server.version),
        _Fact(CLUSTER, None if installation.context is None else ""),
        _Fact("Kubernetes' version", installation.kubernetes_version, CLUSTER),
        _Fact("the components", None if installation.workloads is None else "", CLUSTER),
        _Fact("the quotas", None if installation.quotas is None else "", CLUSTER),
        _Fact("the nodes", None if installation.nodes is None else _nodes(installation, installation.nodes), CLUSTER),
    ]
    roles = Counter(workload.role for workload in installation.workloads or ())
    for workload in installation.workloads or ():
        name = ROLE_NAMES.get(workload.role, workload.name) if roles[workload.role] == 1 else workload.name
        facts += _workload(name, workload)
    for quota in installation.quotas or ():
        name = f"Quota {quota.name} in {quota.namespace}"
        facts.append(_Fact(name, _amounts(quota.hard), "the quotas"))
    if with_database:
        facts += _database(result.database)
    return {fact.what: fact for fact in facts}


def _database(database: Database | None) -> Iterator[_Fact]:
    yield _Fact(_DATABASE, "" if database else None)
    if database:
        yield _Fact("Database: version", database.version, _DATABASE)
        yield _Fact("Database: max_connections", str(database.max_connections), _DATABASE)
        yield _Fact("Database: buffer pool", text.size(database.buffer_pool_bytes), _DATABASE)
        # Without the right to read a schema, its tables are not listed.
        for table in database.tables:
            yield _Fact(schema := f"Schema {table.schema}, as seen by the account", "present", _DATABASE)
            yield _Fact(name := f"Table {table.schema}.{table.name}", "present", schema)
            for columns in table.indexes.values():
                yield _Fact(f"Index of {table.name} on {', '.join(columns)}", "present", name)


def _workload(name: str, workload: Workload) -> Iterator[_Fact]:
    # Not every account, and not every release of ours, reads the DNS and each setting.
    yield _Fact(name, "installed", "the components", None if workload.role == "dns" else _NONE)
    details: dict[str, str | None] = {
        "image": workload.image,
        "replicas": str(workload.replicas),
        "requests": _amounts(workload.requests),
        "limits": _amounts(workload.limits),
    }
    yield from (_Fact(f"{name}: {key}", value, name) for key, value in details.items())
    if_absent = _NONE if workload.role == "database" else None
    yield from (_Fact(f"{name}: {key}", each.value, name, if_absent) for key, each in workload.settings.items())


def _amounts(amounts: dict[str, str]) -> str:
    return ", ".join(f"{name} {amount}" for name, amount in sorted(amounts.items())) or _NONE


def _nodes(installation: Installation, nodes: list[ClusterNode]) -> str:
    """By their sizes, since a replaced node is no change."""
    kinds = Counter(map(node_text, nodes))
    if (installation.node_count or 0) > len(nodes):
        return f"{installation.node_count:,}"
    return "; ".join(f"{count} with {kind}" for kind, count in sorted(kinds.items())) or _NONE
