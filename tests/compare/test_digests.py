"""Pipelines are told apart by their content, and not by their names."""

import pytest
from msgspec.structs import replace

from kfp_users.compare.comparability import Test as Named
from kfp_users.compare.html import comparison_page
from kfp_users.compare.trend import trend_page
from kfp_users.errors import InputError
from kfp_users.pipelines.upload import digest
from kfp_users.scenario.model import Pipeline
from tests.compare.test_compare import compare, row
from tests.pipelines.samples import ARGO, load, write
from tests.support.results import Server, make_result

SOURCE = """\
from kfp import dsl

@dsl.component(base_image="python:3.11", packages_to_install=["b", "a"])
def step(x: int, y: int = 1) -> int:
    return x

@dsl.pipeline
def train(a: int = 1, b: int = 2):
    firsts = [step(x=a, y=b) for _ in range(4)]
    with dsl.ParallelFor([1, 2]) as item, dsl.If(firsts[0].output > b):
        step(x=item, y=a).after(*firsts)
"""


@pytest.mark.slow
def test_a_python_pipeline_keeps_its_digest_until_it_is_edited(tmp_path, monkeypatch):
    digests = []
    for number, source in enumerate((SOURCE, SOURCE, SOURCE.replace("return x", "return y"))):
        monkeypatch.setenv("PYTHONHASHSEED", str(number))
        digests.append(digest(load(write(tmp_path, source, f"{number}/file_{number}.py")).data))
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("pad_to", [None, 10_000])
def test_the_time_of_compiling_is_not_content(tmp_path, pad_to):
    def compiled(time):
        stamp = f"annotations:\n    pipelines.kubeflow.org/pipeline_compilation_time: '{time}'"
        return load(write(tmp_path, ARGO.replace("annotations:", stamp, 1)), pad_to=pad_to).data

    first, second = compiled("2026-01-01T10:00:00.123456"), compiled("2026-01-02T11:00:00")
    assert first != second
    assert digest(first) == digest(second)


def from_file(seed, file, content, server=None):
    """A test whose pipeline is named after its file, as `pipeline: ./train.py` names it."""
    result, name = make_result(seed, server, duration=100), file.partition(".")[0]
    lines = [replace(line, pipeline={name: 1} if line.pipeline else {}) for line in result.scenario.load]
    result.scenario = replace(result.scenario, load=lines, pipelines={name: Pipeline(source=f"/{file}")})
    result.pipeline_digests = {name: content} if content else {}
    result.runs_by_pipeline = {name: result.runs}
    for run in result.run_sample:
        run.pipeline = name
    return result


def test_a_renamed_file_is_the_same_pipeline():
    a, b = from_file(1, "train.yaml", "1"), from_file(2, "fit.py", "1", Server(run_s=60))
    comparison = compare(a, b)
    assert comparison.warnings == []
    assert row(comparison, "run.train", "median", "end_to_end").verdict == "slower"
    charts = comparison_page(comparison, [Named("a", a)], [Named("b", b)]).decode().split("<figure")
    assert "Candidate" in next(chart for chart in charts[1:] if "run.train end to end" in chart)
    assert b"are not alike" not in trend_page([Named("a", a), Named("b", b)])


def test_an_edited_file_is_refused_and_an_edited_python_pipeline_is_warned_of():
    with pytest.raises(InputError, match="the content of pipeline train: 1 against 2"):
        compare(from_file(1, "train.yaml", "1"), from_file(2, "train.yaml", "2"))
    with pytest.raises(InputError, match="the pipelines of start_run"):
        compare(from_file(1, "train.py", "1"), from_file(2, "fit.py", "2"))
    (warning,) = compare(from_file(1, "train.py:f", "1"), from_file(2, "train.py:f", "2")).warnings
    assert "the content of pipeline train" in warning


def test_a_missing_digest_is_no_difference_and_neither_is_a_built_in_in_another_format():
    assert compare(from_file(1, "train.yaml", None), from_file(2, "train.yaml", "2")).warnings == []
    a, b = (make_result(seed, duration=30, pipeline_digests={"hello": str(seed)}) for seed in (1, 2))
    assert compare(a, b).warnings == []
