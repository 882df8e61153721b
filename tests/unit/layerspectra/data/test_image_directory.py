import json
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

from layerspectra.data import thumbnails
from layerspectra.data.archive_cache import remove_dataset
from layerspectra.data.decoding import read_image
from layerspectra.data.loading import add_dataset, open_dataset
from layerspectra.errors import LayerSpectraError
from layerspectra.spec.dataset_catalog import ImportOptions

COLORS = {"café au lait": (200, 150, 100), "red": (255, 0, 0), "sea": (0, 90, 200)}


def ignore_progress(*_):
    pass


@pytest.fixture
def image_root(tmp_path):
    root = tmp_path / "images"
    for split, count in (("train", 5), ("test", 2)):
        for name, color in COLORS.items():
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                Image.new("RGB", (12, 12), color).save(root / split / name / f"{index}.png")
    return root


def import_dataset(registry, path, name="mine"):
    add_dataset(registry, name, path, ignore_progress)
    return open_dataset(registry, name, 32, ignore_progress)


def assert_labels_match_colors(dataset, train=15, test=6):
    assert dataset.summary.classes == list(COLORS)
    for split, count in (("train", train), ("test", test)):
        assert dataset.images[split].shape == (count, 12, 12, 3)
        np.testing.assert_array_equal(
            dataset.images[split][:, 6, 6], np.array([*COLORS.values()])[dataset.labels[split]]
        )


def test_class_directories_give_labels_statistics_and_defaults(registry, image_root):
    dataset = import_dataset(registry, image_root)
    assert_labels_match_colors(dataset)
    np.testing.assert_allclose(dataset.summary.mean, np.mean([*COLORS.values()], 0) / 255)
    np.testing.assert_allclose(dataset.summary.deviation, np.std([*COLORS.values()], 0) / 255)
    info = registry.list_datasets()["mine"]
    assert (info.classes, info.default_resolution, info.augmentation) == (3, 32, ("crop", "flip"))


def add_metadata_files(root):
    for directory in (
        "__MACOSX/train/red",
        "train/.ipynb_checkpoints",
        "train/red/.ipynb_checkpoints",
        "train/empty",
    ):
        (root / directory).mkdir(parents=True)
    for file in (
        ".DS_Store",
        "Thumbs.db",
        "._0.png",
        "notes.txt",
        ".ipynb_checkpoints/0.png",
        "../../README",
    ):
        (root / "train/red" / file).write_text("junk")


def rename_entries(root):
    (root / "train/red/0.png").rename(root / "train/red/0 (copy).PNG")
    (root / "test/café au lait").rename(root / "test" / unicodedata.normalize("NFD", "café au lait"))
    (root / "train").rename(root / "Train")
    (root / "test").rename(root / "val")


def nest_in_wrapper_directories(root):
    shutil.move(root.rename(root.with_name("inner")), root / "download" / "set")


def use_kaggle_layout(root):
    shutil.move(root / "train", root / "seg_train" / "seg_train")
    (root / "test").rename(root / "Test set")


def flatten_class_directories(root):
    for file in list(root.glob("*/*/*.png")):
        file.rename(file.parents[1] / f"{file.parent.name}.{file.name}")
    for name in COLORS:
        (root / "train" / name).rmdir()
        (root / "test" / name).rmdir()


def resize_one_image(root):
    Image.new("RGB", (90, 40), "red").save(root / "train/red/0.png")


def add_unlabeled_test_split(root):
    (root / "test").rename(root / "valid")
    shutil.copytree(root / "valid/red", root / "test")


@pytest.mark.parametrize(
    "modify",
    [
        add_metadata_files,
        rename_entries,
        nest_in_wrapper_directories,
        use_kaggle_layout,
        resize_one_image,
        add_unlabeled_test_split,
    ],
)
def test_layout_variants_give_same_dataset(registry, image_root, modify):
    modify(image_root)
    assert_labels_match_colors(import_dataset(registry, image_root))


def test_fingerprint_depends_on_files_not_resolution(registry, image_root):
    for file in image_root.rglob("*.png"):
        Image.open(file).resize((100, 100)).save(file)
    add_dataset(registry, "mine", image_root, ignore_progress)
    small, large = (open_dataset(registry, "mine", side, ignore_progress) for side in (32, 100))
    assert (small.images["train"].shape[1], large.images["train"].shape[1]) == (64, 100)
    assert small.summary.fingerprint == large.summary.fingerprint
    (image_root / "test/red/0.png").rename(image_root / "test/sea/9.png")
    assert (
        open_dataset(registry, "mine", 32, ignore_progress).summary.fingerprint != small.summary.fingerprint
    )


def test_partial_cache_of_killed_process_is_removed(registry):
    (partial_directory := registry.root / "cache" / "digits.partial-abc").mkdir(parents=True)
    open_dataset(registry, "digits", 32, ignore_progress)
    assert not partial_directory.exists()


@pytest.mark.parametrize("archive_format", ["zip", "xztar"])
def test_archive_gives_same_dataset_and_one_extracted_copy(registry, image_root, tmp_path, archive_format):
    archive = tmp_path / shutil.make_archive(
        tmp_path / "archive", archive_format, image_root.parent, image_root.name
    )
    import_dataset(registry, archive)
    assert_labels_match_colors(import_dataset(registry, archive))
    assert len(list(registry.root.glob("unpacked/*"))) == 1


@pytest.mark.parametrize(("system", "encoding", "separator"), [(3, "utf-8", "/"), (0, "cp437", "\\")])
def test_zip_from_macos_or_windows_gives_same_dataset(
    registry, image_root, tmp_path, system, encoding, separator
):
    """Neither sets the UTF-8 flag, but zipfile would, so the accent is patched in after writing."""
    accent = unicodedata.normalize("NFD" if system else "NFC", "é").encode(encoding)
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as zip_file:
        for file in image_root.rglob("*.png"):
            name = separator.join(file.relative_to(tmp_path).parts).replace("é", "#" * len(accent))
            (entry := zipfile.ZipInfo(name)).create_system = system
            zip_file.writestr(entry, file.read_bytes())
            zip_file.writestr(f"__MACOSX/images/._{file.parts[-3:]!a}", "junk")
    archive.write_bytes(archive.read_bytes().replace(b"caf" + b"#" * len(accent), b"caf" + accent))
    assert (
        import_dataset(registry, archive).summary == import_dataset(registry, image_root, "directory").summary
    )


def test_stored_registration_preserves_split_and_fingerprint(registry, tmp_path):
    """The registration and both expected values come from release 0.2.0."""
    for index in range(20):
        (file := tmp_path / "set" / "ab"[index % 2] / f"{index}.pgm").parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_bytes(b"P5 1 1 255\n" + bytes([index]))
    info = {"name": "mine", "title": "mine", "side": 1, "classes": 2, "train_images": 16, "test_images": 4}
    stored = {"info": info | {"augmentation": []}, "path": str(tmp_path / "set"), "layout": "folders"}
    registry.root.mkdir()
    (registry.root / "mine.json").write_text(json.dumps(stored))
    dataset = open_dataset(registry, "mine", 32, ignore_progress)
    assert dataset.summary.fingerprint == "258512f4475450af"
    assert dataset.images["test"][:, 0, 0, 0].tolist() == [0, 14, 13, 19]
    add_dataset(registry, "mine", tmp_path / "set", ignore_progress, ImportOptions(seed=1))
    assert open_dataset(registry, "mine", 32, ignore_progress).images["test"][:, 0, 0, 0].tolist() != [
        0,
        14,
        13,
        19,
    ]


def test_error_lists_all_unreadable_images(registry, image_root):
    (image_root / "train/red/1.png").write_bytes(b"")
    (truncated := image_root / "test/sea/0.png").write_bytes(truncated.read_bytes()[:45])
    with pytest.raises(LayerSpectraError, match=r"train/red/1\.png cannot be read.*test/sea/0\.png\.$"):
        import_dataset(registry, image_root)
    assert list(registry.root.rglob("*")) == []


def test_small_classes_are_flagged(registry, image_root):
    for index in range(5, 10):
        for name in ("red", "sea"):
            shutil.copy(image_root / "train" / name / "0.png", image_root / "train" / name / f"{index}.png")
    shutil.copytree(
        image_root / "test/red", image_root / "train/lone", ignore=shutil.ignore_patterns("1.png")
    )
    (image_root / "train/sea/9.png").unlink()
    info, description = add_dataset(registry, "mine", image_root, ignore_progress)
    assert [
        tuple(count.model_dump().values())[1:]
        for count in thumbnails.describe_dataset(registry, info).classes
    ] == [
        ("café au lait", 5, 2, "under 10 training images"),
        ("lone", 1, 0, "one training image, so no spectrum; no test image"),
        ("red", 10, 2, None),
        ("sea", 9, 2, "under 10 training images"),
    ]
    assert "too small to measure: café au lait (under 10 training images), lone (" in description


def test_removal_deletes_only_cache_and_unused_extracted_copy(registry, image_root, tmp_path):
    archive = tmp_path / shutil.make_archive(tmp_path / "archive", "zip", image_root)
    import_dataset(registry, archive, "packed")
    import_dataset(registry, registry.load_registrations()["packed"].path / "train", "part")
    import_dataset(registry, image_root)
    for name in ("mine", "packed"):
        remove_dataset(registry, name)
    assert (len(list(image_root.rglob("*.png"))), archive.exists()) == (21, True)
    assert (
        [*registry.load_registrations()] == [path.name for path in registry.root.glob("cache/*")] == ["part"]
    )
    assert len(open_dataset(registry, "part", 32, ignore_progress).labels["train"]) == 12
    remove_dataset(registry, "part")
    assert list(registry.root.glob("*/*")) == []


def test_unused_images_are_reported(registry, image_root):
    assert "left out" not in add_dataset(registry, "mine", image_root, ignore_progress)[1]
    shutil.copy(image_root / "train/red/0.png", image_root / "train/stray.png")
    shutil.copytree(image_root / "test", image_root / "val")
    assert (
        "left out: train/stray.png and 6 more"
        in add_dataset(registry, "mine", image_root, ignore_progress)[1]
    )


def test_locked_dataset_cannot_be_added(registry, image_root):
    with registry.lock_dataset("mine"), pytest.raises(LayerSpectraError, match="being added or removed"):
        import_dataset(registry, image_root)


def test_labels_match_by_name_when_test_split_lacks_a_class(registry, image_root):
    shutil.rmtree(image_root / "test/café au lait")
    assert_labels_match_colors(import_dataset(registry, image_root), test=4)


def test_directory_without_splits_gets_stratified_split(registry, image_root):
    dataset = import_dataset(registry, image_root / "train")
    assert_labels_match_colors(dataset, train=12, test=3)
    assert sorted(dataset.labels["test"]) == [0, 1, 2]


def test_train_can_be_a_class(registry, image_root):
    (image_root / "train/red").rename(image_root / "train/train")
    assert import_dataset(registry, image_root / "train").summary.classes == ["café au lait", "sea", "train"]


def test_class_with_subdirectories_is_not_mistaken_for_training_split(registry, image_root):
    (image_root / "test/red").rename(image_root / "beach")
    shutil.rmtree(image_root / "test")
    (image_root / "train").rename(image_root / "train station")
    with pytest.raises(LayerSpectraError, match="training split or a class beside beach"):
        import_dataset(registry, image_root)
    (image_root / "beach").rename(image_root / "test")  # an unlabeled test split, as in competitions
    assert_labels_match_colors(import_dataset(registry, image_root), train=12, test=3)


def test_changed_file_invalidates_cache(registry, image_root):
    import_dataset(registry, image_root)
    Image.new("RGB", (12, 12), (1, 2, 3)).save(image_root / "train/café au lait/0.png")
    assert open_dataset(registry, "mine", 32, ignore_progress).images["train"][0, 0, 0].tolist() == [1, 2, 3]
    assert len(list(registry.get_cache_root("mine").iterdir())) == 1


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda root: (root / "test/red/1.png").write_bytes(b"\x89PNG"), "test/red/1.png cannot be read"),
        (lambda root: (root / "train/red/photo.heic").write_bytes(b"?"), "photo.heic cannot be read"),
        (lambda root: (root / "test/red").rename(root / "test/Red"), "no training images: Red"),
        (lambda root: (root / "train").rename(root / "learn"), "no train directory"),
        (
            lambda root: [shutil.rmtree(root / "train" / name) for name in ("red", "sea")],
            "at least two classes",
        ),
        (lambda root: [(root / s).rename(root / s[1:]) for s in ("train", "test")], "which level names"),
        (lambda root: shutil.copytree(root / "train", root / "train copy"), "Both"),
        (
            lambda root: [flatten_class_directories(root), shutil.copytree(root / "test", root / "more")],
            "no class directories",
        ),
        (lambda root: (root / "test/red/9.png").symlink_to("gone"), "9.png is a link"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_invalid_directory_is_reported_and_not_registered(registry, image_root, modify, message):
    modify(image_root)
    with pytest.raises(LayerSpectraError, match=message):
        import_dataset(registry, image_root)
    assert registry.load_registrations() == {}


def test_missing_directory_is_reported(registry, image_root):
    import_dataset(registry, image_root)
    shutil.rmtree(image_root)
    with pytest.raises(LayerSpectraError, match=f"{image_root} is missing"):
        open_dataset(registry, "mine", 32, ignore_progress)


@pytest.mark.parametrize("name", ["../up", "Mine", "", "digits", "cifar10"])
def test_invalid_or_builtin_name_is_rejected(registry, image_root, name):
    with pytest.raises(LayerSpectraError, match="name"):
        add_dataset(registry, name, image_root, ignore_progress)


@pytest.mark.parametrize(
    ("relative_path", "counts"), [(".", (15, 6)), ("train", (12, 3)), ("wrapped", (12, 3))]
)
def test_images_without_class_directories_are_unlabeled(registry, image_root, relative_path, counts):
    flatten_class_directories(image_root)
    (image_root / "train/README").write_text("Photographs")
    if relative_path == "wrapped":
        shutil.move(image_root / "train", image_root / "wrapped/download/photos")
    info, description = add_dataset(registry, "mine", image_root / relative_path, ignore_progress)
    dataset = open_dataset(registry, "mine", 32, ignore_progress)
    assert "unlabeled" in description
    assert (info.classes, dataset.summary.classes, info.wordnet_ids) == (0, [], False)
    assert (info.train_images, info.test_images) == counts
    for split, count in zip(("train", "test"), counts, strict=True):
        assert dataset.labels[split].tolist() == [0] * count == [0] * len(dataset.images[split])


def test_labeled_dataset_is_rejected_after_losing_class_directories(registry, image_root):
    import_dataset(registry, image_root)
    flatten_class_directories(image_root)
    with pytest.raises(LayerSpectraError, match="no class directories"):
        open_dataset(registry, "mine", 32, ignore_progress)


@pytest.mark.parametrize(("last_class", "expected"), [("n03028079", True), ("church", False)])
def test_wordnet_ids_are_detected_if_every_class_has_one(registry, image_root, last_class, expected):
    names = ["n01440764", "n01443537_goldfish", last_class]
    for old, new in zip(COLORS, names, strict=True):
        (image_root / "train" / old).rename(image_root / "train" / new)
    assert import_dataset(registry, image_root / "train").summary.classes == sorted(names)
    assert registry.list_datasets()["mine"].wordnet_ids is expected


def test_grayscale_images_are_not_augmented(registry, image_root):
    for file in image_root.rglob("*.png"):
        Image.open(file).convert("L").save(file)
    assert add_dataset(registry, "mine", image_root, ignore_progress)[0].augmentation == ()


GRAY = np.arange(0, 256, 4, dtype=np.uint8).reshape(8, 8)


@pytest.mark.parametrize(
    ("image", "name"),
    [
        *((Image.fromarray(GRAY).convert(mode), "a.png") for mode in ("L", "P", "LA", "RGBA")),
        (Image.fromarray(GRAY).convert("CMYK"), "a.tif"),
        (Image.fromarray(GRAY.astype(np.uint16) * 257), "a.png"),
        (Image.fromarray((GRAY.astype(np.uint16) * 257).astype(">u2")), "a.tif"),
        (Image.fromarray(GRAY.astype(np.uint16) * 257), "a.pgm"),
        (Image.fromarray(GRAY.astype(np.float32) / 255), "a.tif"),
    ],
    ids=lambda value: getattr(value, "mode", value),
)
def test_every_color_mode_gives_same_pixels(tmp_path, image, name):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_image(str(tmp_path / name), 8), np.dstack([GRAY] * 3))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # orientation: rotate 90 degrees clockwise
    Image.fromarray(np.rot90(GRAY)).save(tmp_path / name, exif=exif, lossless=True)
    np.testing.assert_array_equal(read_image(str(tmp_path / name), 8)[..., 0], GRAY)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_large_jpeg_is_rotated_and_preserves_colors(tmp_path, mode):
    (exif := Image.Exif())[0x0112] = 6
    (stored := Image.new("RGB", (400, 300), "blue")).paste(
        "red", (0, 0, 200, 300)
    )  # the left half is displayed on top
    stored.convert(mode).save(tmp_path / "a.JPG", exif=exif)
    np.testing.assert_allclose(
        read_image(str(tmp_path / "a.JPG"), 8)[[0, 7], 4], [[255, 0, 0], [0, 0, 255]], atol=3
    )


def test_transparency_is_composited_on_white(tmp_path):
    Image.fromarray(np.dstack([GRAY * 0] * 3 + [GRAY])).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(str(tmp_path / "a.png"), 8)[..., 0], 255 - GRAY)
