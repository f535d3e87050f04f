"""A worker's life from one plan to the next."""

from time import monotonic

import pytest

from kfp_users.errors import InputError
from kfp_users.messages import Finish, Go, Ready, Report
from kfp_users.worker import events
from tests.support.loopback import closed_port
from tests.support.raw_http import reply
from tests.worker.bench import Users, burst


def test_a_worker_checks_its_own_access_and_gives_locust_the_plans_classes(worker):
    one = worker().finish()
    assert one.ready == Ready() and one.environment.user_classes == [one.users.user_class]
    assert one.other_requests("preflight") == 1 and one.total.requests == 0


def test_a_server_that_answers_with_errors_is_left_to_the_test(worker):
    assert worker(answer=reply({}, 400)).ready == Ready()


def test_a_refused_login_is_a_problem_that_names_the_variable(worker):
    assert "KFP_TOKEN" in worker(answer=reply({}, 401)).ready.problem


@pytest.mark.slow
def test_a_server_out_of_reach_is_a_problem_that_names_it(worker):
    with closed_port() as port:
        assert f"127.0.0.1:{port}" in worker(url=f"http://127.0.0.1:{port}").ready.problem


def test_a_worker_that_lacks_a_class_says_so_and_sends_nothing(worker):
    class Lacking(Users):
        def find(self, environment, plan):
            raise InputError("planted")

    one = worker(users=Lacking()).go()
    one.controller.receive(Finish())
    assert one.controller.finish(cancel_calls=True) is None
    assert (one.master.heard, one.server.seen) == ([Ready("planted")], [])


def test_the_masters_second_0_is_moved_to_the_workers_clock(worker):
    one = worker(burst(at="30m"))
    one.controller.clock_offset = -2000
    one.controller.receive(Go(monotonic(), one.segments(0, 3600)))
    assert one.finish().total.latency.min >= 200


def test_a_second_finish_gives_no_second_final_report(worker):
    one = worker().go()
    one.controller.receive(Finish())
    one.finish(cancel_calls=True).finish()
    assert [report.final for report in one.master.messages(Report)].count(True) == 1


def test_the_next_test_starts_from_nothing(worker):
    one = worker(burst(3))
    assert one.run().ok == 3
    one.prepare()
    assert one.run().ok == 3


def test_users_stop_after_the_last_call_and_before_the_last_report(worker):
    def note(name):
        return lambda *_, **__: order.append((name, len(one.requests), one.finished))

    order = []
    one = worker(burst(2), members={"on_stop": note("on_stop")})
    hooks = {events.calls_ended: note("calls_ended"), events.users_stopped: note("users_stopped")}
    for hook, listener in hooks.items():
        hook.add_listener(listener)
    try:
        one.run()
    finally:
        for hook, listener in hooks.items():
            hook.remove_listener(listener)
    assert order == [("calls_ended", 2, False), ("on_stop", 2, False), ("users_stopped", 2, False)]
