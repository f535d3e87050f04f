"""How many calls this process can have in flight. Past its open-file limit, they would fail as if the server had."""

import resource
from contextlib import suppress
from math import inf

from kfp_users.lifecycle.needs import uses
from kfp_users.scenario.model import Scenario

# As many as a browser opens to one host.
BROWSER_CONNECTIONS = 6
# For logs, results, Locust's own sockets and the calls that are not load.
_KEPT_BACK = 64


def room_for_calls(scenario: Scenario) -> float:
    """Raises the limit as far as the scenario needs and the system allows. Infinite when that is far enough."""
    each = BROWSER_CONNECTIONS if uses(scenario, "open_runs_page") else 1
    needed = scenario.limits.in_flight * each + _KEPT_BACK
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed, most = (needed if limit == resource.RLIM_INFINITY else min(needed, limit) for limit in limits)
    if allowed < most:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
            allowed = most
    return inf if allowed == needed else max(1, (allowed - _KEPT_BACK) // each)
