"""Sets up the master, or the single process of a local test, and decides when it exits."""

import os
import signal
import sys
from typing import Any

import gevent
import locust.stats
from locust.env import Environment
from locust.runners import MasterRunner, Runner

from kfp_users.master.preflight import read_scenario, usual_spawn_rate
from kfp_users.master.runner import NOT_DONE, TestRunner
from kfp_users.master.stopping import STOPPED_EARLY
from kfp_users.plugin import patches
from kfp_users.plugin.options import LOOPBACK, read_options
from kfp_users.plugin.signals import interrupt_signals
from kfp_users.report.live import Display
from kfp_users.streams import output_was_lost
from kfp_users.text import duration, make_lenient, plural

# Set by `kfp-load run`, whose own summary replaces Locust's tables.
QUIET = "KFP_LOAD_QUIET"


class MasterProcess:
    def __init__(self, environment: Environment, runner: Runner) -> None:
        parsed = environment.parsed_options
        assert parsed is not None
        self._environment, self._runner, self._parsed = environment, runner, parsed
        self._signalled = False
        options = read_options(parsed)
        make_lenient(sys.stdout)
        self._display = Display(sys.stderr if parsed.json else sys.stdout, progress=not parsed.only_summary)
        self._test_runner = TestRunner(environment, patches.RunnerControl(runner), options, self._display)
        scenario = read_scenario(environment, options.scenario, options.overrides)
        parsed.num_users = scenario.users if parsed.num_users is None else parsed.num_users
        parsed.spawn_rate = parsed.spawn_rate or scenario.spawn_rate or usual_spawn_rate(parsed.num_users)
        self._configure_locust()
        self._output_files = patches.OutputFiles(environment, parsed)
        self._test_runner.after_test = self._after_test
        # Imported only when used, to keep a headless test's start short.
        if environment.web_ui:
            from kfp_users.plugin.web import extend_web_ui

            extend_web_ui(environment.web_ui, self._test_runner)
        if options.metrics_port is not None:
            from kfp_users.report.exporter import serve_metrics

            host = "" if parsed.web_host == "*" else parsed.web_host
            serve_metrics(host, options.metrics_port, lambda: self._test_runner.result)
        self._print_addresses()
        if parsed.master and (parsed.headless or parsed.autostart):
            self._expect_workers()
        patches.on_first_shutdown(environment, self._on_quitting)
        environment.events.quit.add_listener(self._on_quit)
        for number in (*interrupt_signals(), signal.SIGTERM):
            gevent.signal_handler(number, self._on_signal)

    def _configure_locust(self) -> None:
        parsed = self._parsed
        if parsed.headless or parsed.autostart:
            patches.disable_run_time(parsed)
        if os.environ.get(QUIET) and not (parsed.print_stats or parsed.only_summary):
            patches.hide_stats_tables()
        parsed.only_summary = parsed.only_summary or not parsed.print_stats
        if parsed.headless:
            self._environment.process_exit_code = 2

    def _print_addresses(self) -> None:
        parsed = self._parsed
        page = f"{parsed.web_base_path.rstrip('/')}/kfp/"
        if not parsed.headless and parsed.web_host == LOOPBACK:
            url = f"http{'s' if parsed.tls_cert else ''}://{LOOPBACK}:{parsed.web_port}{page}"
            login = "behind your login" if parsed.web_login else "without a login"
            self._display.say(
                f"The web UI is at {url}, for this machine only. --web-host '*' opens it to others, {login}."
            )
        elif not parsed.headless:
            self._display.say(f"kfp-load's own page is at {page} on the web UI's port.")
        if parsed.master and parsed.master_bind_host == LOOPBACK:
            self._display.say("Only workers on this machine can connect. To allow others, add --master-bind-host '*'.")

    def _expect_workers(self) -> None:
        if not self._parsed.processes:
            self._display.say(f"Waiting for {plural(self._parsed.expect_workers, 'worker')}.")
        if timeout := patches.take_worker_timeout(self._parsed):
            gevent.spawn_later(timeout, self._on_worker_timeout, timeout)

    def _on_worker_timeout(self, timeout: float) -> None:
        assert isinstance(self._runner, MasterRunner)
        connected, expected = self._runner.worker_count, self._parsed.expect_workers
        if self._no_test_yet and connected < expected:
            self._exit_early(
                f"Only {connected} of {plural(expected, 'worker')} connected within {duration(timeout)}. "
                "Check the others' logs and their --master-host, or raise --expect-workers-max-wait."
            )

    @property
    def _no_test_yet(self) -> bool:
        return not self._test_runner.busy and self._test_runner.test is None and not self._test_runner.problem

    def _exit_early(self, why: str) -> None:
        """Exits directly, because Locust would keep waiting for workers."""
        self._runner.quit()
        print(why, file=sys.stderr)
        sys.exit(2)

    def _on_signal(self) -> None:
        self._signalled = True
        if self._test_runner.busy:
            self._test_runner.press_stop()
        elif self._parsed.headless and self._no_test_yet:
            self._exit_early(STOPPED_EARLY)
        else:
            self._end_process()

    def _after_test(self) -> None:
        parsed = self._parsed
        if parsed.autostart and parsed.autoquit != -1 and not parsed.headless:
            gevent.sleep(parsed.autoquit)
        elif not (parsed.headless or self._signalled):
            return
        self._end_process()

    def _end_process(self) -> None:
        self._runner.quit()
        if self._environment.web_ui and self._environment.web_ui.server:
            self._environment.web_ui.stop()

    def _on_quitting(self) -> None:
        if self._test_runner.busy:
            self._runner.stop()
        if self._parsed.csv_prefix:
            # Locust rewrites its CSV files on a timer, and not once more at the end.
            gevent.sleep(locust.stats.CSV_STATS_INTERVAL_SEC + 0.2)

    def _on_quit(self, **_: Any) -> None:
        problems = self._output_files.finish()
        self._display.flush()
        if (test := self._test_runner.test) and test.builder.output_missing:
            problems.append("Not all of the test's files could be written where they were asked for.")
        for problem in problems:
            print(problem, file=sys.stderr)
        if problems or (self._parsed.json and output_was_lost()):
            sys.exit(NOT_DONE)
