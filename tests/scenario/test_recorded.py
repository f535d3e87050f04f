"""The keys that keep a site's true runs and bursts."""

import pytest
from pytest import approx

from kfp_users.scenario.model import RecordedRun

SITE = """
recorded: {bursts_every: 1h, busiest_namespace: 60%}
pipelines:
  a:
    source: sleep
    recorded: {run_time: 5m4s, pods: 3.5, requests: {cpu: 500m, memory: 2Gi, nvidia.com/gpu: 1}, limits: {}}
load:
  start_run: {rate: 1/min, pipeline: a}
  burst: {do: start_run, count: 120, at: 30m, over: 4s, pipeline: noop}
"""


def test_true_runs_and_bursts_are_data(load):
    scenario = load(SITE)
    requests = {"cpu": 0.5, "memory": 2**31, "nvidia.com/gpu": 1}
    assert scenario.pipelines["a"].recorded == RecordedRun(run_time=304, pods=3.5, requests=requests, limits={})
    assert (scenario.load[1].over, scenario.recorded.busiest_namespace) == (4, 0.6)
    assert scenario.load[0].rate.per_second == approx(1 / 60)


def test_a_search_sustains_the_runs_of_the_bursts_too(load):
    steady, burst = load(SITE + "find: capacity").load
    assert (steady.rate.per_second, burst.count) == (approx(3 / 60), 120)
    assert steady.shares == approx({"a": 1 / 3, "noop": 2 / 3})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("run_time: 5m4s, ", "", "`run_time` is missing"),
        ("5m4s", "304", "run_time: `304` has no unit"),
        ("cpu: 500m", "cores: 1", "`cores` isn't a resource"),
        ("60%", "0%", "Write a share above 0%"),
        ("rate: 1/min", "rate: 1/min, over: 1s", "only a burst is spread"),
        ("load:", "duration: 30m2s\nload:", "the burst lasts until 30m4s, and the test ends at 30m2s"),
    ],
)
def test_mistakes_are_named(problems, old, new, message):
    (found,) = problems(SITE.replace(old, new))
    assert message in found
