"""Notices when a test starts a process or sleeps, so that `make unit` stays quick without a list of what isn't."""

import sys
import threading
import time

import gevent

# Shorter sleeps only let a thread or a greenlet have its turn.
_LONGEST_SLEEP = 0.1
_noted = []


def note(deed):
    _noted.append(deed)


def take():
    """What has been noted since the last call."""
    deeds, _noted[:] = sorted(set(_noted)), []
    return deeds


def install():
    sys.addaudithook(_audit)
    time.sleep, gevent.sleep = _watched(time.sleep), _watched(gevent.sleep)


def _audit(event, arguments):
    if event in ("subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"):
        note("starts a process")


def _watched(sleep):
    def watched(seconds=0, *arguments, **options):
        # A sleep in the background holds up no test.
        in_the_test = threading.current_thread() is threading.main_thread() and gevent.getcurrent().parent is None
        if seconds > _LONGEST_SLEEP and in_the_test:
            note("sleeps")
        return sleep(seconds, *arguments, **options)

    return watched
