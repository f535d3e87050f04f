"""Which changes a running test can take."""

from collections.abc import Mapping

from msgspec import structs

from kfp_users.errors import InputError
from kfp_users.results.changes import rates_at, scale_at
from kfp_users.results.model import RateChange, Result, ScaleChange
from kfp_users.scenario.model import Rate, Scenario
from kfp_users.scenario.quantities import MAX_RATE, spelled_rate
from kfp_users.scenario.words import quote
from kfp_users.schedule.ramp import follows_users


def why_scale_is_fixed(scenario: Scenario) -> str | None:
    if scenario.find:
        return f"This test's answer (`find: {scenario.find}`) depends on its rates, so they can't be changed now."
    if not any(load.rate for load in scenario.load):
        return "This test has only bursts, and no rate to scale."
    return None


def why_users_are_fixed(scenario: Scenario, *, shaped: bool) -> str | None:
    if shaped:
        return "A load shape sets this test's users."
    return why_scale_is_fixed(scenario) if scenario.find and follows_users(scenario) else None


def with_changes(head: Result, at_s: float, scale: float | None, rates: Mapping[str, Rate]) -> Result:
    """A copy, which shares no list of changes with earlier snapshots. Raises InputError."""
    before = rates_at(head)
    for name, rate in rates.items():
        if name not in before:
            raise InputError(f"Nothing was changed: this test has no rate for {quote(name)}.")
        if rate.per_user != before[name].per_user:
            kind = "per user" if before[name].per_user else "a total"
            raise InputError(
                f"{name}: its rate stays {kind} in this test. Write it like `{spelled_rate(before[name])}`."
            )
    # A form sends its untouched fields back as they were shown.
    scales = [ScaleChange(at_s=at_s, scale=scale)] if scale and f"{scale:g}" != f"{scale_at(head):g}" else []
    single = [
        RateChange(at_s=at_s, operation=name, rate=rate)
        for name, rate in rates.items()
        if spelled_rate(rate) != spelled_rate(before[name])
    ]
    if (scales or single) and (why := why_scale_is_fixed(head.scenario)):
        raise InputError(f"Nothing was changed. {why}")
    changed = structs.replace(head, scale_changes=head.scale_changes + scales, rate_changes=head.rate_changes + single)
    for name, rate in rates_at(changed).items():
        if rate.per_second * scale_at(changed) > MAX_RATE:
            raise InputError(f"That takes {quote(name)} over the limit of {MAX_RATE:,}/s. Give a lower scale or rate.")
    return changed
