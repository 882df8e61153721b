"""Requests to every server-side callback of the dashboard, all about `DashboardServer.secret_run`."""

from base64 import b64encode
from pathlib import Path
from zlib import compress

import httpx

from tests.support.dash_callbacks import PageState
from tests.support.dashboard_server import PREFIX

DELVE_LOG = Path(__file__).parents[1] / "fixtures" / "delve_both.csv"
ACTIONS = ("edit", "cancel", "retry", "delete")


def create_http_client(server, **headers):
    return httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=120)


def post_callback(http, body):
    return http.post("/_dash-update-component", json=body)


def list_page_paths(server):
    run_id, group_id = server.secret_run.id, server.secret_run.group_id
    return [
        *("/", "/views", "/workers", "/data", "/data/digits", f"/new?clone={run_id}", f"/groups/{group_id}"),
        *(f"/v/{server.secret_link.token}", f"/v/{server.link.token}/runs/{run_id}"),
        *(f"/compare?runs={run_id}", f"/runs/{run_id}"),
    ]


def build_secret_run_requests(server):
    """Return the callback requests and the body for `/compare/plots`, with values from the owner's pages."""
    owner = create_http_client(server, Authorization=f"Bearer {server.tokens['member-1']}")
    callbacks = [
        entry for entry in owner.get("/_dash-dependencies").json() if not entry["clientside_function"]
    ]
    page, requests, run = PageState(), [], server.secret_run

    def build_requests_for(output):
        (callback,) = [candidate for candidate in callbacks if output in candidate["output"]]
        return list(page.build_requests(callback))

    for path in list_page_paths(server):
        pathname, separator, query = path.partition("?")
        page.set_props("_pages_location", pathname=PREFIX + pathname, search=separator + query)
        requests += build_requests_for("_pages_content.children")[:1]
        page.add_components(post_callback(owner, requests[-1]).json())
    view = page.props_by_id["compare-view"]["data"] | {"delta": 0.9, "tap": "block", "each": "diagram"}
    page.set_props("run-revision", data=run.revision)
    page.set_props(
        "run-plan",
        data=post_callback(owner, build_requests_for("run-plan.data")[0]).json()["response"]["run-plan"][
            "data"
        ],
    )
    page.set_props("manage-request", data={"action": "edit", "runs": [run.id]})
    for output in ("run-cards.children", "add-body.children", "manage-body.children"):
        page.add_components(post_callback(owner, build_requests_for(output)[0]).json())
    for store, data in {
        "compare-view": view,
        "compare-debounced-view": {"view": view},
        "detail-request": {"run": run.id, "layer": "conv1"},
        "manage-selected": [run.id],
        "run-delta": 0.9,
        "try-advice": "truncate",
        "run-tile-width": 1000,
        "views-token": server.secret_link.token,
        "new-file": {"name": "spec.json", "content": b64encode(run.spec.model_dump_json().encode()).decode()},
        "import-file": {"name": "log.csv", "content": b64encode(compress(DELVE_LOG.read_bytes())).decode()},
        "import-sweeps": [{"spec": run.spec.model_dump(mode="json")}],
        "new-weights": {"id": "0" * 16},
    }.items():
        page.set_props(store, data=data)
    page.set_props("run-tile-page", value=1)
    page.set_props({"table": "projection"})
    for button in ("try", "apply", "add-advice"):
        page.set_props({button: "truncate"})
    page.set_props({"applied": "truncate"}, data={"model.cut_after": "conv5"})
    page.set_props("new-spec-sections", value=[])
    page.set_props({"edited": "name"}, value="Renamed")
    page.set_props({"form": "add", "switch": "analyses/projection/enabled"}, checked=True)
    requests += [request for callback in callbacks for request in page.build_requests(callback)]
    pending_action = page.props_by_id["manage-pending-action"]["data"]
    for overrides in [
        *({"action": action} for action in ACTIONS),
        {"action": "cancel", "group": run.group_id},
    ]:
        page.set_props("manage-pending-action", data=pending_action | overrides)
        requests += build_requests_for("manage-error.children")
    page.set_props("add-target", data=["group", run.group_id])
    requests += build_requests_for("add-body.children") + build_requests_for("add-error.children")
    assert {entry["output"] for entry in requests} == {entry["output"] for entry in callbacks}
    return requests, {"view": view}
