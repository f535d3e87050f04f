"""Gives a FakeServer a known ceiling, in one of the ways in which real ones have it. Rates are runs a second."""

import heapq
from collections import deque
from math import inf

from kfp_users.api.failures import CallFailed


def _on_new_run(server, settle):
    add_run = server.add_run

    def add(*args):
        run = add_run(*args)
        settle(run)
        return run

    server.add_run = add


def with_slots(server, slots, seconds, not_before=0.0):
    """Like Argo's parallelism. `seconds` gives a run's length. Nothing begins in the first `not_before` seconds."""
    free_at = [server.clock.time() + not_before] * slots

    def queue(run):
        run.begins = max(heapq.heappop(free_at), server.clock.time())
        run.ends = run.begins + seconds(run)
        heapq.heappush(free_at, run.ends)

    _on_new_run(server, queue)


def with_controller(server, rate, seconds):
    """Like a controller that takes up one run after another."""
    free_at = [0.0]

    def queue(run):
        free_at[0] = max(free_at[0] + 1 / rate, server.clock.time())
        run.ends = free_at[0] + seconds(run)

    _on_new_run(server, queue)


def with_shared_cpu(server, knee, seconds, efficiency=lambda active: 1.0):
    """Like a node: all runs slow down together, gradually, as their number nears `knee`."""
    work = {}

    def begin(run):
        run.ends, work[run.id] = inf, (run, seconds(run))

    def advance(step=0.5):
        while True:
            server.clock.sleep(step)
            speed = efficiency(len(work)) * (1 + (len(work) / knee) ** 6) ** (-1 / 6)
            for run, left in list(work.values()):
                work[run.id] = (run, left - step * speed)
                if left <= step * speed / 2:
                    run.ends = server.clock.time()
                    del work[run.id]

    _on_new_run(server, begin)
    server.clock.spawn(advance)


def with_create_limit(server, rate):
    """Like CLIENTQPS: a create waits for its turn."""
    free_at = [0.0]

    def wait():
        free_at[0] = max(free_at[0] + 1 / rate, server.clock.time())
        server.clock.sleep(free_at[0] - server.clock.time())

    before(server, "create_run", wait)


def with_slow_recovery(server, is_overloaded, seconds):
    """Once it is overloaded, creates take 3 s until it has had that many seconds of rest."""
    ill_until = [0.0]

    def slow():
        if is_overloaded():
            ill_until[0] = server.clock.time() + seconds
        if server.clock.time() < ill_until[0]:
            server.clock.sleep(3)

    before(server, "create_run", slow)


def creates_exceed(server, rate, window):
    """For `with_slow_recovery`."""
    recent = deque()

    def exceeded():
        recent.append(now := server.clock.time())
        while recent[0] <= now - window:
            recent.popleft()
        return len(recent) > rate * window

    return exceeded


def with_failures(server, method, fails, failure=None):
    def fail():
        if fails():
            raise failure or CallFailed("http 503", "unavailable", 503)

    before(server, method, fail)


def with_failing_runs(server, fails):
    _on_new_run(server, lambda run: setattr(run, "state", "FAILED") if fails() else None)


def with_endless_runs(server, hangs):
    _on_new_run(server, lambda run: setattr(run, "ends", inf) if hangs() else None)


def before(server, method, action):
    earlier = server.before[method]
    server.before[method] = lambda: (earlier(), action())
