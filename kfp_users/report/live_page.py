"""The live page and the status bar: their frames, and the parts that their script replaces as a test goes on."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from kfp_users import text
from kfp_users.questions.capacity.figure import found_capacity
from kfp_users.report import explanation, html, progress
from kfp_users.report.live import Status, status_line
from kfp_users.report.page import render_part, render_with, script_text
from kfp_users.report.progress import Progress
from kfp_users.report.terminal import cleanup_line
from kfp_users.results.changes import rates_at
from kfp_users.results.model import Result
from kfp_users.scenario.model import Rate
from kfp_users.scenario.quantities import spelled_rate

_STEPS = ("Set-up", "Load", "Drain", "Cleanup")
_STEP_OF_PHASE = {"drain": "Drain", "checks": "Drain", "saving": "Cleanup", "cleanup": "Cleanup"}
_MOST_ERRORS = 5


class Listed(NamedTuple):
    """A test that has ended, as the list of tests shows it."""

    test_id: str
    scenario: str
    started_at: float
    load: str
    server: str
    # A class of style.css, and the word in it.
    tone: str
    outcome: str
    why: str
    # A sentence, if its cleanup is incomplete.
    left: str
    saved: bool


class RunState(NamedTuple):
    name: str
    tone: str
    runs: int


def listed(result: Result, problem: str | None, *, saved: bool) -> Listed:
    capacity = found_capacity(result)
    tone, outcome = ("answered", capacity.range) if capacity else (result.verdict, result.verdict)
    why = [*(cause.summary for cause in result.causes), *([] if capacity else explanation.reasons(result)), ""][0]
    scales = " \N{RIGHTWARDS ARROW} ".join(
        f"\N{MULTIPLICATION SIGN}{text.number(scale)}"
        for scale in (result.scale, *(change.scale for change in result.scale_changes[-1:]))
    )
    load = f"{html.users_of(result)} at {scales} for {text.duration(result.duration_s)}"
    rates = {each.operation: spelled_rate(each.rate) for each in result.rate_changes}
    load = ", ".join([load, *result.scenario.overrides, *(f"{name} changed to {rate}" for name, rate in rates.items())])
    if problem:
        tone, outcome, why, load = "failed", "not run", problem, ""
    server = "simulated" if result.simulated else result.server.url
    left = cleanup_line(result.cleanup) if result.cleanup.status == "incomplete" else ""
    name = result.scenario.name
    return Listed(result.test_id, name, result.started_at, load, server, tone, outcome, why, left, saved)


def page(
    scenarios: Sequence[str], chosen: str, host: str, values: Mapping[str, float | None], *, may_simulate: bool
) -> bytes:
    typed = {name: "" if value is None else f"{value:.10g}" for name, value in values.items()}
    context = {"scenarios": scenarios, "chosen": chosen, "host": host, "typed": typed, "may_simulate": may_simulate}
    return render_with([script_text("live/live.js")], "live/page.html", simulated=False, **context)


def bar_page() -> bytes:
    return render_with([script_text("live/live.js")], "live/bar.html", simulated=False)


def message_page(heading: str, message: str) -> bytes:
    return render_with([], "live/message.html", simulated=False, heading=heading, lines=message.splitlines())


def plan_part(lines: Iterable[str]) -> str:
    return render_part("live/plan.html", lines=list(lines))


def rate_fields(rates: Mapping[str, Rate]) -> str:
    return render_part("live/rate_fields.html", rates={name: spelled_rate(rate) for name, rate in rates.items()})


def parts(now: Progress, past: Sequence[Listed], why_fixed: str) -> dict[str, str]:
    """By the ID of the element that holds each."""
    found = {
        "banner": render_part("live/banner.html", simulated=now.simulated),
        "checking": render_part("live/sentence.html", sentence=now.checking),
        "fixed": render_part("live/sentence.html", sentence=why_fixed),
        "past": render_part("live/past.html", past=past),
        "change-rates": rate_fields(rates_at(now.head, 0.0)) if now.head and now.status and not why_fixed else "",
        "phase": "",
        "figures": "",
    }
    if now.status:
        step, line, share = step_of(now), status_line(now.status), _share(now.status)
        found["phase"] = render_part("live/phase.html", now=now, steps=_STEPS, step=step, line=line, share=share)
        found["figures"] = _figures(now, now.result) if now.result else ""
    elif now.result and now.result.complete:
        found["figures"] = render_part("live/ended.html", saved=now.saved, **html.first_screen(now.result))
    elif now.problem:
        cleanup = now.head.cleanup if now.head else None
        left = cleanup_line(cleanup) if cleanup and cleanup.command else ""
        found["figures"] = render_part("live/not_run.html", now=now, left=left)
    return found


def bar_parts(now: Progress) -> dict[str, str]:
    ended = listed(now.result, None, saved=now.saved) if now.result and now.result.complete else None
    line = status_line(now.status) if now.status else ""
    return {"status": render_part("live/status.html", now=now, line=line, ended=ended)}


def title(now: Progress) -> str:
    """Enough to follow a test from another browser tab."""
    if now.head is None:
        return "kfp-load"
    ended = listed(now.result or now.head, now.problem, saved=now.saved).outcome
    state = step_of(now).lower() if now.status else ended
    return f"{'[simulated] ' if now.simulated else ''}{now.head.scenario.name}: {state} · kfp-load"


def step_of(now: Progress) -> str:
    """Pauses and preloads between stages are part of the load."""
    phase = now.status.phase if now.status else ""
    before_load = phase in ("", "set-up") or (phase == "preload" and now.result is None)
    return _STEP_OF_PHASE.get(phase, "Set-up" if before_load else "Load")


def _share(status: Status) -> float | None:
    return min(status.elapsed / status.length, 1.0) if 0 < status.length < inf else None


def _figures(now: Progress, result: Result) -> str:
    # The runs have a card of their own.
    tiles = [tile for tile in html.tiles(result) if tile.name != html.RUNS_TILE]
    if (waiting := progress.waiting(result)).notable:
        oldest = f"the oldest for {text.duration(round(waiting.seconds))}"
        tiles.insert(0, html.Tile("Calls without a reply", f"{waiting.calls:,}", oldest))
    return render_part(
        "live/figures.html",
        result=result,
        causes=now.causes,
        said=now.said,
        tiles=tiles,
        lines=list(progress.lines(result, now.status)),
        drops=list(progress.drops(result)),
        errors=result.errors[:_MOST_ERRORS],
        problems=[(explanation.problem_line(each), each.detail()) for each in result.run_problems[:_MOST_ERRORS]],
        expectations=list(progress.expectations(result)),
        run_states=_run_states(result, now.status.run_states if now.status else {}),
    )


def _run_states(result: Result, active: Mapping[str, int]) -> list[RunState]:
    runs = result.runs
    states = [RunState(state.lower() or "new", _tone(state), count) for state, count in sorted(active.items())]
    states = states or [RunState("active", "active", runs.unfinished)]
    states += [RunState("succeeded", "succeeded", runs.succeeded), RunState("failed", "failed", runs.failed)]
    return [*states, RunState("missing", "lost", runs.lost)] if runs.lost else states


def _tone(state: str) -> str:
    return {"running": "active", "": "new"}.get(state.lower(), "waiting")
