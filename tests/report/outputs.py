"""Results from the master's real phases on a virtual clock, and the outputs of a result as text."""

import io
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from gevent.threadpool import ThreadPool
from rich.console import Console, Group

from kfp_users.master import result_builder
from kfp_users.questions import question_of
from kfp_users.report import terminal
from tests.support import ceilings
from tests.support.fake_master import FakeMaster


def result_of(slots=1000, **scenario):
    """The server runs `slots` runs of 10 s at a time."""
    with (
        TemporaryDirectory() as folder,
        patch.object(ThreadPool, "apply", lambda _, work, args: work(*args)),
        patch.object(result_builder, "report_page", lambda result: b""),
    ):
        master = FakeMaster(Path(folder), question=question_of, **scenario)
        ceilings.with_slots(master.server, slots, lambda run: 10)
        return master.run()


@cache
def searched(gate=None, max_scale=80):
    """Its server ends 24 runs a minute. The result is shared, so it must not be changed."""
    keys = {"load": {"start_run": "10/min"}, "expect": dict([gate] if gate else []), "search": {"max_scale": max_scale}}
    return result_of(4, find="capacity", duration="15m", **keys)


def summary(result):
    stream = io.StringIO()
    Console(file=stream, width=500).print(Group(*terminal.summary(result, Path("results"))))
    return [line.rstrip() for line in stream.getvalue().strip().splitlines()]


def opened(tab, folder, page):
    (folder / "page.html").write_bytes(page)
    return tab.open_file(folder / "page.html")


def without_charts(tab, page):
    """Several times as quick, since Plotly is not loaded."""
    tab.page.set_content(page.decode().partition("</main>")[0])
    return tab.page
