"""What both the scenario's comments and the terminal say about a recording."""

from math import ceil

from kfp_users import text
from kfp_users.record.mix import Mix
from kfp_users.record.reads import WATCH_SECONDS
from kfp_users.record.recording import Recording
from kfp_users.record.substitutes import Substitute

_MOST_NAMESPACES = 10


def runs(recording: Recording) -> str:
    said = f"{text.plural(recording.runs, 'run')}, or {text.rate(recording.run_rate)}"
    if recording.schedules:
        said += f"; {text.percent(recording.scheduled_share)} from {text.plural(recording.schedules, 'schedule')}"
    return f"{said}."


def arrivals(recording: Recording) -> str:
    if not (found := recording.burstiness):
        return "ASSUMED to be random."
    kind = {True: "Even", False: "Random", None: "ASSUMED to be random"}[found.even]
    if burst := recording.burst:
        kind += f", with a burst of {text.plural(burst.runs, 'run')} in {text.duration(burst.period.seconds)}"
    return f"{kind}; the busiest minute had {text.plural(found.busiest_minute, 'run')}."


def namespaces(recording: Recording) -> str:
    counts = recording.runs_by_namespace
    shares = [text.percent(count / recording.runs) for count in counts[:_MOST_NAMESPACES]]
    more = ", and smaller ones" if len(counts) > _MOST_NAMESPACES else ""
    return f"The runs were in {text.plural(len(counts), 'namespace')}: {', '.join(shares)}{more}."


def shape(substitute: Substitute) -> str:
    found = substitute.shape
    share, length = text.percent(found.share), text.duration(round(found.run_seconds, 1))
    if found.basis != "seen":
        lasted = f"not ended after {length}" if found.basis == "unfinished" else f"{length} each"
        return f"{share} of the runs: {lasted}. ASSUMED to be one step, since their steps are not known."
    steps = round(found.steps)
    said = "no step executed, as when all are cached"
    if steps:
        order = f", {round(found.width):,} at once" if found.parallel else ", one after another" if steps > 1 else ""
        said = f"{text.plural(steps, 'step')} of {text.duration(round(found.step_seconds, 1))}{order}"
    pods = "" if found.pods is None else f", {text.plural(round(found.pods), 'pod')}"
    spec = f"Spec: {text.size(found.typical.spec_size)}"
    return f"{share} of the runs: {said}. A run: {length}{pods}. {spec}."


def shortening(mix: Mix) -> str | None:
    if not mix.shortened or not mix.active_runs:
        return None
    cuts = ", ".join(
        f"{name} from {text.duration(each.shape.run_seconds)} to about {text.duration(each.run_seconds)}"
        for name, each in mix.shortened.items()
    )
    site, test = (text.number(count) for count in mix.active_runs)
    return (
        f"Runs were shortened: {cuts}. The site had {site} runs active at once, and the test has {test}. "
        "The headroom is worked out for the true lengths, which the file keeps."
    )


def uploads(recording: Recording) -> str:
    found = recording.uploads
    pipelines, versions = (found.pipelines, found.versions) if found else (None, None)
    return (
        f"New pipelines: {text.number(pipelines)}. New versions: {text.number(versions)}. "
        f"New experiments: {recording.new_experiments:,}."
    )


def reads(recording: Recording, mix: Mix) -> str:
    if not (counters := recording.counters):
        return "ASSUMED, since no counters were found at /metrics. Only the API server's own port serves them."
    if counters.tested:
        seen = f", or as seen in {WATCH_SECONDS} s where that was more" if recording.watched_reads else ""
        return f"ASSUMED{seen}, since the API server's counters may hold the calls of a kfp-load test."
    uptime = counters.uptime
    counted = f"{uptime / 86_400:.0f} days" if uptime > 2 * 86_400 else text.duration(round(uptime))
    if mix.reads.basis == "assumed":
        return f"ASSUMED, since the API server's counters cover only {counted}."
    how = "The mean rates in" if mix.reads.basis == "mean" else "The calls for each submitted run in"
    assumed = "ASSUMED to hold for this window too"
    said = f"{how} the API server's counters, over its last {counted}; {assumed}."
    return f"{said} With several replicas, they are only one's share." if mix.reads.basis == "mean" else said


def history(recording: Recording) -> str:
    stored = text.plural(recording.stored_runs, "run")
    if recording.stored_pipelines is not None:
        stored += f" and {text.plural(recording.stored_pipelines, 'pipeline')}"
    if (growth := recording.new_runs_per_day) is None:
        return f"{stored} are stored. Their growth is not available: it takes a day of history."
    in_a_year = recording.stored_runs + ceil(365 * growth)
    return f"{stored} are stored. At {text.number(growth)} new runs a day, a year from now it is {in_a_year:,} runs."


def preload(recording: Recording) -> str:
    pipelines = f", pipelines: {recording.stored_pipelines}" if recording.stored_pipelines else ""
    return f"{{runs: {recording.stored_runs}, copy: true{pipelines}}}"
