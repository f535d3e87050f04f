"""Our custom Locust events. They fire on the master, or in the single process of a local test."""

import locust
from locust.event import EventHook

# environment, run (a RunRecord), tasks (a list of Task, or None unless the scenario observes tasks)
run_finished = EventHook()
# environment, result (a Result), folder (a Path)
test_judged = EventHook()
# For the batch command: environment, books (a Books), before anything is created.
test_prepared = EventHook()

vars(locust.events).update(run_finished=run_finished, test_judged=test_judged)
