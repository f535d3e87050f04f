"""Reads a server, the most important things first, each within its share of the time limit."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from statistics import fmean

from kfp_users import text
from kfp_users.api.failures import CallFailed
from kfp_users.api.names import maker_of
from kfp_users.api.objects import Named, Page, unix_time
from kfp_users.api.paging import every
from kfp_users.api.server import Server
from kfp_users.api.transport import Request
from kfp_users.api.v1 import KfpV1
from kfp_users.errors import ServerError
from kfp_users.record.burstiness import Dense, burstiness_of
from kfp_users.record.busiest import Window, busier_windows, time_of_run
from kfp_users.record.counting import Created, RunCounter, site_total
from kfp_users.record.lists import Lists, Scope, lists_of
from kfp_users.record.pacing import OutOfTime, PacedCaller, ServerStruggles
from kfp_users.record.period import DAY, Period
from kfp_users.record.reads import WATCH_SECONDS, Counters, read_counters, watched
from kfp_users.record.recording import Recording
from kfp_users.record.resources import resources_in
from kfp_users.record.runs import SiteRun, add_reply
from kfp_users.record.samples import is_stuck, samples_of
from kfp_users.record.scopes import run_counters
from kfp_users.record.shapes import shapes_of
from kfp_users.record.stretch import busy_stretch, largest_burst, occupied
from kfp_users.record.uploads import count_uploads
from kfp_users.record.window_runs import MOST_RUNS, WindowReader, spread

# The share of the time limit by which each part must be done.
_COUNTED, _SEARCHED, _WINDOW_COUNTED, _RUNS_READ, _SHAPES_READ = 0.4, 0.6, 0.7, 0.8, 0.9
# Every step of the search costs a request in each scope that it looks at.
_MOST_SEARCHED = 12
# Runs whose steps a list doesn't show are fetched one by one.
_MOST_FETCHED, _MOST_SPECS = 200, 30
_FEW_RUNS = 20
_GROWTH_PERIOD = 30 * DAY
# So few runs may have come while we counted, and are no sign of an older history.
_LATE_RUNS = 5


class Survey:
    def __init__(self, server: Server, caller: PacedCaller, now: int) -> None:
        """`now` is by the server's clock."""
        self._server = server
        self._caller = caller
        self._now = now
        self._experiments: dict[str, list[Named]] = {}
        self._counters: list[RunCounter] = []
        # The largest of them, which stand for all in a search.
        self._searched: list[RunCounter] = []
        self._runs: list[SiteRun] = []
        self._gaps: list[str] = []
        # What is known so far, for when it ends without a recording.
        self._covered = "It had not yet counted the runs."
        self.doing = ""

    def record(self, period: Period, length: int) -> Recording:
        """Of the busiest `length` seconds in `period`. Raises ServerError if not even their runs could be read."""
        try:
            # First of all, since our own requests are counted too.
            self._begin("reading the API server's counters", _COUNTED)
            counters = self._scrape()
            self._count_runs(period)
            window, title = self._find_window(period, length)
            recording = self._read_window(window, title, counters)
            # Someone who names both ends of a window wants its mean.
            self._describe_arrivals(recording, whole=window == period and period.end < self._now)
        except OutOfTime:
            fix = "Raise --time-limit, or shorten the period with --since."
            raise self._ended(f"The time ran out while {self.doing}", fix) from None
        except ServerStruggles as why:
            fix = "Try again at a quieter time. `kfp-load inspect` looks for the cause."
            raise self._ended(f"Stopped to spare the server: {why}", fix) from None
        except CallFailed as failure:
            fix = "Recording needs the rights to list and get runs, experiments and pipelines."
            raise self._ended(f"A request failed while {self.doing} ({failure})", fix) from None
        self._read_shapes(recording)
        with self._optional(recording, "measuring the history's growth", 1.0):
            recording.new_runs_per_day = self._growth()
        with self._optional(recording, "counting uploads", 1.0):
            in_use = {run.version.pipeline_id for run in self._runs if run.version}
            count_uploads(recording, self._lists, self._server.namespaces, in_use)
        with self._optional(recording, "watching the API server's counters", 1.0):
            self._leave_out_tests(recording)
        return recording

    def _leave_out_tests(self, recording: Recording) -> None:
        if not (counters := recording.counters):
            return
        ours = [unix_time(each.created_at) or 0.0 for each in self._all_experiments if maker_of(each.name)]
        # A test may last a day.
        age = self._now - max(ours, default=0.0) - DAY
        recording.counters = counters._replace(tested=counters.tested or age < counters.uptime)
        if recording.counters.tested and age > 0:
            first, began = self._scrape(), self._caller.elapsed
            self._caller.pause(WATCH_SECONDS)
            recording.watched_reads = watched(first, self._scrape(), self._caller.elapsed - began)

    @property
    def _all_experiments(self) -> list[Named]:
        return [each for found in self._experiments.values() for each in found]

    def _new_experiments(self, window: Period) -> int:
        # KFP makes the default experiment itself.
        theirs = [each for each in self._all_experiments if not maker_of(each.name) and each.name != "Default"]
        return sum(window.holds(unix_time(each.created_at)) for each in theirs)

    def _ended(self, cause: str, fix: str) -> ServerError:
        return ServerError(f"{cause}. No scenario was written. {self._covered} {fix}")

    def _begin(self, doing: str, share: float) -> None:
        self.doing = doing
        self._caller.allow(share)

    @contextmanager
    def _optional(self, recording: Recording, doing: str, share: float) -> Iterator[None]:
        self._begin(doing, share)
        try:
            yield
        except OutOfTime:
            self._gaps.append(f"The time ran out while {doing}. Raise --time-limit.")
        except ServerStruggles as why:
            recording.stopped = str(why)
            self._gaps.append(f"The server was too slow for {doing}.")
        except CallFailed as failure:
            # The server's message may have names in it.
            self._gaps.append(f"A request failed while {doing} ({failure.error_class}).")

    def _lists(self, namespace: str) -> Lists:
        return lists_of(self._server, self._caller, namespace)

    def _scrape(self) -> Counters | None:
        if self._server.through_ui:
            return None

        def decode(page: bytes) -> Counters | None:
            return read_counters(page, self._now)

        with suppress(CallFailed):
            return self._caller(Request("metrics", "GET", "/metrics", decode, repeatable=False))
        return None

    def _count_runs(self, period: Period) -> None:
        def first_page(scope: Scope, within: Period | None, size: int) -> Page[Created]:
            return self._lists(scope.namespace).runs(scope, within, Created, page_size=size)

        def counter(scope: Scope) -> RunCounter:
            return RunCounter(scope, self._now, first_page)

        self._begin("counting the stored runs", _COUNTED)
        for namespace in self._server.namespaces:
            self._experiments[namespace] = list(every(self._lists(namespace).list_experiments))
        self._counters = run_counters(self._server, self._experiments, self._lists, counter, self._caller)
        self._covered = f"It had counted {text.plural(self._stored_runs, 'stored run')}."
        active = [each for each in self._counters if each.within(period)]
        self._searched = sorted(active, key=lambda each: each.within(period), reverse=True)[:_MOST_SEARCHED]

    @property
    def _stored_runs(self) -> int:
        return max(0, site_total(self._counters, lambda each: each.total))

    def _before(self, moment: int) -> int:
        return site_total(self._searched, lambda each: each.before(moment))

    def _find_window(self, period: Period, length: int) -> tuple[Period, str]:
        total = site_total(self._counters, lambda each: each.within(period))
        if total < 1:
            raise self._too_little(period)
        if period.seconds <= length:
            return period, "the chosen window"
        span = "hour" if length == 3600 else text.duration(length)
        self._begin(f"looking for the busiest {span}", _SEARCHED)
        searched, best = self._before(period.end) - self._before(period.start), None
        if searched < total:
            share = text.percent(searched / total)
            self._gaps.append(
                f"The {span} was chosen by the {share} of the runs in the largest experiments or namespaces."
            )
        try:
            for best in busier_windows(self._before, period, length):
                self._found(best)
        except OutOfTime:
            if best is None:
                raise
            self._gaps.append(
                f"The time ran out during the search, so another {span} may be busier. Raise --time-limit."
            )
        if best is None:
            raise self._too_little(period)
        self._begin("counting the window's runs", _WINDOW_COUNTED)
        if best.runs > MOST_RUNS:
            # Only a sample of them is read, which doesn't show when the site was idle.
            first, last = (time_of_run(self._before, number, best.period) for number in (1, best.runs))
            part = occupied(Dense(Period(first, last + 1), best.runs), best.period, 0, self._now)
            if part != best.period:
                return part, f"the busy part of the busiest {span}"
        return best.period, f"the busiest {span}"

    def _found(self, best: Window) -> None:
        self._covered = (
            f"Among {text.plural(self._stored_runs, 'stored run')}, the busiest window so far had {best.runs:,}; "
            f"{best.period.as_options} records it without a search."
        )

    def _too_little(self, period: Period) -> ServerError:
        stored = self._stored_runs
        fix = f"The server stores {text.plural(stored, 'run')} from other times: change --since."
        if not stored:
            fix = "The server stores no others either. `kfp-load run capacity` needs no history."
        return ServerError(f"Too little history: no run but kfp-load's own was created from {period}. {fix}")

    def _read_window(self, window: Period, title: str, counters: Counters | None) -> Recording:
        self._begin("counting the window's runs", _WINDOW_COUNTED)
        by_namespace: Counter[str] = Counter()
        for each in self._counters:
            by_namespace[each.scope.namespace] += site_total([each], lambda one: one.within(window))
        if by_namespace.total() < 1:
            raise self._too_little(window)
        own = {each.id for each in self._all_experiments if maker_of(each.name)}
        recording = Recording(
            window=window,
            title=title,
            runs=by_namespace.total(),
            stored_runs=self._stored_runs,
            made_at=self._now,
            counters=counters,
            v2=self._server.api == "v2beta1",
            runs_by_namespace=sorted((+by_namespace).values(), reverse=True) if self._server.multi_user else [],
            new_experiments=self._new_experiments(window),
            gaps=self._gaps,
        )
        counts = {each.scope: count for each in self._counters if (count := each.within(window)) and not each.scope.own}
        self._begin("reading the window's runs", _RUNS_READ)
        try:
            for run in WindowReader(self._lists, self._caller, own).read(window, counts, recording.runs):
                self._runs.append(run)
        except (OutOfTime, ServerStruggles) as why:
            if not self._runs:
                raise
            recording.stopped = str(why)
            self._gaps.append("Reading the runs was broken off, so the mix is that of the first ones.")
        if not self._runs:
            raise self._too_little(window)
        return recording

    def _describe_arrivals(self, recording: Recording, *, whole: bool) -> None:
        self._runs.sort(key=lambda run: run.created)
        if len(self._runs) >= 0.98 * recording.runs:
            created, window = [run.created for run in self._runs], recording.window
            lengths = [run.seconds - run.queued for run in self._runs if run.seconds is not None]
            if not whole:
                self._narrow(recording, busy_stretch(created, window, fmean(lengths or [0]), self._now))
            burst = recording.burst = largest_burst(created, window, recording.window)
            recording.burst_every = (
                recording.window if burst and recording.window.holds(burst.period.start) else window
            ).seconds
            steady = [run.created for run in self._runs if not (burst and burst.period.holds(run.created))]
            busiest = burstiness_of([run.created for run in self._runs], recording.window).busiest_minute
            recording.burstiness = burstiness_of(steady, recording.window)._replace(busiest_minute=busiest)
        else:
            read = f"{len(self._runs):,} of the {recording.runs:,} runs"
            self._gaps.append(f"The mix is from {read}, which shows no bursts.")
        runs = self._runs
        recording.runs_read = len(runs)
        recording.scheduled_share = sum(bool(run.schedule_id) for run in runs) / len(runs)
        recording.schedules = len({run.schedule_id for run in runs} - {""})
        if recording.runs < _FEW_RUNS:
            self._gaps.append(f"With {text.plural(recording.runs, 'run')}, the rates are rough.")

    def _narrow(self, recording: Recording, stretch: Period) -> None:
        if stretch == recording.window:
            return
        self._runs = [run for run in self._runs if stretch.holds(run.created)]
        is_all = len(self._runs) >= recording.stored_runs
        recording.title = "the whole history" if is_all else f"the busy part of {recording.title}"
        recording.window, recording.runs = stretch, len(self._runs)
        recording.new_experiments = self._new_experiments(stretch)
        if recording.runs_by_namespace:
            recording.runs_by_namespace = sorted(Counter(run.namespace for run in self._runs).values(), reverse=True)

    def _read_shapes(self, recording: Recording) -> None:
        unlisted = [run for run in self._runs if run.seconds is not None and not run.steps]
        fetched: list[SiteRun] = []
        with self._optional(recording, "reading the runs' steps", _SHAPES_READ):
            for run in spread(unlisted, _MOST_FETCHED):
                self._unless_deleted(self._fetch_steps, run)
                fetched.append(run)
        samples = samples_of(self._runs, fetched, self._now, v2=recording.v2)
        with self._optional(recording, "reading the specs", _SHAPES_READ):
            by_source = {run.source: run for run in self._runs}
            common = [source for source, _ in Counter(each.run.source for each in samples).most_common(_MOST_SPECS)]
            for source in dict.fromkeys([*(shape.typical.source for shape in shapes_of(samples)), *common]):
                self._unless_deleted(self._fetch_spec, by_source[source])
        recording.shapes = shapes_of(samples)
        if stuck := sum(is_stuck(run, self._now) for run in self._runs):
            self._gaps.append(f"The mix leaves out {text.plural(stuck, 'run')} that had not ended after a week.")
        if unfinished := sum(each.steps.basis == "unfinished" for each in samples):
            self._gaps.append(
                f"{unfinished:,} of {text.plural(len(self._runs), 'run')} had not ended, and nor had any like them. "
                "No headroom follows from this file: record again when they have ended, or with an earlier --until."
            )

    @staticmethod
    def _unless_deleted(fetch: Callable[[SiteRun], None], run: SiteRun) -> None:
        try:
            fetch(run)
        except CallFailed as failure:
            if failure.status != 404:
                raise

    def _fetch_steps(self, run: SiteRun) -> None:
        """v1beta1 gives the Workflow. A server without it lists the tasks, but only of v2 pipelines."""
        if self._server.metrics == "v1beta1" and not self._server.artifact_api:
            add_reply(run, KfpV1(self._caller).get_run_json(run.id), v2=False)
        else:
            add_reply(run, self._lists("").get_run_json(run.id, full=self._server.artifact_api), v2=True)

    def _fetch_spec(self, run: SiteRun) -> None:
        if run.spec_size is None and run.version:
            spec = self._lists("").spec(run.version.pipeline_id, run.version.pipeline_version_id)
            for each in (each for each in self._runs if each.source == run.source):
                each.spec_size, each.resources = len(spec) or None, resources_in(spec)

    def _growth(self) -> float | None:
        """Runs a day over the last 30 days, or since the first run. None if that is less than a day."""
        recent = Period(self._now - _GROWTH_PERIOD, self._now)
        added = site_total(self._counters, lambda each: each.within(recent))
        if self._stored_runs - added > max(_LATE_RUNS, self._stored_runs / 100):
            return max(added, 0) / (recent.seconds / DAY)
        if added < 1:
            return 0.0
        self._searched = sorted(self._counters, key=lambda each: each.total, reverse=True)[:_MOST_SEARCHED]
        days = (self._now - time_of_run(self._before, 1, recent, precision=3600)) / DAY
        return added / days if days >= 1 else None
