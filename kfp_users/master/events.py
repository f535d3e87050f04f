"""Our custom Locust events. They fire on the master, or in the single process of a local test."""

from locust.event import EventHook

# environment, run (a RunRecord), tasks (a list of Task, or None unless the scenario observes tasks)
run_finished = EventHook()
# environment, result (a Result), folder (a Path)
test_judged = EventHook()
# Internal. environment, builder (a ResultBuilder), inbox (an Inbox). Fires before anything is created.
test_prepared = EventHook()
# Internal. environment, request_type, name, response_time, error. The plugin adds it to Locust's statistics.
run_timed = EventHook()
