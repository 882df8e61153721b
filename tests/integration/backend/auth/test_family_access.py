"""Who may queue variants, and what a share link exposes of a family."""

import pytest

from layerspectra.client import ApiError
from tests.support.advised_runs import RAISE_RESOLUTION, create_advised_run, finish_run
from tests.support.installation import make_tiny_spec


def test_member_queues_variant_of_another_owners_run_idempotently(auth_server):
    run_id = create_advised_run(auth_server.database, "owner")
    variants = auth_server.other.try_advice(run_id, RAISE_RESOLUTION, key="try")
    assert auth_server.other.try_advice(run_id, RAISE_RESOLUTION, key="try") == variants
    assert [run.owner for run in auth_server.other.family(run_id).runs] == ["owner", "other"]
    repeated = auth_server.send_request(
        "POST", f"/api/runs/{run_id}/variants", "owner", json={"advice": RAISE_RESOLUTION}
    )
    assert (repeated.status_code, repeated.json()["variants"]) == (200, variants.variants)
    with pytest.raises(ApiError) as raised:
        auth_server.other.try_advice(run_id, "prune")
    assert (raised.value.status, list(raised.value.fields)) == (422, ["advice"])


def test_guest_family_contains_only_runs_of_the_view(auth_server):
    variants = auth_server.owner.try_advice(
        create_advised_run(auth_server.database, "owner"), RAISE_RESOLUTION, seeds=2
    )
    (parent, hidden), (variant, orphan) = variants.parents, variants.variants
    for run_id in (hidden, variant, orphan):
        finish_run(auth_server.database, run_id)
    auth_server.owner.update_run(parent, note="private-note")
    link = auth_server.owner.share([parent, variant, orphan]).token

    def get_as_guest(path):
        return auth_server.send_request("GET", f"/api/runs/{path}", link=link)

    family = get_as_guest(f"{variant}/family")
    assert [(verdict["parents"], verdict["variants"]) for verdict in family.json()["verdicts"]] == [
        ([parent], [variant])
    ]
    assert (hidden in family.text, "private" in family.text) == (False, False)
    assert [get_as_guest(run_id).json()["parent_id"] for run_id in (variant, orphan)] == [parent, None]
    others = [variant, hidden, f"{hidden}&other={variant}", f"{variant}&other={hidden}"]
    assert [get_as_guest(f"{parent}/similarity?other={other}").status_code for other in others] == [
        200,
        403,
        403,
        403,
    ]


def test_advice_error_is_redacted_for_guest(auth_server):
    error_message = "Latency could not be measured: OSError: no /srv/private/net.py."
    run_id = finish_run(
        auth_server.database, auth_server.owner.submit(make_tiny_spec()).id, error_messages=[error_message]
    )
    assert auth_server.other.results(run_id).advice_summary.endswith(error_message)
    link = auth_server.owner.share([run_id]).token
    for query in ("", "?tap=block"):
        results = auth_server.send_request("GET", f"/api/runs/{run_id}/results{query}", link=link).json()
        assert results["advice_summary"].endswith(" Latency could not be measured. Sign in to see the cause.")


def test_queued_run_has_no_similarity_or_network(auth_server, tmp_path):
    measured, queued = (
        create_advised_run(auth_server.database),
        auth_server.owner.submit(make_tiny_spec(name="Waiting")).id,
    )
    assert auth_server.other.similarity(measured).rows == ["a", "b"]
    with pytest.raises(ApiError, match="Waiting has no layer similarity") as raised:
        auth_server.other.similarity(measured, queued)
    assert raised.value.status == 409
    with pytest.raises(ApiError, match="training has not finished"):
        auth_server.other.download_network(queued, tmp_path / "network.pt2")
    assert [*tmp_path.iterdir(), *auth_server.database.settings.uploads_directory.iterdir()] == []
