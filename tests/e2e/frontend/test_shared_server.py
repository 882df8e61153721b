"""Members and guests on a server with authentication and a path prefix."""

import json
import re
import zipfile
from io import BytesIO
from urllib.parse import quote

import pytest
from PIL import Image
from playwright.sync_api import expect

from layerspectra.client import Client
from layerspectra.schemas.api import SHARE_HEADER
from layerspectra_frontend.app import create_dashboard
from layerspectra_frontend.layout.shell import UNEXPECTED_ERROR_MESSAGE
from tests.support.browser import TIMEOUT_MILLISECONDS, VIEWPORT, find_button, record_console_errors
from tests.support.dashboard_requests import (
    build_secret_run_requests,
    create_http_client,
    list_page_paths,
    post_callback,
)
from tests.support.dashboard_server import PREFIX, SECRET, start_dashboard_server
from tests.support.page_queries import get_input, wait_for_plots

LINKS_SCRIPT = """() => [...document.querySelectorAll("a[href], img, form")]
    .map(node => node.href ?? node.src ?? node.action).filter(url => !/^(data|blob):/.test(url))"""


@pytest.fixture(scope="module")
def dashboard_server(tmp_path_factory):
    with start_dashboard_server(tmp_path_factory.mktemp("dashboard")) as server:
        yield server


@pytest.fixture
def open_prefixed_page(browser, dashboard_server):
    """Open a path, signed in as `name` if given. An error or a request outside the prefix fails the test."""
    errors, contexts = [], []

    def open_path(path, name=None):
        contexts.append(context := browser.new_context(viewport=VIEWPORT))
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.errors = errors
        record_console_errors(page, errors)
        page.on(
            "request",
            lambda request: (
                request.url.startswith((f"{dashboard_server.url}/", "blob:")) or errors.append(request.url)
            ),
        )
        page.goto(dashboard_server.url + path)
        if name:
            sign_in(page, dashboard_server.tokens[name])
        return page

    yield open_path
    for context in contexts:
        context.close()
    assert errors == []


def sign_in(page, token):
    page.get_by_label("Access token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def make_archive():
    with zipfile.ZipFile(buffer := BytesIO(), "w") as images:
        for index in range(12):
            Image.new("RGB", (8, 8), (20 * index, 0, 0)).save(image := BytesIO(), "PNG")
            images.writestr(f"{'ab'[index % 2]}/{index}.png", image.getvalue())
    return {"name": "reds.zip", "mimeType": "application/zip", "buffer": buffer.getvalue()}


def test_member_navigation_stays_under_the_prefix(open_prefixed_page, dashboard_server):
    def expect_page(path, expected_text):
        expect(page).to_have_url(re.compile(re.escape(dashboard_server.url) + path))
        expect(page.get_by_text(expected_text).locator("visible=true").first).to_be_visible()
        expect(page.locator("#error-banner")).to_be_hidden()
        assert [
            link for link in page.evaluate(LINKS_SCRIPT) if not link.startswith(f"{dashboard_server.url}/")
        ] == []

    def click_link(name):
        page.get_by_role("link", name=name).first.click()

    page = open_prefixed_page("/?status=succeeded", "member-1")
    expect(find_button(page, "Signed in as member-1")).to_be_visible()
    get_input(page, "Search").fill("Shown")
    expect_page(r"/\?search=Shown&status=succeeded$", f"{dashboard_server.shared_run.id} · by member-1")
    click_link("sweep")
    expect_page(
        f"/groups/{dashboard_server.secret_run.group_id}$", f"{dashboard_server.secret_run.id} · by member-1"
    )
    find_button(page, "Compare all 1").click()
    expect_page(rf"/compare\?runs={dashboard_server.secret_run.id}", "Probe tail")
    wait_for_plots(page, 3)  # the last is the CKA heat map
    expect(page.get_by_role("link", name="Compare", exact=True)).to_have_attribute("aria-current", "page")
    find_button(page, "Share").click()
    expect(page.get_by_text("Anyone with the link can open it")).to_be_visible()
    find_button(page, "Create link").click()
    expect(get_input(page, "Link")).to_have_value(re.compile(re.escape(dashboard_server.url) + r"/v/[\w-]+$"))
    page.get_by_role("dialog").get_by_role("link", name="Views").click()
    expect_page("/views$", "by member-1")
    click_link("Workers")
    expect_page("/workers$", "No worker is running")
    click_link("Data")
    expect_page("/data$", "Built in")
    with page.expect_file_chooser() as chooser:
        page.locator(".upload-zone").click()
    chooser.value.set_files(make_archive())
    expect_page("/data/reds$", "Training images, cropped")
    click_link("New run on this")
    expect(get_input(page, "Dataset")).to_have_value("reds")
    get_input(page, "Device").click()
    page.get_by_role("option", name="gpu").click()
    find_button(page, "Start run").evaluate("button => { button.click(); setTimeout(() => button.click()); }")
    expect_page(r"/runs/\w+$", "but no GPU worker is running")
    (new_run,) = dashboard_server.create_client("member-1").runs(search="reds")
    dashboard_server.create_client("member-1").delete_run(new_run.id)

    find_button(page, "Signed in as member-1").press("Enter")
    expect(page.get_by_role("menu").locator(":focus")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{dashboard_server.url}/signin")


def test_member_extends_but_cannot_change_others_run_and_returns_after_sign_in(
    open_prefixed_page, dashboard_server
):
    page = open_prefixed_page(f"/runs/{dashboard_server.shared_run.id}", "member-2")
    find_button(page, "Manage").click()
    expect(page.get_by_text("Only member-1 or an admin can change this.")).to_be_visible()
    expect(page.get_by_role("menuitem")).to_have_text(["Clone"])
    find_button(page, "Extend").click()
    expect(find_button(page, "Add analysis")).to_be_hidden()
    get_input(page, "More epochs").fill("0")
    find_button(page, "Start the new run").click()
    expect(get_input(page, "More epochs")).to_have_attribute("aria-invalid", "true")
    get_input(page, "More epochs").fill("3")
    find_button(page, "Start the new run").dblclick()
    expect(page.get_by_text("by member-2 · extends")).to_be_visible()
    parent = page.get_by_role("link", name=dashboard_server.shared_run.name, exact=True)
    expect(parent).to_have_attribute("href", f"{PREFIX}/runs/{dashboard_server.shared_run.id}")
    (extension,) = [run for run in dashboard_server.create_client("member-2").runs() if run.parent_id]
    assert (extension.spec.training.epochs, extension.spec.training.restarts) == (5, [2])
    assert dashboard_server.create_client("member-2").cancel(extension.id).checkpoint_epochs == 2
    find_button(page, "Manage").click()
    page.get_by_role("menuitem", name="Retry").click()
    page.get_by_role("radio", name="Start over").check()
    with page.expect_navigation():
        find_button(page, "Yes, retry").click()
    retried = dashboard_server.create_client("member-2").run(extension.id)
    assert (retried.status, retried.checkpoint_epochs) == ("queued", None)

    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_role("checkbox", name=f"Select {dashboard_server.secret_run.name}").check()
    expect(page.get_by_text("Only a run's owner or an admin can change it")).to_be_visible()
    expect(find_button(page, "Delete")).to_be_disabled()
    page.locator(f"[row-id='{extension.id}']").get_by_role("checkbox").check()
    find_button(page, "Delete").click()
    expect(page.get_by_text("1 run will be skipped")).to_be_visible()
    find_button(page, "Yes, delete").click()
    expect(page.locator(f"[row-id='{extension.id}']")).to_have_count(0)

    page.goto(f"{dashboard_server.url}/workers?from=here")
    expect(page.get_by_text("A worker is one device")).to_be_visible()
    expect(find_button(page, "Signed in as member-2")).to_be_visible()
    token = dashboard_server.create_token("member-2")
    expect(page).to_have_url(
        f"{dashboard_server.url}/signin?next={quote(f'{PREFIX}/workers?from=here', safe='')}"
    )
    (error,) = page.errors
    assert "401" in error
    page.errors.clear()
    sign_in(page, token)
    expect(page).to_have_url(f"{dashboard_server.url}/workers?from=here")


def test_guest_views_comparison_and_runs_until_link_is_revoked(open_prefixed_page, dashboard_server):
    owner = dashboard_server.create_client("member-1")
    link = owner.share([dashboard_server.shared_run.id], title="Have a look")
    page = open_prefixed_page(f"/v/{link.token}")
    home = f"{dashboard_server.url}/v/{link.token}"
    request_headers = []
    page.on(
        "request",
        lambda request: request.resource_type == "fetch" and request_headers.append(request.headers),
    )
    before = wait_for_plots(page, 2)
    page.get_by_role("slider", name="Delta").press("Home")
    wait_for_plots(page, 2, lambda current_plots: current_plots[0] != before[0])
    find_button(page, "Export").click()
    with page.expect_download() as download:
        page.get_by_role("menuitem", name="CSV").click()
    assert dashboard_server.shared_run.id in download.value.path().read_text()
    expect(page.get_by_role("link", name=dashboard_server.shared_run.name)).to_be_visible()
    assert set(page.evaluate(LINKS_SCRIPT)) == {
        *(
            home,
            f"{home}/runs/{dashboard_server.shared_run.id}",
            f"{dashboard_server.url}/signin",
            f"{dashboard_server.url}/assets/logo.svg",
        )
    }

    page.get_by_role("link", name=dashboard_server.shared_run.name).click()
    page.locator(".signature .barlayer .point").nth(1).click(force=True)
    expect(page.get_by_role("dialog").get_by_text("Predicted class")).to_be_visible()
    page.keyboard.press("Escape")
    assert set(page.evaluate(LINKS_SCRIPT)) == {
        home,
        f"{dashboard_server.url}/signin",
        f"{dashboard_server.url}/assets/logo.svg",
    }
    for name in ("Manage", "Extend", "Add analysis", "Cancel run"):
        expect(find_button(page, name)).to_be_hidden()
    with page.expect_download() as download:
        find_button(page, "Results as JSON").click()
    assert json.loads(download.value.path().read_text())["id"] == dashboard_server.shared_run.id
    expect(page.locator("#error-banner")).to_be_hidden()
    assert {headers.get(SHARE_HEADER.lower()) for headers in request_headers} == {link.token}

    owner.revoke_view(link.token)
    page.get_by_role("slider", name="Delta").press("Home")
    expect(page.get_by_text("revoked")).to_be_visible()
    assert all(re.search("status of 40[14]", error) for error in page.errors)
    page.errors.clear()


def fetch_stored_state(dashboard_server):
    owner, run_id = dashboard_server.create_client("member-1"), dashboard_server.secret_run.id
    return owner.run(run_id), owner.results(run_id), owner.view(dashboard_server.secret_link.token)


def test_callbacks_neither_leak_nor_change_a_run_without_permission(dashboard_server):
    requests, plots_body = build_secret_run_requests(dashboard_server)
    before = fetch_stored_state(dashboard_server)
    initial_runs = dashboard_server.create_client("member-1").runs()
    member = create_http_client(
        dashboard_server, Authorization=f"Bearer {dashboard_server.tokens['member-2']}"
    )
    anonymous = create_http_client(dashboard_server)
    guest = create_http_client(dashboard_server, **{SHARE_HEADER: dashboard_server.link.token})

    # Another member can read everything, which validates the requests and fills the caches.
    responses = [(request["output"], post_callback(member, request)) for request in requests]
    assert [
        output
        for output, response in responses
        if response.is_error or UNEXPECTED_ERROR_MESSAGE in response.text
    ] == []
    assert len({output for output, response in responses if SECRET in response.text}) >= 10
    assert SECRET in member.post("/compare/plots", json=plots_body).text
    secret_guest = create_http_client(
        dashboard_server, **{SHARE_HEADER: dashboard_server.secret_link.token}
    )  # guests have separate cache entries
    for request in requests:
        post_callback(secret_guest, request)
    assert SECRET in secret_guest.post("/compare/plots", json=plots_body).text
    assert fetch_stored_state(dashboard_server) == before
    new_runs = [run for run in dashboard_server.create_client("member-2").runs() if run not in initial_runs]
    assert {run.owner for run in new_runs} == {"member-2"}

    fake_ids = {
        name: name[::-1]
        for name in (
            dashboard_server.secret_run.id,
            dashboard_server.secret_run.group_id,
            dashboard_server.secret_link.token,
        )
    }

    def normalize_response(text):
        """Replace the secret IDs with nonexistent ones, and remove timestamps and nonces."""
        for name, fake_id in fake_ids.items():
            text = text.replace(name, fake_id)
        return re.sub(r"\d{10}\.\d+|\b[0-9a-f]{32}\b", "", text)

    for route, body in [
        *(("/_dash-update-component", request) for request in requests),
        ("/compare/plots", plots_body),
    ]:
        assert anonymous.post(route, json=body).status_code == 401
        response = guest.post(route, json=body)
        assert SECRET not in response.text or SECRET in str(body)
        content = normalize_response(response.request.content.decode())
        headers = {"Content-Type": "application/json"}
        assert normalize_response(response.text) == normalize_response(
            guest.post(route, content=content, headers=headers).text
        )
    assert fetch_stored_state(dashboard_server) == before
    assert dashboard_server.create_client("member-1").runs() == new_runs + initial_runs
    for run in new_runs:
        dashboard_server.create_client("member-2").delete_run(run.id)


def test_other_routes_do_not_leak_a_run(dashboard_server):
    rules = create_dashboard(Client()).server.url_map.iter_rules()
    routes = [(method, rule.rule) for rule in rules for method in rule.methods - {"OPTIONS", "HEAD"}]
    assert ("POST", "/compare/plots") in routes
    for http in (
        create_http_client(dashboard_server),
        create_http_client(dashboard_server, **{SHARE_HEADER: dashboard_server.link.token}),
    ):
        for method, rule in routes:
            for path in {
                re.sub("<.*>", page_path[1:], rule)
                for page_path in list_page_paths(dashboard_server)
                if dashboard_server.secret_link.token not in page_path
            }:
                response = http.request(
                    method, path, json={"view": {"runs": [dashboard_server.secret_run.id]}}
                )
                assert SECRET not in response.text, (method, path)
    assert create_http_client(dashboard_server).get("/_dash-component-suites/no/such.js").status_code == 404
