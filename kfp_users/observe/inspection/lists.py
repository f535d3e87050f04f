"""Times a few lists, one at a time, and watches the database while they run."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from time import monotonic

import gevent

from kfp_users.api.client import Kfp
from kfp_users.api.failures import TIMEOUT, CallFailed
from kfp_users.api.objects import Named, Page
from kfp_users.database.connection import Address, DatabaseError
from kfp_users.database.reading import Reader
from kfp_users.observe.database import access
from kfp_users.observe.database.period import Period
from kfp_users.results.database import TimedList
from kfp_users.results.installation import Inspection

_SAMPLE_SECONDS = 0.2
_AS_THE_UI = {"page_size": 10, "sort_by": "created_at desc"}


def inspect_database(inspection: Inspection, kfp: Kfp, address: Address | None) -> None:
    """`kfp` must not repeat a request."""
    timing = None
    try:
        if address is None:
            inspection.missing_access.append(access.not_set(inspection.installation))
        else:
            reader = access.open_reader(address, kfp)
            with closing(reader.connection):
                timing = gevent.spawn(_time_lists, kfp)
                _watch(inspection, reader, timing)
            if reader.missing:
                inspection.missing_access.append(access.lacks_rights(address, reader.missing))
    except (DatabaseError, CallFailed) as error:
        inspection.missing_access.append(access.unusable(error))
    # A greenlet that has ended is false.
    inspection.lists = _time_lists(kfp) if timing is None else timing.get()


def _watch(inspection: Inspection, reader: Reader, timing: gevent.Greenlet) -> None:
    inspection.database = database = reader.describe()
    period = Period(reader, 0)
    while not gevent.wait([timing], _SAMPLE_SECONDS):
        period.sample()
    load = period.close()
    load.data_bytes = sum(table.size_bytes for table in database.tables)
    database.stages.append(load)


def _time_lists(kfp: Kfp) -> list[TimedList]:
    timed: list[TimedList] = []

    def time(name: str, lister: Callable[..., Page[Named]]) -> Page[Named] | None:
        # The server goes on with a list that we gave up on, so another would add to its load.
        if timed and (timed[-1].error or "").startswith(TIMEOUT):
            return None
        began = monotonic()
        try:
            page = lister(**_AS_THE_UI)
        except CallFailed as failure:
            timed.append(TimedList(name=name, seconds=round(monotonic() - began, 3), error=str(failure)))
            return None
        timed.append(TimedList(name=name, seconds=round(monotonic() - began, 3), total=page.total_size))
        return page

    time("pipelines", kfp.list_pipelines)
    if (experiments := time("experiments", kfp.list_experiments)) and experiments.items:
        time("runs of the newest experiment", partial(kfp.list_runs, experiment_id=experiments.items[0].id))
    time("runs, as the Runs page asks", partial(kfp.list_runs, unarchived=True))
    return timed
