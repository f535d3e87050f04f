import msgspec
import pytest

from kfp_users.errors import InputError
from kfp_users.scenario.loader import load_scenario
from tests.scenario.samples import LOAD

OBSERVED = LOAD + "observe: [pods, apiserver, {db: up}]\nexpect:\n  "


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Start-Run: P99.90<500 MS", ("start_run", "p99.9", "<", 0.5, "seconds", "p99.9 < 500ms")),
        ("api: median \u2264 1 min 30 s", ("api", "p50", "<=", 90, "seconds", "p50 <= 1m30s")),
        ("api: p(95)<1,5s", ("api", "p95", "<", 1.5, "seconds", "p95 < 1.5s")),
        ("api: failed < 0.7 %", ("api", "failed", "<", 0.007, "share", "failed < 0.7%")),
        ("api: ok >= 1,000", ("api", "ok", ">=", 1000, "number", "ok >= 1000")),
        ("run: lost = 0", ("run", "lost", "==", 0, "number", "lost == 0")),
        ("run.noop: peak pods > 4", ("run.noop", "peak_pods", ">", 4, "number", "peak_pods > 4")),
        ("pod-startup: avg < 2s", ("pod_startup", "mean", "<", 2, "seconds", "mean < 2s")),
        ("apiserver.memory: max < 2Gi", ("apiserver.memory", "max", "<", 2**31, "bytes", "max < 2GiB")),
        ("apiserver.cpu: mean < 0.5", ("apiserver.cpu", "mean", "<", 0.5, "number", "mean < 0.5")),
        ("db: min > -3", ("db", "min", ">", -3, "number", "min > -3")),
    ],
)
def test_conditions(load, line, expected):
    [expectation] = load(OBSERVED + line).expect
    assert msgspec.structs.astuple(expectation) == expected


@pytest.mark.parametrize("form", ["[{}, {}]", "{}, {}", "{},{}", "{} and {}", "\n    - {}\n    - {}"])
def test_several_conditions(load, form):
    scenario = load(OBSERVED + "api: " + form.format("p95 < 1s", "failed < 1%"))
    assert [each.text for each in scenario.expect] == ["p95 < 1s", "failed < 1%"]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("api: p95 < 500", "no unit"),
        ("api: failed < 0.01", "`1%` or `0.01%`"),
        ("api: failed < 0", "`failed == 0`"),
        ("api: ok > 100%", "`ok == 100%`"),
        ("api: p999 < 1s", "`p99.9`"),
        ("api: p95 < 5%", "isn't a time"),
        ("api: failed < 1s", "isn't a share"),
        ("api: lost == 0", "isn't a metric of `api`"),
        ("api: p95 != 1s", "isn't a condition"),
        ("api: 1s < p95 < 2s", "isn't a condition"),
        ("api: {p95: 1s}", "without a colon"),
        ("api: []", "nothing is expected"),
        ("run: peak_pods > 5%", "needs a width to be a share of"),
        ("run.nop: p95 < 1s", "Did you mean `run.noop`?"),
        ("get_run: p95 < 1s", "isn't in `load`"),
        ("apiserver.memory: max < 500", "no unit"),
    ],
)
def test_a_bad_condition_is_one_problem(problems, line, says):
    [problem] = problems(OBSERVED + line)
    assert problem.startswith("s.yaml:4: ")
    assert says in problem


@pytest.mark.parametrize(("subject", "needs"), [("pod_startup", "pods"), ("apiserver.handling_time", "apiserver")])
def test_an_observed_subject_needs_its_observer(problems, subject, needs):
    assert f"Add `{needs}` to `observe`" in problems(LOAD + f"expect: {{{subject}: p99 < 1s}}")[0]


def test_pod_startup_has_a_default_objective(load):
    scenario = load(LOAD + "find: Pod Startup")
    assert scenario.observe.pods
    assert [(each.subject, each.text, each.value) for each in scenario.expect] == [("pod_startup", "p99 < 5s", 5)]
    own = load(LOAD + "find: pod-startup\nexpect: {pod_startup: p50 < 9s}")
    assert [each.text for each in own.expect] == ["p50 < 9s"]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ('capacity: ">= 30/min"', 0.5),
        ("Capacity: 30 runs a minute", 0.5),
        ("headroom: at least 3 times", 3),
        ('headroom: "> 2.5x"', 2.5),
        ("headroom: 3", 3),
    ],
)
def test_a_search_s_answer_can_be_expected(tmp_path, line, value):
    (tmp_path / "s.yaml").write_text(f"find: capacity\nload: {{start_run: 1/s}}\nexpect:\n  {line}\n")
    scenario = load_scenario(str(tmp_path / "s.yaml"))
    assert [gate.value for gate in scenario.gates] == [value] and not scenario.expect


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('capacity: "< 30/min"', "isn't a minimum"),
        ("capacity: 30", "has no unit"),
        ("headroom: [3]", "isn't a minimum"),
        ("headroom: >= 3", "quotes"),
    ],
)
def test_a_bad_expectation_on_the_answer_names_the_fix(tmp_path, line, words):
    (tmp_path / "s.yaml").write_text(f"find: capacity\nload: {{start_run: 1/s}}\nexpect:\n  {line}\n")
    with pytest.raises(InputError, match=f"s.yaml:4.*{words}"):
        load_scenario(str(tmp_path / "s.yaml"))
