"""The run list and the form, on a server whose runs stay queued."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import find_button, select_file, select_option, wait_for_polling
from tests.support.installation import Installation, make_tiny_spec, make_tiny_sweep
from tests.support.page_queries import get_input

MARKUP = "<img src=x> **bold**"


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    """Override the session's server with one that has no worker and no runs from other tests."""
    with Installation(tmp_path_factory.mktemp("idle")) as installation:
        installation.start_server("serve")
        yield installation


@pytest.fixture
def client(running_server):
    yield running_server.client
    for run in running_server.client.runs():
        running_server.client.delete_run(run.id)


def close_dialog_with(page, label):
    find_button(page, label).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_list_is_sorted_paginated_and_filtered_and_polls_only_active_runs(open_page, client):
    runs = [client.submit(make_tiny_spec(name=f"run {index:02}")) for index in range(27)]
    page = open_page("/")
    names = page.locator(".ag-row a")
    expect(names).to_have_text([f"run {index:02}" for index in range(26, 1, -1)])
    expect(page.get_by_text("No worker is running, so")).to_be_visible()
    page.get_by_role("columnheader", name="Run", exact=True).click()
    expect(names).to_have_text([f"run {index:02}" for index in range(25)])
    expect(page.locator(".ag-row").nth(1)).to_contain_text("Number 2 in the queue, but no worker")
    page.get_by_label("Select run 01").check()
    find_button(page, "2").click()
    page.get_by_label("Select run 26").check()
    expect(page).to_have_url(re.compile(r"/\?sort=name&descending=false&page=2$"))

    wait_for_polling(page, "runs-poll", active=True)
    for run in runs:
        client.cancel(run.id)
    expect(page.locator(".ag-row").get_by_text("cancelled")).to_have_count(2)
    expect(page.get_by_text("No worker is running, so")).to_have_count(0)
    expect(page.get_by_label("Select run 26")).to_be_checked()
    expect(page.get_by_text("2 selected")).to_be_visible()
    wait_for_polling(page, "runs-poll", active=False)

    client.update_run(runs[3].id, tags=["kept"])
    page.reload()
    expect(names).to_have_text(["run 25", "run 26"])
    select_option(page, "Tags", "kept")
    expect(names).to_have_text(["run 03"])
    expect(page).to_have_url(re.compile(r"/\?tags=kept&sort=name&descending=false$"))
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(names).to_have_count(25)
    page.go_back()
    expect(names).to_have_text(["run 03"])


def test_runs_are_edited_cancelled_retried_and_deleted_from_the_list(open_page, client):
    first, second, unselected = (
        client.submit(make_tiny_spec(name=name)) for name in ("a one", "a two", "spared")
    )
    link = client.share([first.id, unselected.id], title="<i>For Ana</i>")
    page = open_page("/")
    find_button(page, "Edit a one").click()
    get_input(page, "Name").fill(" ")
    find_button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("A name is one line of 1 to 200 characters.")
    get_input(page, "Name").fill(f"a {MARKUP}")
    page.get_by_label("Note").fill(MARKUP)
    get_input(page.get_by_role("dialog"), "Tags").fill("<b>own</b>")  # without Enter
    close_dialog_with(page, "Save")
    row = page.locator(f'.ag-row[row-id="{first.id}"]')
    expect(row).to_contain_text(f"a {MARKUP}<b>own</b>")
    expect(row.locator("img, b, strong")).to_have_count(0)

    row.get_by_role("gridcell").nth(3).click()
    for key in ("Space", "ArrowUp", "Space"):
        page.keyboard.press(key)
    find_button(page, "Edit").click()
    for label, value in {"In each name, replace": "a ", "With": "b ", "Add to each note": "more"}.items():
        page.get_by_label(label, exact=True).fill(value)
    get_input(page.get_by_role("dialog"), "Tags").fill("both")
    close_dialog_with(page, "Save")
    assert [(run.name, run.tags, run.note) for run in client.runs()] == [
        ("spared", [], ""),
        ("b two", ["both"], "more"),
        (f"b {MARKUP}", ["<b>own</b>", "both"], f"{MARKUP}\nmore"),
    ]

    for action, button_label, status in (
        ("Cancel", "No, go back", "queued"),
        ("Cancel", "Yes, cancel", "cancelled"),
        ("Retry", "Yes, retry", "queued"),
    ):
        find_button(page, action).click()
        expect(page.get_by_role("dialog")).to_contain_text(f"{action} 2 runs?")
        close_dialog_with(page, button_label)
        assert [client.run(run.id).status for run in (first, second, unselected)] == [
            status,
            status,
            "queued",
        ]
    find_button(page, "Delete").click()
    expect(page.get_by_role("link", name="<i>For Ana</i>")).to_have_attribute("href", link.url)
    expect(page.get_by_role("dialog")).to_contain_text("will lose 1 of its 2 runs")
    close_dialog_with(page, "Yes, delete")
    expect(page.locator(".ag-row a")).to_have_text(["spared"])
    expect(page.get_by_text("None selected")).to_be_visible()
    assert [run.id for run in client.runs()] == [unselected.id]


def test_group_page_displays_queue_and_updates_after_deletion(open_page, client):
    group = client.submit_group(make_tiny_sweep(3))
    page = open_page(f"/groups/{group.id}")
    expect(page.locator(".ag-row").first).to_contain_text("Next in the queue, but no worker is running")
    page.get_by_label(re.compile("Select .* seed 0")).check()
    find_button(page, "Delete").click()
    expect(page.get_by_text("No shared link is affected.")).to_be_visible()
    close_dialog_with(page, "Yes, delete")
    expect(find_button(page, "Compare all 2")).to_be_enabled()
    expect(page.locator(".ag-row").first).to_contain_text(re.compile("seed 1.*Next in the queue"))


def test_run_is_cloned_and_preview_tracks_the_form(open_page, client):
    run = client.submit(make_tiny_spec(analyses={"projection": {"deltas": [0.5]}}))
    page = open_page(f"/runs/{run.id}")
    find_button(page, "Manage").click()
    page.get_by_role("menuitem", name="Clone").click()
    preview = page.locator("#preview")
    expect(preview).to_contain_text("The border is main layer 6 of 8.")  # the paper's value for VGG11
    get_input(page, "Resolution").fill("16")
    expect(preview).to_contain_text("too small for VGG11")
    get_input(page, "Resolution").fill("224")
    expect(preview).to_contain_text("There is no border at 224 px.")
    find_button(page, "Training").click()
    select_option(page, "Compressed layer", "conv8")
    get_input(page, "Compressed layer").fill("")
    get_input(page, "Resolution").fill("32")
    find_button(page, "Start run").click()
    expect(page).to_have_url(re.compile("/runs/"))
    clone = client.run(page.url.rpartition("/")[2])
    assert clone.id != run.id
    assert clone.spec == run.spec


def test_sweep_is_imported_exported_and_confirmed_before_submission(open_page, client):
    page = open_page("/new?preset=stem&reduced=1")
    select_option(page, "Dataset", "Digits")
    expect(page.get_by_text("All 1,437 training images of Digits are used")).to_be_visible()

    def import_file(content):
        file = {"name": "mine.json", "mimeType": "application/json", "buffer": content}
        select_file(page, find_button(page, "Import a file"), file)

    import_file(b" " * 2**21)
    expect(page.get_by_text("The file is over 512 KiB")).to_be_visible()
    expect(get_input(page, "Dataset")).to_have_value("Digits")
    import_file(json.dumps(make_tiny_sweep(60)).encode())
    expect(get_input(page, "Seeds")).to_have_value("0-59")
    expect(page).to_have_url(re.compile("/new$"))
    with page.expect_download() as download:
        find_button(page, "Export").click()
    exported = json.loads(download.value.path().read_text())
    assert (exported["vary"], exported["spec"]["data"]["train_images"]) == (make_tiny_sweep(60)["vary"], 200)

    find_button(page, "Start runs").click()
    expect(page.get_by_role("dialog")).to_contain_text("Start 60 runs?")
    close_dialog_with(page, "No, go back")
    assert not client.runs()
    find_button(page, "Start runs").click()
    find_button(page, "Yes, start them").click()
    expect(page.get_by_text("60 queued")).to_be_visible()
