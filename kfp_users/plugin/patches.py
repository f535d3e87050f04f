"""Every place where kfp-load replaces a part of Locust, or uses one that Locust doesn't document.

tests/plugin/test_patches.py has a test named after each public name here, which fails when Locust changes under it.
"""

import json
import logging
from argparse import Action, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import locust
import locust.stats
from flask import request
from gevent.event import Event
from jinja2 import ChoiceLoader, FileSystemLoader, PrefixLoader
from locust.argument_parser import LocustArgumentParser, get_empty_argument_parser, setup_parser_arguments
from locust.env import Environment
from locust.event import EventHook
from locust.exception import RPCError
from locust.html import get_html_report, process_html_filename
from locust.runners import STATE_INIT, STATE_SPAWNING, STATE_STOPPED, Runner, WorkerRunner
from locust.stats import StatsCSVFileWriter, StatsError
from locust.web import WebUI
from werkzeug.datastructures import ImmutableMultiDict, MultiDict

from kfp_users.errors import InputError
from kfp_users.results.output import not_written, write_output

# The command line


def after_first_parse(callback: Callable[[Namespace], None]) -> None:
    """Locust forks and binds its ports right after parsing, with no event between. Its web UI parses for every page."""
    called = False

    def wrap(parser: Any) -> None:
        parse_args = parser.parse_args

        def parse_then_call(*args: Any, **kwargs: Any) -> Namespace:
            nonlocal called
            parsed: Namespace = parse_args(*args, **kwargs)
            if not called:
                called = True
                callback(parsed)
            return parsed

        parser.parse_args = parse_then_call

    locust.events.init_command_line_parser.add_listener(wrap)


def parser_without_listeners() -> LocustArgumentParser:
    """Locust's options, files and variables. Its own get_parser fires an event, whose listeners act on the options."""
    parser = get_empty_argument_parser()
    setup_parser_arguments(parser)
    return parser


def set_web_form_flags(action: Action, *, in_form: bool) -> None:
    """Locust's own add_argument sets these, but an argument group's doesn't."""
    vars(action).update(include_in_web_ui=in_form, is_secret=False, is_required=False, is_multiple=False)


def take_class_names(parsed: Namespace) -> list[str]:
    """Hides the user classes on the command line from Locust, which would refuse those of `users_from`."""
    names: list[str] = parsed.user_classes
    parsed.user_classes = []
    return names


def disable_run_time(parsed: Namespace) -> None:
    """Locust's timer would start before set-up and preload. Ours starts with the load."""
    parsed.run_time = None


def take_worker_timeout(parsed: Namespace) -> float:
    """Hides --expect-workers-max-wait from Locust, which would end with exit 1, the code of a failed test."""
    seconds: float = parsed.expect_workers_max_wait
    parsed.expect_workers_max_wait = 0
    return seconds


# Logs, events and statistics


def hide_misleading_logs() -> None:
    """Our users need no tasks, and the scenario sets the test's length."""
    misleading = ("had no tasks left after filtering", "No run time limit set")
    for name in ("", "locust.main"):
        logging.getLogger(name).addFilter(lambda record: not any(words in str(record.msg) for words in misleading))


def hide_stats_tables() -> None:
    """Locust has no option that turns off its final tables."""
    logging.getLogger("locust.stats_logger").disabled = True


def add_events(**events: EventHook) -> None:
    """Makes our events attributes of `locust.events`."""
    vars(locust.events).update(events)


def log_outside_aggregated(
    environment: Environment, request_type: str, name: str, response_time: int | None, error: str | None
) -> None:
    """Adds a sample to one row of Locust's statistics. The request event would also add it to Aggregated."""
    stats = environment.stats
    entry = stats.get(name, request_type)
    entry.log(response_time, 0)  # type: ignore[arg-type]
    if error is not None:
        entry.log_error(error)
        key = StatsError.create_key(request_type, name, error)
        stats.errors.setdefault(key, StatsError(request_type, name, error)).occurred()


class OutputFiles:
    """Takes over --html and --json-file, and watches --csv.

    On a full disk, Locust leaves a part of a file and ends with a traceback. After a signal, its --html is missing.
    """

    def __init__(self, environment: Environment, parsed: Namespace) -> None:
        self._environment, self._parsed = environment, parsed
        self._html_file, parsed.html_file = parsed.html_file, None
        self._csv: StatsCSVFileWriter | None = None
        self._csv_failure: OSError | None = None
        vars(locust.stats).update(save_stats_json=lambda *_: None)
        write_csv = StatsCSVFileWriter.stats_writer

        def stats_writer(writer: StatsCSVFileWriter) -> None:
            self._csv = writer
            try:
                write_csv(writer)
            except OSError as error:
                self._csv_failure = error

        StatsCSVFileWriter.stats_writer = stats_writer  # type: ignore[method-assign, assignment]

    def finish(self) -> list[str]:
        """Returns what could not be written, in sentences."""
        parsed, files, problems = self._parsed, {}, self._close_csv()
        if self._html_file:
            named = Namespace(**vars(parsed) | {"html_file": self._html_file})
            process_html_filename(named)
            files[named.html_file] = get_html_report(self._environment, show_download_link=False)
        if parsed.json_file:
            figures = locust.stats._serialize_stats_for_json(self._environment.stats)
            files[f"{parsed.json_file}.json"] = json.dumps(figures, indent=4)
        for name, content in files.items():
            try:
                write_output(Path(name), content.encode())
            except InputError as error:
                problems.append(str(error))
        return problems

    def _close_csv(self) -> list[str]:
        if (writer := self._csv) is None:
            return []
        try:
            writer.close_files()
        except OSError as error:
            self._csv_failure = error
        vars(writer).update(close_files=lambda: None)
        if self._csv_failure is None:
            return []
        for file in (each for name, each in vars(writer).items() if name.endswith("_filehandle")):
            with suppress(OSError):
                file.close()
            with suppress(OSError):
                Path(file.name).unlink()
        return [not_written(f"{writer.base_filepath}_*.csv", self._csv_failure)]


# Runners


class RunnerControl:
    """Sends every start and stop of Locust's runner to us, whether from the web UI, a load shape or a key."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.start: Callable[..., None] = runner.start
        self.stop: Callable[..., None] = runner.stop

    def redirect(self, start: Callable[..., None], stop: Callable[..., None]) -> None:
        """`self.start` and `self.stop` remain Locust's own."""
        vars(self._runner).update(start=start, stop=stop)

    def redirect_shape(self, run_test: Callable[[], None]) -> None:
        """Replaces Locust's loop over a load shape, for whose end its main function waits."""

        def shape_worker() -> None:
            try:
                run_test()
            finally:
                self._runner.shape_greenlet = None

        vars(self._runner).update(shape_worker=shape_worker)

    def running_classes(self) -> set[str]:
        """The names of the classes that have users. A master has its workers' word for it."""
        counts = getattr(self._runner, "reported_user_classes_count", self._runner.user_classes_count)
        return {name for name, count in counts.items() if count}

    def mark_starting(self) -> None:
        """The web UI then shows a test in progress, although no user has started."""
        self._runner.state = STATE_SPAWNING

    def mark_ready(self) -> None:
        """Locust treats its next start as a new test, and fires test_start."""
        self._runner.state = STATE_INIT

    def mark_stopped(self) -> None:
        self._runner.state = STATE_STOPPED


def before_worker_spawns(runner: WorkerRunner, wait: Callable[[], None]) -> None:
    """Locust gives users to a worker as soon as it joins, which may be before it has the plan that they need."""
    start_worker = runner.start_worker

    def wait_then_start(user_classes_count: dict[str, int], **kwargs: Any) -> None:
        wait()
        start_worker(user_classes_count, **kwargs)

    runner.start_worker = wait_then_start  # type: ignore[method-assign]


def stop_users(environment: Environment) -> None:
    """Stops this process's users. The runner's own stop would also end the test."""
    runner = environment.runner
    assert runner is not None
    if runner.spawning_greenlet:
        runner.spawning_greenlet.kill()
    runner.stop_users(runner.user_classes_count)


def send_stats_now(environment: Environment) -> None:
    """A worker sends Locust's statistics every 3 s, and the master doesn't wait for the last of them."""
    runner = environment.runner
    if isinstance(runner, WorkerRunner):
        report: dict[str, Any] = {}
        environment.events.report_to_master.fire(client_id=runner.client_id, data=report)
        with suppress(RPCError):
            runner.send_message("stats", report)


def end_worker(runner: WorkerRunner) -> None:
    """Locust's main function waits for these greenlets, and shuts down when they have ended."""
    runner.greenlet.kill(block=False)


def on_first_shutdown(environment: Environment, callback: Callable[[], None]) -> None:
    """Locust shuts down once for each SIGTERM and once more at its end. A second time would raise, so it blocks."""
    entered = False

    def on_quitting(**_: Any) -> None:
        nonlocal entered
        if entered:
            Event().wait()
        entered = True
        callback()

    environment.events.quitting.add_listener(on_quitting)


# The web UI


class _Endpoints(NamedTuple):
    page: str = "locust.index"
    start: str = "locust.swarm"
    stop: str = "locust.stop"
    stats: str = "locust.request_stats"


# Flask's names for the routes of Locust that we intercept.
ENDPOINTS = _Endpoints()


def after_template_update(ui: WebUI, callback: Callable[[], None]) -> None:
    """Locust rebuilds the start form's fields for every page, which undoes earlier changes to them."""
    update: Callable[[], None] = ui.update_template_args

    def update_then_call() -> None:
        update()
        callback()

    ui.update_template_args = update_then_call  # type: ignore[method-assign]


def forget_cached_stats(ui: WebUI) -> None:
    """Locust repeats its reply about statistics for two seconds or more."""
    assert ui.app is not None
    vars(ui.app.view_functions[ENDPOINTS.stats])["clear_cache"]()


def wrap_page(ui: WebUI, folder: Path) -> None:
    """Serves the folder's index.html, which can include Locust's as locust/index.html. That has no block to extend."""
    assert ui.app is not None and ui.app.jinja_loader is not None
    theirs = ui.app.jinja_loader
    ui.app.jinja_loader = ChoiceLoader([FileSystemLoader(folder), PrefixLoader({"locust": theirs}), theirs])


def replace_start_form(form: "MultiDict[str, str]") -> None:
    """Locust's start route reads this form in place of the one that was posted."""
    request.form = ImmutableMultiDict(form)
