"""Our part of the web UI: a live page of our own, and what we add to Locust's page."""

from functools import partial

from locust.web import WebUI

from kfp_users.master.runner import TestRunner
from kfp_users.plugin.options import LOOPBACK
from kfp_users.plugin.web.controls import Controls
from kfp_users.plugin.web.locust_page import LocustPage
from kfp_users.plugin.web.origin import refuse_other_sites
from kfp_users.plugin.web.routes import Routes


def extend_web_ui(ui: WebUI, test_runner: TestRunner) -> None:
    assert ui.app is not None and ui.environment.parsed_options is not None
    base = ui.environment.parsed_options.web_base_path.rstrip("/")
    controls = Controls(ui.environment, test_runner)
    ui.app.before_request(partial(refuse_other_sites, private=ui.host == LOOPBACK and not ui.web_login))
    LocustPage(ui, controls).attach()
    Routes(ui, controls).attach(base)
