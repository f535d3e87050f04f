"""The Chromium on PATH, for tests marked `browser`.

from tests.support.browser import chromium, tab  # noqa: F401

@pytest.mark.browser
def test_page(tab):
    tab.page.goto(url)
    assert tab.errors == []
"""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

LAPTOP = {"width": 1366, "height": 800}
PHONE = {"width": 390, "height": 844}


class Tab:
    """A page, with its console errors and network requests. Requests that would leave this machine are blocked."""

    def __init__(self, context):
        self.errors = []
        self.requests = []
        context.set_default_timeout(60_000)
        context.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        context.on("weberror", lambda error: self.errors.append(str(error.error)))
        context.on("request", self._record)
        context.route(_is_remote, lambda route: route.abort())
        self.page = context.new_page()

    def _record(self, request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            self.requests.append(request.url)

    def open_file(self, path):
        """Open one of our HTML files, and wait until its charts are drawn."""
        self.page.goto(path.resolve().as_uri())
        self.page.wait_for_selector("body[data-drawn]")
        return self.page

    def scrolls_sideways(self):
        return self.page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


def _is_remote(url):
    return urlsplit(url).hostname not in (None, "localhost", "127.0.0.1", "::1")


@contextmanager
def launch():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("no Chromium on PATH: install chromium to run the browser tests")
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=["--disable-gpu"])
        try:
            yield browser
        finally:
            browser.close()


# Not for the session: each module that imports it gets its own copy, and two drivers can't run in one thread.
@pytest.fixture(scope="module")
def chromium(slow):
    with launch() as browser:
        yield browser


@pytest.fixture
def tab(chromium):
    with chromium.new_context(viewport=LAPTOP) as context:
        yield Tab(context)
