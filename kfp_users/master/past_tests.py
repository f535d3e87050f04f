"""The tests that this process has ended, and where their files are now."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kfp_users.master.result_builder import ResultBuilder
from kfp_users.report.live_page import Listed, listed
from kfp_users.results.model import Result
from kfp_users.results.store import RESULT_FILE


@dataclass(frozen=True)
class PastTest:
    """Without its result, so that a process that runs tests for weeks doesn't grow."""

    listed: Listed
    saved_in: Path
    # When its result.json was last written, which a move keeps. None if it has none.
    written_ns: int | None

    @property
    def folder(self) -> Path | None:
        """Under --results, the next test moves its files to a folder whose name starts with its ID."""
        places = [self.saved_in, *self.saved_in.glob(f"{self.listed.test_id}*")] if self.written_ns else []
        return next((place for place in places if _written_ns(place) == self.written_ns), None)


def past_test(builder: ResultBuilder, result: Result | None, problem: str | None) -> PastTest:
    folder = builder.folder.path.absolute()
    written_ns = _written_ns(folder) if result and builder.has_verdict else None
    return PastTest(listed(result or builder.head, problem, saved=written_ns is not None), folder, written_ns)


def _written_ns(folder: Path) -> int | None:
    with suppress(OSError):
        return (folder / RESULT_FILE).stat().st_mtime_ns
    return None
