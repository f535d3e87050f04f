"""What runs in the pods, and the transfer of results."""

import io
import random
import signal
import sys
import zipfile
from contextlib import closing

import pytest
from msgspec.structs import replace

from kfp_users.cluster import commands, layout, pod, result_transfer
from kfp_users.cluster.result_transfer import Outcome
from kfp_users.errors import InputError, KfpLoadError
from kfp_users.results.model import Cleanup
from tests.cluster.support import HOST, render
from tests.support.messages import naming
from tests.support.raw_http import Mock
from tests.support.results import make_result, save_result


def settings_of(*options):
    return pod.read_settings({layout.ENV_PREFIX + key: value for key, value in render(*options)[0]["data"].items()})


@pytest.fixture(scope="module")
def result():
    return replace(make_result(duration=5.0), cleanup=Cleanup(status="done"))


def test_the_master_gets_what_was_typed():
    arguments = pod.master_arguments(settings_of("--workers", "3", "-u", "9"), "abc")
    assert arguments[:4] == ["run", "smoke", "-H", HOST]
    assert " --expect-workers 3 --expect-workers-max-wait 300 " in " ".join(arguments)
    assert arguments[-4:] == ["--test-id", "abc", "-u", "9"]


def test_locusts_own_files_are_written_to_the_results_folder():
    options = pod.options(settings_of("--", "--csv", "out/night", "--html=locust.html", "--tags", "a=b"))
    assert options == ["--csv", "/work/results/night", "--html", "/work/results/locust.html", "--tags", "a=b"]


@pytest.mark.parametrize("options", [[], ["--name", "nightly"]])
def test_each_execution_of_rendered_manifests_stores_its_results_apart(options):
    settings = settings_of(*options)
    assert settings.key_for("0123abcd-ef") != settings.key_for("4567abcd-ef")


@pytest.mark.parametrize(("change", "said"), [({"version": "0.0.1"}, "version 0.0.1"), ({"host": ""}, "HOST is empty")])
def test_settings_that_cannot_work_are_named(change, said):
    with pytest.raises(InputError, match=said):
        pod.check(replace(settings_of(), **change))


def test_cleanup_covers_the_scenarios_namespaces_and_respects_keep(tmp_path):
    path = tmp_path / "own.yaml"
    path.write_text("namespaces: [a, b]\nload: {list_runs: 1/s}")
    settings = replace(settings_of("--insecure"), scenario=str(path))
    expected = f"cleanup -H {HOST} --test-id abc --namespace a --namespace b --insecure"
    assert pod.cleanup_arguments(settings, "abc") == expected.split()
    assert pod.cleanup_arguments(settings_of("--multi-user"), "abc")[-2:] == ["--namespace", "load"]
    assert pod.cleanup_arguments(replace(settings, options="--namespace=c"), "abc")[-2:] == ["--namespace", "c"]
    assert pod.cleanup_arguments(replace(settings, options="--keep"), "abc") is None
    path.write_text("cleanup: never\nload: {list_runs: 1/s}")
    assert pod.cleanup_arguments(settings, "abc") is None


@pytest.mark.parametrize("url", ["", "mysql://db"])
def test_cleanup_writes_to_the_database_only_where_the_pod_has_one(url, monkeypatch):
    monkeypatch.setenv("KFP_DB_URL", url)
    settings = replace(settings_of(), options="--allow-database-writes")
    assert ("--allow-database-writes" in pod.cleanup_arguments(settings, "abc")) == bool(url)


def test_a_secrets_files_are_used_when_they_are_there(tmp_path):
    (tmp_path / "ca.crt").touch()
    assert pod.credential_files(tmp_path) == {"KFP_CA_FILE": str(tmp_path / "ca.crt")}


@pytest.mark.slow
def test_each_stop_is_one_signal(tmp_path):
    tally = tmp_path / "tally"
    child = f"""
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
for _ in range(2):
    with open({str(tally)!r}, "a") as file: file.write("x")
    signal.sigwait([signal.SIGTERM])
raise SystemExit(7)
"""
    assert pod.supervise([sys.executable, "-c", child], lambda: tally.stat().st_size if tally.exists() else 0) == 7


@pytest.mark.parametrize(
    ("code", "change", "expected"),
    [
        (0, {}, Outcome(0, False)),
        (1, {}, Outcome(1, False)),
        (0, {"cleanup": Cleanup(status="kept")}, Outcome(0, False)),
        (0, {"cleanup": Cleanup(status="incomplete")}, Outcome(1, True)),
        (2, {"complete": False, "cleanup": Cleanup()}, Outcome(2, True)),
        (1, {"complete": False, "cleanup": Cleanup()}, Outcome(3, True)),
        (-signal.SIGKILL, {"cleanup": Cleanup()}, Outcome(3, True)),
        (2, None, Outcome(2, False)),
        (1, None, Outcome(2, True)),
        (-signal.SIGKILL, None, Outcome(2, True)),
    ],
)
def test_a_crash_is_never_taken_for_a_verdict(tmp_path, result, code, change, expected):
    if change is not None:
        save_result(replace(result, **change), tmp_path)
    assert pod.outcome_of(code, tmp_path, web=False, stopped=False) == expected


def test_the_sidecar_is_told_to_quit():
    # It ends without an answer.
    with closing(Mock(lambda seen, sock: None)) as sidecar:
        pod.end_sidecar(sidecar.port)
    assert [(seen.method, seen.path) for seen in sidecar.seen] == [("POST", "/quitquitquit")]


def archive_of(folder, outcome=None):
    archive = io.BytesIO()
    result_transfer.write_archive(folder, outcome, archive)
    archive.seek(0)
    return archive


def test_the_whole_folder_is_transferred_through_config_maps(tmp_path):
    files = {"runs.csv": random.Random(0).randbytes(2_500_000), "second test/é.json": b"{}"}
    for name, data in (files | {".save.tmp": b"half"}).items():
        (tmp_path / "pod" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pod" / name).write_bytes(data)
    outcome = Outcome(1, False)
    *parts, record = result_transfer.config_maps(archive_of(tmp_path / "pod", outcome), outcome, "name", "abc")

    assert result_transfer.read_record(record) == Outcome(1, False, parts=3)
    assert max(len(result_transfer.read_part(part)) for part in parts) <= 2**20
    names, arrived = result_transfer.unpack(
        io.BytesIO(b"".join(map(result_transfer.read_part, parts))), tmp_path / "local"
    )
    assert arrived == outcome
    assert {name: (tmp_path / "local" / name).read_bytes() for name in names} == files


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: data[:100] + b"!" + data[101:], lambda _: b""]
)
def test_a_damaged_transfer_leaves_earlier_results_intact(tmp_path, damage):
    (tmp_path / "runs.csv").write_bytes(random.Random(0).randbytes(1000))
    damaged = io.BytesIO(damage(archive_of(tmp_path).read()))
    (tmp_path / "runs.csv").write_text("earlier")
    with pytest.raises(KfpLoadError, match="damaged"):
        result_transfer.unpack(damaged, tmp_path)
    assert (tmp_path / "runs.csv").read_text() == "earlier"


def test_nothing_is_written_outside_the_results_folder(tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.comment = b"null"
        writer.writestr("../outside", "x")
    with pytest.raises(KfpLoadError, match="damaged"):
        result_transfer.unpack(archive, tmp_path / "results")
    assert list(tmp_path.iterdir()) == []


def test_another_tests_results_are_not_overwritten(tmp_path, result):
    save_result(result, tmp_path)
    assert commands.results_folder(tmp_path, result.test_id) == tmp_path
    with pytest.raises(InputError, match=naming(result.test_id)):
        commands.results_folder(tmp_path, "another")
    with pytest.raises(InputError, match="is not a folder"):
        commands.results_folder(tmp_path / "result.json" / "inside", "another")
