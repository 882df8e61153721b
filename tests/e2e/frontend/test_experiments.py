"""Presets, groups and added analyses."""

import csv
import re

from PIL import Image
from playwright.sync_api import expect

from tests.support.browser import select_option
from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec, wait_until
from tests.support.page_queries import READ_PLOTS_SCRIPT, get_input, wait_for_plots


def find_heading(page, name):
    return page.get_by_role("heading", name=name, exact=True)


def wait_for_traces(page, is_expected):
    """Return the traces of the first rendered plot for which `is_expected` is true."""
    return wait_until(
        lambda: [
            plot["traces"]
            for plot in page.evaluate(READ_PLOTS_SCRIPT)
            if plot["traces"] and is_expected(plot)
        ],
        60,
    )[0]


def wait_for_traces_by_axis(page, y_title):
    return wait_for_traces(page, lambda plot: plot["axes"][1] == y_title)


def test_preset_starts_a_group_with_projection_tables(open_page, running_server):
    page = open_page("/new")
    select_option(page, "Preset", "Projection of VGG11 · Table 9")
    expect(page.get_by_text("Table 9, in the saturation paper")).to_be_visible()
    expect(page.get_by_text("15 runs")).to_be_visible()
    page.get_by_text("Reduced", exact=True).click()
    expect(page.get_by_text("5 runs", exact=True)).to_be_visible()
    expect(page).to_have_url(re.compile(r"/new\?preset=projection-vgg11&reduced=1$"))

    get_input(page, "Seeds").fill("0,5")
    expect(get_input(page, "Seeds")).to_have_accessible_description(re.compile("one number or several"))
    select_option(page, "Dataset", "Digits")
    expect(page.get_by_text("All 1,437 training images")).to_be_visible()
    page.get_by_role("button", name="Data", exact=True).click()
    inputs = {"Training images": "300", "Test images": "100", "Epochs": "4", "Group name": "<b>seeds</b>"}
    page.get_by_role("button", name="Projection settings").click()
    for label, value in (
        inputs | {"Deltas": "0.999, 0.9"} | {"Width divisors": "32", "Seeds": "3-4"}
    ).items():
        get_input(page, label).fill(value)
    expect(page.get_by_text("2 runs", exact=True)).to_be_visible()
    page.get_by_role("button", name="Start runs").click()
    expect(get_input(page, "Width divisors")).to_have_accessible_description(re.compile("up to 16"))
    get_input(page, "Width divisors").fill("16")
    page.get_by_role("button", name="Start runs").click()

    expect(find_heading(page, "<b>seeds</b>")).to_be_visible()
    expect(page.get_by_text("2 succeeded")).to_be_visible()
    group_results = running_server.client.group_results(page.url.rpartition("/")[2])
    assert [(run.spec.training.seed, run.spec.model.head) for run in group_results.runs] == [
        (3, "two-layer"),
        (4, "two-layer"),
    ]
    expect(page.get_by_text("n = 2.")).to_have_count(3)
    rows = [row for table in group_results.projection for row in table.rows]
    table_rows = page.locator("#group-findings tbody tr")
    assert [float(cell) for cell in table_rows.locator("td:first-child").all_inner_texts()] == [
        row.delta for row in rows
    ]
    bold = table_rows.evaluate_all("rows => rows.map(row => !!row.querySelector('strong'))")
    assert bold == [row.p is not None and row.p < 0.01 for row in rows]
    assert [len(plot["traces"]) for plot in wait_for_plots(page, 3)] == [3, 1, 1]
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert len(list(csv.DictReader(download.value.path().read_text().splitlines()))) == len(rows)

    page.get_by_role("link", name=group_results.runs[0].name).click()
    page.get_by_role("link", name="<b>seeds</b>").click()
    page.get_by_role("button", name="Compare all 2").click()
    expect(find_heading(page, "Projection")).to_be_visible()
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.get_by_role("link", name="<b>seeds</b>")).to_have_attribute(
        "href", f"/groups/{group_results.group.id}"
    )


def test_group_is_started_without_an_override_and_cancelled(open_page, running_server):
    page = open_page("/new?preset=tail-kinds&reduced=1")
    page.locator(".mantine-Pill-root", has_text="VGG16: head two-layer").locator("button").click()
    select_option(page, "Dataset", "Digits")
    select_option(page, "Also vary", "Training: epochs")
    page.keyboard.press("Escape")
    get_input(page, "Training: epochs").fill("9000, 10000")
    expect(page.get_by_text("6 runs (3 × 2)")).to_be_visible()
    expect(get_input(page, "Epochs")).to_be_disabled()
    page.get_by_role("button", name="Start runs").click()
    page.get_by_role("button", name="Cancel the rest").click()
    page.get_by_role("button", name="Yes, cancel").click()
    expect(page.get_by_text("6 cancelled")).to_be_visible()
    sweep = running_server.client.group(page.url.rpartition("/")[2]).sweep
    assert sweep.vary["training.epochs"] == [9000, 10000]
    assert set(sweep.per_model) == {"vgg11", "vgg13", "vgg19"}


def test_analyses_are_added_to_a_finished_run(open_page, running_server):
    history = {"dimension_by_epoch": {"images_per_class": 5}}
    run = running_server.client.submit(
        make_tiny_spec(analyses=ALL_ANALYSES_DISABLED | {"saturation": {}} | history)
    )
    page = open_page(f"/runs/{run.id}")
    expect(find_heading(page, "Effective dimension by epoch")).to_be_visible()
    expect(find_heading(page, "Projection")).to_have_count(0)

    def start_analyses(*switches):
        for name in switches:
            page.get_by_role("switch", name=name).check()
        page.get_by_role("button", name="Start analysis").click()

    page.get_by_role("button", name="Add analysis").click()
    expect(page.get_by_text("Measured already")).to_have_count(1)
    start_analyses("Measure saturation")
    expect(page.get_by_text("The run has this analysis already")).to_be_visible()
    page.get_by_role("checkbox", name="Replace an analysis").check()
    blocking_run = running_server.client.submit(
        make_tiny_spec(epochs=10_000)
    )  # occupies the worker, so the analysis stays queued
    start_analyses()
    page.get_by_role("button", name="Cancel analysis").click()
    page.get_by_role("button", name="Yes, cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("An analysis was not added")
    running_server.client.cancel(blocking_run.id)

    page.get_by_role("button", name="Add analysis").click()
    for section, label, value in (("Probe ablation", "Sizes", "1-2"), ("t-SNE", "Images per class", "3")):
        page.get_by_role("button", name=f"{section} settings").click()
        page.get_by_role("region", name=section).get_by_label(label).fill(value)
    start_analyses("Project layers", "Compare probe sizes", "Draw a t-SNE")
    projected, results = wait_for_traces_by_axis(page, "Test accuracy"), running_server.client.results(run.id)
    assert projected[0][2] == [projection.test_accuracy for projection in results.projection][::-1]
    assert [trace[0] for trace in wait_for_traces_by_axis(page, "Probe accuracy, nearest neighbor")] == [
        "1 × 1",
        "2 × 2",
    ]
    assert [trace[0] for trace in wait_for_traces_by_axis(page, "Effective dimension")] == [
        "Before training",
        "Epoch 1",
    ]
    classes = wait_for_traces(page, lambda plot: plot["axes"][1] is None and len(plot["traces"]) == 10)
    assert [len(trace[1]) for trace in classes] == [3 * len(results.layers)] * 10
    expect(page.get_by_role("alert")).to_have_count(0)


def test_untrained_autoencoder_displays_loss_and_reconstructions(open_page, running_server):
    analyses = ALL_ANALYSES_DISABLED | {"saturation": {}, "projection": {"deltas": [0.9]}}
    run = running_server.client.submit(make_tiny_spec(0, model={"name": "autoencoder"}, analyses=analyses))
    page = open_page(f"/runs/{run.id}")
    expect(page.get_by_role("img", name="Test images")).to_have_count(6)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert wait_for_traces_by_axis(page, "Test loss")[0][2] == [
        running_server.client.results(run.id).projection[0].test_loss
    ]
    for absent in ("Test accuracy", "Learning curves"):
        expect(page.get_by_text(absent)).to_have_count(0)


def test_unlabeled_dataset_disables_analyses_that_require_labels(browser, installation, tmp_path):
    (directory := tmp_path / "plain").mkdir()
    for index in range(10):
        Image.new("RGB", (8, 8), (20 * index, 0, 0)).save(directory / f"{index}.png")
    assert installation.run_command("datasets", "add", "plain", directory).returncode == 0
    installation.start_server("serve")
    page = browser.new_page()
    page.goto(f"{installation.url}/new?preset=effective-dimension")
    dimension = page.get_by_role("switch", name="Measure effective dimension")
    select_option(page, "Dataset", "plain")
    expect(dimension).not_to_be_checked()
    expect(page.locator("#preview")).to_contain_text("A classifier needs labels, and plain has none.")
    select_option(page, "Dataset", "Digits")
    expect(dimension).to_be_checked()
    expect(page.get_by_role("switch", name="Fit probes")).not_to_be_checked()  # as in the preset
    expect(page.get_by_text("Augmentation is set to flip, rotation, shift")).to_be_visible()
    expect(page.locator("#preview")).to_contain_text("Main layers")
    page.close()
