"""What a comparison says about a run's time and the installations."""

import io
import json
from html import unescape

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace
from rich.console import Console

from kfp_users.compare import comparability, judge, outputs, tables
from kfp_users.compare.html import comparison_page
from kfp_users.compare.installations import Unread
from kfp_users.results.histogram import Histogram
from kfp_users.results.installation import Setting
from tests.support.explained import BREAKDOWN, installation
from tests.support.golden import golden
from tests.support.results import make_result


def compared(a, b):
    return judge.compare([comparability.Test("a", a)], [comparability.Test("b", b)])


def observed(seed, foreign="", **parts):
    result = make_result(seed, duration=60, installation=installation(foreign))
    result.runs.breakdown_s = BREAKDOWN | parts
    return result


def differences(comparison):
    return {each.what: (each.baseline, each.candidate) for each in comparison.installation_differences}


def test_every_output_names_the_part_that_grew_and_the_setting_that_differs():
    a, b = observed(1), observed(2, controller_wait=40.0)
    b.installation.workloads[1].settings["DEFAULT_REQUEUE_TIME"] = Setting("30s")
    comparison, stream = compared(a, b), io.StringIO()
    outputs.show(comparison, Console(file=stream, width=160))
    page = comparison_page(comparison, [comparability.Test("a", a)], [comparability.Test("b", b)]).decode()
    golden("compare/whole.md", outputs.as_markdown(comparison).decode())
    for output in (stream.getvalue(), outputs.as_markdown(comparison).decode(), page):
        assert tables.run_time_change(comparison.run_time, 0.1) in unescape(output)
        assert "DEFAULT_REQUEUE_TIME" in output and "30s" in output
    stored = json.loads(outputs.as_json(comparison))
    assert {"part": "controller_wait", "baseline": 16.2, "candidate": 40.0} in stored["run_time"]["parts"]
    assert [each["candidate"] for each in stored["installation_differences"]] == ["30s"]


def test_a_side_without_pods_is_compared_by_the_parts_that_both_have():
    a, b = observed(1), observed(2)
    b.runs.breakdown_s = {"submit": 0.1, "controller_wait": 16.2, "drivers": 8.1, "step_pods": 5.2, "reporting": 1.4}
    times = compared(a, b).run_time
    assert all(each.baseline == pytest.approx(each.candidate) for each in times.parts)
    assert tables.run_time_change(times, 0.1) is None
    b.runs.breakdown_s = None
    assert compared(a, b).run_time is None


def test_a_steps_time_is_split_by_the_kinds_of_its_requests():
    a, b = observed(1), observed(2)
    assert compared(a, b).step_time is None
    kinds = ({"create_task": [0.01], "cache_entry": [0.002]}, {"create_task": [0.004], "get_run": [0.005] * 3})
    for result, step in zip((a, b), kinds, strict=True):
        calls = next(iter(result.operations.values())).measured
        calls.parts = {kind: Histogram.of(times * calls.ok) for kind, times in step.items()}
    comparison = compared(a, b)
    found = {each.part: (each.baseline, each.candidate) for each in comparison.step_time.parts}
    assert found == {"cache_entry": (0.002, 0), "create_task": (0.01, 0.004), "get_run": (0, 0.015)}
    assert tables.sections(comparison)[1].rows[0] == ("cache_entry", "2 ms", "none")
    calls.failed = 1
    assert compared(a, b).step_time is None


def test_what_differs_between_installations():
    a, b = observed(1), observed(2)
    server = b.installation.workloads[0]
    server.replicas, server.limits, server.settings["CLIENTQPS"] = 2, {}, Setting("5")
    del b.installation.workloads[1]
    b.installation.quotas, b.installation.nodes[0].name = [], "a-replacement"
    assert differences(compared(a, b)) == {
        "API server: replicas": ("1", "2"),
        "API server: limits": ("cpu 500m", "none"),
        "Argo's controller": ("installed", "none"),
        "Quota compute in kubeflow": ("pods 10", "none"),
    }


def test_what_could_not_be_read_is_said_and_is_no_difference():
    a, b = observed(1), observed(2)
    b.installation.quotas, b.installation.workloads[0].settings["CLIENTQPS"] = None, Setting(None)
    for comparison, side in ((compared(a, b), "candidate"), (compared(b, a), "baseline")):
        assert not differences(comparison)
        assert f"the quotas ({side}), API server: CLIENTQPS ({side})." in tables.sections(comparison)[-1].sentence
    b.installation, b.server = None, replace(b.server, version="2.17.0")
    assert compared(a, b).installation_unread == [Unread("the cluster", ["candidate"])]
    assert not tables.sections(compared(a, b))[-1].rows


def test_an_installations_text_stays_text_in_markdown():
    comparison = compared(observed(1), observed(2, "|<img src=x>[a](b)\n# c"))
    page = MarkdownIt("commonmark").enable("table").render(outputs.as_markdown(comparison).decode())
    assert "|&lt;img src=x&gt;[a](b)" in page
    assert not any(tag in page for tag in ("<img", "<a ", "<h1"))
