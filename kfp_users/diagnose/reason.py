"""What a check, a hint or a specialist concludes of one component."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil

from kfp_users.diagnose.case import Case
from kfp_users.diagnose.symptom import Symptom
from kfp_users.installation.changes import Remedy, change
from kfp_users.installation.table import title
from kfp_users.results.fix import Value
from kfp_users.results.model import Component, Kind

# Of several reasons for one symptom, the strongest is the cause. From LIKELY on, a second one is worth telling.
CERTAIN, LIKELY, LAST_RESORT = 2.0, 0.5, 0.1
# Of what a saturated node would cause too.
AFTER_NODE = 0.55


@dataclass(frozen=True)
class Reason:
    component: Component
    kind: Kind
    # The start of a sentence, which the effect ends.
    what: str
    advice: str
    strength: float
    evidence: Sequence[str] = ()
    remedy: Remedy = field(default_factory=lambda: Remedy(None))
    look: Sequence[str] = ()


Specialist = Callable[[Case, Symptom], Iterable[Reason]]


def hung(component: Component, evidence: str) -> Reason:
    advice = "Look at its process and at its volume, and restart it if it hangs."
    return Reason(component, "unavailable", f"{title(component)} stopped answering", advice, AFTER_NODE, [evidence])


def present(case: Case, component: Component, name: str) -> str:
    """A setting is named only with its value, or with the fact that this is unknown."""
    workload = case.workload(component)
    setting = workload.settings.get(name) if workload else None
    if setting is None or setting.value is None:
        return f"{name} (its value could not be read)"
    return f"{name} (now {setting.value}{', the default' if setting.default else ''})"


def setting(case: Case, component: Component, values: Mapping[str, Value], now: Value = None) -> Remedy:
    """`now` is the first one's value, if the installation's record doesn't hold it."""
    named = {f"{component}/{name}": value for name, value in values.items()}
    return change(case.installation, named, {} if now is None else {next(iter(named)): now})


def raised(value: float | None, least: float = 1) -> int:
    """Far enough for the next limit to show."""
    return ceil(max((value or 0) * 4, least))
