"""Fixtures for tests that drive the dashboard in Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import TIMEOUT_MILLISECONDS, VIEWPORT, record_console_errors
from tests.support.installation import find_program

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
expect.set_options(timeout=TIMEOUT_MILLISECONDS)


@pytest.fixture(scope="module")
def browser():
    executable = find_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_page(browser, running_server):
    """Open a URL in a new browser context. A console error or an external request fails the test."""
    errors, contexts = [], []

    def block_request(route):
        errors.append(f"request for {route.request.url}")
        route.abort()

    def open_url(url):
        contexts.append(context := browser.new_context(base_url=running_server.url, viewport=VIEWPORT))
        context.route(lambda request_url: not request_url.startswith(f"{running_server.url}/"), block_request)
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        record_console_errors(page, errors)
        page.goto(url)
        return page

    yield open_url
    for context in contexts:
        context.close()
    assert errors == []
