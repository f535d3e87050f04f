"""The simulator answers the recorded tour as the real server did: same status, content type, keys and types."""

import json
import re

import pytest

from tests.contract.record import RECORDED, tour
from tests.support.sim import Sim

NAMES = sorted(path.relative_to(RECORDED).as_posix() for path in RECORDED.glob("*/*.json"))
# Values that a client branches on, so they must be equal too.
EXACT = ("code", "state", "status", "storage_state", "mode", "total_size", "multi_user", "type", "relationship")


def shape(value, path="", key=""):
    """Every path in a JSON value with its type. A list's items are merged."""
    if isinstance(value, dict):
        return {f"{path}: object"}.union(*(shape(each, f"{path}.{name}", name) for name, each in value.items()))
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(shape(each, f"{path}[]") for each in value))
    # Up to timing: the states that were passed through, which of two runs is listed first, a v1 job's late status.
    if key in EXACT and not re.search(r"_history|task_details|runs\[\]\.stat|^(\.jobs\[\])?\.status", path):
        return {f"{path} = {value}"}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


@pytest.fixture(scope="module")
def simulated(slow):
    with pytest.MonkeyPatch.context() as patch, Sim(run_seconds=0) as sim:
        patch.setenv("KFP_TOKEN", "secret")
        single_user = tour(sim.url)
        sim.set(multi_user=True, namespaces=["team-a"], tokens=["secret"])
        return single_user | tour(sim.url, "team-a", "team-c")


def test_every_step_of_the_tour_was_recorded(simulated):
    assert sorted(simulated) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_the_simulator_answers_like_the_real_server(simulated, name):
    real, ours = json.loads((RECORDED / name).read_text()), simulated[name]
    assert (ours["status"], ours["content_type"]) == (real["status"], real["content_type"])
    assert shape(ours["body"]) == shape(real["body"])
