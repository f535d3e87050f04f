"""Health, pipelines, versions and experiments."""

import json
from email.utils import parsedate_to_datetime

import pytest

from tests.contract.plain import MISSING, Kfp, ok, spec
from tests.support.archives import tarred, zipped


def as_zip(content):
    return zipped({"readme.txt": "not the pipeline", "pipeline.yaml": content})


def as_tar(content):
    return tarred({"any-name.yaml": content})


def test_health_tells_the_mode_and_the_time(kfp, namespace):
    reply = kfp.get("healthz")
    assert ok(reply)["multi_user"] == bool(namespace)
    assert parsedate_to_datetime(reply.headers["Date"]).year >= 2025


def test_an_upload_makes_a_first_version_of_the_same_name(kfp):
    name = kfp.unique()
    pipeline = ok(kfp.upload(name))
    (version,) = kfp.versions(kfp.id(pipeline, "pipeline"))
    assert pipeline[kfp.name_key] == version[kfp.name_key] == name
    if kfp.v1:
        assert pipeline["default_version"]["id"] == version["id"]
    else:
        assert version["pipeline_spec"] == spec()


@pytest.mark.parametrize(("filename", "pack"), [("a.json", bytes), ("a.zip", as_zip), ("a.tar.gz", as_tar)])
def test_archives_are_unpacked(kfp, filename, pack):
    assert kfp.upload(content=pack(json.dumps(spec()).encode()), filename=filename).status_code == 200


@pytest.mark.parametrize("change", [{"pipelineInfo": {"name": "Not Valid"}}, {"schemaVersion": "1.0.0"}])
def test_an_invalid_spec_is_refused(kfp, change):
    reply = kfp.upload(content=json.dumps(spec() | change))
    assert reply.status_code in ((400, 500) if kfp.before(2, 17) else (400,))
    assert sorted(reply.json()) == ["error_details", "error_message"]


def test_names_are_unique(kfp):
    name = kfp.unique()
    pipeline, other = kfp.id(ok(kfp.upload(name)), "pipeline"), kfp.source()[0]
    ok(kfp.create_experiment(name))
    assert kfp.upload(name).status_code == 409
    assert kfp.upload(name, pipeline=pipeline).status_code == 409
    assert kfp.upload(name, pipeline=other).status_code == 200
    assert kfp.create_experiment(name).status_code == 409


def test_a_version_needs_its_pipeline(kfp):
    assert kfp.upload(pipeline=MISSING).status_code == 400
    assert kfp.get_versions(MISSING).status_code == 404


def test_a_pipeline_is_deleted_after_its_versions(kfp, source):
    pipeline = f"pipelines/{source[0]}"
    assert kfp.delete(pipeline).status_code == 400
    assert ok(kfp.delete(kfp.version_path(*source))) == {}
    assert ok(kfp.delete(pipeline)) == {}
    assert (kfp.get(pipeline).status_code, kfp.delete(pipeline).status_code) == (404, 404)


def test_a_pipeline_without_versions_is_listed_but_v1beta1_cannot_read_it(kfp, source):
    name = ok(kfp.get(f"pipelines/{source[0]}"))[kfp.name_key]
    ok(kfp.delete(kfp.version_path(*source)))
    page = ok(kfp.get("pipelines", **kfp.scope(), filter=kfp.where("name", "EQUALS", string_value=name)))
    assert [kfp.id(row, "pipeline") for row in page["pipelines"]] == [source[0]]
    assert kfp.get(f"pipelines/{source[0]}").status_code == (404 if kfp.v1 else 200)


def test_the_longest_name_of_an_upload_is_127(kfp):
    replies = [kfp.upload(kfp.unique().ljust(length, "x")) for length in (127, 128, 129)]
    assert [reply.status_code for reply in replies] == ([200, 200, 200] if kfp.before(2, 15) else [200, 500, 400])


def test_only_v2beta1_cascades(kfp, source):
    cascades = not (kfp.v1 or kfp.before(2, 14))
    assert kfp.delete(f"pipelines/{source[0]}", cascade="true").status_code == (200 if cascades else 400)
    assert kfp.get(kfp.version_path(*source)).status_code == (404 if cascades else 200)


@pytest.mark.parametrize(("collection", "create"), [("pipelines", Kfp.upload), ("experiments", Kfp.create_experiment)])
def test_objects_are_found_by_a_part_of_their_name(kfp, collection, create):
    prefix = kfp.unique()
    for name in (f"{prefix}-b", f"{prefix}-a", kfp.unique()):
        ok(create(kfp, name))
    query = {"filter": kfp.where(kfp.name_key, "IS_SUBSTRING", string_value=prefix), "sort_by": "name"}
    page = ok(kfp.get(collection, **kfp.scope(), **query))
    assert [row[kfp.name_key] for row in page[collection]] == [f"{prefix}-a", f"{prefix}-b"]
    assert page["total_size"] == 2


def test_unknown_fields_are_refused_and_unknown_query_names_are_not(kfp):
    # Earlier releases ignore the field, and then fail on the missing name.
    assert kfp.post("experiments", {"colour": "red"}).json()["code"] == (13 if kfp.before(2, 14) else 3)
    assert kfp.get("experiments", **kfp.scope(), colour="red", page_size=1).status_code == 200


def test_namespaces_keep_objects_apart(kfp, namespaces):
    """Only a multi-user server has namespaces: a single-user one ignores them."""
    name = kfp.unique()
    ok(kfp.create_experiment(name))
    if len(namespaces) == 1:
        pytest.skip("name two namespaces in --kfp-namespaces")
    with Kfp(kfp.url, kfp.version, namespaces[1] if namespaces else "elsewhere") as other:
        page = ok(other.get("experiments", **other.scope(), filter=kfp.where("name", "EQUALS", string_value=name)))
        assert page.get("total_size", 0) == (0 if namespaces else 1)
        assert other.create_experiment(name).status_code == (200 if namespaces else 409)
    assert kfp.get("runs", page_size=1).status_code == (400 if namespaces else 200)
