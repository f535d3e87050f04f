"""report.html: one file that works offline."""

import re
from typing import Any, NamedTuple
from urllib.parse import quote

from kfp_users import text
from kfp_users.diagnose.statements import plan_lines
from kfp_users.diagnose.waiting import requeue_sentence
from kfp_users.questions import question_of
from kfp_users.questions.capacity.figure import (
    capacity_of,
    found_capacity,
    is_search,
    leading_capacity,
    rate_model,
    stages_by_rate,
)
from kfp_users.questions.capacity.headroom import is_mix, multiple_of, times
from kfp_users.questions.capacity.wording import achieved, offered
from kfp_users.report import charts, components, database, explanation, installation, over_time, run_time, words
from kfp_users.report.page import render
from kfp_users.results.changes import described_changes
from kfp_users.results.model import Judgement, Result
from kfp_users.results.tally import CallTally
from kfp_users.results.verdict import describe

# Beyond this many, passed expectations are collapsed, so that the summary fits on one screen.
_OPEN_EXPECTATIONS = 10
RUNS_TILE = "Runs succeeded"


class Tile(NamedTuple):
    name: str
    value: str
    detail: str


def first_screen(result: Result) -> dict[str, Any]:
    """What first_screen.html needs."""
    shown, folded = _expectations(result)
    sustained = capacity_of(result)
    return {
        "result": result,
        "capacity": leading_capacity(result),
        "answered": found_capacity(result) is not None,
        "next_step": explanation.next_step(result),
        "answer_leads": explanation.answer_leads(result),
        "only_unconfirmed": explanation.only_unconfirmed(result),
        "search": is_search(result),
        "causes_heading": explanation.heading(result),
        "reasons": _reasons(result),
        "tiles": tiles(result, sustained.stage if sustained and is_search(result) else None),
        "shown_expectations": shown,
        "folded_expectations": folded,
        "users": users_of(result),
        "changes": list(described_changes(result)),
        "sustained_stage": sustained.stage if sustained else None,
        "leftovers": words.leftovers(result.cleanup.left),
    }


def report_page(result: Result) -> bytes:
    rates = [stage.target_rate for stage in result.stages if stage.target_rate and not stage.probe]
    return render(
        "report.html",
        **first_screen(result),
        simulated=result.simulated,
        operation_names=over_time.operation_names(result),
        run_phases=words.RUN_PHASES,
        constant_series=over_time.constant_series(result),
        time_charts=over_time.charts(result),
        distributions=charts.latency_distributions(result),
        run_charts=charts.run_charts(result),
        question_charts=question_of(result.scenario).charts(result),
        stage_charts=charts.history_charts(result),
        stage_order=stages_by_rate(result),
        offered=offered,
        achieved=achieved,
        multiple=lambda index: times(multiple_of(result, index)) if is_mix(result.scenario) else "",
        answer_unit=rate_model(result),
        stage_unit=rate_model(result) or min(rates, default=None),
        breakdown_charts=run_time.breakdown_charts(result),
        requeue=requeue_sentence(result),
        step_table=run_time.step_table(result),
        waterfalls=[(run, run_time.waterfall(run)) for run in result.waterfalls],
        component_charts=components.charts(result),
        always_zero=components.always_zero(result),
        fault_text=installation.fault_text,
        installation_sections=installation.sections(result.installation) if result.installation else [],
        database_facts=database.facts(result.database) if result.database else [],
        database_activity=database.activity,
        plan_lines=plan_lines,
        unread_parts=_unread_parts(result),
        pod_charts=charts.pod_charts(result),
        step_requests=words.step_requests(result),
        stage_calls=[CallTally.total(op.measured for op in stage.operations.values()) for stage in result.stages],
        run_link=lambda run_id: run_link(result.server.ui_url, run_id),
    )


def run_link(ui_url: str | None, run_id: str) -> str | None:
    if not ui_url or not run_id or not re.fullmatch(r"https?://[^\s/]\S*", ui_url, re.IGNORECASE):
        return None
    return f"{ui_url.rstrip('/')}/#/runs/details/{quote(run_id, safe='', errors='replace')}"


def _expectations(result: Result) -> tuple[list[Judgement], list[Judgement]]:
    """Those to show, the failed ones first, and those to collapse."""
    judgements = explanation.deciding_expectations(result)
    failed = [judgement for judgement in judgements if not judgement.passed]
    passed = [judgement for judgement in judgements if judgement.passed]
    last_stage = max((judgement.stage or 0 for judgement in passed), default=0)
    stated = [judgement for judgement in passed if not judgement.default]
    if len(failed) + len(stated) > _OPEN_EXPECTATIONS:
        stated = [judgement for judgement in stated if (judgement.stage or 0) == last_stage]
    shown = failed + stated
    return shown, [each for each in result.expectations if not any(each is other for other in shown)]


def _reasons(result: Result) -> list[str]:
    """Under a cause, a missed expectation is shown only in the list of expectations."""
    under_cause = (result.causes or result.unexplained) and not leading_capacity(result)
    listed = {describe(each, result) for each in result.expectations} if under_cause else set()
    return [reason for reason in explanation.reasons(result) if reason not in listed]


def _unread_parts(result: Result) -> list[str]:
    return [name for name in ("workloads", "quotas", "nodes") if getattr(result.installation, name, None) is None]


def users_of(result: Result) -> str:
    """The web UI's Edit button or a load shape may have changed the number, or a slow ramp never reached it."""
    asked, most = result.scenario.users, result.timeline.most_users
    return text.plural(asked, "user") if most in (0, asked) else f"up to {text.plural(most, 'user')}"


def tiles(result: Result, stage: int | None = None) -> list[Tile]:
    """A search's totals would mix its rates, so it is shown by the `stage` that it sustained."""
    period = result if stage is None else result.stages[stage]
    seconds = result.duration_s if stage is None else result.stages[stage].end - result.stages[stage].start
    operations = period.operations.values()
    scheduled = sum(operation.scheduled for operation in operations)
    found = []
    if scheduled:
        failed, dropped = sum(op.failed for op in operations), sum(op.dropped for op in operations)
        found.append(Tile("Calls", f"{scheduled:,}", f"in {text.duration(seconds)}"))
        detail = f"{failed:,} failed, {dropped:,} dropped"
        found.append(Tile("Failed or dropped", text.percent((failed + dropped) / scheduled), detail))
    latency = CallTally.total(operation.measured for operation in operations).latency
    if latency.count:
        detail = f"median {text.duration(latency.percentile(50))}"
        found.append(Tile("p95 of successful calls", text.duration(latency.percentile(95)), detail))
    runs = period.runs
    if runs.accepted:
        rest = {"failed": runs.failed, "unfinished": runs.unfinished, "missing": runs.lost}
        detail = ", ".join(f"{count:,} {word}" for word, count in rest.items() if count) or "none failed"
        found.append(Tile(RUNS_TILE, f"{runs.succeeded:,} of {runs.accepted:,}", detail))
    if runs.end_to_end_s:
        detail = f"median {text.duration(runs.end_to_end_s.p50)}"
        found.append(Tile("p95 of successful runs", text.duration(runs.end_to_end_s.p95), detail))
    return found
