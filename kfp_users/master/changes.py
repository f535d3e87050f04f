"""Which changes a running test can take."""

from kfp_users.errors import InputError
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.quantities import MAX_RATE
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


def refuse_rates_over_limit(scenario: Scenario, scale: float) -> None:
    """The scenario's rates include the scale that the test began with."""
    for load in scenario.load:
        if load.rate and load.rate.per_second * scale / scenario.scale > MAX_RATE:
            raise InputError(f"That scale takes {quote(load.name)} over the limit of {MAX_RATE:,}/s. Give a lower one.")
