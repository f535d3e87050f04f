"""Holds what the calls met against the API server's own count. What it didn't see arose in front of it."""

import re
from urllib.parse import urlsplit

from kfp_users import text
from kfp_users.diagnose.case import Case
from kfp_users.results.model import ErrorGroup
from kfp_users.scenario.operations import Trait

# The server's share of the time, at most, and the seconds that must be missing in all.
_SERVERS_SHARE, _LEAST_LOST_S = 0.2, 3.0
# Whoever gives up on a slow server fails calls that it completes, so only a prompt failure tells.
_PROMPT_S = 0.3
_BROKEN_OFF = re.compile(r"http 5|connection reset|bad reply")
# It counts neither these calls, nor the CPU that it needs to write large replies.
_UNCOUNTED = Trait.UPLOADS | Trait.CUSTOM | Trait.READS_PIPELINE_METRICS | Trait.LISTS_METRICS
_BUSY_CORES = 0.5


def lost_on_the_way(case: Case, group: ErrorGroup | None) -> list[str]:
    """Evidence that these failed calls, or else the slow ones, were not the server's. Empty without any."""
    stage, handled, server = case.stage, case.signs.handled, case.workload("api-server")
    if not (stage and handled and server) or handled.unfinished:
        return []
    host = urlsplit(stage.result.server.url).hostname or ""
    is_direct = {host, host.partition(".")[0]} & set(server.addresses)
    # A process that stands still counts nothing, and misses its probes.
    stood_still = any(each.source == "event" for each in case.said_by("api-server"))
    lines = [each for each in stage.result.scenario.load if each.name == group.operation] if group else stage.slow_lines
    uncounted = any(load.has(_UNCOUNTED) for load in lines) or (case.busiest("api-server", "cpu") or 0) >= _BUSY_CORES
    if is_direct or stood_still or uncounted:
        return []
    took = stage.figures.operations[group.operation].measured.failed_latency.sum if group else case.slow_seconds
    not_failed = group and _BROKEN_OFF.match(group.error_class) and handled.failed < group.count / 2
    if handled.seconds < _SERVERS_SHARE * (took - _LEAST_LOST_S) or (
        group and not_failed and took < _PROMPT_S * group.count
    ):
        spent = f"{text.duration(handled.seconds)} on all its {text.plural(handled.calls, 'call')}"
        count = f"By its own count, the API server spent {spent}, and failed {handled.failed:,} of them."
        return [f"Those calls took {text.duration(took)} in all. {count}"]
    return []
