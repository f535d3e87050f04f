"""What stored runs cost, for `plan`. Measuring it would be the very load that it warns of, so these are estimates."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from kfp_users import text
from kfp_users.database.connection import Connection, DatabaseError, address_from
from kfp_users.database.reading import read_tables
from kfp_users.pipelines.package import Package
from kfp_users.scenario.model import Preload, Scenario
from kfp_users.scenario.operations import Trait

# From docs/measurements.md, for runs of `noop`, which has three pods.
_BYTES_PER_POD = 40_000
_LIST_SECONDS_PER_RUN = 0.0002
_PILE = 2


def copied_size(preload: Preload, packages: Mapping[str, Package]) -> str:
    pods = packages[preload.pipeline].pods
    size = text.size(preload.runs * _BYTES_PER_POD * max(pods or 0, 3))
    return f"about {size}" if pods else f"{size} or more"


def pile_ups(scenario: Scenario, stored: int) -> Iterator[str]:
    """On a single-user server, whose list of all runs has no index to use."""
    seconds = max([stored, *(preload.runs for preload in scenario.preloads)]) * _LIST_SECONDS_PER_RUN
    scale = max((stage.scale for stage in scenario.stages), default=1.0)
    lines = [
        (load, calls)
        for load in scenario.lines_with(Trait.LISTS_RUNS)
        if load.options.get("scope") != "experiment" and "experiment" not in load.options and not load.in_flight
        if (calls := load.rate.total(scenario.users) * scale * seconds if load.rate else 0) >= _PILE
    ]
    if lines and not _has_index():
        for load, calls in lines:
            yield (
                f"Warning: {load.name} may pile up calls. With this many runs stored and no index on their creation "
                f"time, one takes about {text.duration(round(seconds))}, so {calls:,.0f} or more would run at once. "
                "Cap the line with `in_flight: 1`. `kfp-load inspect` times one call."
            )


def _has_index() -> bool:
    with suppress(DatabaseError):
        if address := address_from():
            with Connection(address) as connection:
                tables = [each for each in read_tables(connection, (address.kfp_schema,)) if each.name == "run_details"]
            return any(columns[0] == "CreatedAtInSec" for table in tables for columns in table.indexes.values())
    return False
