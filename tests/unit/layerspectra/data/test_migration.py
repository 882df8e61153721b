"""Migration of registries written by releases up to 0.2.0, which used absolute paths."""

import json
import shutil
from pathlib import Path

import pytest

from layerspectra.data.file_index import compute_cache_key
from layerspectra.data.layouts import index_layout
from layerspectra.data.loading import add_dataset, open_dataset
from layerspectra.data.migration import migrate_registry
from layerspectra.data.registry import DatasetRegistry
from layerspectra.spec.dataset_catalog import ImportOptions
from tests.support.image_archives import write_color_archive
from tests.support.published_datasets import build_imagenette


@pytest.fixture
def registry(tmp_path):
    return DatasetRegistry(tmp_path / "home/datasets")


@pytest.fixture
def archive(tmp_path):
    return write_color_archive(tmp_path / "colors.zip", {"red": 5, "blue": 5})


def read_stored_registration(registry):
    return json.loads((registry.root / "colors.json").read_text())


def store_absolute_path(registry):
    path = registry.load_registrations()["colors"].path
    stored = read_stored_registration(registry) | {"path": str(path)}
    (registry.root / "colors.json").write_text(json.dumps(stored))
    return path


def use_absolute_cache_key(registry, name, root, layout):
    file_index = index_layout(layout, root, ImportOptions())
    cache_directory = registry.get_cache_directory(name, file_index)
    cache_directory.rename(cache_directory.with_name(compute_cache_key(file_index, str)))


def assert_opens_without_decoding(registry, name):
    activities = []
    open_dataset(registry, name, 32, lambda activity, _: activities.append(activity))
    assert activities == ["Finding images"]


def test_registration_becomes_relative_and_cache_is_reused(registry, archive):
    add_dataset(registry, "colors", archive, lambda *_: None, ImportOptions(), uploaded=True, owner="ada")
    expected = read_stored_registration(registry)
    use_absolute_cache_key(registry, "colors", store_absolute_path(registry), "folders")
    migrate_registry(registry)
    assert read_stored_registration(registry) == expected
    assert list(expected) == ["info", "path", "layout", "reading", "words", "uploaded", "owner"]
    assert not Path(expected["path"]).is_absolute()
    assert_opens_without_decoding(registry, "colors")


def test_extracted_copy_is_found_in_home_that_moved_before_migration(registry, archive, tmp_path):
    add_dataset(registry, "colors", archive, lambda *_: None)
    store_absolute_path(registry)
    moved = DatasetRegistry((tmp_path / "home").rename(tmp_path / "mounted") / "datasets")
    migrate_registry(moved)
    assert_opens_without_decoding(moved, "colors")


def test_cache_of_downloaded_dataset_is_reused(registry):
    build_imagenette(download_directory := registry.get_download_directory("imagenette"))
    open_dataset(registry, "imagenette", 32, lambda *_: None)
    use_absolute_cache_key(registry, "imagenette", download_directory, "imagenette")
    migrate_registry(registry)
    assert_opens_without_decoding(registry, "imagenette")


def test_directory_outside_home_is_unchanged(registry, archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path / "images")
    add_dataset(registry, "colors", tmp_path / "images", lambda *_: None)
    migrate_registry(registry)
    assert read_stored_registration(registry)["path"] == str(tmp_path / "images")
    assert_opens_without_decoding(registry, "colors")


def test_missing_images_do_not_block_migration(registry, archive):
    add_dataset(registry, "colors", archive, lambda *_: None)
    shutil.rmtree(store_absolute_path(registry))
    migrate_registry(registry)
    assert not Path(read_stored_registration(registry)["path"]).is_absolute()


def test_migration_runs_once(registry, archive):
    migrate_registry(registry)
    assert not registry.root.exists()
    add_dataset(registry, "colors", archive, lambda *_: None)
    migrate_registry(registry)
    path = store_absolute_path(registry)
    migrate_registry(registry)
    assert read_stored_registration(registry)["path"] == str(path)


def test_current_registration_is_not_rewritten(registry, archive, monkeypatch):
    add_dataset(registry, "colors", archive, lambda *_: None)
    saved_registrations = []
    monkeypatch.setattr(registry, "save_registration", saved_registrations.append)
    migrate_registry(registry)
    assert saved_registrations == []


def test_invalid_registration_does_not_block_migration(registry, archive, caplog):
    add_dataset(registry, "colors", archive, lambda *_: None)
    store_absolute_path(registry)
    (registry.root / "broken.json").touch()
    migrate_registry(registry)
    assert not Path(read_stored_registration(registry)["path"]).is_absolute()
    assert "broken.json" in caplog.text
