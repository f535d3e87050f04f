"""Results of earlier releases, as they are once loaded."""

import pytest
from msgspec.structs import replace

from kfp_users.questions.capacity.figure import is_search
from kfp_users.results.store import load_result, result_json
from tests.support.results import full_result


@pytest.mark.parametrize(
    ("flags", "searched"),
    [
        ([{}], False),
        ([{}, {"probe": True}], False),
        ([{}, {}], True),
        ([{"probe": True}, {}], True),
        ([{"trial": True}], True),
    ],
)
def test_a_capacity_test_of_one_stage_is_told_from_a_search(tmp_path, flags, searched):
    result = full_result()
    result.scenario = replace(result.scenario, stages=[])
    result.stages = [replace(result.stages[0], **each) for each in flags]
    (tmp_path / "result.json").write_bytes(result_json(result))
    loaded = load_result(tmp_path)
    assert (is_search(loaded), len(loaded.stages)) == (searched, len(flags))
