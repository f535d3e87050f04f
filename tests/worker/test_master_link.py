"""A worker's side of the wire, against a master that the test plays."""

from contextlib import closing
from time import monotonic
from types import SimpleNamespace

import gevent
import pytest
from gevent.pool import Group
from locust.env import Environment
from locust.exception import RPCError

from kfp_users import __version__, messages
from kfp_users.api.failures import BROKEN_OFF
from kfp_users.messages import Answer, Created, Go, Ready, Report, Reserve
from kfp_users.results.tally import CallTally
from kfp_users.schedule.periods import periods_of, stages_of
from kfp_users.schedule.timetable import Timetable
from kfp_users.worker import master_link
from kfp_users.worker.master_link import MasterLink
from tests.support.raw_http import Mock, hang, reply
from tests.support.tracked import TEST_ID
from tests.worker.bench import NAME, Users, burst, plan_for, until


class Wire:
    """In place of Locust's WorkerRunner. The master's clock is `ahead` of the worker's."""

    client_id = NAME

    def __init__(self, server, host=None, ahead=0.0):
        self.server, self.ahead = server, ahead
        self.greenlet, self.handlers, self.greetings, self.heard = Group(), {}, [], []
        self.full = False
        self.environment = Environment(host=host)
        self.link = MasterLink(self.environment, self, Users())
        until(lambda: self.greetings and self.greetings[-1]["join"])

    def register_message(self, kind, handler):
        self.handlers[kind] = handler

    def send_message(self, kind, data):
        if self.full:
            raise RPCError("the queue is full")
        if kind == messages.GREETING:
            self.greetings.append(data)
            self.handlers[kind](msg=SimpleNamespace(data={"sent": data["sent"], "clock": monotonic() + self.ahead}))
        else:
            self.heard += map(messages.decode_for_master, data["bodies"])

    def deliver(self, message, request_id=0, test_id=TEST_ID):
        body = messages.encode((test_id, request_id, message))
        self.handlers[messages.MESSAGE](msg=SimpleNamespace(data={"body": body}))

    def prepare(self, load=None):
        self.plan = plan_for(self.server.url, load or burst())
        self.deliver(self.plan)
        self.link.wait_for_plan()
        return self

    def go(self, ago=0.0, **how):
        scenario = self.plan.scenario
        periods = periods_of(scenario, stages_of(scenario), range(1), 0)
        segments = Timetable(scenario.load).plan(0, periods, 1, [NAME])
        self.deliver(Go(monotonic() + self.ahead - ago, segments), **how)

    def shut_down(self):
        """The tally of all its reports."""
        self.link.shut_down()
        reports = [message for *_, message in self.heard if isinstance(message, Report)]
        assert reports[-1].final
        return CallTally.total(tally for report in reports for tally in report.delta.cells.values())


@pytest.fixture
def server():
    with closing(Mock(reply())) as server:
        yield server


@pytest.fixture
def silence(monkeypatch):
    """Makes it a minute later, with nothing heard."""
    return lambda: monkeypatch.setattr(master_link, "monotonic", lambda: monotonic() + 60)


def test_a_worker_compares_clocks_and_then_asks_once_to_join(server):
    *samples, last = Wire(server).greetings
    assert samples and not any(each["join"] for each in samples) and last["version"] == __version__


def test_a_plan_is_answered_under_its_tests_id(server):
    wire = Wire(server).prepare()
    assert wire.heard == [(TEST_ID, 0, Ready())]
    wire.shut_down()


@pytest.mark.parametrize("ahead", [-5000, 0, 5000])
def test_calls_are_due_by_the_masters_clock(server, ahead):
    wire = Wire(server, ahead=ahead).prepare()
    wire.go(ago=600)
    assert 599 < wire.shut_down().latency.min < 700


def test_a_message_of_another_test_is_ignored(server):
    wire = Wire(server).prepare()
    wire.go(test_id="260101-0000-aaaa")
    assert wire.shut_down().scheduled == 0


def test_each_question_gets_its_own_answer_in_any_order(server):
    wire = Wire(server)
    asking = [gevent.spawn(wire.link.ask, Reserve(slots)) for slots in (1, 2)]
    until(lambda: len(wire.heard) == 2)
    for _, request_id, question in [*reversed(wire.heard), *wire.heard]:
        wire.deliver(Answer(f"for {question.slots}"), request_id)
        gevent.idle()
    assert [each.get() for each in asking] == ["for 1", "for 2"]


def test_messages_arrive_in_order_and_none_waits_for_ever_for_another(server):
    wire, told = Wire(server), [Created("a", "1"), Reserve(1), Created("b", "2"), Created("c", "3")]
    for _ in range(2):
        wire.heard.clear()
        for message in told:
            wire.link.tell(message)
        until(lambda: len(wire.heard) == len(told))
        assert [message for *_, message in wire.heard] == told


def test_a_silent_master_counts_as_gone_until_its_next_heartbeat(server, silence):
    wire = Wire(server)
    assert wire.link.alive
    silence()
    assert not wire.link.alive and wire.link.ask(Reserve(1)) is None
    wire.environment.events.heartbeat_received.fire(client_id=NAME, timestamp=0)
    assert wire.link.alive


def test_a_full_queue_to_the_master_loses_the_message_and_not_the_worker(server):
    wire = Wire(server)
    wire.full = True
    wire.link.tell(Reserve(1))
    wire.full = False
    wire.link.tell(Reserve(2))
    assert [message for *_, message in wire.heard] == [Reserve(2)]


def test_without_a_master_a_shutdown_waits_for_no_reply(server, silence):
    wire = Wire(server).prepare()
    server.answer, before = hang, len(server.seen)
    wire.go()
    until(lambda: len(server.seen) > before)
    silence()
    assert wire.shut_down().errors == {BROKEN_OFF: 1}


@pytest.mark.parametrize(
    ("host", "sent"), [(None, True), ("{url}/pipeline", True), ("http://kfp.invalid", False), ("ftp://", False)]
)
def test_a_worker_with_a_host_of_its_own_sends_its_token_only_there(server, monkeypatch, host, sent):
    monkeypatch.setenv("KFP_TOKEN", "a-secret-token")
    wire = Wire(server, host and host.format(url=server.url)).prepare()
    wire.go()
    assert wire.shut_down().ok == 1
    assert {"authorization" in seen.headers for seen in server.seen} == {sent}
