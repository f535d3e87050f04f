"""What must hold of every result."""


def assert_balanced(result):
    for name, calls in result["operations"].items():
        assert calls["scheduled"] == calls["dropped"] + calls["ok"] + calls["failed"], name
    runs = result["runs"]
    assert runs["accepted"] == runs["succeeded"] + runs["failed"] + runs["unfinished"] + runs["lost"]


def assert_equal_to_the_server(result, sim):
    """Every request in the server's log is in the result, as load or as another request, and so is every run."""
    assert_balanced(result)
    sent = sum(calls["requests"] for calls in result["operations"].values())
    assert sent + sum(result["generator"]["other_requests"].values()) == sim.counts().total()
    assert result["runs"]["accepted"] + result["setup_runs"] == sim.state()["runs_created"]


def check(result, name):
    return next(each for each in result["checks"] if each["name"] == name)
