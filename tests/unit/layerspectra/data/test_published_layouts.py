import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets
from torchvision.transforms.functional import center_crop

from layerspectra.data.loading import add_dataset, open_dataset
from layerspectra.data.published_layouts import IMAGENETTE_IDS, PUBLISHED_LAYOUTS
from layerspectra.errors import LayerSpectraError
from layerspectra.spec.dataset_catalog import DATASETS
from tests.support import published_datasets
from tests.support.published_datasets import (
    DOG_CLASSES,
    FOOD_CLASSES,
    IMAGENET_CLASSES,
    SPECIES_CLASSES,
    WORDNET_IDS,
    assert_dataset_matches,
)

TINY, FOOD = "tiny-imagenet-200", "food-101"
ANNOTATIONS, SOLUTION = f"{TINY}/val/val_annotations.txt", "LOC_val_solution.csv"
# (dataset name, builder, path to add, expected classes)
DETECTABLE_LAYOUTS = [
    ("tiny-imagenet", published_datasets.build_tiny_imagenet, ".", IMAGENET_CLASSES),
    ("tiny-imagenet", published_datasets.build_sorted_tiny_imagenet, TINY, IMAGENET_CLASSES),
    ("food101", published_datasets.build_food101, ".", FOOD_CLASSES),
    ("food101", published_datasets.build_food101, f"{FOOD}/images", FOOD_CLASSES),
    ("imagenet", published_datasets.build_kaggle_imagenet, ".", IMAGENET_CLASSES),
    ("imagenet", published_datasets.build_kaggle_imagenet, "ILSVRC", IMAGENET_CLASSES),
    ("imagenet", published_datasets.build_kaggle_imagenet, "ILSVRC/Data/CLS-LOC", IMAGENET_CLASSES),
    ("imagenet", published_datasets.build_imagenet_archives, ".", IMAGENET_CLASSES),
    ("imagenet", published_datasets.build_imagenet_archives, "ILSVRC2012_img_train.tar", IMAGENET_CLASSES),
    ("inaturalist", published_datasets.build_inaturalist_2021, ".", SPECIES_CLASSES),
    ("inaturalist", published_datasets.build_inaturalist_2018, ".", ["00000 0", "00002 2", "00010 10"]),
    (
        "inaturalist",
        published_datasets.build_inaturalist_2017,
        ".",
        ["00000 Mentha × piperita", "00002 Ardea herodias", "00010 Pica pica"],
    ),
]
CLASS_DIRECTORY_LAYOUTS = [
    ("imagenette", published_datasets.build_imagenette, ".", IMAGENET_CLASSES),
    ("imagewoof", published_datasets.build_imagewoof, ".", DOG_CLASSES),
    ("imagenet", published_datasets.build_imagenette, ".", IMAGENET_CLASSES),
]


def ignore_arguments(*_):
    pass


def import_dataset(registry, name, path):
    add_dataset(registry, name, path, ignore_arguments)
    return open_dataset(registry, name, 80, ignore_arguments)


@pytest.fixture
def root(tmp_path):
    (directory := tmp_path / "copy").mkdir()
    return directory


@pytest.mark.parametrize(
    ("name", "build_dataset", "relative_path", "classes"), DETECTABLE_LAYOUTS + CLASS_DIRECTORY_LAYOUTS
)
def test_published_layout_is_read_under_builtin_name(
    registry, root, name, build_dataset, relative_path, classes
):
    build_dataset(root)
    info, description = add_dataset(registry, name, root / relative_path, ignore_arguments)
    assert_dataset_matches(open_dataset(registry, name, 80, ignore_arguments), classes)
    assert registry.list_datasets()[name] == info
    assert (info.classes, info.train_images, info.test_images, info.side) == (3, 7, 4, 80)
    assert (info.needs_copy, info.wordnet_ids) == (False, classes in (IMAGENET_CLASSES, DOG_CLASSES))
    assert info.title == f"{DATASETS[name].title} (local copy)"
    assert (
        f"3 classes with 7 training and 4 test images, not {DATASETS[name].classes:,} classes" in description
    )


@pytest.mark.parametrize(("name", "build_dataset", "relative_path", "classes"), DETECTABLE_LAYOUTS)
def test_published_layout_is_detected_under_custom_name(
    registry, root, name, build_dataset, relative_path, classes
):
    build_dataset(root)
    info, description = add_dataset(registry, "mine", root / relative_path, ignore_arguments)
    assert_dataset_matches(open_dataset(registry, "mine", 80, ignore_arguments), classes)
    assert (f"layout of {DATASETS[name].title}" in description, info.wordnet_ids) == (
        True,
        classes == IMAGENET_CLASSES,
    )


def test_complete_copy_uses_builtin_title(registry, root, tmp_path, monkeypatch):
    counts = {"classes": 3, "train_images": 7, "test_images": 4}
    monkeypatch.setitem(DATASETS, "imagenet", DATASETS["imagenet"].model_copy(update=counts))
    published_datasets.build_kaggle_imagenet(root)
    archive = tmp_path / shutil.make_archive(tmp_path / "challenge", "zip", root)
    assert_dataset_matches(import_dataset(registry, "imagenet", archive), IMAGENET_CLASSES)
    assert registry.list_datasets()["imagenet"].title == "ImageNet"


def assert_same_as_torchvision(dataset, split, reference):
    actual = zip(
        dataset.labels[split].tolist(), (image.tobytes() for image in dataset.images[split]), strict=True
    )
    assert sorted(actual) == sorted((label, center_crop(image, 80).tobytes()) for image, label in reference)


def randomize_images(root):
    """Replace each image with noise and an EXIF orientation tag, which torchvision ignores."""
    generator, exif = np.random.default_rng(0), Image.Exif()
    exif[0x0112] = 6
    for file in [*root.rglob("*.jpg"), *root.rglob("*.JPEG")]:
        Image.fromarray(generator.integers(256, size=(80, 96, 3), dtype=np.uint8)).save(
            file, "JPEG", exif=exif
        )


@pytest.mark.parametrize(
    ("name", "build_dataset", "load_reference"),
    [
        (
            "food101",
            published_datasets.build_food101,
            lambda root, test: datasets.Food101(root, "test" if test else "train"),
        ),
        (
            "imagenette",
            published_datasets.build_imagenette,
            lambda root, test: datasets.Imagenette(root, "val" if test else "train", "320px"),
        ),
        (
            "inaturalist",
            lambda root: published_datasets.build_inaturalist_2021(root, "2021_train", "2021_valid"),
            lambda root, test: datasets.INaturalist(root, "2021_valid" if test else "2021_train"),
        ),
    ],
)
def test_pixels_and_labels_match_torchvision(registry, root, name, build_dataset, load_reference):
    build_dataset(root)
    randomize_images(root)
    dataset = import_dataset(registry, name, root)
    for split in ("train", "test"):
        assert_same_as_torchvision(dataset, split, load_reference(root, split == "test"))


def test_imagenet_archives_match_torchvision(registry, root, monkeypatch):
    published_datasets.build_imagenet_archives(root)
    dataset = import_dataset(registry, "imagenet", root)
    for torchvision_split, (file, _) in datasets.imagenet.ARCHIVE_META.items():
        archive_meta = (file, hashlib.md5((root / file).read_bytes()).hexdigest())
        monkeypatch.setitem(datasets.imagenet.ARCHIVE_META, torchvision_split, archive_meta)
    for split, torchvision_split in (("train", "train"), ("test", "val")):
        assert_same_as_torchvision(dataset, split, datasets.ImageNet(root, torchvision_split))
    assert import_dataset(registry, "imagenet", root).summary.fingerprint == dataset.summary.fingerprint
    assert list(registry.root.glob("unpacked/*")) == []  # the directories extracted by torchvision are used


def test_urls_checksums_and_classes_match_torchvision():
    assert PUBLISHED_LAYOUTS["food101"].download == (datasets.Food101._URL, datasets.Food101._MD5)
    assert PUBLISHED_LAYOUTS["imagenette"].download == datasets.Imagenette._ARCHIVES["320px"]
    assert IMAGENETTE_IDS.split() == list(datasets.Imagenette._WNID_TO_CLASS)
    assert [name for name, layout in PUBLISHED_LAYOUTS.items() if not layout.download] == [
        name for name, info in DATASETS.items() if info.needs_copy
    ]


def test_full_inaturalist_is_preferred_unless_train_mini_is_specified(registry, root):
    published_datasets.build_inaturalist_2021(root)
    shutil.copytree(root / "train_mini", root / "train")
    published_datasets.write_image(root / "train" / SPECIES_CLASSES[0] / "more.jpg", 0, "train")
    assert len(import_dataset(registry, "inaturalist", root).labels["train"]) == 8
    assert_dataset_matches(import_dataset(registry, "inaturalist", root / "train_mini"), SPECIES_CLASSES)


@pytest.mark.parametrize("name", ["imagenet", "inaturalist"])
def test_missing_local_copy_error_shows_add_command(registry, name):
    assert registry.list_datasets()[name].needs_copy
    with pytest.raises(LayerSpectraError, match=f"datasets add {name} PATH"):
        open_dataset(registry, name, 64, ignore_arguments)


def make_file_editor(file, modify):
    return lambda root: (root / file).write_text(modify((root / file).read_text("utf-8")), "utf-8")


def make_file_remover(pattern):
    return lambda root: min(root.glob(pattern)).unlink()


BUILDERS = {
    "tiny-imagenet": published_datasets.build_tiny_imagenet,
    "food101": published_datasets.build_food101,
    "imagenet": published_datasets.build_kaggle_imagenet,
    "inaturalist": published_datasets.build_inaturalist_2018,
    "imagewoof": published_datasets.build_imagenette,
}


@pytest.mark.parametrize(
    ("name", "label_file"),
    [("tiny-imagenet", ANNOTATIONS), ("food101", f"{FOOD}/meta/test.txt"), ("imagenet", SOLUTION)],
)
def test_label_file_in_windows_or_spreadsheet_format_gives_same_dataset(registry, root, name, label_file):
    BUILDERS[name](root)
    expected = import_dataset(registry, name, root).summary.fingerprint
    rows = [line.replace(",", "\t").split("\t") for line in (root / label_file).read_text().splitlines()]
    lines = [";".join(f'"{field}"' for field in reversed(layout)) for layout in reversed(rows)]
    (root / label_file).write_bytes("\r\n\r\n".join(lines).replace("/", "\\").encode("utf-8-sig"))
    assert import_dataset(registry, name, root).summary.fingerprint == expected


def test_changed_label_file_invalidates_cache(registry, root):
    published_datasets.build_tiny_imagenet(root)
    import_dataset(registry, "tiny-imagenet", root)
    make_file_editor(ANNOTATIONS, lambda text: text.replace(WORDNET_IDS[1], WORDNET_IDS[0]))(
        root
    )  # the order of the files is unchanged
    assert open_dataset(registry, "tiny-imagenet", 80, ignore_arguments).labels["test"].tolist() == [
        0,
        0,
        0,
        2,
    ]


@pytest.mark.parametrize(
    ("name", "modify", "message"),
    [
        ("tiny-imagenet", make_file_remover(ANNOTATIONS), "val_annotations.txt is missing"),
        (
            "tiny-imagenet",
            make_file_editor(ANNOTATIONS, lambda text: text[:40]),
            "no class for 3 .*val_1.JPEG",
        ),
        (
            "tiny-imagenet",
            make_file_editor(ANNOTATIONS, lambda text: f"{text}val_0.JPEG\t{WORDNET_IDS[0]}"),
            "line 5: .* both",
        ),
        (
            "tiny-imagenet",
            make_file_editor(ANNOTATIONS, lambda t: t.replace(WORDNET_IDS[1], "n09999999")),
            "no training images",
        ),
        (
            "tiny-imagenet",
            make_file_editor(ANNOTATIONS, lambda t: t.replace("val_1.JPEG", "")),
            "line 2: .* no image",
        ),
        ("tiny-imagenet", make_file_remover(f"{TINY}/val/images/*"), "lacks 1 .*val_0"),
        ("tiny-imagenet", lambda root: (root / ANNOTATIONS).write_text("a", "utf-16"), "not UTF-8"),
        ("food101", make_file_remover(f"{FOOD}/images/churros/*"), "lacks 1 .*churros/103.jpg"),
        ("food101", make_file_remover(f"{FOOD}/meta/test.txt"), "test.txt is missing"),
        ("food101", make_file_editor(f"{FOOD}/meta/test.txt", lambda _: ""), "lists no images"),
        (
            "food101",
            make_file_editor(f"{FOOD}/meta/test.txt", lambda text: f"{text}churros/103"),
            "103.jpg is in both",
        ),
        ("imagenet", make_file_remover(SOLUTION), "labels must come from LOC_val_solution.csv"),
        ("inaturalist", make_file_remover("val2018.json"), "val2018.json is missing"),
        ("inaturalist", make_file_remover("train2018.json"), "contains neither"),
        (
            "inaturalist",
            make_file_editor("val2018.json", lambda text: text[:99]),
            "val2018.json is not .*Invalid JSON",
        ),
        (
            "inaturalist",
            make_file_editor("val2018.json", lambda t: t.replace("annotations", "a")),
            "annotations: Field",
        ),
        (
            "inaturalist",
            make_file_editor("val2018.json", lambda t: t.replace('y_id": 2', 'y_id": 3')),
            "no known categ",
        ),
        ("inaturalist", published_datasets.build_inaturalist_2017, "one directory per year"),
        ("imagewoof", ignore_arguments, "classes that are not in this dataset.*different name"),
    ],
)
def test_invalid_copy_is_reported_and_not_registered(registry, root, name, modify, message):
    BUILDERS[name](root)
    modify(root)
    with pytest.raises(LayerSpectraError, match=message):
        import_dataset(registry, name, root)
    assert registry.list_datasets() == DATASETS


def test_imagenet_needs_wordnet_ids_and_all_three_archives(registry, root):
    published_datasets.build_imagenette(root, "named-classes", FOOD_CLASSES)
    with pytest.raises(LayerSpectraError, match="named by WordNet ID"):
        import_dataset(registry, "imagenet", root)
    published_datasets.build_imagenet_archives(root)
    make_file_remover("*devkit*")(root)
    with pytest.raises(LayerSpectraError, match=r"lacks ILSVRC2012_devkit_t12\.tar\.gz"):
        import_dataset(registry, "imagenet", root)
    assert list(registry.root.glob("unpacked/*")) == []
