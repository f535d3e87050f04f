"""How `cluster run` ends when something other than the test goes wrong."""

from unittest.mock import Mock

import pytest

from kfp_users.cluster import commands, namespace, places
from kfp_users.errors import InputError
from kfp_users.kube.client import KubeError
from tests.cluster.support import HOST, invoke


@pytest.fixture
def monitor(monkeypatch):
    monitor, place = Mock(), Mock(cluster_name="test")
    place.name = "load"
    monkeypatch.setattr(namespace, "Namespace", lambda *_: place)
    monkeypatch.setattr(places, "look", lambda *_: None)
    monkeypatch.setattr(commands, "Monitor", lambda *_: monitor)
    monkeypatch.setattr(commands, "Interrupts", Mock())
    monkeypatch.setattr(commands.creation, "create_all", Mock())
    return monitor


def run(folder):
    return invoke("run", "smoke", "-H", HOST, "--image", "example/kfp-load:1", "--results", str(folder))


def test_losing_kubernetes_during_the_test_exits_3(monitor, tmp_path):
    monitor.follow.side_effect = KubeError("The login has expired.", 401)
    done = run(tmp_path)
    assert done.exit_code == 3 and "still in the cluster" in done.stderr


def test_results_that_cannot_be_written_are_the_error_that_exits_2(monitor, tmp_path):
    monitor.finish.side_effect = InputError("The disk is full.")
    with pytest.raises(InputError, match="disk is full"):
        run(tmp_path)


def test_another_programs_junit_is_refused_before_anything_is_created(monitor, tmp_path):
    (tmp_path / "junit.xml").write_text("theirs")
    with pytest.raises(InputError, match="did not write"):
        run(tmp_path)
    assert not commands.creation.create_all.called
