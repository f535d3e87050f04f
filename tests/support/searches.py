"""A capacity search against a random server with a known ceiling."""

import random
from itertools import count

from kfp_users.api.failures import AUTH, CallFailed
from kfp_users.questions import question_of
from tests.support import ceilings
from tests.support.fake_master import FakeMaster

KINDS = ("slots", "controller", "shared cpu", "creates")
EXPIRED = CallFailed(AUTH, "HTTP 401: Jwt is expired", 401)


class RandomSearch:
    def __init__(self, seed, folder, *, factor=1, repeat=0, **scenario):
        """`factor` is on the ceiling, and each `repeat` has other noise."""
        draw = random.Random(f"search/{seed}")
        self.kind, self.seconds = KINDS[seed % len(KINDS)], draw.uniform(5, 45)
        self.at_once = round(2 ** draw.uniform(1, 5.3))
        # Runs a second.
        self.ceiling = self.at_once / self.seconds
        first = self.ceiling * 2 ** draw.uniform(-4, 1.5)
        self.budget = draw.choice([1800, 1800, 1800, 1080, round(8 * self.seconds + 30)])
        self.at_once, self.ceiling = self.at_once * factor, self.ceiling * factor
        self.master = FakeMaster(
            folder,
            question=question_of,
            seed=seed,
            find="capacity",
            duration=f"{self.budget}s",
            arrivals=draw.choice(["even", "even", "even", "poisson"]) if self.kind != "creates" else "even",
            load={"start_run": f"{first * 60:.3f}/min"},
            limits={"active_runs": 200},
            expect={"start_run": "p95 < 1s"},
            **scenario,
        )
        server = self.server = self.master.server
        self.noise = draw.choice([0.0, 0.1, 0.3])

        for _ in range(repeat):
            draw.seed(draw.random())

        def length(run):
            return self.seconds * draw.uniform(1 - self.noise, 1 + self.noise)

        if self.kind == "slots":
            ceilings.with_slots(server, self.at_once, length)
        elif self.kind == "controller":
            ceilings.with_controller(server, self.ceiling, length)
        elif self.kind == "shared cpu":
            ceilings.with_shared_cpu(server, self.at_once, length)
        else:
            ceilings.with_slots(server, 1000, length)
            ceilings.with_create_limit(server, self.ceiling)
        self.troubles = [name for name in ("stray errors", "slow recovery") if draw.random() < 0.3]
        if "stray errors" in self.troubles:
            numbers, strays = count(), set(draw.sample(range(150), 2))
            ceilings.with_failures(server, "create_run", lambda: next(numbers) in strays)
            ceilings.with_failures(server, "list_runs", lambda: self.master.phase == "trial" and draw.random() < 0.01)
        if "slow recovery" in self.troubles:
            most = 1.6 * self.at_once + 2
            ceilings.with_slow_recovery(server, lambda: len(server.active_runs()) > most, draw.uniform(20, 90))
        self.login_ends = draw.uniform(5, 10 * self.seconds) if draw.random() < 0.1 else None
        if self.login_ends:
            self.troubles.append("lost login")
            for method in ("create_run", "list_runs", "get_run"):
                ceilings.with_failures(server, method, self._is_logged_out, EXPIRED)

    def _is_logged_out(self):
        return self.master.test.builder.now() > self.login_ends

    def __str__(self):
        return (
            f"{self.kind}, {self.at_once} at once for {self.seconds:.1f} s, so {self.ceiling * 60:.1f}/min; "
            f"noise {self.noise}; {self.budget} s; {self.master.test.prepared.scenario.arrivals}; {self.troubles}"
        )
