"""How to add an operation, a question and an observer. The additions are made to a copy of the package, and run."""

import shutil

from tests.support.product import KFP_LOAD, ROOT

# An operation is a row in OPERATIONS, whose `traits` tell the rest of the program what it needs, and a method.
OPERATION_ROW = """
    "get_experiment": Operation("RunBrowser", {}),
"""
OPERATION = """
    @operation
    def get_experiment(self) -> None:
        self.kfp.get_experiment(self.experiment_id)
"""
# A question is a module, whose name becomes a value of `find`.
QUESTION = """
from kfp_users.questions import Details, Question
from kfp_users.results.model import Finding, Result


class Slowest(Question):
    def answer(self, result: Result, details: Details) -> Finding | None:
        p95 = {name: calls.latency_ms.p95 for name, calls in result.operations.items() if calls.latency_ms}
        if not p95:
            return None
        name = max(p95, key=p95.__getitem__)
        return Finding(question="Which operation is slowest?", headline=f"{name} is slowest: p95 {p95[name]:.0f} ms.")


QUESTION = Slowest
"""
# Every test starts every observer. What one records is in `series`; if it raises, the result gets a note.
OBSERVER = """
from kfp_users.observe.base import Observer


class PageSizeObserver(Observer):
    def start(self) -> None:
        self.context.repeat("The size of /metrics", self._sample)

    def _sample(self) -> None:
        size = len(self.context.scrape())
        self.context.record({"metrics_page": size}, {"metrics_page": ("Size of /metrics", "bytes")})
"""
SCENARIO = """
find: slowest
duration: 3s
load:
  get_experiment: 2/s
  list_runs: 2/s
"""


def insert(path, after, code):
    lines = path.read_text().splitlines(keepends=True)
    [index] = [index for index, line in enumerate(lines) if line.startswith(after)]
    path.write_text("".join([*lines[: index + 1], code, *lines[index + 1 :]]))


def test_an_operation_a_question_and_an_observer_can_be_added(product, sim):
    package = shutil.copytree(ROOT / "kfp_users", product.folder / "copy" / "kfp_users")
    insert(package / "scenario/operations.py", "OPERATIONS = {", OPERATION_ROW)
    insert(package / "users/built_in.py", "class RunBrowser(KfpUser):", OPERATION)
    (package / "questions/slowest.py").write_text(QUESTION)
    (package / "observe/page_size.py").write_text(OBSERVER)
    registry = package / "observe/observers.py"
    insert(registry, "from kfp_users.observe.base import", "from kfp_users.observe.page_size import PageSizeObserver\n")
    insert(registry, "OBSERVERS:", "    PageSizeObserver,\n")
    sim.set(route_latency={"get_experiment": 0.5})

    command = [*KFP_LOAD, "run", product.scenario(SCENARIO), "-H", sim.url, "--results", "{results}"]
    result = product.spawn(*command, env={"PYTHONPATH": str(package.parent)}).ends_with(0).result

    assert result["operations"]["get_experiment"]["ok"] == 6
    assert result["findings"][0]["headline"].startswith("get_experiment is slowest")
    assert result["series"]["metrics_page"]["points"][0][1] > 0
