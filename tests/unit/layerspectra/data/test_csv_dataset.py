import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from layerspectra.data.decoded_cache import DUPLICATE_COUNT_FILE
from layerspectra.data.loading import add_dataset, open_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.data.thumbnails import describe_dataset
from layerspectra.errors import LayerSpectraError
from layerspectra.spec.dataset_catalog import ImportOptions
from tests.support.experiments import run_spec
from tests.support.installation import ALL_ANALYSES_DISABLED

COLORS = {"café, au lait": (200, 150, 100), "red": (255, 0, 0), "sea": (0, 90, 200)}
CLASSES = [*COLORS] * 5  # one per image; the names sort in index order
NAMES = [f"é {number:02d}" for number in range(15)]


def write_dataset(root, files, tables):
    for index, file in enumerate(files):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        image = Image.new("RGB", (4, 4), COLORS[CLASSES[index % 15]])
        image.putpixel((0, 0), (index, 0, 0))
        image.save(root / file, "PNG")
    for name, text in tables.items():
        (root / name).write_bytes(text.encode())
    return root


def make_csv(template, indices=range(15), header="file,label\n"):
    fields = ({"name": NAMES[n], "label": CLASSES[n], "n": n, "id": n % 3} for n in indices)
    return header + "".join(template.format(**row) for row in fields)


def import_dataset(registry, root, name="mine", **options):
    add_dataset(registry, name, root, lambda *_: None, ImportOptions(**options))
    return open_dataset(registry, name, 32, lambda *_: None)


def get_image_indices(dataset, split):
    """Assert that each image has its label's color, and return the indices of the split's images."""
    colors = np.array([COLORS[name] for name in dataset.summary.classes])
    np.testing.assert_array_equal(dataset.images[split][:, 2, 2], colors[dataset.labels[split]])
    return sorted(dataset.images[split][:, 0, 0, 0].tolist())


ROW_TEMPLATE, FILES = '{name}.png,"{label}"\n', [f"images/{name}.png" for name in NAMES]
CSV_VARIANTS = {
    "plain": make_csv(ROW_TEMPLATE),
    "semicolons": make_csv("{name}.png;{label}\r\n", header="\ufefffile;label\r\n"),
    "tabs": make_csv("{name}.png\t{label}\n", header="file\tlabel\n"),
    "blank rows": make_csv(ROW_TEMPLATE + "\n,\n", header="\nfile,label\n"),
    "title": make_csv(ROW_TEMPLATE, header="My images, by class\n\nfile,label\n"),
    "no header": make_csv(ROW_TEMPLATE, header=""),
    "other header": make_csv('"{label}", {name}\n', header="breed, id\n"),
    "reversed": make_csv(ROW_TEMPLATE, range(14, -1, -1)),
    "pandas": make_csv('{n},images/{name}.PNG,{id},"{label}",7\n', header=",path,class_id,className,width\n"),
    "windows": make_csv('C:\\pets\\images\\{name}.png,"{label}"\n'),
    "decomposed": unicodedata.normalize("NFD", make_csv(ROW_TEMPLATE)),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_same_dataset_as_class_directories(registry, tmp_path, variant):
    directory_root = write_dataset(
        tmp_path / "a", [f"{c}/{name}.png" for c, name in zip(CLASSES, NAMES, strict=True)], {}
    )
    root = write_dataset(
        tmp_path / "b/wrapped",
        FILES,
        {"labels.csv": CSV_VARIANTS[variant], "images/Thumbs.db": "?", "README.pdf": "?"},
    )
    dataset = import_dataset(registry, root.parent)
    assert dataset.summary == import_dataset(registry, directory_root, "directories").summary
    assert (len(get_image_indices(dataset, "train")), len(get_image_indices(dataset, "test"))) == (12, 3)


def make_split_csv(header, train, test):
    template = '{name},"{label}",'
    return make_csv(f"{template}{train}\n", range(9), f"file,label,{header}\n") + make_csv(
        f"{template}{test}\n", range(9, 15), ""
    )


SPLIT_FILES = [f"{'train' if n < 9 else 'val'}/{name}.png" for n, name in enumerate(NAMES)]
NUMBERED_FILES = [f"train/{n}.png" for n in range(9)] + [f"test/{n}.png" for n in range(6)]
CLASS_FILES = [f"{label}/{name}.png" for label, name in zip(CLASSES, NAMES, strict=True)]
SPLIT_ONLY_CSV = make_csv("{name},train\n", range(9), "file,split\n") + make_csv(
    "{name},test\n", range(9, 15), ""
)
ONE_HOT_CSV = "image,sea,red,other\n" + "".join(
    f"{name},{float(n % 3 == 2)},{float(n % 3 == 1)},{float(n % 3 == 0)}\n" for n, name in enumerate(NAMES)
)
PER_SPLIT_CSVS = make_csv(ROW_TEMPLATE, range(9)), make_csv(ROW_TEMPLATE, range(9, 15))


@pytest.mark.parametrize(
    ("files", "tables"),
    [
        (FILES, {"labels.csv": make_split_csv("dataset", "Train", "valid")}),
        (FILES, {"labels.csv": make_split_csv("is_valid", "False", "True")}),
        (FILES, {"labels.csv": make_split_csv("is_train", "1", "0")}),
        (FILES, {"labels.csv": make_split_csv("is_train,is_test", "yes,no", "no,yes")}),
        (FILES, {"labels.csv": make_csv(ROW_TEMPLATE), "parts.csv": SPLIT_ONLY_CSV}),
        (CLASS_FILES, {"parts.csv": SPLIT_ONLY_CSV}),
        (CLASS_FILES, {"labels.csv": make_split_csv("split", "train", "test")}),
        (FILES, {"Training_set.csv": PER_SPLIT_CSVS[0], "testLabels.csv": PER_SPLIT_CSVS[1]}),
        (
            FILES,
            {
                "train.csv": PER_SPLIT_CSVS[0],
                "val.csv": PER_SPLIT_CSVS[1].replace("file,label", "file,class"),
            },
        ),
        (SPLIT_FILES, {"labels.csv": make_csv(ROW_TEMPLATE)}),
        (SPLIT_FILES, {"train/metadata.csv": PER_SPLIT_CSVS[0], "val/metadata.csv": PER_SPLIT_CSVS[1]}),
        (
            NUMBERED_FILES,
            {
                "train.csv": make_csv('{n},"{label}"\n', range(9), "id,label\n"),
                "test.csv": make_csv('{n},"{label}"\n', range(6), "id,label\n"),
            },
        ),
    ],
)
def test_split_comes_from_column_file_name_or_directory(registry, tmp_path, files, tables):
    dataset = import_dataset(registry, write_dataset(tmp_path / "set", files, tables))
    assert (get_image_indices(dataset, "train"), get_image_indices(dataset, "test")) == (
        [*range(9)],
        [*range(9, 15)],
    )


def test_unlabeled_test_images_are_skipped_and_reported(registry, tmp_path):
    labels = make_csv('{n},"{label}"\n', range(9), "id,label\n")
    tables = {
        "trainLabels.csv": labels,
        "sampleSubmission.csv": make_csv("{n},red\n", range(6), "id,label\n"),
    }
    dataset = import_dataset(registry, write_dataset(tmp_path / "set", NUMBERED_FILES, tables))
    assert sorted(get_image_indices(dataset, "train") + get_image_indices(dataset, "test")) == [*range(9)]
    assert "left out: test/0.png and 5 more" in registry.load_registrations()["mine"].description


BASIC_CSV = make_csv(ROW_TEMPLATE)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (BASIC_CSV + "gone.png,red\n", r"missing: 'gone.png' \(line 17\)"),
        (make_csv(ROW_TEMPLATE, header="gone.png,red\n"), r"missing: 'gone.png' \(line 1\)"),
        (make_csv(ROW_TEMPLATE, range(14)), "No row gives a class for images/é 14.png"),
        (BASIC_CSV + "é 00.png,red\n", "line 17: images/é 00.png is both 'café, au lait' and 'red'"),
        (BASIC_CSV.replace('"red"', "", 1), "line 3: images/é 01.png has no class"),
        (BASIC_CSV.replace('"red"', "NA", 1), "line 3: images/é 01.png has no class"),
        (BASIC_CSV.replace("red", "red\0", 1), "line 3: images/é 01.png has no class"),
        (make_csv("{name},\n"), "line 2: images/é 00.png has no class"),
        (BASIC_CSV.replace("red", "Red", 1), "'Red' and 'red' look like one"),
        (BASIC_CSV.replace('"', ""), "line 2: there are more cells than columns"),
        (BASIC_CSV.replace("é", "e"), "No column of .*labels.csv contains image names"),
        (make_csv('{name},"{label}",7\n', header="id,dx,age\n"), "unclear which column .*: dx, age"),
        (make_split_csv("split", "train", "tset"), "line 11: split is 'tset'"),
        (make_split_csv("split", "train", "test") + "é 01,red,test\n", "is both 'train' and 'test'"),
        (
            make_split_csv("split", "train", "test").replace('red",test', 'rot",test'),
            "no training images: rot",
        ),
        (make_csv("{name},red\n"), "at least two classes"),
        (make_csv("{name},{n}.25\n", header="file,target\n"), "'target' .* 15 distinct numbers.* continuous"),
        (make_csv("{name},patient {n}\n"), "a different value for every image"),
        (ONE_HOT_CSV.replace("0.0,0.0,1.0", "1.0,0.0,1.0", 1), "line 2: 2 of sea, red, other are 1"),
        (
            make_split_csv("is_train,is_test", "1,0", "1,1"),
            "line 11: exactly one of is_train, is_test must be true",
        ),
        ("\n", "labels.csv is empty"),
        ("file,label\n", "labels.csv has no rows below its header"),
    ],
    ids=lambda value: "table" if "\n" in value else value,
)
def test_invalid_csv_is_rejected_with_line_number(registry, tmp_path, table, message):
    with pytest.raises(LayerSpectraError, match=message):
        import_dataset(registry, write_dataset(tmp_path / "set", FILES, {"labels.csv": table}))
    assert list(registry.root.iterdir()) == []


def test_test_image_is_not_substituted_for_missing_training_image(registry, tmp_path):
    root = write_dataset(
        tmp_path / "set", NUMBERED_FILES, {"train.csv": make_csv('{n},"{label}"\n', range(9), "id,label\n")}
    )
    (root / "train/2.png").unlink()
    with pytest.raises(LayerSpectraError, match=r"missing: '2' \(line 4\)"):
        import_dataset(registry, root)
    (root / "train.csv").rename(root / "labels.csv")
    with pytest.raises(LayerSpectraError, match=r"'0' could be test/0\.png or train/0\.png"):
        import_dataset(registry, root)


def test_directories_that_contradict_csv_are_not_used_as_classes(registry, tmp_path):
    files = [f"part_{n // 8}/{name}.png" for n, name in enumerate(NAMES)]
    root = write_dataset(
        tmp_path / "set", files, {"meta.csv": make_csv('{name},"{label}",7\n', header="id,dx,age\n")}
    )
    with pytest.raises(
        LayerSpectraError, match=r"directories \(part_0, part_1\) or a column of .*\(dx, age\)"
    ):
        import_dataset(registry, root)
    with pytest.raises(LayerSpectraError, match=r"no label column 'dy'\. Choose from: dx, age"):
        import_dataset(registry, root, label_column="dy")
    assert len(get_image_indices(import_dataset(registry, root, label_column="DX"), "train")) == 12
    assert import_dataset(registry, root, ignore_csv=True).summary.classes == ["part_0", "part_1"]


def test_class_directories_are_used_when_csv_agrees(registry, tmp_path):
    files = [f"{label}/{name}.png" for label, name in zip(CLASSES, NAMES, strict=True)]
    root = write_dataset(
        tmp_path / "set", files, {"a.csv": make_csv("{name},{id}\n"), "counts.csv": "red,5\nsea,5\n"}
    )
    assert import_dataset(registry, root).summary.classes == [*COLORS]


def test_changed_label_or_column_invalidates_cache(registry, tmp_path):
    table = make_csv('{name},"{label}",kind {id}\n', header="file,label,kind\n")
    root = write_dataset(tmp_path / "set", FILES, {"labels.csv": table})
    assert import_dataset(registry, root).summary.classes == [*COLORS]
    assert import_dataset(registry, root, label_column="kind").summary.classes == [
        "kind 0",
        "kind 1",
        "kind 2",
    ]
    (root / "labels.csv").write_text(table.replace("kind 2", "kind 3"), encoding="utf-8")
    assert open_dataset(registry, "mine", 32, lambda *_: None).summary.classes[2] == "kind 3"
    (root / "labels.csv").unlink()
    with pytest.raises(LayerSpectraError, match="no CSV file of labels"):
        open_dataset(registry, "mine", 32, lambda *_: None)


def test_seed_selects_test_split_and_is_stored(registry, tmp_path):
    root = write_dataset(tmp_path / "set", FILES, {"labels.csv": BASIC_CSV})
    first, other = import_dataset(registry, root), import_dataset(registry, root, seed=1)
    assert get_image_indices(first, "test") != get_image_indices(other, "test")
    assert first.summary.fingerprint != other.summary.fingerprint
    assert sorted(other.labels["test"]) == [0, 1, 2]
    shutil.rmtree(registry.get_cache_root("mine"))
    assert open_dataset(registry, "mine", 32, lambda *_: None).summary == other.summary


@pytest.mark.parametrize(
    "classes",
    [["-1", "2", "10"], ["1.0", "2.0", "10.0"], ["10", "2", "other"]],
    ids=["plain", "pandas", "mixed"],
)
def test_integer_classes_sort_numerically(registry, tmp_path, classes):
    table = "file,label\n" + "".join(f"{name}.png,{classes[n % 3]}\n" for n, name in enumerate(NAMES))
    dataset = import_dataset(registry, write_dataset(tmp_path / "a", FILES, {"labels.csv": table}))
    assert dataset.summary.classes == classes
    np.testing.assert_array_equal(dataset.labels["train"], dataset.images["train"][:, 0, 0, 0] % 3)


def test_one_hot_classes_preserve_column_order(registry, tmp_path):
    dataset = import_dataset(
        registry, root := write_dataset(tmp_path / "set", FILES, {"labels.csv": ONE_HOT_CSV})
    )
    assert dataset.summary.classes == ["sea", "red", "other"]
    np.testing.assert_array_equal(dataset.labels["train"], 2 - dataset.images["train"][:, 0, 0, 0] % 3)
    assert import_dataset(registry, root, label_column="red").summary.classes == ["0.0", "1.0"]


def test_csv_splits_unlabeled_images_only_if_present_at_registration(registry, tmp_path):
    before = import_dataset(registry, root := write_dataset(tmp_path / "set", FILES, {}), "before")
    (root / "parts.csv").write_text(SPLIT_ONLY_CSV, encoding="utf-8")
    dataset = import_dataset(registry, root)
    assert (dataset.summary.classes, dataset.images["test"][:, 0, 0, 0].tolist()) == ([], [*range(9, 15)])
    assert open_dataset(registry, "before", 32, lambda *_: None).summary == before.summary
    assert import_dataset(registry, root, ignore_csv=True).summary == before.summary


@pytest.mark.parametrize(
    ("files", "tables", "expected_text"),
    [
        (FILES, {"labels.xlsx": "PK", "README.txt": "?"}, "not used: labels.xlsx (only CSV files give"),
        (
            CLASS_FILES,
            {"parts.csv": SPLIT_ONLY_CSV.replace("é 00,train\n", "")},
            "seed 0; not used: parts.csv",
        ),
        (
            FILES,
            {"a.csv": make_csv('{name},"{label}",{n}\n', header="file,label,fold\n")},
            "columns not used: fold",
        ),
    ],
)
def test_unused_files_and_columns_are_reported(registry, tmp_path, files, tables, expected_text):
    import_dataset(registry, write_dataset(tmp_path / "set", files, tables))
    assert expected_text in registry.load_registrations()["mine"].description


def test_duplicate_test_images_are_reported_on_import_in_detail_and_in_runs(tmp_path):
    registry = DatasetRegistry(tmp_path / "datasets")
    root = write_dataset(tmp_path / "set", FILES, {"labels.csv": make_split_csv("split", "train", "test")})
    assert import_dataset(registry, root).duplicate_count == 0
    for copy in (9, 12):
        shutil.copy(root / FILES[0], root / FILES[copy])
    info, description = add_dataset(registry, "mine", root, lambda *_: None)
    expected_text = "2 of the dataset's 6 test images are byte-identical copies of training images"
    assert expected_text in description
    assert describe_dataset(registry, info).repeated_images == 2
    next(
        registry.get_cache_root("mine").rglob(DUPLICATE_COUNT_FILE)
    ).unlink()  # a missing count is recomputed
    model, training = {"name": "mlp12", "width_divisor": 16}, {"epochs": 0}
    results, _ = run_spec(
        tmp_path,
        {"model": model, "data": {"name": "mine"}, "training": training, "analyses": ALL_ANALYSES_DISABLED},
    )
    assert any(expected_text in note for note in results.notes)
