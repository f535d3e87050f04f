"""A worker in this process, driven by the master's messages and judged by what it reports.

Its clock is the real one. Tests move second 0 into the past in place of waiting, and bound times only from below.
"""

from collections import defaultdict
from time import monotonic

import gevent
from gevent.pool import Group
from locust.env import Environment

from kfp_users.api.server import Server
from kfp_users.api.transport import Target
from kfp_users.messages import Finish, Go, Plan, Ready, Report
from kfp_users.provision.fixtures import Fixture
from kfp_users.results.tally import CallTally
from kfp_users.scenario.model import Stage
from kfp_users.schedule.periods import periods_of
from kfp_users.schedule.timetable import Timetable
from kfp_users.users.base import KfpUser, operation
from kfp_users.users.discovery import PlannedUsers, operations_of
from kfp_users.worker.controller import WorkerController
from tests.support.raw_http import Mock, reply
from tests.support.tracked import TEST_ID, scenario_of
from tests.support.waiting import wait_until

NAME = "one"


def until(condition):
    return wait_until(condition, seconds=30, sleep=gevent.sleep)


def get_run(user):
    return user.kfp.get_run("r1")


def burst(count=1, **keys):
    """A `load` whose calls are all due at second 0. Unlike those of a rate, none is ever dropped as too late."""
    return {"work": {"count": count, **keys}}


def plan_for(url, load, namespaces=("",), **keys):
    scenario, packages = scenario_of(load=load, operations=["work"], **keys)
    return Plan(
        test_id=TEST_ID,
        owner=TEST_ID,
        scenario=scenario,
        server=Server(target=Target(url=url), api="v2beta1", namespaces=list(namespaces)),
        packages=packages,
        fixtures=[Fixture(namespace=name, experiment_id=f"experiment-{name}") for name in namespaces],
        sources={},
        user_classes=[],
    )


class Users(PlannedUsers):
    """One class, with these members, whose operation `work` calls the test's function."""

    def __init__(self, work=get_run, **members):
        method = operation(lambda user, **options: work(user, **options))
        self.user_class = type("Tester", (KfpUser,), {"work": method, **members})

    def find(self, environment, plan):
        return [self.user_class], operations_of([self.user_class])


class Master:
    """The worker's link. `answer` replies to its questions."""

    def __init__(self):
        self.alive = True
        self.heard = []
        self.answer = lambda message: True

    def tell(self, message):
        self.heard.append(message)

    def ask(self, message):
        self.heard.append(message)
        return self.answer(message)

    def messages(self, kind):
        return [each for each in self.heard if isinstance(each, kind)]


class Worker:
    """It has got its plan and answered it. `members` go to its user class."""

    def __init__(self, load=None, work=get_run, *, answer=None, members=None, users=None, url=None, **keys):
        self.server = Mock(answer or reply())
        self.master, self.environment = Master(), Environment()
        self.users = users or Users(work, **members or {})
        # What Locust's statistics were told, and when they last were.
        self.requests, self.ended = [], None
        self.environment.events.request.add_listener(self._on_request)
        self.controller = WorkerController(self.environment, NAME, lambda _: self.master, self.users)
        self.plan = plan_for(url or self.server.url, load or burst(), **keys)
        self._locusts_users = Group()
        self.prepare()

    def prepare(self):
        self.master.heard.clear()
        self._timetable = Timetable(self.plan.scenario.load)
        self.controller.receive(self.plan)
        (self.ready,) = until(lambda: self.master.messages(Ready))
        self.server.seen.clear()

    def go(self, seconds=3600, *, ago=0.0, workers=(NAME,), fixtures=None):
        """Second 0 was `ago`. Without stages, the test lasts `seconds`."""
        self.zero = monotonic() - ago
        self.controller.receive(Go(self.zero, self.segments(0, seconds, workers), fixtures))
        return self

    def skip(self, seconds):
        """Moves second 0 back, so that more is due."""
        self.zero -= seconds
        self.controller.receive(Go(self.zero, []))

    def segments(self, at, seconds, workers=(NAME,)):
        scenario = self.plan.scenario
        stages = scenario.stages or [Stage(duration=seconds)]
        return self._timetable.plan(at, periods_of(scenario, stages, range(len(stages)), 0), 1, workers)

    def start_user(self):
        """As Locust does."""
        user = self.users.user_class(self.environment)
        user.start(self._locusts_users)
        return user

    def finish(self, *, cancel_calls=False):
        self.controller.receive(Finish(cancel_calls))
        until(lambda: self.finished)
        return self

    def run(self, *arguments, **how):
        """The tally of all that is due at once."""
        return self.go(*arguments, **how).finish().total

    def close(self):
        self._locusts_users.kill()
        if finisher := self.controller.finish(cancel_calls=True):
            finisher.get(timeout=30)
        self.server.close()

    def _on_request(self, **request):
        self.requests.append(request)
        self.ended = monotonic()

    @property
    def finished(self):
        return any(report.final for report in self.master.messages(Report))

    @property
    def deltas(self):
        return [report.delta for report in self.master.messages(Report)]

    @property
    def total(self):
        return CallTally.total(tally for delta in self.deltas for tally in delta.cells.values())

    @property
    def errors(self):
        return [group for delta in self.deltas for group in delta.errors.values()]

    def tallies(self, *by):
        """By some of: operation, namespace, stage, warmup, second."""
        places = [("operation", "namespace", "stage", "warmup", "second").index(name) for name in by]
        found = defaultdict(CallTally)
        for delta in self.deltas:
            for cell, tally in delta.cells.items():
                found[tuple(cell[place] for place in places) if by[1:] else cell[places[0]]].merge(tally)
        return dict(found)

    def other_requests(self, purpose):
        return sum(delta.other_requests.get(purpose, 0) for delta in self.deltas)
