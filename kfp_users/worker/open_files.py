"""How many calls this process can have in flight. Past the open-file limit, they would look like server errors."""

import resource
from contextlib import suppress
from math import inf

from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import Trait

# As many as a browser opens to one host.
BROWSER_CONNECTIONS = 6
# For logs, results, Locust's own sockets and the calls that are not load.
_RESERVED_FILES = 64


def max_calls_in_flight(scenario: Scenario) -> float:
    """Raises the limit as far as the scenario needs and the system allows. Infinite when that is far enough."""
    each = BROWSER_CONNECTIONS if scenario.lines_with(Trait.PARALLEL_REQUESTS) else 1
    needed = scenario.limits.in_flight * each + _RESERVED_FILES
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed, most = (needed if limit == resource.RLIM_INFINITY else min(needed, limit) for limit in limits)
    if allowed < most:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
            allowed = most
    return inf if allowed == needed else max(1, (allowed - _RESERVED_FILES) // each)
