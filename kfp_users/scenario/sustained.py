"""A recorded load as steady rates, with the calls of its bursts spread over the time in which they recur."""

from collections import Counter

from msgspec.structs import replace

from kfp_users.scenario.model import Load, Scenario


def sustained(scenario: Scenario) -> Scenario:
    """The bursts stay, to be tried on their own. Applying it twice changes nothing."""
    if not (scenario.recorded and (every := scenario.recorded.bursts_every)):
        return scenario
    loads = list(scenario.load)
    for burst in (load for load in scenario.load if load.rate is None):
        alike = [place for place, load in enumerate(loads) if load.rate and load.do == burst.do]
        if alike:
            loads[alike[0]] = _with(loads[alike[0]], burst, burst.count / every, scenario.users)
    return replace(scenario, load=loads, recorded=replace(scenario.recorded, bursts_every=None))


def _with(line: Load, burst: Load, added: float, users: int) -> Load:
    assert line.rate
    own = line.rate.total(users)
    weights = line.pipeline
    if burst.pipeline != weights:
        mixed: Counter[str] = Counter()
        for load, rate in ((line, own), (burst, added)):
            mixed.update({name: rate * share for name, share in load.shares.items()})
        weights = dict(mixed)
    per_second = (own + added) / (users if line.rate.per_user else 1)
    return replace(line, rate=replace(line.rate, per_second=per_second), pipeline=weights)
