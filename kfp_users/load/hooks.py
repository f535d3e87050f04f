"""Attaches kfp-load to a Locust process: its options, its signals and its exit."""

import logging
import os
import signal
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import gevent
import locust
import locust.stats
from gevent.event import Event
from locust.env import Environment
from locust.html import get_html_report, process_html_filename
from locust.runners import MasterRunner, Runner, WorkerRunner

from kfp_users.errors import KfpLoadError
from kfp_users.load.agent import Worker
from kfp_users.load.arguments import FirstParse
from kfp_users.load.options import LOOPBACK, add_options, read_settings
from kfp_users.load.stopping import STOPPED_EARLY
from kfp_users.text import duration, make_lenient, plural

# Set by `kfp-load run`, whose own summary replaces Locust's tables.
QUIET = "KFP_LOAD_QUIET"
# Locust's advice that doesn't hold here.
_UNTRUE = ("had no tasks left after filtering", "No run time limit set")


def install() -> None:
    if signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, []):
        signal.signal(signal.SIGINT, _on_early_interrupt)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    locust.events.init_command_line_parser.add_listener(add_options)
    locust.events.init_command_line_parser.add_listener(FirstParse().watch)
    locust.events.init.add_listener(_on_init)


def _on_early_interrupt(*_: Any) -> None:
    """Until Locust has a runner, as while a worker waits for its master."""
    print(STOPPED_EARLY, file=sys.stderr)
    sys.exit(2)


def _on_init(environment: Environment, runner: Runner, **_: Any) -> None:
    for name in ("", "locust.main"):
        logging.getLogger(name).addFilter(lambda record: not any(words in str(record.msg) for words in _UNTRUE))
    if isinstance(runner, WorkerRunner):
        _attach_worker(environment, runner)
        return
    try:
        _Master(environment, runner)
    except KfpLoadError as error:
        print(error, file=sys.stderr)
        if isinstance(runner, MasterRunner):
            runner.quit()
        sys.exit(2)


def _attach_worker(environment: Environment, runner: WorkerRunner) -> None:
    worker = Worker(environment, runner)
    # The master judges. A worker's failed calls are no failure of the worker.
    environment.process_exit_code = 0
    only_once = _OnlyOnce()

    def on_quitting(**_: Any) -> None:
        only_once()
        worker.leave()

    def on_interrupt() -> None:
        worker.leave()
        runner.greenlet.kill(block=False)

    environment.events.quitting.add_listener(on_quitting)
    for number in _interrupts():
        gevent.signal_handler(number, on_interrupt)


def _interrupts() -> list[int]:
    """Ctrl-C, and a terminal that closes, unless the process was started with nohup."""
    return [signal.SIGINT] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGINT, signal.SIGHUP]


class _OnlyOnce:
    """Locust shuts down once for each SIGTERM and once more at its end, and the second time raises."""

    def __init__(self) -> None:
        self._entered = False

    def __call__(self) -> None:
        if self._entered:
            Event().wait()
        self._entered = True


class _Master:
    """The master, or the single process of a local test."""

    def __init__(self, environment: Environment, runner: Runner) -> None:
        # Not at the top, so that workers don't pay for them in memory.
        from kfp_users.load.conductor import Conductor
        from kfp_users.load.preflight import read_scenario, usual_spawn_rate
        from kfp_users.report.live import Display

        options = environment.parsed_options
        assert options is not None
        self._environment, self._runner, self._options = environment, runner, options
        self._only_once = _OnlyOnce()
        self._leaving = False
        settings = read_settings(options)
        make_lenient(sys.stdout)
        self._display = Display(sys.stderr if options.json else sys.stdout, progress=not options.only_summary)
        self._conductor = conductor = Conductor(environment, runner, settings, self._display)
        scenario = read_scenario(environment, settings.scenario)
        options.num_users = scenario.users if options.num_users is None else options.num_users
        options.spawn_rate = options.spawn_rate or scenario.spawn_rate or usual_spawn_rate(options.num_users)
        self._take_over(options)
        conductor.after_test = self._after_test
        if environment.web_ui:
            from kfp_users.load.web import attach

            attach(environment.web_ui, conductor)
        if settings.metrics_port is not None:
            from kfp_users.observe.exporter import serve_metrics

            serve_metrics(
                "" if options.web_host == "*" else options.web_host, settings.metrics_port, lambda: conductor.result
            )
        self._say_what_is_open(options)
        if options.master and (options.headless or options.autostart):
            self._await_workers(options)
        environment.events.quitting.add_listener(self._on_quitting)
        environment.events.quit.add_listener(self._on_quit)
        for number in (*_interrupts(), signal.SIGTERM):
            gevent.signal_handler(number, self._on_signal)

    def _take_over(self, options: Namespace) -> None:
        if options.headless or options.autostart:
            # Our clock starts with the load, after set-up and preload.
            options.run_time = None
        if os.environ.get(QUIET) and not (options.print_stats or options.only_summary):
            logging.getLogger("locust.stats_logger").disabled = True
        options.only_summary = options.only_summary or not options.print_stats
        if options.headless:
            self._environment.process_exit_code = 2

    def _say_what_is_open(self, options: Namespace) -> None:
        if not options.headless and options.web_host == LOOPBACK:
            url = f"http{'s' if options.tls_cert else ''}://{LOOPBACK}:{options.web_port}{options.web_base_path}"
            self._display.say(
                f"The web UI is at {url}, for this machine only. --web-host '*' opens it, without a login."
            )
        if options.master and options.master_bind_host == LOOPBACK:
            self._display.say("Only workers on this machine can connect. --master-bind-host '*' lets others in.")

    def _await_workers(self, options: Namespace) -> None:
        if not options.processes:
            self._display.say(f"Waiting for {plural(options.expect_workers, 'worker')}.")
        # Locust would give up with exit 1, which means a failed test.
        patience, options.expect_workers_max_wait = options.expect_workers_max_wait, 0
        if patience:
            gevent.spawn_later(patience, self._give_up_on_workers, patience)

    def _give_up_on_workers(self, patience: float) -> None:
        assert isinstance(self._runner, MasterRunner)
        came, expected = self._runner.worker_count, self._options.expect_workers
        if self._not_begun and came < expected:
            self._exit_early(
                f"Only {came} of {plural(expected, 'worker')} connected within {duration(patience)}. "
                "Check the others' logs and their --master-host, or raise --expect-workers-max-wait."
            )

    @property
    def _not_begun(self) -> bool:
        return not self._conductor.busy and self._conductor.test is None and not self._conductor.problem

    def _exit_early(self, why: str) -> None:
        """While Locust waits for workers, which it would go on doing."""
        self._runner.quit()
        print(why, file=sys.stderr)
        sys.exit(2)

    def _on_signal(self) -> None:
        self._leaving = True
        if self._conductor.busy:
            self._conductor.press_stop()
        elif self._options.headless and self._not_begun:
            self._exit_early(STOPPED_EARLY)
        else:
            self._end_process()

    def _after_test(self) -> None:
        options = self._options
        if options.autostart and options.autoquit != -1 and not options.headless:
            gevent.sleep(options.autoquit)
        elif not (options.headless or self._leaving):
            return
        self._end_process()

    def _end_process(self) -> None:
        self._runner.quit()
        if self._environment.web_ui and self._environment.web_ui.server:
            self._environment.web_ui.stop()

    def _on_quitting(self, **_: Any) -> None:
        self._only_once()
        if self._conductor.busy:
            self._runner.stop()
        if self._options.csv_prefix:
            # Locust rewrites its CSV files on a timer, and not once more at the end.
            gevent.sleep(locust.stats.CSV_STATS_INTERVAL_SEC + 0.2)

    def _on_quit(self, **_: Any) -> None:
        options = self._options
        if options.html_file:
            # After a signal, Locust's own is missing or lacks the last figures.
            page = get_html_report(self._environment, show_download_link=False)
            process_html_filename(options)
            Path(options.html_file).parent.mkdir(parents=True, exist_ok=True)
            Path(options.html_file).write_text(page, encoding="utf-8")
        self._display.flush()
