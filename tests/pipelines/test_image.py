import pytest
from msgspec.structs import replace

from kfp_users.pipelines.builtin import PARAMETERS
from kfp_users.pipelines.image import IMAGE, ROOT_IMAGE, with_images
from kfp_users.scenario.model import Pipeline
from tests.compare.test_compare import compare
from tests.pipelines.samples import load
from tests.support.messages import names
from tests.support.results import make_result


def images(version, **pipelines):
    scenario = replace(make_result(1, duration=10).scenario, pipelines=pipelines)
    return {name: each.image for name, each in with_images(scenario, version).pipelines.items()}


@pytest.mark.parametrize("name", PARAMETERS)
def test_every_built_in_uses_the_default_in_every_format(name):
    for form in ("v2",) if name == "metrics" else ("v2", "argo", "tekton"):
        data = load(name, format=form).data.decode()
        assert data.count("image: ") == data.count(f"image: {IMAGE}\n") > 0


def test_only_built_ins_without_an_image_get_the_default():
    given = {"a": Pipeline(source="noop"), "b": Pipeline(source="noop", image="mine"), "c": Pipeline(source="/c.yaml")}
    assert images("2.17.0", **given) == {"a": IMAGE, "b": "mine", "c": None}


@pytest.mark.parametrize(
    ("version", "image"),
    [("2.0.0-rc.2", ROOT_IMAGE), ("2.2.0", ROOT_IMAGE), ("2.3.0", IMAGE), ("2.17.0", IMAGE), (None, IMAGE)],
)
def test_an_output_artifact_needs_root_before_2_3(version, image):
    assert images(version, a=Pipeline(source="metrics"), b=Pipeline(source="noop")) == {"a": image, "b": IMAGE}


def test_a_result_from_before_the_image_was_recorded_is_compared_with_a_warning():
    old, new = (make_result(seed, duration=30) for seed in (1, 2))
    new.scenario = with_images(new.scenario, None)
    (warning,) = compare(old, new).warnings
    assert names(warning, "hello", ROOT_IMAGE, IMAGE)
    new.scenario.pipelines["hello"] = replace(new.scenario.pipelines["hello"], image=ROOT_IMAGE)
    assert compare(old, new).warnings == []
