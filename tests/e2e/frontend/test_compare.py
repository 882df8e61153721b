"""The compare page in Chromium."""

from playwright.sync_api import expect

from layerspectra.reporting.figures import style
from tests.support.browser import select_option, wait_for_polling
from tests.support.installation import make_tiny_spec, wait_until
from tests.support.page_queries import get_query, wait_for_layer_plots, wait_for_rendered_runs

READ_CKA_AXES_SCRIPT = """() => {
    const heatmap = document.querySelector("#compare-cka .js-plotly-plot")?.data?.[0];
    return heatmap && [heatmap.y, heatmap.x];
}"""


def drag_to_zoom(page):
    """Drag across the middle of the first panel, and return the x-range in the URL."""
    box = page.locator("#compare-across-plots .nsewdrag").first.bounding_box()
    y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + 0.2 * box["width"], y)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], y, steps=3)
    page.mouse.up()
    return [float(bound) for bound in wait_until(lambda: get_query(page).get("zoom"), 30).split(":")[1:]]


def test_options_zoom_and_colors_persist_across_reload_and_back(open_page, finished_results):
    vgg, resnet = finished_results
    page = open_page(f"/compare?runs={vgg.id},gone,{resnet.id}&delta=2")
    expect(page.get_by_text("Omitted runs that were deleted or not found: gone.")).to_be_visible()
    expect(page.get_by_text("Ignored invalid parts of this link: delta=2.")).to_be_visible()
    expect(page.get_by_text(vgg.summary)).to_be_visible()

    page.get_by_role("slider", name="Delta").press("End")
    (plot,) = wait_for_layer_plots(page, lambda plot: plot["title"] == "Saturation, δ = 1")
    assert plot["lines"][0]["y"] == [1] * 13
    expect(page.locator("#compare-table td:nth-child(5)")).to_have_text(["none", "none"])  # saturation tails
    page.get_by_role("slider", name="Epoch").press("ArrowLeft")
    select_option(page, "Align by", "Layer index")
    page.get_by_text("Small multiples").click()
    wait_for_layer_plots(
        page, lambda plot: plot["axis"].startswith("Layer index") and "epoch 4" in plot["title"], count=2
    )
    x_range = drag_to_zoom(page)
    wait_for_layer_plots(page, lambda plot: plot["range"] == x_range, count=2)

    page.locator(".mantine-Pill-remove").first.click()
    expected = wait_for_layer_plots(page, lambda plot: plot["lines"][0]["run"] == resnet.id)
    assert {line["color"] for line in expected[0]["lines"]} == {style.COLORS[2]}  # third in the original URL
    page.reload()
    assert wait_for_layer_plots(page) == expected
    page.locator("#compare-table").get_by_role("link").click()
    expect(page.get_by_role("heading", name=resnet.spec.name, level=1)).to_be_visible()
    page.go_back()
    assert wait_for_layer_plots(page) == expected
    page.get_by_role("button", name="Reset zoom").click()
    wait_for_layer_plots(page, lambda plot: plot["range"][1] > 19)


def test_option_resets_the_zoom_of_only_the_axes_that_it_rescales(open_page, finished_results):
    zoom = "x:0.1:0.9,entropy_rank:1:5,dimension:1:3"
    page = open_page(f"/compare?runs={finished_results[0].id}&measures=entropy_rank,dimension&zoom={zoom}")
    wait_for_layer_plots(page)
    page.get_by_role("switch", name="Divide by each layer's ceiling").check()
    wait_for_layer_plots(page, lambda plot: plot["title"] == "Entropy rank / ceiling")
    assert get_query(page)["zoom"] == "x:0.1:0.9,dimension:1:3"
    select_option(page, "Tap", "Normalized")
    wait_until(lambda: get_query(page).get("tap") == "normalized")
    assert get_query(page)["zoom"] == "x:0.1:0.9"
    select_option(page, "Tap", "Each run's own")
    wait_until(lambda: "tap" not in get_query(page))


def test_saved_view_opens_with_its_options_and_keeps_changes_in_the_url(
    open_page, running_server, finished_results
):
    (vgg, resnet), client = finished_results, running_server.client
    options = {"delta": 0.9, "colours": {vgg.id: 3}, "hidden": [resnet.id], "zoom": {"x": [0.1, 0.9]}}
    link = client.share([vgg.id, resnet.id], title="<b>Tails</b>", note="See <i>conv9</i>", **options)
    page = open_page(link.url)
    expect(page.get_by_role("heading", name="<b>Tails</b>")).to_be_visible()
    expect(page.get_by_text("See <i>conv9</i>")).to_be_visible()
    (plot,) = wait_for_layer_plots(page)
    assert (plot["title"], plot["range"]) == ("Saturation, δ = 0.9", [0.1, 0.9])
    assert [(line["color"], line["visible"]) for line in plot["lines"][:2]] == [
        (style.COLORS[3], True),
        (style.COLORS[0], "legendonly"),
    ]

    # Hovering over conv3 marks it in all three panels.
    page.locator("#compare-across-plots .subplot.xy .trace").last.locator(".point").nth(2).hover(force=True)
    expect(page.locator(".compare-mark.ring")).to_have_count(3)
    labels, conv3 = page.locator(".compare-mark[data-value]"), vgg.layers[3]
    expect(labels.first).to_have_attribute("data-value", f"{conv3.probe_accuracy:.1%}")
    expect(labels.last).to_have_attribute("data-value", f"{conv3.effective_dimension:.2f}")
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("dialog")).to_contain_text("conv3 of")
    assert get_query(page) == {"layer": f"{vgg.id}:conv3"}
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Reset delta").click()
    page.locator("#compare-across-plots .legendtoggle").last.click()
    wait_until(lambda: "hidden" in get_query(page))  # the URL changes before the plot is redrawn
    expected = wait_for_layer_plots(
        page, lambda plot: plot["title"].endswith("0.99") and plot["lines"][1]["visible"] is True
    )
    assert get_query(page) == {"delta": "", "hidden": ""}
    page.reload()
    assert wait_for_layer_plots(page) == expected
    assert client.view(link.token).delta == 0.9
    expect(page.get_by_role("link", name="Restore the saved view")).to_have_attribute("href", link.url)


def test_missing_tap_is_measured_on_request_and_polling_stops_afterwards(open_page, running_server):
    client = running_server.client
    analyses = {"probes": {"enabled": False}, "effective_dimension": {"classes": 2, "images_per_class": 5}}
    blocking_run = client.submit(make_tiny_spec(10_000))  # keeps `run` queued until the page has polled
    try:
        run = client.submit(make_tiny_spec(analyses=analyses))
        page = open_page(f"/compare?runs={run.id}&tap=output&measures=saturation,dimension&zoom=x:0.1:0.6")
        wait_for_polling(page, "compare-poll", active=True)
    finally:
        client.delete_run(blocking_run.id)
    page.get_by_role("button", name="Measure it").click(timeout=240_000)  # appears when the run has finished
    expect(page.get_by_role("button", name="Measure it")).to_be_hidden()
    running_server.wait_for_results(run.id)
    wait_for_rendered_runs(page, [client.run(run.id)])
    (plot,) = wait_for_layer_plots(page)
    assert plot["lines"][-1]["y"] == [
        layer.effective_dimension for layer in client.results(run.id, "output").layers
    ]
    assert plot["range"] == [0.1, 0.6]

    expect(page.locator("#compare-progress")).to_be_empty()
    wait_for_polling(page, "compare-poll", active=False)


def test_cka_run_selection_persists_across_reload(open_page, finished_results):
    vgg, resnet = finished_results
    page = open_page(f"/compare?runs={vgg.id},{resnet.id}")

    def wait_for_axes(row_layer, column_layer):
        wait_until(
            lambda: (
                (axes := page.evaluate(READ_CKA_AXES_SCRIPT))
                and row_layer in axes[0]
                and column_layer in axes[1]
            ),
            60,
        )

    wait_for_axes("conv13", "layer4.1.conv2")
    assert list(get_query(page)) == ["runs"]
    select_option(page, "Columns", vgg.spec.name)
    wait_for_axes("conv13", "conv13")
    page.reload()
    wait_for_axes("conv13", "conv13")
    expect(page.locator("#compare-cka_columns")).to_have_value(vgg.spec.name)
