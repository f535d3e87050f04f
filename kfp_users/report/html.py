"""report.html: one file that works offline."""

import re
from typing import NamedTuple
from urllib.parse import quote

from kfp_users import text
from kfp_users.report import charts, over_time
from kfp_users.report.compare.likeness import most_users
from kfp_users.report.page import render
from kfp_users.results.model import Judgement, Result
from kfp_users.results.tally import CallTally

# More expectations that held than this are folded away, so that the first screen stays one screen.
_OPEN_EXPECTATIONS = 10


class Tile(NamedTuple):
    name: str
    value: str
    detail: str


def report_page(result: Result) -> bytes:
    shown, folded = _expectations(result.expectations)
    return render(
        "report.html",
        result=result,
        simulated=result.simulated,
        tiles=_tiles(result),
        shown_expectations=shown,
        folded_expectations=folded,
        operation_names=over_time.operation_names(result),
        users=_users(result),
        level_series=over_time.level_series(result),
        time_charts=over_time.charts(result),
        distributions=charts.latency_distributions(result),
        run_charts=charts.run_charts(result),
        stage_charts=charts.capacity_charts(result) + charts.history_charts(result),
        parallelism_charts=charts.parallelism_charts(result),
        pod_charts=charts.pod_charts(result),
        target_rate=charts.target_rate,
        achieved_rate=charts.achieved_rate,
        stage_calls=[CallTally.total(op.measured for op in stage.operations.values()) for stage in result.stages],
        run_link=lambda run_id: run_link(result.server.ui_url, run_id),
    )


def run_link(ui_url: str | None, run_id: str) -> str | None:
    if not ui_url or not run_id or not re.fullmatch(r"https?://[^\s/]\S*", ui_url, re.IGNORECASE):
        return None
    return f"{ui_url.rstrip('/')}/#/runs/details/{quote(run_id, safe='', errors='replace')}"


def _expectations(judgements: list[Judgement]) -> tuple[list[Judgement], list[Judgement]]:
    """Those to show, the missed ones first, and those to fold away."""
    missed = [judgement for judgement in judgements if not judgement.passed]
    held = [judgement for judgement in judgements if judgement.passed]
    last_stage = max((judgement.stage or 0 for judgement in held), default=0)
    stated = [judgement for judgement in held if not judgement.default]
    if len(missed) + len(stated) > _OPEN_EXPECTATIONS:
        stated = [judgement for judgement in stated if (judgement.stage or 0) == last_stage]
    shown = missed + stated
    return shown, [judgement for judgement in held if not any(judgement is other for other in stated)]


def _users(result: Result) -> str:
    """The web UI's Edit button or a load shape may have changed the number, or a slow ramp never reached it."""
    asked, most = result.scenario.users, most_users(result)
    return text.plural(asked, "user") if most in (0, asked) else f"up to {text.plural(most, 'user')}"


def _tiles(result: Result) -> list[Tile]:
    operations = result.operations.values()
    scheduled = sum(operation.scheduled for operation in operations)
    tiles = []
    if scheduled:
        failed, dropped = sum(op.failed for op in operations), sum(op.dropped for op in operations)
        tiles.append(Tile("Calls", f"{scheduled:,}", f"in {text.duration(result.duration_s)}"))
        detail = f"{failed:,} failed, {dropped:,} dropped"
        tiles.append(Tile("Failed or dropped", text.percent((failed + dropped) / scheduled), detail))
    latency = CallTally.total(operation.measured for operation in operations).latency
    if latency.count:
        detail = f"median {text.duration(latency.percentile(50))}"
        tiles.append(Tile("p95 of successful calls", text.duration(latency.percentile(95)), detail))
    runs = result.runs
    if runs.accepted:
        rest = {"failed": runs.failed, "unfinished": runs.unfinished, "lost": runs.lost}
        detail = ", ".join(f"{count:,} {word}" for word, count in rest.items() if count) or "none failed"
        tiles.append(Tile("Runs succeeded", f"{runs.succeeded:,} of {runs.accepted:,}", detail))
    if runs.end_to_end_s:
        detail = f"median {text.duration(runs.end_to_end_s.p50)}"
        tiles.append(Tile("p95 of successful runs", text.duration(runs.end_to_end_s.p95), detail))
    return tiles
