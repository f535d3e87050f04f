"""What each patch needs of Locust. It runs in a subprocess, since Locust patches the standard library.

Each check is named after its patch. Locust's main function can't be run in parts, so its source is read instead.
"""

import inspect
import json
import logging
import sys
import traceback
from logging.handlers import BufferingHandler
from pathlib import Path

import locust  # isort: skip
import gevent
import locust.main
from locust import argument_parser, stats
from locust.env import Environment
from locust.event import EventHook
from locust.user.task import filter_tasks_by_tags

from kfp_users.plugin import patches

LOOPBACK = "127.0.0.1"


class Idle(locust.User):
    wait_time = locust.constant(60)
    tasks = (lambda user: None,)


def parse(*arguments):
    return argument_parser.get_parser(default_config_files=[]).parse_args(arguments)


def local(*arguments):
    environment = Environment(user_classes=[Idle], parsed_options=parse(*arguments))
    environment.create_local_runner()
    return environment


def distributed():
    master = Environment(user_classes=[Idle]).create_master_runner(LOOPBACK, 0)
    return master, Environment(user_classes=[Idle]).create_worker_runner(LOOPBACK, master.server.port)


def web():
    ui = local().create_web_ui(LOOPBACK, 0, delayed_start=True)
    return ui, ui.app.test_client()


def wait_until(condition):
    with gevent.Timeout(20, AssertionError("timed out")):
        while not condition():
            gevent.sleep(0.01)


def assert_main_has(*fragments):
    """In this order."""
    source = inspect.getsource(locust.main.main)
    for fragment in fragments:
        _, found, source = source.partition(fragment)
        assert found, f"locust.main.main no longer has {fragment!r} at this point"


def captured(logger):
    handler = BufferingHandler(100)
    logger.addHandler(handler)
    return handler.buffer


def check_after_first_parse():
    assert_main_has("get_parser()", "parser.parse_args()", "gevent.fork()", "create_master_runner(", "init.fire(")
    seen = []
    patches.after_first_parse(seen.append)
    first, _ = parse("-u", "1"), parse("-u", "2")
    assert seen == [first]


def check_parser_without_listeners():
    ours, theirs = patches.parser_without_listeners(), argument_parser.get_parser()
    assert vars(ours.parse_args(["-u", "3"])) == vars(theirs.parse_args(["-u", "3"]))
    assert ours._default_config_files == theirs._default_config_files


def check_set_web_form_flags():
    parser = argument_parser.get_parser(default_config_files=[])
    group = parser.add_argument_group()
    by_locust, shown, hidden = parser.add_argument("--aa"), group.add_argument("--bb"), group.add_argument("--cc")
    patches.set_web_form_flags(shown, in_form=True)
    patches.set_web_form_flags(hidden, in_form=False)
    assert vars(shown).keys() == vars(by_locust).keys()
    assert {"aa", "bb", "cc"} & parser.args_included_in_web_ui.keys() == {"aa", "bb"}


def check_take_class_names():
    assert_main_has("parser.parse_args()", "if options.user_classes:", "Unknown User(s)")
    parsed = parse("One", "Two")
    assert (patches.take_class_names(parsed), parsed.user_classes) == (["One", "Two"], [])


def check_disable_run_time():
    assert_main_has("init.fire(", "if options.run_time:", "spawn_run_time_quit_greenlet()")
    parsed = parse("-t", "5s")
    assert parsed.run_time == 5
    patches.disable_run_time(parsed)
    assert parsed.run_time is None


def check_take_worker_timeout():
    assert_main_has("init.fire(", "if options.expect_workers_max_wait and ", "sys.exit(1)")
    parsed = parse("--expect-workers-max-wait", "7")
    assert (patches.take_worker_timeout(parsed), parsed.expect_workers_max_wait) == (7, 0)


def check_hide_misleading_logs():
    assert_main_has("logger = logging.getLogger(__name__)", 'logger.info("No run time limit set')
    records = captured(logging.getLogger())

    def log_both():
        filter_tasks_by_tags(type("Empty", (locust.User,), {}), tags={"none"})
        logging.getLogger(locust.main.__name__).warning("No run time limit set, use CTRL+C to interrupt")

    log_both()
    assert len(records) == 2
    patches.hide_misleading_logs()
    log_both()
    assert len(records) == 2


def check_hide_stats_tables():
    stats.console_logger.setLevel(logging.INFO)
    records = captured(stats.console_logger)
    stats.print_stats(local().stats)
    printed = len(records)
    patches.hide_stats_tables()
    stats.print_stats(local().stats)
    assert len(records) == printed > 0


def check_add_events():
    assert_main_has("events=locust.events")
    assert not hasattr(locust.events, "run_finished") and not hasattr(locust.events, "test_judged")
    hook = EventHook()
    patches.add_events(ours=hook)
    assert Environment(events=locust.events).events.ours is hook


def check_log_outside_aggregated():
    environment = local()
    for response_time, error in ((60_000, None), (None, "gone"), (None, "gone")):
        patches.log_outside_aggregated(environment, "RUN", "noop", response_time, error)
    row, total = environment.stats.get("noop", "RUN"), environment.stats.total
    assert (row.num_requests, row.num_failures, row.avg_response_time) == (3, 2, 60_000)
    assert (total.num_requests, total.num_failures) == (0, 0)
    environment.stats.log_error("RUN", "noop", "gone")
    assert [error.occurrences for error in environment.stats.errors.values()] == [3]


def check_OutputFiles():
    assert_main_has("init.fire(", "gevent.spawn(stats_csv_writer.stats_writer)")
    assert_main_has("stats.save_stats_json(", "events.quit.fire(", "stats_csv_writer.close_files()", "sys.exit(code)")
    environment = local("--html", "pages/report-{u}.html", "--json-file", "figures", "-u", "3")
    environment.stats.log_request("KFP", "our_operation", 1, 0)
    assert patches.OutputFiles(environment, environment.parsed_options).finish() == []
    assert json.loads(Path("figures.json").read_text())[0]["name"] == "our_operation"
    assert "our_operation" in Path("pages/report-3.html").read_text("utf-8")


def check_RunnerControl():
    assert_main_has("init.fire(", "gevent.spawn(runner.start, options.num_users, options.spawn_rate)")
    for kind in (locust.runners.LocalRunner, locust.runners.MasterRunner):
        assert list(inspect.signature(kind.start).parameters)[1:3] == ["user_count", "spawn_rate"]
    ui, client = web()
    runner, calls, started = ui.environment.runner, [], []
    ui.environment.events.test_start.add_listener(lambda **_: started.append(True))
    control = patches.RunnerControl(runner)
    control.redirect(lambda *arguments: calls.append(arguments), lambda: calls.append("stop"))
    client.post("/swarm", data={"user_count": 2, "spawn_rate": 9})
    wait_until(lambda: calls)
    client.post("/stop")
    assert calls == [(2, 9), "stop"] and not started
    control.mark_starting()
    assert client.get("/stats/requests").json["state"] == "spawning"
    control.mark_ready()
    control.start(2, 9)
    wait_until(lambda: runner.user_count == 2)
    control.stop()
    assert (runner.user_count, started) == (0, [True])
    control.mark_ready()
    control.mark_stopped()
    assert runner.state == "stopped"
    runner.quit()
    assert calls[2:] == ["stop"]
    assert_main_has("runner.start_shape()", "runner.shape_greenlet.join()")
    runner, ran = local().runner, []
    patches.RunnerControl(runner).redirect_shape(lambda: ran.append(True))
    for _ in range(2):
        runner.start_shape()
        runner.shape_greenlet.join()
    assert ran == [True, True]
    master, worker = distributed()
    wait_until(lambda: master.worker_count)
    for each in (runner, master):
        assert patches.RunnerControl(each).running_classes() == set()
        each.start(1, 1, user_classes=[Idle])
        wait_until(lambda each=each: patches.RunnerControl(each).running_classes() == {"Idle"})
        each.quit()
    worker.greenlet.kill()


def check_before_worker_spawns():
    (master, worker), counts = distributed(), []
    patches.before_worker_spawns(worker, lambda: counts.append(worker.user_count))
    gevent.spawn(master.start, 1, 9)
    wait_until(lambda: worker.user_count == 1)
    assert counts == [0]


def check_stop_users():
    environment, stopped = local(), []
    environment.events.test_stopping.add_listener(lambda **_: stopped.append(True))
    environment.runner.start(50, 1)
    wait_until(lambda: environment.runner.user_count)
    patches.stop_users(environment)
    assert environment.runner.user_count == 0 and environment.runner.spawning_greenlet.dead and not stopped


def check_send_stats_now():
    locust.runners.WORKER_REPORT_INTERVAL = 3600
    master, worker = distributed()
    gevent.sleep(0.01)
    worker.stats.log_request("KFP", "get_run", 1, 0)
    patches.send_stats_now(worker.environment)
    wait_until(lambda: master.stats.total.num_requests == 1)


def check_end_worker():
    assert_main_has("main_greenlet = runner.greenlet", "main_greenlet.join()", "shutdown()")
    _, worker = distributed()
    assert len(worker.greenlet)
    patches.end_worker(worker)
    wait_until(lambda: not len(worker.greenlet))


def check_on_first_shutdown():
    assert_main_has("def shutdown():", "quitting.fire(", "close_files()", "def sig_term_handler():", "shutdown()")
    environment, calls = local(), []
    patches.on_first_shutdown(environment, lambda: calls.append(True))
    first, second = (gevent.spawn(environment.events.quitting.fire, reverse=True) for _ in range(2))
    first.join()
    second.join(0.01)
    assert calls == [True] and not second.dead


def check_ENDPOINTS():
    paths = {rule.endpoint: rule.rule for rule in web()[0].app.url_map.iter_rules()}
    assert [paths[name] for name in patches.ENDPOINTS] == ["/", "/swarm", "/stop", "/stats/requests"]


def check_after_template_update():
    ui, client = web()
    assert {"extra_options", "num_users", "spawn_rate"} <= ui.template_args.keys()
    patches.after_template_update(ui, lambda: ui.template_args.update(host="set-by-the-callback"))
    assert "set-by-the-callback" in client.get("/").text


def check_forget_cached_stats():
    ui, client = web()

    def calls():
        return client.get("/stats/requests").json["stats"][-1]["num_requests"]

    assert calls() == 0
    ui.environment.stats.log_request("KFP", "list_runs", 1, 0)
    patches.forget_cached_stats(ui)
    assert calls() == 1


def check_wrap_page():
    ui, client = web()
    Path("index.html").write_text('{% include "locust/index.html" %}<ours>')
    patches.wrap_page(ui, Path.cwd())
    page = client.get("/").text
    assert "window.templateArgs" in page and page.endswith("<ours>")


def check_replace_start_form():
    ui, client = web()
    ui.app.before_request(lambda: patches.replace_start_form({"user_count": "2", "spawn_rate": "9"}))
    client.post("/swarm", data={"user_count": 1, "spawn_rate": 1, "host": "posted"})
    wait_until(lambda: ui.environment.runner.user_count == 2)
    assert ui.environment.host is None


def check_user_start():
    """KfpUser overrides start, and there replaces the instance's tasks and hooks."""
    calls = []

    class Wrapped(Idle):
        def start(self, group):
            self.tasks = [lambda _: calls.append("task")]
            vars(self).update(on_start=lambda: calls.append("start"), on_stop=lambda: calls.append("stop"))
            return super().start(group)

    runner = Environment(user_classes=[Wrapped]).create_local_runner()
    runner.start(1, 1)
    wait_until(lambda: "task" in calls)
    runner.stop()
    assert calls == ["start", "task", "stop"]


def check_runner_attributes():
    """The master reads the runner's exceptions and its list of workers."""
    master, worker = distributed()
    master.log_exception("node", "division by zero", "traceback")
    assert [(row["count"], row["msg"]) for row in master.exceptions.values()] == [(1, "division by zero")]
    assert [(node.id, node.state) for node in master.clients.all] == [(worker.client_id, "ready")]


if __name__ == "__main__":
    # Locust's web UI parses the command line again.
    output, failures = Path(sys.argv.pop()), {}
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            try:
                check()
                failures[name.removeprefix("check_")] = None
            except Exception:
                failures[name.removeprefix("check_")] = traceback.format_exc()
    output.write_text(json.dumps(failures))
