"""What master and workers tell each other. None of it holds a credential."""

import msgspec
from msgspec import Struct

from kfp_users.api.server import Server
from kfp_users.lifecycle.schedules import Schedule
from kfp_users.lifecycle.spaces import Space
from kfp_users.lifecycle.tickets import Ticket
from kfp_users.pipelines.package import Package
from kfp_users.results.delta import Delta
from kfp_users.scenario.model import Scenario
from kfp_users.schedule.timetable import Segment

# Locust's message types. A greeting is a plain dict, so that any two versions understand each other's.
GREETING = "kfp-load.greeting"
LETTER = "kfp-load.letter"


class _Message(Struct, tag=True):
    pass


class Plan(_Message, kw_only=True):
    test_id: str
    # The test whose name the preloaded objects carry.
    owner: str
    # This worker's own number, for unique names.
    number: int = 0
    scenario: Scenario
    server: Server
    packages: dict[str, Package]
    spaces: list[Space]
    # The text of each `users_from` file, for workers that don't have it.
    sources: dict[str, bytes]
    user_classes: list[str]


class Go(_Message):
    # The master's monotonic time at second 0.
    zero: float
    segments: list[Segment]
    # Given when a preload has changed them.
    spaces: list[Space] | None = None


class Finish(_Message):
    """Start no more calls, and report when the last has ended. In a `hurry`, break off those in flight."""

    hurry: bool = False


class Answer(_Message):
    value: bool | str | None


class Ready(_Message):
    problem: str | None = None


class Admit(_Message):
    """Answered with whether the run may be started."""

    ticket: Ticket
    wait: bool = False


class Created(_Message):
    name: str
    run_id: str
    submit_s: float | None = None


class NotCreated(_Message):
    name: str
    may_exist: bool
    may_come: bool = False


class Reserve(_Message):
    """Answered with whether there are places for a schedule's runs."""

    places: int


class Scheduled(_Message):
    schedule: Schedule


class Borrow(_Message):
    """Answered with the ID of a run that has ended, if there is one."""

    namespace: str
    failed: bool = False


class Report(_Message):
    delta: Delta
    final: bool = False


ToWorker = Plan | Go | Finish | Answer
ToMaster = Ready | Admit | Created | NotCreated | Reserve | Scheduled | Borrow | Report

# A letter is the test's ID, the number of the question that it asks or answers (else 0), and the message.
encode = msgspec.msgpack.Encoder().encode
decode_for_worker = msgspec.msgpack.Decoder(tuple[str, int, ToWorker]).decode
decode_for_master = msgspec.msgpack.Decoder(tuple[str, int, ToMaster]).decode
