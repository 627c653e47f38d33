"""A headless browser for the tests of the report."""

import gc
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

DISABLED_BROWSER_FEATURES = ["gpu", "quic", "background-networking", "component-update", "sync"]


@pytest.fixture(scope="module")
def browser():
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        pytest.skip("no chromium on PATH")
    flags = ["--no-first-run", *(f"--disable-{name}" for name in DISABLED_BROWSER_FEATURES)]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=chromium_path, args=flags)
        yield chromium
        chromium.close()  # settles pending calls while the event loop still runs
    gc.collect()  # asyncio logs a future's unretrieved error on collection, which must not happen in another test


@pytest.fixture
def open_report(browser):
    """A function that opens a report's page. The test fails on a script error, an alert or a failed request."""
    page = browser.new_page(offline=True)
    errors = []

    def record_failed_request(request):
        if "ABORTED" not in request.failure:  # seeking in a video aborts its request
            errors.append(request)

    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog))
    page.on("requestfailed", record_failed_request)

    def open_page(html_path):
        page.goto(Path(html_path).as_uri())
        return page

    yield open_page
    page.close()
    assert not errors
