"""What both pages do to a test, and what they know about it."""

import logging
from collections.abc import Sequence
from time import monotonic
from typing import Any

from locust.env import Environment
from locust.runners import MasterRunner

from kfp_users import text
from kfp_users.diagnose.live import live_causes
from kfp_users.errors import InputError
from kfp_users.master.preflight import PreparedTest, TestRequest, read_scenario
from kfp_users.master.runner import TestRunner
from kfp_users.master.simulator import SIMULATED
from kfp_users.plugin.web import form as fields
from kfp_users.plugin.web.form import Form
from kfp_users.report.progress import Progress
from kfp_users.results.model import Cause, Result
from kfp_users.scenario.loader import shipped_scenarios
from kfp_users.scenario.model import Rate
from kfp_users.scenario.quantities import spelled_rate
from kfp_users.scenario.words import quote

_RESET = "Reset cleared Locust's statistics only. kfp-load's figures and its report cover the whole test."


class Controls:
    def __init__(self, environment: Environment, test_runner: TestRunner) -> None:
        self.runner = test_runner
        # Only these, because a scenario can name Python files to run, and the form has no login.
        self.scenarios = list(dict.fromkeys([test_runner.options.scenario, *shipped_scenarios()]))
        # What the latest test was started with, or else the command line.
        self.latest = test_runner.request()
        self.notice = ""
        # Whether Reset was pressed since the latest test ended.
        self.cleared = False
        self._environment = environment
        self._diagnosed: tuple[Result | None, list[Cause]] = (None, [])
        environment.host = test_runner.options.host or SIMULATED
        environment.events.reset_stats.add_listener(self._on_reset)

    @property
    def running(self) -> bool:
        return self.runner.busy and not self.runner.concluded

    def request(self, form: Form, classes: Sequence[str] = ()) -> TestRequest:
        """An empty field takes the scenario's value, and an absent one the command line's. Raises InputError."""
        name = form.get("scenario") or self.runner.options.scenario
        if name not in self.scenarios:
            raise InputError(f"Choose one of {', '.join(self.scenarios)}. For another file, restart with --scenario.")
        given: dict[str, Any] = {
            key: read(form)
            for field, key, read in (
                ("user_count", "users", fields.users),
                ("spawn_rate", "spawn_rate", fields.spawn_rate),
                ("run_time", "run_time", fields.run_time),
                ("scale", "scale", lambda form: fields.scale(form) or 1.0),
            )
            if field in form
        }
        if "host" in form:
            given["host"] = form["host"]
        if classes:
            # With every class selected, the classes of `users_from` take part too.
            given["classes"] = () if set(classes) >= set(self._environment.available_user_classes or ()) else classes
        if rates := fields.rates(form):
            # A field's name must not reach any other key of the scenario.
            if unknown := rates.keys() - self.rates_of(name).keys():
                raise InputError(f"{name} has no rate for {quote(min(unknown))}. Load the page again.")
            given["overrides"] = [f"load.{line}.rate={spelled_rate(rate)}" for line, rate in rates.items()]
        return self.runner.request(scenario=name, **given)

    def rates_of(self, name: str) -> dict[str, Rate]:
        scenario = read_scenario(self._environment, name, self.runner.options.overrides)
        return {load.name: load.rate for load in scenario.load if load.rate}

    def prepare(self, request: TestRequest) -> PreparedTest:
        """Runs the preflight, so that the form can show its errors. Raises KfpLoadError."""
        if self.runner.busy or self.runner.checking:
            raise InputError("A test is already under way. Stop it, or wait for its end.")
        if isinstance(self._environment.runner, MasterRunner) and not self._environment.runner.worker_count:
            raise InputError("No worker is connected. Start one with `kfp-load worker`.")
        prepared = self.runner.prepare(request)
        self.latest, self.notice, self.cleared = request, "", False
        return prepared

    def change(self, form: Form) -> None:
        """Raises InputError."""
        self.runner.change(fields.users(form), fields.spawn_rate(form), fields.scale(form), fields.rates(form))
        self.notice = ""

    def progress(self) -> Progress:
        runner, test = self.runner, self.runner.test
        return Progress(
            status=test.current_status() if test and self.running else None,
            head=test.builder.head if test else None,
            result=runner.result,
            causes=self._causes(runner.result),
            problem=runner.problem,
            checking=self._checking(),
            notice=self.notice if self.running else "",
            said=list(runner.said),
            simulated=test.builder.head.simulated if test else self._environment.host == SIMULATED,
            saved=bool(test and test.builder.has_verdict and test.builder.saved),
        )

    def _checking(self) -> str:
        if self.runner.checking is None:
            return ""
        request, began = self.runner.checking
        # Not the host as typed, which may hold a password until the preflight refuses it.
        return f"Checking {request.scenario} and the server, for {text.duration(round(monotonic() - began))} so far."

    def _causes(self, result: Result | None) -> list[Cause]:
        """Once for each snapshot, however many pages are open."""
        if result is None or result.complete:
            return []
        if self._diagnosed[0] is not result:
            self._diagnosed = (result, [])
            try:
                self._diagnosed = (result, live_causes(result))
            except Exception:
                # The page must keep its Stop button. The final diagnosis reports a rule that fails.
                logging.debug("The causes so far could not be found", exc_info=True)
        return self._diagnosed[1]

    def _on_reset(self) -> None:
        if self.running:
            self.notice = _RESET
        else:
            self.cleared = True
