"""What the installation's limits allow of a load, for `kfp-load plan` and `kfp-load inspect`."""

from collections.abc import Iterator

from kfp_users import text
from kfp_users.diagnose.room import TRUE_LENGTHS, Room, room
from kfp_users.results.installation import Inspection
from kfp_users.scenario.model import Scenario


def room_of(inspection: Inspection, scenario: Scenario) -> Room:
    """The limits of a cluster that may be another KFP's say nothing of this one."""
    installation = inspection.installation if inspection.confirmed_by else None
    return room(installation, scenario, {}, len(inspection.namespaces), multi_user=bool(inspection.multi_user))


def room_lines(found: Room) -> Iterator[str]:
    """An indented line is one bound. There are none for a load that no limit applies to."""
    unknown = found.unread + ([f"the length of a run of {', '.join(found.untimed)}"] if found.untimed else [])
    if unknown:
        yield f"No multiple of this load is claimed, since these are not known: {'; '.join(unknown)}."
    elif found.bounds:
        lowest = found.bounds[0]
        only = "only " if lowest.multiple < 1 else ""
        yield f"Lowest limit: {lowest.limit} allows {only}{_times(lowest.multiple)} this load. KFP may give out sooner."
    if TRUE_LENGTHS in unknown:
        yield "Record the load again to get the true lengths."
    for each in found.bounds:
        yield f"  {each.limit} allows {'at most ' if unknown else ''}{_times(each.multiple)}. {each.arithmetic}"


def _times(multiple: float) -> str:
    shown = text.number(multiple)
    return f"{'1.0' if shown == '1' else shown} times"
