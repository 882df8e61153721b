"""Routes to upload, show and delete datasets."""

import io

import httpx
import pytest
from PIL import Image

from layerspectra.client import ApiError
from layerspectra.data.loading import add_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.errors import LayerSpectraError
from tests.support.image_archives import write_color_archive
from tests.support.installation import Installation, make_tiny_spec

COUNTS = {"blue": 15, "red": 5}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server without a worker, with the upload `pets`, which no test modifies."""
    with Installation(tmp_path_factory.mktemp("datasets")) as installation:
        installation.start_server("serve")
        installation.archive = write_color_archive(installation.directory / "pets.zip", COUNTS)
        installation.pets = installation.client.upload_dataset("pets", installation.archive, seed=3)
        installation.registry = DatasetRegistry(installation.home / "datasets")
        yield installation


def get_dataset_route(server, path):
    return httpx.get(f"{server.url}/api/datasets/{path}", trust_env=False, timeout=60)


def list_dataset_files(server):
    return sorted(
        path for directory in ("datasets", "uploads") for path in (server.home / directory).rglob("*")
    )


def get_api_error(call, *arguments, **options):
    with pytest.raises(ApiError) as raised:
        call(*arguments, **options)
    return raised.value.status, str(raised.value)


def test_upload_has_class_counts_warnings_and_thumbnails(server):
    assert [
        (dataset_class.name, dataset_class.train_images, dataset_class.test_images, dataset_class.too_small)
        for dataset_class in server.pets.classes
    ] == [
        ("blue", 12, 3, None),
        ("red", 4, 1, "under 10 training images"),
    ]
    assert (server.pets.source, server.pets.reading.seed) == ("uploaded", 3)
    assert server.pets.info in server.client.datasets()
    assert str(server.home) not in get_dataset_route(server, "pets").text
    red = Image.open(io.BytesIO(get_dataset_route(server, "pets/thumbnails/1").content))
    assert {color: count for count, color in red.getcolors()}[255, 0, 0, 255] == 4 * 128**2
    assert (
        len(Image.open(io.BytesIO(get_dataset_route(server, "pets/thumbnails").content)).getcolors()) == 3
    )  # with the gaps


@pytest.mark.parametrize("path", ["pest", "pets/thumbnails/2", "pets/thumbnails/-1", "mnist/thumbnails"])
def test_missing_dataset_or_class_gets_404(server, path):
    assert get_dataset_route(server, path).status_code == 404


def test_undownloaded_dataset_has_no_classes(server):
    detail = server.client.dataset("mnist")
    assert (detail.source, detail.fingerprint, detail.classes) == ("built-in", None, [])


def test_rejected_replacement_names_file_and_changes_nothing(server, tmp_path):
    before, invalid_archive = (
        list_dataset_files(server),
        write_color_archive(tmp_path / "a.zip", COUNTS, {"set/red/é 9.jpg": b"?"}),
    )
    assert get_api_error(server.client.upload_dataset, "pets", invalid_archive, replace=True) == (
        422,
        "set/red/é 9.jpg cannot be read as an image (it is damaged, or of an unknown format). "
        "Fix or remove it.",
    )
    invalid_archive.write_text("no archive")
    status, message = get_api_error(server.client.upload_dataset, "other", invalid_archive)
    assert (status, message[:31]) == (422, "The archive cannot be unpacked ")
    assert (list_dataset_files(server), server.client.dataset("pets")) == (before, server.pets)


@pytest.mark.parametrize(
    ("name", "options", "status", "expected_message"),
    [
        ("pets", {}, 409, "exists"),
        ("cifar10", {"replace": True}, 409, "built in"),
        ("Pets", {}, 422, "name"),
        ("other", {"seed": -1}, 422, "seed"),
        ("other", {"label_column": "a", "ignore_csv": True}, 422, "not both"),
    ],
)
def test_invalid_name_or_option_is_rejected(server, name, options, status, expected_message):
    actual_status, message = get_api_error(server.client.upload_dataset, name, server.archive, **options)
    assert actual_status == status
    assert expected_message in message


def test_upload_is_replaced_or_deleted_only_explicitly_and_without_active_runs(server, tmp_path):
    client, before = server.client, list_dataset_files(server)
    add_dataset(server.registry, "toys", server.archive, lambda *_: None, uploaded=True)
    other = write_color_archive(tmp_path / "a.zip", {"green": 5, "white": 5})
    with pytest.raises(LayerSpectraError, match="its images would be deleted"):
        add_dataset(server.registry, "toys", other, lambda *_: None)
    run = client.submit(make_tiny_spec(data={"name": "toys"}))
    active_runs_error = 409, "Queued or running runs use 'toys' (1). Wait for them, or cancel them."
    assert get_api_error(client.upload_dataset, "toys", other, replace=True) == active_runs_error
    assert get_api_error(client.delete_dataset, "toys") == active_runs_error
    client.cancel(run.id)
    assert [
        dataset_class.name for dataset_class in client.upload_dataset("toys", other, replace=True).classes
    ] == ["green", "white"]
    assert len(list(server.registry.root.glob("unpacked/toys.*"))) == 1
    client.delete_dataset("toys")
    assert (list_dataset_files(server), client.run(run.id).status) == (before, "cancelled")


def test_dataset_added_on_command_line_cannot_be_modified_through_api(server):
    added = server.run_command("datasets", "add", "theirs", server.archive, "--seed", 3)
    for phrase in ("held out by seed 3; ", "are byte-identical copies", "; too small to measure: red"):
        assert phrase in added.stderr
    assert server.client.dataset("theirs").fingerprint == server.pets.fingerprint
    assert get_api_error(server.client.delete_dataset, "theirs")[0] == 409
    assert get_api_error(server.client.upload_dataset, "theirs", server.archive, replace=True)[0] == 409
