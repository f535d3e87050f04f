import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfp_users.scenario.model import MAX_UPLOAD
from tests.pipelines.samples import V2, load, refusal, uploaded, write
from tests.support.messages import names


@given(form=st.sampled_from(["v2", "argo", "tekton"]), extra=st.integers(0, 120) | st.integers(0, 50_000))
def test_the_size_is_exact_and_the_rest_is_unchanged(form, extra):
    plain = load("sleep", format=form)
    padded = load("sleep", format=form, pad_to=len(plain.data) + extra)
    spec = uploaded(padded)
    stored = spec["pipelineInfo"].pop("description", "") if form == "v2" else spec["metadata"].pop("annotations", "")
    assert len(padded.data) == len(plain.data) + extra
    assert len(str(stored)) > extra - 100
    assert spec == uploaded(plain)


def test_the_users_description_stays(tmp_path):
    package = load(write(tmp_path, V2), pad_to=100_000)
    assert len(package.data) == 100_000
    assert uploaded(package)["pipelineInfo"]["description"].startswith("Entraîne un modèle ")
    assert len(zlib.compress(package.data)) > 50_000


@pytest.mark.parametrize("size", [10, MAX_UPLOAD + 1])
def test_a_size_out_of_reach_is_refused(size):
    assert names(refusal("noop", pad_to=size), "pad_to", f"{len(load('noop').data)} bytes")


def test_the_servers_limit_itself_is_allowed():
    assert len(load("noop", pad_to=MAX_UPLOAD).data) == MAX_UPLOAD


def test_v1_padding_that_kubernetes_would_refuse_is_for_uploads_only():
    assert len(load("noop", format="argo", pad_to=300_000).data) == 300_000
    assert len(load("noop", format="argo", pad_to=250_000, will_run=True).data) == 250_000
    assert "uploaded but not run" in refusal("noop", format="argo", pad_to=300_000, will_run=True)
