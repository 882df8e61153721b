"""Submitting, watching and comparing runs, and the error pages."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import find_button, select_file, select_option
from tests.support.form_specs import PHD_LAB_CONFIG
from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec
from tests.support.page_queries import get_input, wait_for_layer_plots

DELVE_LOGS = Path(__file__).parents[2] / "fixtures"


def test_runs_are_submitted_compared_and_shared(open_page, running_server):
    page = open_page("/")
    names = {"VGG16": "<b>deep</b> & <a href='/x'>plain</a>", "ResNet18": "residual"}
    ids = []
    for model, name in names.items():
        page.get_by_role("link", name="New run").click()
        select_option(page, "Model", model)
        for label, value in (("Width divisor", "8"), ("Epochs", "8"), ("Name", name)):
            get_input(page, label).fill(value)
        page.get_by_role("button", name="Start run").click()
        expect(page.get_by_role("heading", name=name)).to_be_visible()
        ids.append(page.url.rpartition("/")[2])

    page.get_by_role("link", name="Runs", exact=True).click()
    for name in names.values():
        page.get_by_label(f"Select {name}").check()
    page.get_by_role("button", name="Compare selected").click()
    select_option(page, "Align by", "Layer index")
    page.get_by_role("switch", name="Centered").check()
    results = {run_id: running_server.wait_for_results(run_id) for run_id in ids}
    centered = {
        run_id: [layer.centered_effective_dimension for layer in run_results.layers if layer.role != "side"]
        for run_id, run_results in results.items()
    }
    # All layers except the softmax.
    probe_counts = {run_id: len(values) - 1 for run_id, values in centered.items()}

    def is_complete(plot):
        dimensions = {line["run"]: line["y"] for line in plot["lines"] if line["measure"] == "dimension"}
        probes = {line["run"]: len(line["y"]) for line in plot["lines"] if line["measure"] == "probes"}
        return (dimensions, probes) == (centered, probe_counts)

    owner_plots = wait_for_layer_plots(page, is_complete)  # without a reload
    assert [run_results.border_layer for run_results in results.values()] == ["conv8", "layer3.1.conv2"]
    assert set(page.locator("#compare-across-plots .legendtext").all_text_contents()) == set(names.values())

    page.get_by_role("button", name="Share").click()
    page.get_by_role("button", name="Create link").click()
    expect(get_input(page, "Link")).to_have_value(re.compile(rf"{running_server.url}/v/[\w-]{{22}}$"))
    guest_page = open_page(get_input(page, "Link").input_value())
    assert wait_for_layer_plots(guest_page) == owner_plots
    expect(guest_page.get_by_role("button", name="Share")).to_have_count(0)


def test_form_displays_field_errors_and_preserves_input(open_page, running_server):
    page, runs_before = open_page("/new"), running_server.client.runs()
    page.get_by_role("button", name="Training").click()
    inputs = {"Resolution": "16", "Epochs": "ten", "Learning rate": "-1e-3", "Name": "kept"}
    for label, value in inputs.items():
        get_input(page, label).fill(value)
    page.get_by_role("button", name="Training").click()
    page.get_by_role("button", name="Start run").click()
    expect(get_input(page, "Epochs")).to_have_accessible_description(re.compile("whole number"))
    expect(page.get_by_text("Input should be greater than 0")).to_be_visible()  # its section has expanded
    assert {label: get_input(page, label).input_value() for label in inputs} == inputs

    get_input(page, "Epochs").fill("1")
    get_input(page, "Learning rate").fill("1e-3")
    page.get_by_role("button", name="Start run").click()
    expect(get_input(page, "Resolution")).to_have_accessible_description(re.compile("too small for VGG16"))
    expect(page.get_by_text("whole number")).to_have_count(0)
    assert len(running_server.client.runs()) == len(runs_before)


def test_running_run_displays_progress_and_is_cancelled(open_page, running_server):
    run = running_server.client.submit(make_tiny_spec(10_000, analyses=ALL_ANALYSES_DISABLED))
    page = open_page(f"/runs/{run.id}")
    expect(page.get_by_text(re.compile(r"Training: epoch \d+ of 10000 · about .* left"))).to_be_visible()
    page.get_by_role("button", name="Cancel run").click()
    page.get_by_role("button", name="Yes, cancel").click()
    expect(page.get_by_text("cancelled", exact=True)).to_be_visible()
    assert running_server.client.run(run.id).status == "cancelled"


def test_failed_run_displays_error_and_links_to_log(open_page, running_server):
    run = running_server.client.submit(
        make_tiny_spec(model={"name": "mlp12", "width_divisor": 16}, training={"learning_rate": 1e6})
    )
    page = open_page(f"/runs/{run.id}")
    expect(page.get_by_role("alert")).to_contain_text("The loss turned NaN")
    with page.expect_popup() as log:
        page.get_by_role("link", name="Open the log").click()
    expect(log.value.locator("body")).to_contain_text("Traceback")
    expect(page.get_by_role("cell", name="hidden12")).to_be_visible()  # partial results are kept


def test_page_displays_banner_when_server_stops(browser, installation):
    server, page = installation.start_server("serve"), browser.new_page()
    page.goto(installation.url)
    expect(page.get_by_role("link", name="Start your first run")).to_be_visible()
    expect(page.get_by_text("The server is not responding")).to_be_hidden()
    server.terminate()
    expect(page.get_by_text("The server is not responding")).to_be_visible()
    page.close()


@pytest.mark.parametrize(
    ("path", "expected_text"),
    [
        ("/runs/absent", "There is no run 'absent'."),
        ("/v/absent", "This link leads to no view here."),
        ("/unknown", "There is no page at this address."),
        ("/compare", "Select runs above"),
        ("/docs", "Submit Run"),
    ],
)
def test_page_displays_expected_message(open_page, path, expected_text):
    expect(open_page(path).get_by_text(expected_text)).to_be_visible()


def test_import_dialog_previews_a_config_and_imports_a_log(open_page, running_server):
    page = open_page("/")

    def import_file(name, content):
        file = {"name": name, "mimeType": "text/plain", "buffer": content}
        select_file(page, find_button(page, "Choose a file"), file)

    page.get_by_role("button", name="Import", exact=True).click()
    result = page.locator("#import-result")
    import_file("config.JSON", json.dumps(PHD_LAB_CONFIG).encode())
    expect(result.get_by_role("button", name="Start 2 runs")).to_be_visible()
    expect(result).to_contain_text("gives it one device: device")
    # Exceeds the request size limit unless compressed.
    log = (DELVE_LOGS / "delve_saturation.csv").read_bytes() + b"\n" * 2_000_000
    page.get_by_label("Widths").fill("8, 16")
    import_file("<b>mine.csv", log)
    expect(result).to_contain_text("6 layers, and 2 widths")
    page.get_by_label("Widths").fill("8, 16, 24, 32, 20, 10")
    import_file("<b>mine.csv", log)
    result.get_by_role("link", name="Open the run").click()
    expect(page.get_by_role("heading", name="<b>mine")).to_be_visible()
    expect(page.locator("#run-state .origin")).to_have_text("imported")
    expect(page.locator("#run-table tr").last).to_have_text("fc0.7007")
    for absent in ("Add analysis", "Weights", "Log"):
        expect(page.get_by_text(absent, exact=True)).to_be_hidden()
    running_server.client.delete_run(page.url.rpartition("/")[2])


def test_workers_page_lists_local_worker_without_sign_in(open_page, running_server, finished_results):
    page, worker = open_page("/workers"), running_server.client.devices()[0]
    expect(page.get_by_role("heading", name=f"{worker.host} · {worker.device}")).to_be_visible()
    expect(page.get_by_role("link", name="Workers")).to_have_attribute("aria-current", "page")
    expect(page.get_by_role("button", name="Signed in")).to_have_count(0)
