import csv
from datetime import timedelta

from kfp_users.results.batch import COLUMNS
from tests.support.product import leftovers
from tests.support.sim import Sim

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


def test_each_pipeline_gets_its_own_row_whatever_becomes_of_the_others(product):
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
    assert "wide1: Succeeded in" in test.stdout and test.result["verdict"] == "failed"


def test_a_pipeline_that_the_server_refuses_is_a_row(product, sim):
    sim.set(faults=[{"kind": "status", "status": 400, "routes": ["create_run"]}])
    test = product.command("batch", "noop", "-H", sim.url, "--results", "{results}").ends_with(1)
    ((name, status, error),) = ((row["Pipeline"], row["Status"], row["Error"]) for row in test.rows("batch.csv"))
    assert (name, status, error[:8]) == ("noop", "Error", "http 400")


def test_waiting_for_a_turn_is_no_part_of_a_runs_time(product):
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
