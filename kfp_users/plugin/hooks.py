"""Attaches kfp-load to a Locust process, as a master, a worker or both."""

import gc
import sys
from argparse import Namespace
from typing import Any

import gevent
import locust
from locust.env import Environment
from locust.runners import MasterRunner, Runner, WorkerRunner

from kfp_users import streams
from kfp_users.errors import KfpLoadError
from kfp_users.master import events as master_events
from kfp_users.plugin import patches
from kfp_users.plugin.option_setup import prepare_options
from kfp_users.plugin.options import add_options
from kfp_users.plugin.signals import exit_on_early_interrupt, interrupt_signals
from kfp_users.users.discovery import PlannedUsers
from kfp_users.worker import events as worker_events
from kfp_users.worker.master_link import MasterLink


def install() -> None:
    exit_on_early_interrupt()
    locust.events.init_command_line_parser.add_listener(add_options)
    locust.events.init.add_listener(_on_init)
    patches.after_first_parse(_on_parsed)
    patches.add_events(run_finished=master_events.run_finished, test_judged=master_events.test_judged)
    master_events.run_timed.add_listener(patches.log_outside_aggregated)
    worker_events.calls_ended.add_listener(patches.stop_users)
    worker_events.users_stopped.add_listener(patches.send_stats_now)


def _on_parsed(parsed: Namespace) -> None:
    # Before Locust's log handlers take hold of standard error.
    streams.tolerate_failures()
    prepare_options(parsed)


def _on_init(environment: Environment, runner: Runner, **_: Any) -> None:
    patches.hide_misleading_logs()
    if isinstance(runner, WorkerRunner):
        _attach_worker(environment, runner)
    else:
        _attach_master(environment, runner)
    # A full collection stops every call, for as long as it takes to visit all that the modules hold.
    gc.freeze()
    gc.enable()


def _attach_master(environment: Environment, runner: Runner) -> None:
    # Imported here, so that workers don't load the master's modules into memory.
    from kfp_users.plugin.master_process import MasterProcess

    try:
        MasterProcess(environment, runner)
    except KfpLoadError as error:
        print(error, file=sys.stderr)
        if isinstance(runner, MasterRunner):
            runner.quit()
        sys.exit(2)


def _attach_worker(environment: Environment, runner: WorkerRunner) -> None:
    link = MasterLink(environment, runner, PlannedUsers())
    patches.before_worker_spawns(runner, link.wait_for_plan)
    # The master gives the verdict, so failed calls don't change a worker's exit code.
    environment.process_exit_code = 0

    def on_interrupt() -> None:
        link.shut_down()
        patches.end_worker(runner)

    patches.on_first_shutdown(environment, link.shut_down)
    for number in interrupt_signals():
        gevent.signal_handler(number, on_interrupt)
