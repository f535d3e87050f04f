"""kfp-load record, as a user types it."""

import resource
import subprocess
import sys
import time
from collections import Counter
from functools import partial

import pytest
from click.testing import CliRunner

from kfp_users.api.client import Launch
from kfp_users.api.session import Session
from kfp_users.api.transport import Target
from kfp_users.cli.record import record
from kfp_users.errors import InputError
from kfp_users.pipelines.loader import load_package
from kfp_users.record.period import Period, period_of
from kfp_users.scenario.model import Pipeline
from tests.record.sites import DAY, HOUR, START, Site
from tests.support.product import product
from tests.support.sim import Sim
from tests.support.waiting import wait_until

__all__ = ["product"]


@pytest.mark.parametrize(
    ("since", "until", "period"),
    [
        ("30d", None, (START - 30 * DAY, START)),
        ("2 hours", "1h", (START - 2 * HOUR, START - HOUR)),
        ("2027-01-15T07:00", "2099-01-01", (START - HOUR, START)),
        ("2027-01-15 08:00+02:00", "2027-01-15T07:00:00Z", (START - 2 * HOUR, START - HOUR)),
        ("0001-01-01", None, (0, START)),
    ],
)
def test_periods(since, until, period):
    assert period_of(since, until, START) == Period(*period)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--since", "30"], "--since: `30` has no unit"),
        (["--since", "yesterday"], "--since: .* A date works too"),
        (["--since", "2099-01-01"], "--since: .* is not before now"),
        (["--since", "1h", "--until", "2h"], "--since: .* is not before --until"),
        (["--window", "2d"], "--window: .* from 60 s to 24h"),
        (["--time-limit", "0"], "--time-limit: "),
        (["--longest-run", "-1m"], "--longest-run: "),
        (["-o", "kept.yaml"], "-o: kept.yaml exists.*--force"),
        (["-o", "missing/site.yaml"], "-o: .* can't be written"),
        (["-o", "."], "-o: .* is not a file's name"),
    ],
)
def test_bad_options_are_refused_before_any_request(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Session, "open", lambda *_: pytest.fail("it connected"))
    (tmp_path / "kept.yaml").write_text("mine")
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(record, ["-H", "http://127.0.0.1:1", *options], catch_exceptions=False)
    assert (tmp_path / "kept.yaml").read_text() == "mine"


def test_what_it_writes_can_be_run(product):
    with Sim(run_seconds=0.2) as sim:
        product.command("record", "-H", sim.url).ends_with(2).wait_for("Too little history")
        kfp = Session.open(Target(url=sim.url), (), 10, Counter()).kfp("site", "")
        spec = load_package("noop", Pipeline(source="noop", inline=True), will_run=True).inline
        experiment = kfp.create_experiment("theirs").id
        for number in range(30):
            kfp.create_run(f"run-{number}", experiment, Launch(inline=spec))
        wait_until(lambda: not sim.state()["active_runs"])
        began = time.time()
        recorded = product.command("record", "-H", sim.url, "--window", "1m").ends_with(0)
        assert "30 runs, or 30/min" in recorded.stdout
        assert {entry["method"] for entry in sim.log() if entry["time"] >= began} == {"GET"}
        soon = ("--set", "load.start_run=2/s", "-t", "3s")
        result = product.run(product.folder / "site.yaml", "-H", sim.url, *soon).ends_with(0).result
        assert result["runs"]["succeeded"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("earlier", [{}, {"site.yaml": "edited by hand"}])
def test_a_full_disk_leaves_the_folder_as_it_was(tmp_path, earlier):
    site = Site(tmp_path)
    small = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))
    with Sim(run_seconds=0) as sim:
        kfp = Session.open(Target(url=sim.url), (), 10, Counter()).kfp("site", "")
        kfp.create_run("run", kfp.create_experiment("theirs").id, site.pipeline(inline=True))
        for name, content in earlier.items():
            (tmp_path / name).write_text(content)
        command = [sys.executable, "-B", "-m", "kfp_users", "record", "-H", sim.url, "--force"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False, preexec_fn=small)
    assert done.returncode == 2 and "site.yaml can't be written" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == earlier
