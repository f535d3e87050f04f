"""Checks that paging through runs gives each run once, in order."""

from kfp_users.api.objects import Page, Run


class Walk:
    """Pages come oldest first. Others, and our own load, may add and delete runs meanwhile."""

    def __init__(self, stored_prefix: str, stored_runs: int, *, only_grows: bool) -> None:
        """Every preloaded run must be listed. With `only_grows`, so must as many runs as the first page counted."""
        self._prefix = stored_prefix
        self._stored_runs = stored_runs
        self._only_grows = only_grows
        self._seen: set[str] = set()
        self._tokens: set[str] = set()
        # Whether the next page would be one that it has read.
        self.repeats = False
        self._stored_seen = 0
        self._counted: int | None = None
        self._latest = ""
        self._violation: str | None = None

    def add(self, page: Page[Run]) -> None:
        if self._counted is None:
            self._counted = page.total_size
        for run in page.items:
            if run.id in self._seen:
                self._violate(f"run {run.id} was listed twice")
                continue
            if run.created_at and run.created_at < self._latest:
                self._violate(f"run {run.id}, created at {run.created_at}, came after one created at {self._latest}")
            self._seen.add(run.id)
            self._latest = run.created_at or self._latest
            self._stored_seen += run.name.startswith(self._prefix)
        if page.next_page_token in self._tokens:
            self.repeats = True
            self._violate("the server gave the same page token twice")
        if page.next_page_token:
            self._tokens.add(page.next_page_token)

    def violation(self, *, whole: bool) -> str | None:
        """`whole` says that the last page was reached."""
        if whole and self._stored_seen < self._stored_runs:
            self._violate(f"paging listed {self._stored_seen:,} of the {self._stored_runs:,} preloaded runs")
        if whole and self._only_grows and len(self._seen) < (self._counted or 0):
            self._violate(f"paging listed {len(self._seen):,} of the {self._counted:,} runs that the server counted")
        return self._violation

    def _violate(self, what: str) -> None:
        self._violation = self._violation or what
