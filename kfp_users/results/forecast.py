"""When a recorded site's history reaches a size that a test measured. Latency is never extrapolated."""

from datetime import UTC, date, datetime, timedelta
from math import ceil

from kfp_users import text
from kfp_users.results.line_outcome import too_slow
from kfp_users.results.model import Finding, Result
from kfp_users.scenario.model import Recorded
from kfp_users.scenario.operations import Trait

_MOST_DAYS = 50 * 365
# No list is slow for so few more.
_FEW_RUNS = 1000


def add_forecast(finding: Finding, result: Result) -> None:
    recorded = result.scenario.recorded
    if recorded is None or recorded.stored_runs is None:
        return
    slow, held = _sizes(result)
    # Only a history test varies the size, and nothing else.
    held = held if result.scenario.find == "history" else None
    if slow:
        size, name = slow
        sentence = f"{name} was too slow with {text.plural(size, 'run')} stored. {_reaches(result, recorded, size)}"
        finding.headline += f" {sentence}"
        if (days := _days(recorded, size)) is not None:
            finding.figures["days_to_failing_runs"] = days
    if held:
        beyond = "It may get too slow at any time after that." if slow else "No larger history was found too slow."
        sentence = f"Lists were fast enough with {text.plural(held, 'run')} stored. {_reaches(result, recorded, held)}"
        finding.evidence.insert(0, f"{sentence} {beyond}")
    if result.scenario.find != "history":
        finding.evidence += [*filter(None, [smaller_history(result)]), _how_to_measure(recorded, bool(slow))]
    elif not slow:
        finding.evidence.append(
            "No size was measured to be too slow, so there is no date. To find one, give a line that lists runs an "
            "expectation on its time, and add stages with a larger `preload`."
        )


def _sizes(result: Result) -> tuple[tuple[int, str] | None, int | None]:
    """The fewest stored runs with which a list was too slow, with its name, and the most below that which held.

    Under a rising load, a slow list says something about the history only if it was slow alone too.
    """
    lists, by_size = result.scenario.lines_with(Trait.LISTS_RUNS), result.scenario.find == "history"
    stages = [(index, stage, stage.stored.runs) for index, stage in enumerate(result.stages) if stage.stored.runs]
    slow = min(
        (
            (runs, load.name)
            for index, stage, runs in stages
            for load in lists
            if (by_size or stage.probe) and too_slow(result, index, load)
        ),
        default=None,
    )
    timed = {load.name for load in lists} | ({"api"} if lists else set())
    judged = any(each.subject in timed and each.unit == "seconds" for each in result.scenario.expect)
    held = (runs for _, stage, runs in stages if judged and stage.verdict == "passed" and (not slow or runs < slow[0]))
    return slow, max(held, default=None)


def _days(recorded: Recorded, size: int) -> int | None:
    """From the recording. None if it doesn't get there in a lifetime, or its growth is not known."""
    missing, growth = size - (recorded.stored_runs or 0), recorded.new_runs_per_day
    if missing <= 0:
        return 0
    return ceil(missing / growth) if growth and missing <= growth * _MOST_DAYS else None


def _reaches(result: Result, recorded: Recorded, size: int) -> str:
    days, growth, site = _days(recorded, size), recorded.new_runs_per_day, f"The site had {recorded.stored_runs:,}"
    if days == 0:
        return f"{site}, so it is past that already."
    if growth is None:
        return f"{site}. Its growth is {text.NOT_AVAILABLE}, so there is no date."
    if days is None:
        return f"{site}, and at {text.number(growth)} new runs a day it won't reach that in 50 years."
    tested = datetime.fromtimestamp(result.started_at, UTC).date()
    start = date.fromisoformat(recorded.date) if recorded.date else tested
    day = start + min(timedelta(days), date.max - start)
    since = f"{text.plural(days, 'day')} after {'the recording' if recorded.date else 'this test'}"
    return f"{site}, and at {text.number(growth)} new runs a day it reaches that around {day}, {since}."


def smaller_history(result: Result) -> str:
    """Why a recorded site's lists may have less headroom than this server's, if they may."""
    stored, site = result.server.stored_runs, result.scenario.recorded and result.scenario.recorded.stored_runs
    if stored is None or (site or 0) < max(2 * stored, stored + _FEW_RUNS):
        return ""
    if not (lists := result.scenario.lines_with(Trait.LISTS_RUNS)):
        return ""
    return (
        f"This server began with {text.plural(stored, 'run')} stored and the site had {site:,}, so the site's lists "
        f"were not tested. Give it as many with --set 'preload={{runs: {site}, copy: true}}', or leave the lists out "
        f"with {' '.join(f'--set load.{each.name}=null' for each in lists)}."
    )


def _how_to_measure(recorded: Recorded, one_is_known: bool) -> str:
    known = {"date": recorded.date, "stored_runs": recorded.stored_runs, "new_runs_per_day": recorded.new_runs_per_day}
    values = ", ".join(f"{key}: {value}" for key, value in known.items() if value is not None)
    opening = (
        "A smaller history may be too slow too"
        if one_is_known
        else "The size at which the history gets too slow was not measured"
    )
    return (
        f"{opening}. To find it on a staging server, set KFP_DB_URL and run: "
        f"kfp-load run large-history -H URL --allow-database-writes --set 'recorded={{{values}}}'"
    )
