"""MySQL is down, refuses work or is slow. Its errors reach us through the API server and the metadata store."""

import re
from collections.abc import Iterator

from kfp_users import text
from kfp_users.diagnose import advice, workloads
from kfp_users.diagnose.case import BROKEN, SLOW, Case, Match
from kfp_users.diagnose.database_load import blocked, slow_call_causes
from kfp_users.diagnose.evidence import quoted
from kfp_users.results import checks, run_evidence
from kfp_users.results.database import DatabaseLoad
from kfp_users.results.model import Cause

_NO_CONNECTIONS = re.compile(r"too many connections|max_user_connections|Error (1040|1203|1226)\b", re.IGNORECASE)
_LOCKS = re.compile(r"Lock wait timeout|Deadlock found|Error (1205|1213)\b")
_UNREACHABLE = re.compile(
    r":3306\b|lookup mysql|driver: bad connection|invalid connection|mysql_real_connect|MySQL server has gone away"
    r"|(Can't connect|Lost connection) to MySQL"
)
_NO_WRITES = (
    (
        re.compile(r"--(super-)?read-only option|Error (1290|1792|1836)\b"),
        "The database was read-only, so KFP could store nothing.",
        "Point KFP at the primary server, or end its failover or maintenance. SELECT @@read_only shows the state.",
    ),
    (
        re.compile(r"The table '[^']+' is full|Disk full|Error (1021|1114)\b"),
        "The database ran out of space.",
        "Enlarge its volume. Deleting runs frees space only inside InnoDB's files.",
    ),
)
_SERVER_ERROR = re.compile(r"^(http 5\d\d|timeout)")


def out_of_connections(case: Case) -> Iterator[Match]:
    problems, errors = case.broken(saying=_NO_CONNECTIONS), case.errors_saying(_NO_CONNECTIONS)
    database, load, evidence = case.result.database, _load(case), []
    step = "Raise MySQL's max_connections (its value could not be read)."
    if database and load and load.refused_connections:
        # The API server doesn't always pass MySQL's message on.
        errors = errors or case.errors_saying(re.compile("^http 5"))
        refused, now = text.plural(load.refused_connections, "connection"), database.max_connections
        evidence = [f"MySQL refused {refused}, with up to {load.most_connections} of {now} in use."]
        step = f"Raise max_connections (now {now}): SET PERSIST max_connections = {advice.raised(now, 151)};"
    elif database:
        step = f"Raise the limit that the message names. MySQL's max_connections is {database.max_connections}."
    # Whatever makes calls pile up also uses up the connections, and then most calls fail in other ways.
    if not (problems or errors) or 2 * sum(each.count for each in errors) < sum(each.count for each in case.errors):
        return
    evidence += quoted(case, problems, errors)
    # Calls pile up where CPU is short, and more connections would only let more of them wait.
    if cause := workloads.lack_of_cpu(case, "api-server") or workloads.lack_of_cpu(case, "database"):
        cause.evidence += ["Calls then piled up until the database had no connections left.", *evidence]
    else:
        cause = Cause(
            component="database",
            kind="resources",
            summary="The database ran out of connections.",
            evidence=evidence,
            advice=f"The API server opens one for each call in flight, without a limit. {step}",
        )
    yield Match(case.weight(problems, errors), cause, [*problems, *errors])


def refuses_writes(case: Case) -> Iterator[Match]:
    for pattern, summary, step in _NO_WRITES:
        problems, errors = case.broken(saying=pattern), case.errors_saying(pattern)
        if problems or errors:
            evidence = quoted(case, problems, errors)
            cause = Cause(component="database", kind="unavailable", summary=summary, evidence=evidence, advice=step)
            # The agent's reports are writes too.
            unreported = [each for each in case.problems if each.state == run_evidence.NOT_REPORTED]
            yield Match(case.weight(problems, errors), cause, [*problems, *errors, *unreported], summary)


def fails_on_locks(case: Case) -> Iterator[Match]:
    problems, errors = case.broken(saying=_LOCKS), case.errors_saying(_LOCKS)
    if not (problems or errors):
        return
    cause = Cause(
        component="database",
        kind="resources",
        summary="Calls failed while they waited for each other's locks in the database.",
        advice="Run SHOW ENGINE INNODB STATUS in MySQL during the test, to see which statement holds the lock.",
    )
    if (load := _load(case)) and load.lock_waits:
        cause = blocked(load)
    cause.evidence += quoted(case, problems, errors)
    yield Match(case.weight(problems, errors), cause, [*problems, *errors])


def slows_calls(case: Case) -> Iterator[Match]:
    database, load = case.result.database, _load(case)
    tallies = [case.stage.operations[line.name].measured for line in case.slow_lines]
    seconds = sum(tally.service.sum + tally.failed_latency.sum for tally in tallies)
    if database and load and seconds:
        # Slow calls pile up until they time out, or have taken every connection.
        errors = case.errors_saying(re.compile(f"^timeout|{_NO_CONNECTIONS.pattern}", re.IGNORECASE))
        for weight, cause in slow_call_causes(database, load, seconds):
            yield Match((BROKEN if errors else SLOW) + weight, cause, errors, cause.summary)


def unreachable(case: Case) -> Iterator[Match]:
    problems, errors = case.broken(saying=_UNREACHABLE), case.errors_saying(_UNREACHABLE)
    if case.faults("database", "down", "restarted"):
        # Without it no driver can work, and the agent's reports are refused.
        problems = [
            each for each in case.broken() if each in problems or each.driver or each.state == run_evidence.NOT_REPORTED
        ]
        errors = [each for each in case.errors if each in errors or each in case.errors_saying(_SERVER_ERROR)]
        yield from workloads.outage(case, "database", "so KFP can't read or store anything", problems, errors)
    elif problems or errors:
        cause = Cause(
            component="database",
            kind="unavailable",
            summary="KFP could not reach its database.",
            evidence=quoted(case, problems, errors),
            advice="Check that MySQL is up, and can be reached from KFP's pods at the address in the message.",
        )
        yield Match(case.weight(problems, errors), cause, [*problems, *errors])


def cpu_limit(case: Case) -> Iterator[Match]:
    if case.slow:
        yield from workloads.cpu_limit(case, "database", [])


def cuts_rows_off(case: Case) -> Iterator[Match]:
    errors = case.errors_saying(re.compile("Failed to parse task details"))
    lost = [check.detail for check in case.result.checks if check.name == checks.METRICS and check.violations]
    if errors or lost:
        cause = Cause(
            component="database",
            kind="configured limit",
            summary="The database cuts off the metrics and tasks that it joins for a run.",
            evidence=[*lost, *quoted(case, [], errors)],
            advice="Raise DBConfig.MySQLConfig.GroupConcatMaxLen in the API server's config (its value could not be "
            "read; 4194304 as shipped, 1024 if unset).",
        )
        yield Match(BROKEN, cause, errors)


def _load(case: Case) -> DatabaseLoad | None:
    return case.result.database.during(case.index) if case.result.database else None


RULES = (refuses_writes, fails_on_locks, unreachable, cpu_limit, slows_calls, out_of_connections, cuts_rows_off)
