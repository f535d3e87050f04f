"""The observers of one test. They run as greenlets in the master, and none of their failures stops the load."""

from collections.abc import Callable, Sequence

from kfp_users import text
from kfp_users.observe.apiserver import ApiServerObserver
from kfp_users.observe.base import Context, Observer
from kfp_users.observe.components.observer import ComponentObserver
from kfp_users.observe.database.observer import DatabaseObserver
from kfp_users.observe.installation import InstallationObserver
from kfp_users.observe.prometheus import QueryObserver
from kfp_users.observe.runs.observer import RunObserver
from kfp_users.observe.signs.observer import SignObserver
from kfp_users.results.model import Result, RunRecord

OBSERVERS: Sequence[type[Observer]] = (
    InstallationObserver,
    ApiServerObserver,
    QueryObserver,
    RunObserver,
    ComponentObserver,
    SignObserver,
    DatabaseObserver,
)


class Observers:
    def __init__(self, context: Context, kinds: Sequence[type[Observer]] = OBSERVERS) -> None:
        self.context = context
        self._observers = [kind(context) for kind in kinds]
        self._stopped = False

    def before_setup(self) -> None:
        self._each(lambda observer: observer.before_setup())

    def start(self) -> None:
        self._each(lambda observer: observer.start())

    def run_accepted(self, record: RunRecord) -> None:
        self._each(lambda observer: observer.run_accepted(record))

    def setup_run_accepted(self, record: RunRecord) -> None:
        self._each(lambda observer: observer.setup_run_accepted(record))

    def run_closed(self, record: RunRecord) -> None:
        self._each(lambda observer: observer.run_closed(record))

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self.context.greenlets.kill(timeout=5)
            self._each(lambda observer: observer.stop())

    def add_to(self, result: Result) -> None:
        result.series = {name: readings.series() for name, readings in self.context.observations.readings.items()}
        self._each(lambda observer: observer.add_to(result))
        result.missing_access = list(self.context.observations.missing_access.values())
        result.notes += self.context.notes

    def _each(self, step: Callable[[Observer], None]) -> None:
        for observer in self._observers:
            try:
                step(observer)
            except Exception as error:
                name = type(observer).__name__
                self.context.note(name, f"{name} failed, so its figures are incomplete: {text.one_line(repr(error))}.")
