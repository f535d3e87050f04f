"""The examples of docs/architecture.md work when applied to a copy of the package."""

import re
import shutil

from tests.support.product import KFP_LOAD, ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text()


def apply_examples(folder):
    """A block's first line names its file and, for an existing file, how the line before the addition starts."""
    for name, after, code in re.findall(r"```\w+\n# ([\w/.]+)(?:, after: ([^\n]+))?\n(.*?)```", PAGE, re.DOTALL):
        path = folder / name
        if after:
            lines = path.read_text().splitlines(keepends=True)
            [index] = [index for index, line in enumerate(lines) if line.startswith(after)]
            code = "".join([*lines[: index + 1], code, *lines[index + 1 :]])
        path.write_text(code)


def test_an_operation_a_question_and_an_observer_can_be_added_as_shown(product, sim):
    copy = product.folder / "copy"
    shutil.copytree(ROOT / "kfp_users", copy / "kfp_users")
    apply_examples(copy)
    sim.set(route_latency={"get_experiment": 0.5})

    command = [*KFP_LOAD, "run", copy / "example.yaml", "-H", sim.url, "--results", "{results}"]
    result = product.spawn(*command, env={"PYTHONPATH": str(copy)}).ends_with(0).result

    assert result["operations"]["get_experiment"]["ok"] == 6
    assert result["findings"][0]["headline"].startswith("get_experiment is slowest")
    assert result["series"]["metrics_page"]["points"][0][1] > 0
