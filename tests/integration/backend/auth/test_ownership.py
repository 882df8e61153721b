"""Recording and enforcing the owners of runs, groups, views and uploads."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from layerspectra.client import ApiError
from layerspectra_backend.store import external_runs
from tests.support.image_archives import write_color_archive
from tests.support.installation import make_tiny_spec, make_tiny_sweep
from tests.support.reports import build_report


def test_runs_groups_and_views_record_their_owner(auth_server):
    run, group = auth_server.other.submit(make_tiny_spec()), auth_server.other.submit_group(make_tiny_sweep())
    auth_server.owner.share([run.id])
    assert {resource.owner for resource in (run, group, *auth_server.admin.runs(group=group.id))} == {"other"}
    assert [view.owner for view in auth_server.admin.views_of(run.id)] == ["owner"]


def test_report_with_another_members_key_is_rejected(auth_server):
    run = auth_server.owner.send(first := build_report(epochs=2))
    with pytest.raises(ApiError, match=f"as run {run.id}, which belongs to owner"):
        auth_server.other.send(build_report(epochs=1, key=first.key))
    assert len(auth_server.other.results(run.id).epochs) == 2
    assert auth_server.admin.send(build_report(epochs=3, key=first.key)).owner == "owner"
    assert len(auth_server.other.results(run.id).epochs) == 3


def test_only_admin_modifies_unowned_run(auth_server):
    with auth_server.database.begin_write() as session:
        run_id = external_runs.store_report(session, build_report()).id
    with pytest.raises(ApiError, match="no owner, so only an admin"):
        auth_server.owner.update_run(run_id, name="taken")
    assert auth_server.admin.update_run(run_id, name="kept").owner is None


def test_duplicate_weights_keep_first_owner(auth_server, tmp_path):
    save_file({"weight": np.ones(3, "float32")}, file := tmp_path / "w.safetensors")
    first = auth_server.owner.upload_weights(file, "first")
    assert auth_server.other.upload_weights(file, "second") == first
    assert (first.owner, first in auth_server.other.weights()) == ("owner", True)


def test_dataset_keeps_owner_when_admin_replaces_it(auth_server, tmp_path):
    archive = write_color_archive(tmp_path / "set.zip", {"blue": 5, "red": 5})
    assert auth_server.owner.upload_dataset("colours", archive).owner == "owner"
    assert auth_server.admin.upload_dataset("colours", archive, replace=True).owner == "owner"
