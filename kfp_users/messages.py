"""The messages between master and workers. None of them contains a credential."""

import msgspec
from msgspec import Struct

from kfp_users.api.server import Server
from kfp_users.pipelines.package import Package
from kfp_users.provision.fixtures import Fixture
from kfp_users.results.delta import Delta
from kfp_users.scenario.model import Scenario
from kfp_users.schedule.timetable import Segment
from kfp_users.tracking.run_request import RunRequest
from kfp_users.tracking.schedules import Schedule

# Locust's message types. A greeting is a plain dict, so that any two versions understand each other's.
GREETING = "kfp-load.greeting"
MESSAGE = "kfp-load.message"


class _Message(Struct, tag=True):
    pass


class Plan(_Message, kw_only=True):
    test_id: str
    # The ID of the test that created the preloaded objects.
    owner: str
    # This worker's own number, for unique names.
    number: int = 0
    scenario: Scenario
    server: Server
    packages: dict[str, Package]
    fixtures: list[Fixture]
    # The text of each `users_from` file, for workers that don't have it.
    sources: dict[str, bytes]
    user_classes: list[str]


class Go(_Message):
    # The master's monotonic time at second 0.
    zero: float
    segments: list[Segment]
    # Sent only when a preload has changed them.
    fixtures: list[Fixture] | None = None


class Finish(_Message):
    """Start no more calls, and report when the last has ended. With `cancel_calls`, cancel those in flight."""

    cancel_calls: bool = False


class Answer(_Message):
    value: bool | str | None


class Ready(_Message):
    problem: str | None = None


class Admit(_Message):
    """Answered with whether the run may be started."""

    request: RunRequest
    wait: bool = False


class Created(_Message):
    name: str
    run_id: str
    submit_s: float | None = None


class NotCreated(_Message):
    name: str
    may_exist: bool
    may_come: bool = False


class Terminating(_Message):
    """Sent before an operation terminates a run, whose failure is then not KFP's."""

    run_id: str


class Reserve(_Message):
    """Answered with whether limits.active_runs has room for this many runs of a schedule."""

    slots: int


class Scheduled(_Message):
    schedule: Schedule


class TakeFinishedRun(_Message):
    """Answered with the ID of a run that has ended, if there is one."""

    namespace: str
    failed: bool = False


class TakeStepRun(_Message):
    """Answered with a StepRun as JSON, if one can be had. No other worker gets it."""

    namespace: str
    pipeline: str


class Report(_Message):
    delta: Delta
    final: bool = False


ToWorker = Plan | Go | Finish | Answer
ToMaster = (
    Ready | Admit | Created | NotCreated | Terminating | Reserve | Scheduled | TakeFinishedRun | TakeStepRun | Report
)

# Each is sent as the test's ID, a request ID that pairs it with its Answer (0 if it needs none), and the message.
encode = msgspec.msgpack.Encoder().encode
decode_for_worker = msgspec.msgpack.Decoder(tuple[str, int, ToWorker]).decode
decode_for_master = msgspec.msgpack.Decoder(tuple[str, int, ToMaster]).decode
