"""Writes a recording as a commented scenario. Nothing in it is text from the server."""

import textwrap
from collections.abc import Iterator
from datetime import UTC, datetime
from math import ceil

from kfp_users import text
from kfp_users.record import sentences
from kfp_users.record.mix import INTERVAL, SLOTS, Mix
from kfp_users.record.recording import Recording
from kfp_users.record.substitutes import Substitute, upload_of
from kfp_users.scenario.model import Limits, Pipeline

_WIDTH = 110
_USERS = 10
# The limits leave room for this many times the recorded load.
_ROOM = 4
_SLOW_CALL = 2
_UPLOADS = ("create_pipeline", "upload_version")
# Pod counts that differ by less than this factor are not remarked on.
_ALIKE = 1.2


def scenario_text(recording: Recording, mix: Mix) -> str:
    parts = (_head, _timing, _pipelines, _load, _limits, _history)
    return "\n\n".join(filter(None, ("\n".join(part(recording, mix)) for part in parts))) + "\n"


def _head(recording: Recording, mix: Mix) -> Iterator[str]:
    yield _comment("Written by `kfp-load record`. It holds no name or parameter of the site's, and you may edit it.")
    yield _comment("What could not be measured is marked ASSUMED.")
    yield from (_comment(f"Note: {gap}") for gap in recording.gaps)
    yield f"description: The site's load in {recording.title}, with built-in pipelines as stand-ins."
    yield "recorded:"
    yield f'  period: "{recording.title}, {recording.window}"'
    yield f"  date: {datetime.fromtimestamp(recording.made_at, UTC).date()}"
    yield f"  stored_runs: {recording.stored_runs}"
    if recording.new_runs_per_day is not None:
        yield f"  new_runs_per_day: {_figure(recording.new_runs_per_day)}"
    if recording.burst:
        yield f"  bursts_every: {_time(recording.burst_every)}"
    if spread := recording.runs_by_namespace:
        yield f"  busiest_namespace: {text.percent(spread[0] / sum(spread))}"


def _timing(recording: Recording, mix: Mix) -> Iterator[str]:
    yield f"duration: {_time(recording.window.seconds)}"
    if 2 * mix.longest_run > 600:
        yield f"drain: {ceil(2 * mix.longest_run / 60)}m"
    yield _comment(sentences.arrivals(recording))
    yield f"arrivals: {'even' if recording.burstiness and recording.burstiness.even else 'poisson'}"
    if spread := recording.runs_by_namespace:
        even = "The test spreads evenly over the namespaces that you give it, here or with --namespace."
        yield _comment(f"{sentences.namespaces(recording)} {even}")
        yield f"# namespaces: [{', '.join(f'load-{number}' for number in range(1, min(len(spread), 3) + 1))}]"
        yield f"users: {len(spread) * ceil(_USERS / len(spread))}"


def _pipelines(recording: Recording, mix: Mix) -> Iterator[str]:
    uploading = any(operation in mix.writes for operation in _UPLOADS)
    if mix.substitutes:
        yield _comment("A stand-in's steps only wait. They need no CPU, memory or data, and they never fail.")
    if shortening := sentences.shortening(mix):
        yield _comment(shortening)
    if mix.substitutes or uploading:
        yield "pipelines:"
    for name, substitute in mix.substitutes.items():
        yield _comment(sentences.shape(substitute), 1)
        theirs, ours = substitute.shape.pods, substitute.pods
        if theirs and ours and not 1 / _ALIKE < ours / theirs < _ALIKE:
            yield _comment(f"The stand-in starts {text.plural(ours, 'pod')}, since its drivers differ.", 1)
        if substitute.shape.basis == "seen" and (theirs is None or not substitute.shape.v2):
            yield _comment("A step's time includes its pod's start, so the stand-in is that much longer.", 1)
        yield f"  {name}:"
        yield from (f"    {key}" for key in _pipeline_keys(substitute.pipeline))
        yield "    recorded:"
        yield from (f"      {key}" for key in _true_run_keys(substitute))
    if uploading:
        size = recording.uploads.spec_size if recording.uploads else None
        yield _comment(f"The median upload had {text.size(size)}." if size else "ASSUMED: uploads are small.", 1)
        yield f"  upload: {{{', '.join(_pipeline_keys(upload_of(size)))}}}"


def _load(recording: Recording, mix: Mix) -> Iterator[str]:
    weights = ", ".join(f"{name}: {_figure(100 * each.shape.share)}" for name, each in mix.substitutes.items())
    pipeline = f"pipeline: {{{weights}}}" if weights else "pipeline: noop"
    yield "load:"
    yield _comment(sentences.runs(recording), 1)
    if not weights:
        yield _comment("ASSUMED: each is one short step, since none has ended.", 1)
    if not mix.submitted:
        yield _comment("The test submits them itself, since a capacity search has to time a run first.", 1)
    yield f"  start_run: {{rate: {_rate(mix.submitted or mix.scheduled)}, {pipeline}}}"
    if mix.submitted and mix.scheduled:
        yield _comment(f"Scheduled runs, {text.rate(mix.scheduled)}, from short schedules that start {SLOTS} each.", 1)
        schedule = f"rate: {_rate(mix.scheduled / SLOTS)}, interval: {INTERVAL}s, slots: {SLOTS}"
        yield f"  create_recurring_run: {{{schedule}, {pipeline}}}"
    if burst := recording.burst:
        yield _comment("The largest burst, which the rates above leave out.", 1)
        over = min(burst.period.seconds, recording.window.seconds)
        at = min(max(0, burst.period.start - recording.window.start), recording.window.seconds - over)
        yield f"  burst: {{do: start_run, count: {burst.runs}, at: {_time(at)}, over: {_time(over)}, {pipeline}}}"
    yield _comment(sentences.uploads(recording), 1)
    for operation, rate in mix.writes.items():
        line = f"{{rate: {_rate(rate)}, pipeline: upload}}" if operation in _UPLOADS else _rate(rate)
        yield f"  {operation}: {line}"
    yield _comment(f"Reads: {sentences.reads(recording, mix)}", 1)
    for operation, rate in mix.reads.rates.items():
        if operation == "list_runs":
            yield _comment(
                "ASSUMED: each lists all runs, as the Runs page does. `scope: experiment` costs far less.", 1
            )
            # The database goes on with a list that timed out, so slow ones must not pile up.
            yield f"  list_runs: {{rate: {_rate(rate)}, in_flight: {max(10, ceil(_ROOM * _SLOW_CALL * rate))}}}"
        else:
            yield f"  {operation}: {_rate(rate)}"


def _limits(recording: Recording, mix: Mix) -> Iterator[str]:
    burst = recording.burst
    active = (mix.active_runs.test if mix.active_runs else 0.0) + (burst.runs if burst else 0)
    yield _comment("The most unfinished runs. Other people's runs need room too.")
    yield f"limits: {{active_runs: {max(Limits().active_runs, ceil(_ROOM * active))}}}"
    if recording.counters:
        yield "observe: [apiserver]"
    yield _comment("ASSUMED: what your users accept. The headroom is measured against these.")
    yield "expect:"
    yield f"  api: p95 < {_SLOW_CALL}s"
    # An expectation without samples fails, so rare calls get none of their own.
    if mix.reads.rates.get("list_runs", 0.0) >= mix.submitted > 0:
        yield f"  list_runs: p95 < {_SLOW_CALL}s"
    yield f"  start_run: p95 < {_SLOW_CALL}s"
    yield "  run: [failed < 1%, unfinished == 0]"


def _history(recording: Recording, mix: Mix) -> Iterator[str]:
    yield _comment(
        f"{sentences.history(recording)} The next line gives a staging server as many. "
        "It needs KFP_DB_URL and --allow-database-writes."
    )
    yield f"# preload: {sentences.preload(recording)}"


def _true_run_keys(substitute: Substitute) -> Iterator[str]:
    shape = substitute.shape
    # KFP's times are whole seconds, so a shorter run may show as none.
    yield f"run_time: {_time(max(1, round(shape.run_seconds)))}"
    if shape.basis == "unfinished":
        yield "unfinished: true"
    if shape.pods is not None:
        yield f"pods: {_figure(shape.pods)}"
    if shape.basis == "seen":
        yield f"pod_time: {_time(round(shape.pod_seconds))}"
        yield f"step_time: {_time(round(shape.steps * shape.step_seconds))}"
    for kind in ("requests", "limits") if shape.resources is not None else ():
        amounts = [
            f"{name}: {f'{ceil(amount / 2**20)}Mi' if name == 'memory' else _figure(amount)}"
            for key, amount in (shape.resources or {}).items()
            if (name := key.removeprefix(f"{kind}.")) != key
        ]
        yield f"{kind}: {{{', '.join(amounts)}}}"


def _pipeline_keys(pipeline: Pipeline) -> list[str]:
    keys = [f"source: {pipeline.source}"]
    if pipeline.params:
        keys.append(f"params: {{{', '.join(f'{name}: {value:g}' for name, value in pipeline.params.items())}}}")
    keys += [f"format: {pipeline.format}"] if pipeline.format else []
    keys += [f"pad_to: {pipeline.pad_to // 1000}kB"] if pipeline.pad_to else []
    keys += ["inline: true"] if pipeline.inline else []
    return keys


def _comment(words: str, depth: int = 0) -> str:
    mark = "  " * depth + "# "
    return textwrap.fill(words, _WIDTH, initial_indent=mark, subsequent_indent=mark, break_on_hyphens=False)


def _figure(value: float) -> str:
    return text.number(value).replace(",", "")


def _rate(per_second: float) -> str:
    return text.rate(per_second).replace(",", "")


def _time(seconds: int) -> str:
    return text.duration(seconds).replace(" ", "")
