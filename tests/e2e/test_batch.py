import csv
from datetime import timedelta

import pytest

from kfp_users.results.batch import COLUMNS
from tests.support.loopback import http_server
from tests.support.product import leftovers
from tests.support.sim import Sim
from tests.support.waiting import wait_until

PIPELINE = """
from kfp import dsl

@dsl.container_component
def step():
    return dsl.ContainerSpec(image="busybox", command=["true"])

@dsl.pipeline(name="{name}")
def pipeline(rate: float{default}):
    for _ in range({steps}):
        step()
"""


def seconds(cell):
    days, _, clock = cell.rpartition(", ")
    hours, minutes, rest = map(float, clock.split(":"))
    return timedelta(int(days.split()[0]) if days else 0, rest, hours=hours, minutes=minutes).total_seconds()


def test_each_pipeline_gets_its_own_row_even_if_others_fail(product):
    files = {
        "a/condition.py": PIPELINE.format(name="one", steps=1, default=""),
        "b/condition.py": PIPELINE.format(name="five", steps=5, default=" = 1.0"),
        "failing.py": PIPELINE.format(name="will-fail", steps=1, default=" = 1.0"),
        "broken.py": "def pipeline(:\n",
    }
    for name, code in files.items():
        (product.folder / name).parent.mkdir(exist_ok=True)
        (product.folder / name).write_text(code)
    config = product.folder / "config.yaml"
    config.write_text(
        "pipeline_scripts:\n- {path: a/condition.py, params: {rate: 0.5}}\n"
        "- {path: b/condition.py, name: wide, copies: 2}\n"
        "- path: failing.py\n- path: broken.py\n- path: missing.py\n- path: b/condition.py\n"
    )
    with Sim(run_seconds=3) as sim:
        output = product.folder / "out" / "rows.csv"
        env = {"PUBLIC_IP": f"127.0.0.1:{sim.port}", "NUM_WORKERS": "3", "TEST_CONFIG": str(config)}
        env |= {"OUTPUT_FILE": str(output), "OUTPUT_SEP": ";", "EXPERIMENT_NAME": "PERF_TEST"}
        test = product.command("batch", "--results", "{results}", env=env).ends_with(1)
        assert sim.state()["peak_active_runs"] == 3 and leftovers(sim) == {}
    rows = test.rows("batch.csv", ";")
    assert tuple(rows[0]) == COLUMNS and output.read_text() == (test.results / "batch.csv").read_text()
    assert sorted((row["Pipeline"], row["Status"], row["Num_TaskRuns"]) for row in rows) == [
        ("broken", "Error", ""),
        ("condition", "Succeeded", "1"),
        ("condition", "Succeeded", "5"),
        ("failing", "Failed", "1"),
        ("missing", "Error", ""),
        ("wide0", "Succeeded", "5"),
        ("wide1", "Succeeded", "5"),
    ]
    by_name = {row["Pipeline"]: row for row in rows}
    assert "broken.py:1" in by_name["broken"]["Error"] and seconds(by_name["wide0"]["Compile_Time"]) > 0
    # Five tasks side by side add up to more than the run.
    wide = by_name["wide0"]
    assert seconds(wide["Time_Spent_Outside_Of_Tasks"]) < 0 <= seconds(wide["Time_With_No_Task_Running"])
    assert {row["Simulated"] for row in rows} == {"true"}
    assert "wide1: Succeeded in" in test.stdout and test.result["verdict"] == "failed"


def test_a_pipeline_that_the_server_refuses_is_a_row(product, sim):
    sim.set(faults=[{"kind": "status", "status": 400, "routes": ["create_run"]}])
    test = product.command("batch", "noop", "-H", sim.url, "--results", "{results}").ends_with(1)
    ((name, status, error),) = ((row["Pipeline"], row["Status"], row["Error"]) for row in test.rows("batch.csv"))
    assert (name, status, error[:8]) == ("noop", "Error", "http 400")


def test_a_v2_pipeline_for_an_old_server_is_a_row_and_a_built_in_keeps_its_shape(product):
    (product.folder / "new.py").write_text(PIPELINE.format(name="new", steps=1, default=" = 1.0"))
    config = "pipeline_scripts: [new.py, {path: fanout, params: {width: 3, seconds: 1}}]"
    (product.folder / "config.yaml").write_text(config)
    with Sim(flavour="1.8") as sim:
        test = product.command("batch", "config.yaml", "--results", "{results}", env={"PUBLIC_IP": sim.url})
        new, fanout = test.ends_with(1).rows("batch.csv")
    assert new["Status"] == "Error" and "--python names the environment" in new["Error"]
    assert (fanout["Status"], fanout["Num_TaskRuns"]) == ("Succeeded", "3")


def test_rows_are_appended_because_rewriting_them_would_delay_the_polling(product):
    (product.folder / "config.yaml").write_text("pipeline_scripts: [{path: noop, copies: 3}]")
    output, link = product.folder / "rows.csv", product.folder / "link.csv"
    with Sim(run_seconds=1) as sim:
        test = product.command("batch", "config.yaml", "-H", sim.url, "-o", output, "--results", "{results}")
        wait_until(lambda: output.exists() and "noop0" in output.read_text())
        link.hardlink_to(output)
        test.ends_with(0)
    assert [line.split(",")[0] for line in link.read_text().splitlines()] == ["Pipeline", "noop0", "noop1", "noop2"]


def test_a_timeout_tells_unfinished_runs_from_those_never_started(product):
    (product.folder / "config.yaml").write_text("pipeline_scripts: [{path: noop, copies: 3}]")
    with Sim(run_seconds=600) as sim:
        options = ("-H", sim.url, "--timeout", "1s", "--concurrency", 2, "--results", "{results}")
        rows = product.command("batch", "config.yaml", *options).ends_with(1).rows("batch.csv")
    assert [(row["Status"], row["Error"]) for row in rows] == [
        *[("Unfinished", "")] * 2,
        ("Error", "it was not started"),
    ]


@pytest.mark.parametrize(
    ("options", "env", "words"),
    [
        (("-o", "file/rows.csv"), {}, "file/rows.csv can't be written"),
        (("-o", "."), {}, ". can't be written"),
        (("--results", "file"), {}, "file/batch.csv can't be written"),
        (("--python", "gone"), {}, "--python is gone, which isn't a program"),
        ((), {"PUBLIC_IP": " "}, "PUBLIC_IP is empty"),
        ((), {"PUBLIC_IP": "a b"}, "PUBLIC_IP: 'http://a b' is not"),
    ],
)
def test_a_bad_option_is_named_before_anything_is_compiled(product, options, env, words):
    (product.folder / "file").touch()
    test = product.command("batch", "missing.py", *options, env=env).ends_with(2)
    assert words in test.stderr and not test.stdout


def test_waiting_under_the_run_limit_is_not_part_of_a_runs_time(product):
    with Sim(run_seconds=2) as sim:
        test = product.command("batch", *["noop"] * 4, "-H", sim.url, "--results", "{results}").ends_with(0)
        assert sim.state()["peak_active_runs"] == 1
    rows = test.rows()
    assert [row["outcome"] for row in rows] == ["succeeded"] * 4
    assert sorted(rows, key=lambda row: row["due_at"]) == rows and len({row["due_at"][:19] for row in rows}) == 4


def test_when_nothing_compiles_the_rows_say_so(product):
    output = product.folder / "rows.csv"
    product.command("batch", "=missing.py", "-o", output).ends_with(2)
    with output.open(newline="") as file:
        assert [(row["Pipeline"], row["Status"]) for row in csv.DictReader(file)] == [("'=missing", "Error")]


def test_a_failed_runs_row_has_the_cause_and_keeps_its_place(product):
    def front(asked):
        """Makes the simulator pass for a real server, whose Workflows say why they failed."""
        status, body = sim.forward(asked)
        failed = rb"\"phase\":\"Failed\""
        body = body.replace(b'"simulator"', b'"1.8.5"').replace(rb"\": \"", rb"\":\"")
        return status, body.replace(failed, failed + rb",\"message\":\"OOMKilled (exit code 137)\"")

    with Sim(flavour="1.8", run_seconds=0.5) as sim, http_server(front) as url:
        test = product.command("batch", "fail", "noop", "-H", url, "--results", "{results}")
        failed, succeeded = test.ends_with(1).rows("batch.csv")
    assert (failed["Status"], succeeded["Status"], succeeded["Cause"]) == ("Failed", "Succeeded", "")
    assert "OOMKilled" in failed["Cause"]


def test_a_batch_whose_cleanup_failed_exits_1(product, sim):
    sim.set(faults=[{"kind": "status", "status": 400, "routes": ["delete_run"]}])
    test = product.command("batch", "noop", "-H", sim.url, "--results", "{results}").ends_with(1)
    assert test.result["verdict"] == "failed" and "Cleanup is incomplete" in (test.results / "junit.xml").read_text()
