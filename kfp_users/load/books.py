"""Turns a test's ledger into its result, and keeps the files up to date."""

import time
from collections import defaultdict
from collections.abc import Callable
from math import inf
from time import monotonic

import gevent
from gevent.lock import Semaphore
from locust.env import Environment

from kfp_users import __version__
from kfp_users.api.tasks import Task
from kfp_users.lifecycle.needs import wants_tasks
from kfp_users.load.events import run_finished
from kfp_users.load.locust_stats import failures_in_locust, log_run
from kfp_users.load.options import Settings
from kfp_users.load.preflight import Prepared
from kfp_users.observe.session import Observers
from kfp_users.report.compare.likeness import digest
from kfp_users.report.html import report_page
from kfp_users.results import pods
from kfp_users.results.exports import junit_xml, run_row
from kfp_users.results.findings.capacity import explain_capacity
from kfp_users.results.findings.fanout import Fanout, FanoutRun
from kfp_users.results.findings.history import explain_history
from kfp_users.results.findings.metrics import MetricsLimit, explain_metrics
from kfp_users.results.findings.parallelism import explain_parallelism
from kfp_users.results.findings.pod_startup import explain_pod_startup
from kfp_users.results.folder import JUNIT_FILE, REPORT_FILE, Folder
from kfp_users.results.model import Cleanup, Finding, Result, RunRecord, ServerInfo, Span
from kfp_users.results.stages import JudgedStage, Observed, judge_stages
from kfp_users.results.store import RESULT_FILE, result_json
from kfp_users.results.verdict import Incidents, assemble


class Books:
    def __init__(
        self, environment: Environment, settings: Settings, test: Prepared, say: Callable[[str], None]
    ) -> None:
        server = test.site.server
        self.zero = inf
        self.incidents = Incidents()
        self._warnings: list[str] = []
        self.folder = Folder(test.results, self._warnings.append)
        self.head = Result(
            test_id=test.test_id,
            verdict="invalid",
            complete=False,
            simulated=server.simulated,
            version=__version__,
            started_at=time.time(),
            duration_s=0.0,
            server=ServerInfo(
                url=server.target.url,
                version=server.version,
                api=server.api,
                multi_user=server.multi_user,
                ui_url=server.target.url if server.through_ui else None,
            ),
            scenario=test.scenario,
            cleanup=Cleanup(command=None if server.target.simulated else test.site.cleanup_command(test.test_id)),
            compile_s={name: each.compile_s for name, each in test.packages.items() if each.compile_s is not None},
            pipeline_digests={name: digest(each.data) for name, each in test.packages.items()},
        )
        self.observers = Observers(
            test.scenario,
            simulated=server.simulated,
            namespaces=server.namespaces if server.multi_user else [],
            clock=self.now,
            scrape=test.site.scrape,
            prometheus=settings.prometheus,
            kubeconfig=settings.kubeconfig,
            context=settings.context,
        )
        self._environment = environment
        self._test = test
        self.say = say
        self._saving = Semaphore()
        # Kept only when pods are observed, or the question is parallelism.
        self._runs: dict[str, RunRecord] = {}
        self._tasks: dict[str, list[Span]] = {}

    def now(self) -> float:
        """The test's clock. Before the load it stands just below 0."""
        return -0.001 if self.zero == inf else monotonic() - self.zero

    def start_clock(self, zero: float) -> None:
        self.zero = zero
        self.head.started_at = round(time.time() + zero - monotonic(), 3)

    def run_accepted(self, record: RunRecord) -> None:
        self.observers.follow(record.run_id)
        if self._test.scenario.observe.pods or self._test.scenario.find == "parallelism":
            self._runs[record.run_id] = record

    def run_closed(self, record: RunRecord, tasks: list[Task] | None) -> None:
        spans = None if tasks is None else [Span(task.name, task.start, task.end) for task in tasks]
        if spans is not None and self._test.scenario.find == "parallelism":
            self._tasks[record.run_id] = spans
        if record.end is not None and wants_tasks(self._test.scenario):
            seconds = self._test.packages[record.pipeline].seconds
            spans = pods.task_spans(self.observers.pods_of(record.run_id), seconds) or pods.at_work(
                spans or [], seconds
            )
            record.peak_pods = pods.peak(spans) if spans else None
        self._test.ledger.close_run(record)
        self.folder.add_run(run_row(record, self.head.started_at, self.head.simulated))
        if record.outcome != "unfinished":
            log_run(self._environment, record)
            run_finished.fire(environment=self._environment, run=record, tasks=tasks)

    def judged(self, *, quick: bool = False) -> list[JudgedStage]:
        by_stage = None
        if not quick and (by_run := self.observers.pods()) is not None:
            records: defaultdict[int, list[pods.PodRecord]] = defaultdict(list)
            for run_id, run in self._runs.items():
                records[run.stage] += by_run.get(run_id, []) if not run.warmup else []
            by_stage = {stage: pods.summarise_pods(own) for stage, own in records.items()}
        observed = Observed(readings=self.observers.readings, pods=by_stage)
        return judge_stages(self._test.scenario, self._test.ledger, observed, quick=quick)

    def snapshot(self) -> Result:
        """The figures so far."""
        return self._assembled(self.judged(quick=True))

    def final(self, metrics: MetricsLimit) -> Result:
        self.head.complete = True
        self.incidents.failed += failures_in_locust(self._environment)
        stages = self.judged()
        result = self._assembled(stages)
        if (by_run := self.observers.pods()) is not None:
            measured = (run_id for run_id, run in self._runs.items() if not run.warmup)
            result.pods = pods.summarise_pods(pod for run_id in measured for pod in by_run.get(run_id, []))
        if finding := self._finding(result, stages, metrics):
            result.findings = [finding]
        return result

    def save(self, result: Result) -> bool:
        result.series = {name: readings.series() for name, readings in self.observers.readings.items()}
        files = {RESULT_FILE: result_json(result)}
        if result.complete:
            files |= {JUNIT_FILE: junit_xml(result), REPORT_FILE: report_page(result)}
        with self._saving:
            # In a thread, so that a slow disk makes no call late.
            saved: bool = gevent.get_hub().threadpool.apply(self.folder.save, (files,))
        for warning in dict.fromkeys(self._warnings):
            self.say(warning)
        self._warnings.clear()
        return saved

    def _assembled(self, stages: list[JudgedStage]) -> Result:
        ledger = self._test.ledger
        self.head.duration_s = round(ledger.load_seconds, 3)
        result = assemble(self.head, ledger, stages, self.incidents)
        result.notes += self.observers.notes
        return result

    def _finding(self, result: Result, stages: list[JudgedStage], metrics: MetricsLimit) -> Finding | None:
        scenario = self._test.scenario
        match scenario.find:
            case "capacity":
                cut_short = result.ended_by in ("stopped", "aborted")
                multi_user = result.server.multi_user
                return explain_capacity(
                    scenario, stages, result.timeline, result.errors, multi_user, cut_short, result.run_sample
                )
            case "history":
                return explain_history(scenario, result.stages)
            case "metrics":
                return explain_metrics(metrics, result.stages)
            case "pod-startup":
                return explain_pod_startup(result.pods, result.expectations)
            case "parallelism":
                result.parallelism, finding = explain_parallelism(self._fanouts())
                return finding
        return None

    def _fanouts(self) -> list[Fanout]:
        by_run = self.observers.pods() or {}
        fanouts: dict[str, Fanout] = {}
        for run_id, run in self._runs.items():
            package = self._test.packages[run.pipeline]
            fanout = Fanout(run.pipeline, package.width, package.parallelism, package.seconds, [])
            fanouts.setdefault(run.pipeline, fanout).runs.append(FanoutRun(self._tasks.get(run_id), by_run.get(run_id)))
        return list(fanouts.values())
