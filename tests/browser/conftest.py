import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.site import running_site

PATIENCE_MS = 30_000


@pytest.fixture(scope="session")
def site(kafka, tmp_path_factory):
    with running_site(kafka, tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.fixture(scope="session")
def browser():
    """The one that TEST_CHROMIUM names, or one on PATH, or else what `playwright install chromium` put."""
    installed = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    path = os.environ.get("TEST_CHROMIUM") or next(filter(None, installed), None)
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, site):
    """Fails its test if a script fails, the page's policy is broken, or any other server is asked."""
    faults = []
    with browser.new_context(base_url=site.url) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield page
    assert faults == []
