import json

import pytest

from kfp_users.kube import watch as module
from kfp_users.kube.client import KubeError
from kfp_users.kube.watch import Watch
from kfp_users.observe.pod_store import PodStore
from kfp_users.observe.runs.store import RunStore
from kfp_users.observe.runs.watches import PodSink
from tests.support.pods import pod

EXPIRED = {"kind": "Status", "metadata": {}, "status": "Failure", "message": "too old resource version", "code": 410}


class ScriptEnded(Exception):
    pass


class ScriptedKube:
    """Answers each request with the next entry: a page, an error, or a watch's events, which may end in an error."""

    host = "https://cluster"

    def __init__(self, script):
        self.script = list(script)
        self.requests = []

    def _next(self, kind, query):
        self.requests.append((kind, query.get("resourceVersion") or query.get("continue")))
        if not self.script:
            raise ScriptEnded
        if isinstance(entry := self.script.pop(0), Exception):
            raise entry
        return entry

    def get(self, path, **query):
        return json.dumps(self._next("list", query)).encode()

    def watch(self, path, **query):
        return self._lines(self._next("watch", query))

    def _lines(self, events):
        for each in events:
            if isinstance(each, Exception):
                raise each
            yield each if isinstance(each, bytes) else json.dumps({"type": each[0], "object": each[1]}).encode()


def page(version, *items, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": list(items)}


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(module.gevent, "sleep", lambda seconds: seconds and taken.append(seconds))
    monkeypatch.setattr(module.time, "monotonic", lambda: 1000.0)
    return taken


def play(*script):
    kube, store, problems = ScriptedKube(script), PodStore(lambda: 0.0, {}), []
    store.follow("run")
    watch = Watch(kube, "/pods", {}, PodSink(RunStore(lambda: 0.0, lambda _: None), store, "ns"))
    watch.begin()
    with pytest.raises(ScriptEnded):
        watch.run(problems.append)
    return kube.requests, {record.name: record for record in store.by_run.get("run", [])}, problems


def test_a_watch_resumes_from_the_last_event_or_bookmark(pauses):
    requests, pods, problems = play(
        page(5, pod("old")), [("ADDED", pod(version=6))], [("BOOKMARK", {"metadata": {"resourceVersion": "9"}})]
    )
    assert requests == [("list", None), ("watch", "5"), ("watch", "6"), ("watch", "9")]
    assert (list(pods), problems) == (["a"], [])


def test_what_is_replayed_after_a_disconnect_is_not_timed_by_its_arrival(pauses):
    requests, pods, problems = play(
        page(5),
        [("ADDED", pod(version=6)), KubeError("reset")],
        KubeError("refused"),
        [("MODIFIED", pod(scheduled=0, started=2, version=7))],
    )
    assert [version for _, version in requests] == [None, "5", "6", "6", "7"]
    assert (pods["a"].seen_running, pods["a"].startup_s) == (None, 2)
    assert len(problems) == 2


@pytest.mark.parametrize("expiry", [[("ERROR", EXPIRED)], KubeError("gone", 410)])
def test_an_expired_watch_lists_every_page_and_notices_what_vanished(pauses, expiry):
    requests, pods, problems = play(
        page(5),
        [("ADDED", pod("kept")), ("ADDED", pod("vanished", version=7))],
        expiry,
        page(50, pod("kept", scheduled=0, started=1, finished=4), more="next"),
        page(50, pod("new", scheduled=0, started=3)),
    )
    assert requests[-3:] == [("list", None), ("list", "next"), ("watch", "50")]
    assert {name: record.startup_s for name, record in pods.items()} == {"kept": 1, "vanished": None, "new": 3}
    assert pods["vanished"].waiting == "deleted during a break in the watch"
    assert problems == []


def test_a_garbled_event_causes_a_new_listing(pauses):
    _, pods, problems = play(page(5), [b"<html>"], page(9, pod()))
    assert (list(pods), len(problems)) == (["a"], 1)


def test_it_backs_off_when_the_server_ends_each_watch_at_once(pauses):
    play(page(5), *[[]] * 8)
    assert pauses == [0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10]


@pytest.mark.parametrize(
    ("read_seconds", "expected"), [(0.01, [0.05] * 30), (0.0009, [0] * 5)], ids=["caught up", "behind"]
)
def test_a_watch_pauses_only_when_caught_up_and_always_lets_others_run(monkeypatch, read_seconds, expected):
    clock, sleeps = [0.0], []
    monkeypatch.setattr(module.gevent, "sleep", sleeps.append)
    monkeypatch.setattr(module.time, "monotonic", lambda: clock[0])

    def lines():
        for number in range(30):
            clock[0] += read_seconds
            yield number

    assert list(module._in_batches(lines())) == list(range(30))
    assert sleeps == expected
