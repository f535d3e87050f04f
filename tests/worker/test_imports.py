"""A worker's memory stays small because it doesn't import what only the master needs."""

import json

from tests.support.loopback import free_port
from tests.support.product import product

__all__ = ["product"]

LIBRARIES = ["kubernetes", "kfp", "rich", "plotly", "prometheus_client"]
PACKAGES = ["questions", "observe", "kube", "report", "compare", "plot", "cluster", "sim"]
MASTER_MODULES = ["master.runner", "master.phases", "master.preflight", "master.result_builder", "plugin.web"]

LOCUSTFILE = """
import json, pathlib, sys
from locust import events
from kfp_users import RunBrowser, RunSubmitter

@events.quit.add_listener
def save(**_):
    if "--worker" in sys.argv:
        pathlib.Path("modules.json").write_text(json.dumps(list(sys.modules)))
"""


def test_a_worker_that_has_sent_load_has_imported_none_of_the_masters_modules(product):
    (product.folder / "listing.py").write_text(LOCUSTFILE)
    scenario = {"duration": "1s", "drain": "0s", "load": {"list_runs": "2/s", "start_run": "1/s"}}
    port = free_port()
    master = product.run(scenario, "--master", "--master-bind-port", port)
    worker = product.command("worker", "--master-port", port, "-f", "listing.py")
    assert master.ends_with(0, 1, 3).result["operations"]["list_runs"]["ok"]
    worker.ends_with(0)
    modules = set(json.loads((product.folder / "modules.json").read_text()))
    assert "kfp_users.worker.executor" in modules
    assert not modules & {*LIBRARIES, *(f"kfp_users.{name}" for name in PACKAGES + MASTER_MODULES)}
