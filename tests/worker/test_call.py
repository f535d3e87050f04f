"""What counts towards a call's time and requests, and what is its set-up."""

from time import monotonic

import gevent
import msgspec

from kfp_users.api.steps import StepRun
from kfp_users.results.tally import NO_TARGET, SETUP_FAILED
from tests.support.raw_http import reply
from tests.worker.bench import burst, get_run


def test_latency_counts_from_the_due_time_and_service_time_from_the_send(worker):
    began = monotonic()
    total = worker().run(ago=600)
    assert total.latency.min >= 600 and total.service.max <= monotonic() - began


def test_all_of_a_calls_requests_and_bytes_are_added_up(worker):
    body = b'{"run_id": "r1"}'
    total = worker(burst(), lambda user: [get_run(user) for _ in range(3)], answer=reply(body)).run()
    assert (total.ok, total.requests, total.reply_bytes.sum) == (1, 3, 3 * len(body))


def test_a_failed_request_is_not_sent_again(worker):
    one = worker()
    one.server.answer = reply({}, 503)
    assert one.run().requests == len(one.server.seen) == 1


def test_set_up_is_in_neither_the_time_nor_the_requests(worker):
    def work(user):
        get_run(user)
        with user.unmeasured():
            began = monotonic()
            with user.unmeasured():
                get_run(user)
            get_run(user)
            gevent.sleep(0.05)
            spent.append(monotonic() - began)

    spent = []
    one = worker(burst(), work)
    total = one.run()
    assert (total.requests, one.other_requests("setup")) == (1, 2)
    assert total.service.max <= total.latency.max <= one.ended - one.zero - spent[0]


def set_up(user):
    with user.unmeasured():
        get_run(user)


def test_a_failed_set_up_drops_a_call_that_has_sent_nothing(worker):
    total = worker(burst(), set_up, answer=reply({}, 404)).run()
    assert (total.failed, total.drops) == (0, {f"{SETUP_FAILED}: http 404": 1})


def test_a_failed_set_up_fails_a_call_that_has_sent_a_request(worker):
    one, replies = worker(burst(), lambda user: (get_run(user), set_up(user))), iter([reply(), reply({}, 404)])
    one.server.answer = lambda seen, sock: next(replies)
    total = one.run()
    assert (total.dropped, total.errors) == (0, {"http 404": 1})


def test_a_call_of_only_set_up_has_done_nothing(worker):
    assert worker(burst(), set_up).run().drops == {NO_TARGET: 1}


def test_a_call_that_waits_for_a_client_of_its_own_counts_without_a_request(worker):
    for work in (lambda user: (set_up(user), gevent.sleep(0.01)), lambda user: (gevent.sleep(0.01), set_up(user))):
        total = worker(burst(), work).run()
        assert (total.ok, total.requests, total.latency.count, total.service.count) == (1, 0, 1, 0)


def test_the_requests_of_a_step_are_also_timed_by_kind(worker):
    one = worker(burst(), lambda user: user.write_step(artifacts=0, metadata=0, steps_per_run=1, runs_of="noop"))
    one.plan.server = msgspec.structs.replace(one.plan.server, artifact_api=True)
    one.finish().prepare()
    one.server.answer = reply({"task_id": "t1", "run_id": "r1", "artifact_id": "a1", "tasks": [], "artifacts": []})
    one.master.answer = lambda question: msgspec.json.encode(StepRun("r1", "noop", "parent")).decode()
    total = one.run()
    assert total.ok == 1 and {"create_task", "update_task"} <= set(total.parts)
    assert sum(times.count for times in total.parts.values()) == total.requests
