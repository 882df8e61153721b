"""Sharing, exporting and revoking a comparison in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from layerspectra.schemas.view import View
from tests.support.browser import record_console_errors
from tests.support.figures import UNSAFE_NAME, rename_run
from tests.support.page_queries import wait_for_layer_plots

READ_TRACES_SCRIPT = "plot => plot.data.map(trace => [trace.name, trace.x, trace.y])"


@pytest.fixture
def run_ids(running_server, finished_results):
    """The IDs of both runs, while the first is named `UNSAFE_NAME`."""
    with rename_run(running_server.client, finished_results[0].id, UNSAFE_NAME):
        yield [results.id for results in finished_results]


def assert_html_export_works_offline(browser, path, expected_traces):
    with browser.new_context(offline=True) as context:
        page, errors = context.new_page(), []
        record_console_errors(page, errors)
        page.on("request", lambda request: request.url.startswith("http") and errors.append(request.url))
        page.goto(path.as_uri())
        expect(page.get_by_role("heading", level=1)).to_have_text(UNSAFE_NAME)
        expect(page.locator(".note")).to_have_text("See <i>conv8</i>")
        expect(page.locator("td").first).to_have_text(UNSAFE_NAME)
        plot = page.locator(".js-plotly-plot").first
        expect(plot.locator(".legendtext").first).to_contain_text(UNSAFE_NAME[:20])
        assert plot.evaluate(READ_TRACES_SCRIPT) == expected_traces
        plot.hover()
        with page.expect_download() as download:
            plot.get_by_label("Save as PNG").click()
        assert download.value.path().read_bytes().startswith(b"\x89PNG")
        assert errors == []


def test_view_is_shared_exported_and_revoked(running_server, run_ids, open_page, browser, tmp_path):
    page = open_page(f"/compare?runs={','.join(run_ids)}&delta=0.9&axis=index")
    page.get_by_role("button", name="Share").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("works on this machine only")
    dialog.get_by_label("Title").fill(UNSAFE_NAME)
    dialog.get_by_label("Note").fill("See <i>conv8</i>")
    dialog.get_by_role("button", name="Create link").click()
    expect(link_input := dialog.get_by_label("Link", exact=True)).to_be_visible()
    token = link_input.input_value().removeprefix(f"{running_server.url}/v/")
    saved_view = running_server.client.view(token)
    assert (saved_view.runs, saved_view.delta, saved_view.axis, saved_view.title) == (
        run_ids,
        0.9,
        "index",
        UNSAFE_NAME,
    )

    with page.expect_download() as download:
        dialog.get_by_role("button", name="Download the HTML file").click()
    download.value.save_as(html_path := tmp_path / download.value.suggested_filename)
    wait_for_layer_plots(page)
    page_traces = page.locator("#compare-across-plots .js-plotly-plot").evaluate(READ_TRACES_SCRIPT)
    assert_html_export_works_offline(browser, html_path, page_traces)

    page.goto(f"/v/{token}")
    page.get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("menuitem", name="JSON").first.click()
    assert View(**json.loads(download.value.path().read_bytes())["view"]) == saved_view
    expect(page.get_by_role("button", name="Share")).to_have_count(0)

    page.goto("/views")
    expect(view_link := page.get_by_role("link", name=UNSAFE_NAME)).to_have_attribute("href", f"/v/{token}")
    page.get_by_role("button", name=f"Revoke {UNSAFE_NAME}").click()
    page.get_by_role("button", name="No, keep it").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.get_by_role("button", name=f"Revoke {UNSAFE_NAME}").click()
    page.get_by_role("button", name="Yes, revoke").click()
    expect(view_link).to_have_count(0)
    assert token not in [view.token for view in running_server.client.views()]
