"""Turns a test's measurements and observations into its result, and keeps the files up to date."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import TYPE_CHECKING

import gevent
from gevent.lock import Semaphore

from kfp_users import __version__, text
from kfp_users.api.tasks import Task
from kfp_users.clock import Clock
from kfp_users.diagnose.causes import add_causes
from kfp_users.diagnose.sizing import size_for
from kfp_users.diagnose.waiting import waiting_note
from kfp_users.master.options import TestOptions
from kfp_users.observe.base import Context
from kfp_users.observe.observers import Observers
from kfp_users.pipelines.upload import digest
from kfp_users.questions import Details, RunDetail
from kfp_users.report.html import report_page
from kfp_users.results import pods
from kfp_users.results.checks import MetricsLimit
from kfp_users.results.exports import junit_xml, run_row
from kfp_users.results.folder import JUNIT_FILE, REPORT_FILE, Folder
from kfp_users.results.model import Cleanup, Result, RunRecord, ServerInfo, Span
from kfp_users.results.shortfall import missing_answer, missing_users, rule_out_pass
from kfp_users.results.stages import JudgedStage, Observed, judge_stages
from kfp_users.results.store import RESULT_FILE, result_json
from kfp_users.results.verdict import Incidents, assemble, with_cleanup
from kfp_users.scenario.requirements import wants_tasks

if TYPE_CHECKING:
    from locust.env import Environment

    from kfp_users.master.preflight import PreparedTest


class ResultBuilder:
    def __init__(
        self,
        environment: "Environment | None",
        options: TestOptions,
        test: "PreparedTest",
        say: Callable[[str], None],
        clock: Clock,
    ) -> None:
        """Without an `environment`, Locust is neither told anything nor imported."""
        self._clock = clock
        server = test.session.server
        self.zero = inf
        self.incidents = Incidents()
        # Whether the scenario's number of users is the one to reach: no load shape or web UI has set another.
        self.users_as_planned = False
        # Whether the latest save worked, and whether the result of the ended test has been written.
        self.saved = self.has_verdict = False
        # Whether a stop, the login or the way to the server ended the cleanup.
        self.cleanup_cut_off = False
        # Whether a file that the user asked for could not be written or made.
        self.output_missing = False
        self._warnings: list[str] = []
        self.folder = Folder(test.results, self._warnings.append)
        # The fields of the result that don't come from the measurements.
        self.head = Result(
            test_id=test.test_id,
            verdict="invalid",
            complete=False,
            simulated=server.simulated,
            version=__version__,
            started_at=self._clock.time(),
            duration_s=0.0,
            server=ServerInfo(
                url=server.target.url,
                version=server.version,
                api=server.api,
                multi_user=server.multi_user,
                ui_url=server.target.url if server.through_ui else None,
                step_store="api-server" if server.artifact_api else "metadata-store" if server.metadata_url else None,
            ),
            scenario=test.scenario,
            scale=test.scenario.scale,
            cleanup=Cleanup(command=None if server.target.simulated else test.cleanup_command),
            compile_s={name: each.compile_s for name, each in test.packages.items() if each.compile_s is not None},
            pipeline_digests={name: digest(each.data) for name, each in test.packages.items()},
        )
        kfp = partial(test.session.kfp, "observing", attempts=1)
        context = Context(
            test.scenario,
            namespaces=server.namespaces if server.multi_user else [],
            now=self.now,
            scrape=test.session.scrape,
            prometheus=options.prometheus,
            cluster=test.cluster,
            kfp=None if server.simulated else kfp,
            simulator=kfp if server.simulated else None,
            packages=test.packages,
            measurements=test.measurements,
            keep_pods=test.question.needs_tasks,
            say=say,
            redact=lambda said: test.session.transport.credentials.redact(said),
        )
        self.observers = Observers(context)
        self.wants_tasks = wants_tasks(test.scenario) or test.question.needs_tasks
        self._observations = context.observations
        self._environment = environment
        self._test = test
        self.say = say
        self._saving = Semaphore()
        # Kept only when pods are observed, or the question needs tasks.
        self._runs: dict[str, RunRecord] = {}
        self._tasks: dict[str, list[Span]] = {}

    def now(self) -> float:
        """Seconds since the load began. Until then, just below 0."""
        return -0.001 if self.zero == inf else self._clock.monotonic() - self.zero

    def start_clock(self, zero: float) -> None:
        self.zero = zero
        self.head.started_at = round(self._clock.time() + zero - self._clock.monotonic(), 3)

    def run_accepted(self, record: RunRecord) -> None:
        self.observers.run_accepted(record)
        if self._test.scenario.observe.pods or self._test.question.needs_tasks:
            self._runs[record.run_id] = record

    def run_closed(self, record: RunRecord, tasks: list[Task] | None) -> None:
        spans = None if tasks is None else [Span(task.name, task.start, task.end) for task in tasks]
        if spans is not None and self._test.question.needs_tasks:
            self._tasks[record.run_id] = spans
        if record.end is not None and self.wants_tasks:
            seconds = self._test.packages[record.pipeline].seconds
            watched = self._observations.pods.get(record.run_id, [])
            # The API's task times include waiting, which only a task of known length can be rid of.
            known = spans and (seconds is not None or len(spans) == 1)
            spans = pods.task_spans(watched, seconds) or pods.at_work((known and spans) or [], seconds)
            record.peak_pods = pods.peak(spans) if spans else None
        self._test.measurements.close_run(record)
        self.observers.run_closed(record)
        self.folder.add_run(run_row(record, self.head.started_at, self.head.simulated))
        if record.outcome != "unfinished" and self._environment is not None:
            from kfp_users.master.events import run_finished
            from kfp_users.master.locust_stats import log_run

            log_run(self._environment, record)
            run_finished.fire(environment=self._environment, run=record, tasks=tasks)

    def judged(self, *, quick: bool = False) -> list[JudgedStage]:
        test, by_stage = self._test, None
        if not quick and self._observations.pods:
            records: defaultdict[int, list[pods.PodRecord]] = defaultdict(list)
            for run in self._runs.values():
                records[run.stage] += self._measured_pods(run)
            by_stage = {stage: pods.summarise_pods(own) for stage, own in records.items()}
        observed = Observed(readings=self._observations.readings, pods=by_stage, faults=self._observations.faults)
        level = test.question.needs_level_backlog
        return judge_stages(test.scenario, test.measurements, observed, quick=quick, level=level)

    def snapshot(self, *, quick: bool = True) -> Result:
        """The figures so far."""
        return self._assembled(self.judged(quick=quick))

    def finish(self, metrics_limit: MetricsLimit) -> Result:
        """The final result. What was measured is on disk before anything is concluded from it."""
        self.head.complete = True
        if self._environment is not None:
            from kfp_users.master.locust_stats import failures_in_locust

            self.incidents.failed += failures_in_locust(self._environment)
        stages = self.judged()
        result = self._assembled(stages)
        if self.users_as_planned:
            rule_out_pass(result, missing_users(result, plain_tasks=any(each.tasks for each in self._test.classes)))
        if self._observations.pods:
            result.pods = pods.summarise_pods(pod for run in self._runs.values() for pod in self._measured_pods(run))
        self.save(with_cleanup(result, cut_off=False))
        with self._optional("The note on waiting", result):
            result.notes += filter(None, [waiting_note(result)])
        by_run = self._observations.pods
        runs = [RunDetail(run, self._tasks.get(run_id), by_run.get(run_id)) for run_id, run in self._runs.items()]
        details = Details(runs, self._test.packages, metrics_limit)
        with self._optional("The answer", result):
            result.findings = list(filter(None, [self._test.question.answer(result, details)]))
        with self._optional("The diagnosis", result):
            add_causes(result)
        with self._optional("The sizing", result):
            target = next((each.value for each in result.scenario.gates if each.subject == "capacity"), None)
            result.sizing = size_for(result, target) if target else None
        rule_out_pass(result, missing_answer(result))
        self.save(with_cleanup(result, cut_off=False), pages=True)
        return result

    def conclude(self, result: Result) -> Result:
        """Adds the cleanup to the final result, and saves it for the last time."""
        result.cleanup = self.head.cleanup
        result.generator.other_requests = dict(self._test.measurements.other_requests)
        result = with_cleanup(result, cut_off=self.cleanup_cut_off)
        made = self.save(result, pages=True)
        self.output_missing |= not (made and self.folder.as_asked)
        return result

    def save(self, result: Result, *, pages: bool = False) -> bool:
        """Writes result.json and runs.csv, and then the `pages` that are made from them. True if all were written."""
        files = {RESULT_FILE: result_json(result)}
        self.saved = self._write(files)
        self.has_verdict |= self.saved and result.complete
        if pages and self.saved:
            for name, make in ((JUNIT_FILE, junit_xml), (REPORT_FILE, report_page)):
                with self._optional(name, result):
                    files[name] = make(result)
            self.saved = self._write(files)
        return self.saved and (not pages or {JUNIT_FILE, REPORT_FILE} <= set(files))

    @contextmanager
    def _optional(self, what: str, result: Result) -> Iterator[None]:
        """An exception in an answer or a page becomes a note, so that the result is still saved."""
        try:
            yield
        except Exception as error:
            note = (
                f"{what} could not be made ({text.one_line(repr(error))}). The figures in {RESULT_FILE} are complete."
            )
            if note not in result.notes:
                logging.exception("kfp-load failed; please report this")
                result.notes.append(note)

    def _write(self, files: dict[str, bytes]) -> bool:
        with self._saving:
            # In a thread, so that a slow disk makes no call late.
            saved: bool = gevent.get_hub().threadpool.apply(self.folder.save, (files,))
        for warning in dict.fromkeys(self._warnings):
            self.say(warning)
        self._warnings.clear()
        return saved

    def _measured_pods(self, run: RunRecord) -> list[pods.PodRecord]:
        return [] if run.warmup else self._observations.pods.get(run.run_id, [])

    def _assembled(self, stages: list[JudgedStage]) -> Result:
        measurements = self._test.measurements
        self.head.duration_s = round(measurements.load_seconds, 3)
        result = assemble(self.head, measurements, stages, self.incidents)
        self.observers.add_to(result)
        return result
