"""Labeling, searching, retrying and deleting runs, and the views that contain them."""

import pytest

from layerspectra.client import ApiError
from tests.support.installation import make_tiny_spec, make_tiny_sweep


def test_update_preserves_omitted_fields(client):
    run = client.submit(make_tiny_spec())
    client.update_run(run.id, name=" =Renamed <b> ", tags=["kept", "dropped", "kept"], note="Two\nlines")
    changed = client.update_run(run.id, tags=["new", "kept"])
    assert (changed.name, changed.tags, changed.note) == ("=Renamed <b>", ["kept", "new"], "Two\nlines")
    assert changed == client.run(run.id)
    assert (changed.revision > run.revision, client.results(run.id).spec.name) == (True, changed.name)
    assert {"kept", "dropped", "new"} & set(client.tags()) == {"kept", "new"}
    cleared = client.update_run(run.id, tags=[], note="")
    assert (cleared.name, cleared.tags, cleared.note) == (changed.name, [], "")


@pytest.mark.parametrize(
    "change",
    [{"name": " "}, {"name": "a\nb"}, {"tags": [" "]}, {"tags": ["x" * 51]}, {"tags": "one"}, {"note": "\0"}],
)
def test_invalid_update_names_field_and_changes_nothing(client, change):
    run = client.submit(make_tiny_spec())
    with pytest.raises(ApiError) as raised:
        client.update_run(run.id, **{"note": "valid"} | change)
    assert (list(raised.value.fields), client.run(run.id)) == (list(change), run)


def test_runs_are_filtered_sorted_and_counted(client):
    specs = {"beta": "vgg11", "Gamma ÉTÉ": "vgg13", "alpha_1": "vgg13"}
    beta, gamma, alpha = (
        client.submit(make_tiny_spec(name=f"searchable {name}", model={"name": model})).id
        for name, model in specs.items()
    )
    client.update_run(beta, tags=["s1", "s2"], note="Worth a second look")
    client.update_run(gamma, tags=["s1"])
    client.cancel(alpha)

    def search_ids(search="", **query):
        page = client.search_runs({"search": f"searchable {search}"} | query)
        return page.total, [run.id for run in page.runs]

    assert search_ids() == search_ids(status=None, model="", tags=[]) == (3, [alpha, gamma, beta])
    assert search_ids(sort="name", descending=False) == (3, [alpha, beta, gamma])
    assert [search_ids(limit=2, offset=offset) for offset in (0, 2, 9)] == [
        (3, [alpha, gamma]),
        (3, [beta]),
        (3, []),
    ]
    assert (
        search_ids("look SECOND")
        == search_ids(tags=["s1", "s2"])
        == search_ids(beta)
        == search_ids("s2")
        == (1, [beta])
    )
    assert search_ids("été") == search_ids(model="vgg13", status=["queued", "failed"]) == (1, [gamma])
    assert search_ids("_") == search_ids(status="cancelled", dataset="digits") == (1, [alpha])
    with pytest.raises(ApiError) as raised:
        search_ids(sort="spec", limit=0)
    assert set(raised.value.fields) == {"sort", "limit"}


def test_queue_positions_advance_and_retry_is_queued_last(client):
    group = client.submit_group(make_tiny_sweep(3))
    first, second, third = client.group_results(group.id).runs
    position = first.queue_place
    assert (second.queue_place, third.queue_place, client.workers()) == (position + 1, position + 2, [])
    assert client.cancel(first.id).queue_place is None
    assert client.retry(first.id).queue_place == position + 2
    client.delete_run(second.id)
    assert [run.queue_place for run in client.runs(group=group.id)] == [position, position + 1]
    with pytest.raises(ApiError, match="is queued") as raised:
        client.retry(first.id)
    assert raised.value.status == 409


def test_view_survives_run_deletion_until_revoked(client, api):
    remaining, deleted = (client.submit(make_tiny_spec()).id for _ in range(2))
    both = client.share([remaining, deleted], title="Both", note="See conv8", delta=0.9)
    other = client.share([remaining], note=deleted)
    (saved,) = client.views_of(deleted)
    assert (saved.url, saved.title, saved.note, saved.runs) == (
        both.url,
        "Both",
        "See conv8",
        [remaining, deleted],
    )
    assert [view.token for view in client.views()[:2]] == [other.token, both.token]
    for method in ("POST", "PUT", "PATCH"):
        assert api.request(method, f"/api/views/{both.token}", json={"runs": [remaining]}).status_code == 405

    client.delete_run(deleted)
    assert (client.view(both.token).runs, client.view(both.token).delta) == ([remaining, deleted], 0.9)
    client.revoke_view(both.token)
    assert [view.token for view in client.views_of(remaining)] == [other.token]
    for request in (
        lambda: client.view(both.token),
        lambda: client.revoke_view(both.token),
        lambda: client.delete_run(deleted),
    ):
        with pytest.raises(ApiError) as raised:
            request()
        assert raised.value.status == 404
