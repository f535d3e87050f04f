"""--scale and --set reach the master's pod."""

import base64
import io
import json
import zipfile

import pytest

from kfp_users.cluster.bundle import ENTRY
from kfp_users.errors import InputError
from tests.cluster.support import render


def test_a_changed_shipped_scenario_is_sent_with_its_changes_and_scaled_by_the_master_only():
    objects = render("--set", "width=7", "--scale", "3", scenario="parallelism")
    (archive,) = (part for each in objects for part in each.get("binaryData", {}).values())
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(archive))) as bundle:
        sent = json.loads(bundle.read(ENTRY))
    assert (sent["pipelines"]["long"]["params"]["width"], sent["overrides"]) == (7, ["width=7"])
    assert (sent["scale"], sent["load"][0]["count"]) == (1, 1)
    assert [each["data"]["OPTIONS"] for each in objects if "OPTIONS" in each.get("data", {})] == ["--scale 3"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--scale", "x"), "--scale: "),
        (("--set", "users=0"), "--set users: "),
        (("--", "--set=users=2"), "before `--`"),
    ],
)
def test_a_bad_value_is_refused_before_any_pod_starts(options, words):
    with pytest.raises(InputError, match=words):
        render(*options)
