"""The run page in Chromium: themes, saved images, the layer drawer and downloads."""

import re

import numpy as np
from PIL import Image
from playwright.sync_api import expect
from safetensors.numpy import load_file

from tests.support.browser import wait_for_revision
from tests.support.installation import make_tiny_spec
from tests.support.page_queries import get_input

LIGHT_THEME_TEXT, DARK_THEME_TEXT = "rgb(33, 37, 41)", "rgb(228, 231, 235)"


def test_theme_follows_the_system_until_toggled_and_saved_images_stay_light(open_page, finished_results):
    page = open_page(f"/runs/{finished_results[0].id}")
    plot = page.locator(".signature .js-plotly-plot")
    tick_label = plot.locator(".xtick text").first
    expect(tick_label).to_have_css("fill", LIGHT_THEME_TEXT)
    page.emulate_media(color_scheme="dark")
    expect(tick_label).to_have_css("fill", DARK_THEME_TEXT)

    downloads = {}
    for file_format in ("SVG", "PNG"):
        with page.expect_download() as download:
            plot.get_by_role("button", name=f"Save as {file_format}").press("Enter")
        downloads[file_format] = download.value
    assert re.fullmatch(
        r"layerspectra_vgg16-8-on-digits[\w-]*_layer-by-layer\.svg", downloads["SVG"].suggested_filename
    )
    assert LIGHT_THEME_TEXT in downloads["SVG"].path().read_text()
    assert Image.open(downloads["PNG"].path()).convert("RGBA").getpixel((1, 1)) == (255, 255, 255, 255)

    page.get_by_role("button", name="light and dark").click()
    expect(tick_label).to_have_css("fill", LIGHT_THEME_TEXT)
    # Without the script bundles, the page stays as it is at first paint.
    page.route("**/_dash-component-suites/**", lambda route: route.fulfill(body=""))
    page.add_init_script("window.DashRenderer = class {}")
    page.route("**/assets/*.js*", lambda route: route.fulfill(body=""))
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-mantine-color-scheme", "light")


def test_layer_drawer_opens_by_click_or_keyboard_at_the_sliders_delta(
    open_page, running_server, finished_results
):
    results = finished_results[1]
    page = open_page(f"/runs/{results.id}?delta=0.95&colour=probes")
    wait_for_revision(page, "run-revision", running_server.client.run(results.id).revision)
    expect(page.get_by_text(results.summary).first).to_be_visible()
    page.keyboard.press("Tab")
    page.get_by_role("button", name="Skip to the content").press("Enter")
    expect(page.locator("main")).to_be_focused()
    page.get_by_role("slider", name="Delta").press("ArrowLeft")
    expect(page.get_by_text("At delta 0.9:")).to_be_visible()
    component_counts = {
        spectrum.layer: int((np.cumsum(spectrum.values) < 0.9 * sum(spectrum.values)).sum()) + 1
        for spectrum in running_server.client.eigenvalues(results.id)
    }
    bars = page.locator(".signature .js-plotly-plot").evaluate("plot => plot.data[0].y")
    assert bars == [component_counts[layer.name] / layer.width for layer in results.main_layers]

    drawer = page.get_by_role("dialog")
    page.locator(".signature .barlayer .point").nth(1).click(force=True)
    expect(drawer.get_by_role("heading", name="layer1.0.conv1 of")).to_be_visible()
    expect(drawer.get_by_text(f"k = {component_counts['layer1.0.conv1']} at delta 0.9")).to_have_count(2)
    expect(drawer.get_by_text("Predicted class")).to_be_visible()
    drawer.get_by_role("button", name="Next layer").click()
    expect(drawer.get_by_role("heading", name="layer1.0.conv2 of")).to_be_visible()
    page.keyboard.press("Escape")
    expect(drawer).to_be_hidden()

    get_input(page, "Open a layer").fill("fc")
    expect(page.get_by_role("option")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(drawer.get_by_text("Head layer")).to_be_visible()
    expect(page).to_have_url(re.compile(r"\?delta=0.9&colour=probes&layer=fc$"))
    page.reload()
    expect(drawer.get_by_text(f"k = {component_counts['fc']} at delta 0.9")).to_have_count(2)


def test_queued_run_shows_its_queue_status_callback_errors_and_deletion(browser, installation):
    installation.start_server("serve")
    client, page = installation.client, browser.new_page(viewport={"width": 360, "height": 700})
    run = client.submit(make_tiny_spec())
    client.update_run(run.id, tags=["<b>tag</b>"], note="<i>note</i>")
    page.goto(f"{installation.url}/runs/{run.id}")
    for text in ("Next in the queue, but no worker is running", "<b>tag</b>", "<i>note</i>"):
        expect(page.get_by_text(text)).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.evaluate("dash_clientside.set_props('run-color', {value: 'invalid value'})")
    expect(page.get_by_role("alert").filter(has_text="Something went wrong")).to_be_visible()
    client.delete_run(run.id)
    expect(page.get_by_role("heading", name="This run has been deleted")).to_be_visible()
    page.close()


def test_weights_link_downloads_the_trained_weights(open_page, finished_results):
    page = open_page(f"/runs/{finished_results[0].id}")
    with page.expect_download() as download:
        page.get_by_role("link", name="Weights").click()
    assert load_file(download.value.path())["fc.weight"].shape == (10, 64)
