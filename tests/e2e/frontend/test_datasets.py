"""Uploading, replacing and deleting datasets."""

from playwright.sync_api import expect

from tests.support.browser import find_button, select_file
from tests.support.image_archives import write_color_archive


def upload_archive(page, file):
    select_file(page, page.locator("#data-upload-select"), file)


def test_archive_is_uploaded_displayed_replaced_and_deleted(open_page, running_server, tmp_path):
    archive = write_color_archive(tmp_path / "Mes Années.zip", {"blue": 15, "red": 5})
    page = open_page("/data")
    for name, message in (("My pets", "Give it a name of"), ("digits", "digits exists")):
        page.fill("#data-name", name)
        upload_archive(page, archive)
        expect(page.locator("#data-upload-error")).to_contain_text(message)
    page.fill("#data-name", "")
    page.get_by_text("Labels and split").click()
    page.fill("#data-seed", "7")
    upload_archive(page, archive)

    expect(page.locator("h1")).to_have_text("mes-annees")
    expect(page.get_by_text("4 of the dataset's 4 test images are byte-identical")).to_be_visible()
    tiles = page.locator(".data-tile")
    expect(tiles).to_contain_text(["redToo small4 training, 1 test", "blue12 training, 3 test"])
    expect(tiles.first.locator("img")).to_have_js_property("naturalHeight", 128)
    page.fill("#data-search", "BL")
    expect(tiles.locator("h3")).to_have_text(["blue"])

    find_button(page, "Replace").click()
    upload_archive(page, write_color_archive(tmp_path / "new.zip", {"green": 5, "white": 5}))
    expect(tiles.locator("h3")).to_have_text(["green", "white"])
    assert running_server.client.dataset("mes-annees").reading.seed == 7

    find_button(page, "Delete").click()
    expect(page.get_by_text("Its 10 images will be deleted from the server")).to_be_visible()
    page.click("#data-confirm")
    expect(page.locator("h1")).to_have_text("Data")
    assert "mes-annees" not in [info.name for info in running_server.client.datasets()]


def test_dropped_upload_is_cancellable_and_displays_errors(browser, running_server, tmp_path):
    page, pending_routes = browser.new_page(), []
    page.route("**/api/datasets/pending?*", lambda route: pending_routes.append(route))
    page.goto(f"{running_server.url}/data")

    def drop_file(name):
        script = "n => { const t = new DataTransfer(); t.items.add(new File(['?'], n)); return t; }"
        page.dispatch_event(
            "#data-upload-select", "drop", {"dataTransfer": page.evaluate_handle(script, name)}
        )

    drop_file("pending.zip")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#data-upload-select")).to_be_visible()
    drop_file("text.zip")
    expect(page.locator("#data-upload-error")).to_contain_text("The archive cannot be unpacked")
    expect(page.locator("#data-column")).to_be_hidden()
    table = {"a.csv": "file,dx,age\n0.png,a,1\n1.png,b,2"}
    upload_archive(page, write_color_archive(tmp_path / "unclear.zip", {"red": 2}, table))
    expect(page.locator("#data-column")).to_be_visible()  # the error refers to this option
    page.close()
