"""Holds what the calls met against the API server's own count. What it didn't see arose in front of it."""

import re
from urllib.parse import urlsplit

from kfp_users import text
from kfp_users.diagnose.case import Case
from kfp_users.results.model import ErrorGroup
from kfp_users.scenario.operations import Trait

# The server's share of the time, at most, and the seconds that any call may spend outside its count.
_SERVERS_SHARE, _OUTSIDE_S = 0.2, 0.1
# Whoever gives up on a slow server fails calls that it completes, so only a prompt failure tells.
_PROMPT_S = 0.3
_BROKEN_OFF = re.compile(r"http 5|http 404|tls|connection reset|bad reply")
# It counts neither these calls, nor the CPU that it needs to write large replies.
_UNCOUNTED = Trait.UPLOADS | Trait.CUSTOM | Trait.READS_PIPELINE_METRICS | Trait.LISTS_METRICS
_BUSY_CORES = 0.5


def lost_on_the_way(case: Case, group: ErrorGroup | None) -> list[str]:
    """Evidence that these failed calls, or else the slow ones, were not the server's. Empty without any."""
    handled, server = case.signs.handled, case.workload("api-server")
    if not (handled and server and (spent := _spent(case, group))) or handled.unfinished:
        return []
    host = urlsplit(case.url).hostname or ""
    is_direct = {host, host.partition(".")[0]} & set(server.addresses)
    # A process that stands still counts nothing, and misses its probes.
    stood_still = any(each.source == "event" for each in case.said_by("api-server"))
    if is_direct or stood_still or (case.busiest("api-server", "cpu") or 0) >= _BUSY_CORES:
        return []
    calls, seconds = spent
    is_prompt = group and _BROKEN_OFF.match(group.error_class) and seconds < _PROMPT_S * calls
    if handled.failed < calls / 2 if is_prompt else handled.seconds < _SERVERS_SHARE * (seconds - _OUTSIDE_S * calls):
        own = f"{text.duration(handled.seconds)} on all its {text.plural(handled.calls, 'call')}"
        count = f"By its own count, the API server spent {own}, and failed {handled.failed:,} of them."
        return [f"Those calls took {text.duration(seconds)} in all. {count}"]
    return []


def _spent(case: Case, group: ErrorGroup | None) -> tuple[int, float] | None:
    """How many those calls were, and their seconds. None if the server may have left some out."""
    if not (stage := case.stage):
        return None if group else (case.calls, case.slow_seconds)
    lines = [each for each in stage.result.scenario.load if each.name == group.operation] if group else stage.slow_lines
    uncounted = _UNCOUNTED if stage.result.server.step_store == "api-server" else _UNCOUNTED | Trait.WRITES_STEPS
    if any(load.has(uncounted) for load in lines):
        return None
    tallies = [stage.figures.operations[load.name].measured for load in lines]
    if group:
        return sum(each.failed for each in tallies), sum(each.failed_latency.sum for each in tallies)
    return sum(each.ok + each.failed for each in tallies), case.slow_seconds
