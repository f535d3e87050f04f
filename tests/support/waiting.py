"""Waiting for a condition. The limits only bound a hang: no test depends on how long something takes."""

import time


def wait_until(condition, what="the condition", seconds=180, sleep=None):
    """The first true value of `condition()`. Pass `gevent.sleep` if it takes another greenlet to meet it."""
    __tracebackhide__ = True
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"gave up waiting for {what() if callable(what) else what}"
        # Asking costs CPU in the process that is asked, so a long wait asks less often.
        (sleep or time.sleep)(min(0.005 + waited / 10, 0.1))
    return value
