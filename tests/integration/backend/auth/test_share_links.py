"""What a guest can read through a share link."""

import re

import pytest
from sqlalchemy import update

from layerspectra_backend.store.tables import RunRow
from tests.support.auth_server import PREFIX
from tests.support.reports import build_report


def test_guest_gets_results_without_notes_tags_owners_or_errors(auth_server):
    run_id, link = auth_server.create_shared_run()
    auth_server.owner.update_run(run_id, tags=["private-tag"], note="private-note")
    full_results = auth_server.send_request("GET", f"/api/runs/{run_id}/results", "owner").json()
    assert auth_server.send_request("GET", f"/api/runs/{run_id}/results", link=link).json() == full_results
    with auth_server.database.begin_write() as session:
        session.execute(update(RunRow).filter_by(id=run_id).values(status="failed", error="/private/file"))
    for path in (f"/api/runs?id={run_id}&search=", f"/api/runs/{run_id}", f"/api/runs/{run_id}/results"):
        guest_response, member_response = (
            auth_server.send_request("GET", path, link=link),
            auth_server.send_request("GET", path, "other", link),
        )
        assert (
            guest_response.status_code,
            "private" in guest_response.text,
            "private" in member_response.text,
        ) == (200, False, True)
        assert '"owner":"' not in guest_response.text
        assert "Sign in to see the cause." in guest_response.text
        assert auth_server.send_request("HEAD", path, link=link).status_code in (200, 405)


@pytest.mark.parametrize(
    "query",
    [
        "",
        "id=",
        "id={other}",
        "id={visible}&id={other}",
        "id={visible}&id=",
        "ids={visible}",
        "id={visible}&search=a",
    ],
)
def test_guest_cannot_list_other_runs_or_search(auth_server, query):
    (visible, link), other = auth_server.create_shared_run(), auth_server.owner.send(build_report()).id
    assert (
        auth_server.send_request(
            "GET", f"/api/runs?{query.format(visible=visible, other=other)}", link=link
        ).status_code
        == 403
    )


def test_revoked_link_is_rejected_immediately(auth_server):
    run_id, link = auth_server.create_shared_run()
    assert [view.url for view in auth_server.other.views_of(run_id)] == [f"{PREFIX}/v/{link}"]
    assert auth_server.send_request("GET", "/api/me", link=link).json() == {"name": None, "role": "guest"}
    auth_server.owner.revoke_view(link)
    page, api_response = (
        auth_server.send_request("GET", f"/v/{link}"),
        auth_server.send_request("GET", f"/api/runs/{run_id}", link=link),
    )
    assert (page.status_code, api_response.status_code) == (404, 401)
    assert ("for a new link" in page.text, "<form" in page.text) == (True, False)
    assert "revoked" in api_response.text
    assert auth_server.send_request("GET", "/api/me", "other", link).json() == {
        "name": "other",
        "role": "member",
    }


def test_shared_page_sets_referrer_and_cache_headers(auth_server):
    headers = auth_server.send_request("GET", f"/v/{auth_server.create_shared_run()[1]}").headers
    assert (headers["referrer-policy"], headers["cache-control"]) == ("strict-origin", "private, no-cache")


def test_link_with_trailing_punctuation_redirects(auth_server):
    run_id, link = auth_server.create_shared_run()
    for path in (f"/v/{link}", f"/v/{link}/runs/{run_id}"):
        for suffix in (".", ").", "%3E", "],", "%E2%80%9D"):
            assert auth_server.send_request("GET", path + suffix).headers["location"] == PREFIX + path


def test_only_static_files_are_compressed_and_cacheable(auth_server):
    run_id, link = auth_server.create_shared_run()
    page = auth_server.send_request("GET", f"/v/{link}")
    bundle, asset = (
        re.search(f'src="{PREFIX}(/{kind}/.*?)"', page.text)[1]
        for kind in ("_dash-component-suites", "assets")
    )
    responses = [auth_server.send_request("GET", path) for path in (bundle, asset)]
    assert [response.headers["content-encoding"] for response in responses] == ["gzip", "gzip"]
    assert responses[0].headers["cache-control"] == "max-age=31536000"
    assert (
        auth_server.send_request(
            "GET", asset, headers={"If-None-Match": responses[1].headers["etag"]}
        ).status_code
        == 304
    )
    for response in (page, auth_server.send_request("GET", f"/api/runs/{run_id}/results", link=link)):
        assert (len(response.content) > 500, "content-encoding" in response.headers) == (True, False)
