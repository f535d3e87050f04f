"""The checks on the server's answers, and their running score."""

from msgspec import Struct

from kfp_users.results.model import Check
from kfp_users.text import one_line

METRICS = "metrics"
PAGES = "pages"
READABLE = "readable"
SLOTS = "slots"
VANISHED = "runs"

_DESCRIPTIONS = {
    METRICS: "metrics written are all read back",
    PAGES: "a page walk has no missing, repeated or misordered row",
    READABLE: "what was created can be read",
    SLOTS: "each schedule slot made exactly one run",
    VANISHED: "no accepted run vanishes",
}


class CheckTally(Struct):
    checked: int = 0
    violations: int = 0
    # The first violation; without one, the latest reason why something could not be checked.
    detail: str = ""

    def note(self, violation: str | None) -> None:
        if violation:
            self.merge(CheckTally(1, 1, one_line(violation)))
        else:
            self.checked += 1

    def skip(self, why: str) -> None:
        self.merge(CheckTally(detail=one_line(why)))

    def merge(self, other: "CheckTally") -> None:
        if not self.violations and other.detail:
            self.detail = other.detail
        self.checked += other.checked
        self.violations += other.violations

    def result(self, name: str) -> Check:
        return Check(
            name=name,
            description=_DESCRIPTIONS[name],
            status="failed" if self.violations else "passed" if self.checked else "not available",
            checked=self.checked,
            violations=self.violations,
            detail=self.detail,
        )
