"""Builders of miniature published datasets, in their original directory layouts.

Each image is a solid color: the red channel encodes its class, and the green channel its split.
"""

import json
import shutil
import tarfile

import numpy as np
from PIL import Image
from scipy.io import savemat

TRAIN_LABELS, TEST_LABELS = [0, 0, 0, 1, 1, 2, 2], [2, 0, 1, 0]
WORDNET_IDS = ["n01440764", "n02102040", "n03028079"]
IMAGENET_CLASSES = ["n01440764 tench", "n02102040 English springer", "n03028079 church"]
DOG_CLASSES = ["n02086240 Shih-Tzu", "n02088364 beagle", "n02115641 dingo"]
FOOD_CLASSES = ["apple_pie", "churros", "waffles"]
SPECIES_CLASSES = [
    "00000_Animalia_Annelida_Clitellata_Haplotaxida_Lumbricidae_Lumbricus_terrestris",
    "00001_Animalia_Annelida_Polychaeta_Sabellida_Sabellidae_Sabella_spallanzanii",
    "00002_Plantae_Tracheophyta_Magnoliopsida_Lamiales_Lamiaceae_Mentha_× piperita",
]


def write_image(file, label, split):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (96, 80), (100 * label, 200 * (split == "test"), 50)).save(file, "JPEG")


def write_lines(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def assert_dataset_matches(dataset, classes):
    assert dataset.summary.classes == classes
    for split, labels in (("train", TRAIN_LABELS), ("test", TEST_LABELS)):
        assert dataset.labels[split].tolist() == sorted(labels)
        expected = [(100 * label, 200 * (split == "test"), 50) for label in sorted(labels)]
        np.testing.assert_allclose(dataset.images[split][:, 0, 0], expected, atol=3)


def write_class_directories(directory, class_names, split, subdirectory=""):
    for index, label in enumerate(TRAIN_LABELS if split == "train" else TEST_LABELS):
        write_image(
            directory / class_names[label] / subdirectory / f"{class_names[label][:9]}_{index}.JPEG",
            label,
            split,
        )


def build_tiny_imagenet(root):
    root /= "tiny-imagenet-200"
    write_class_directories(root / "train", WORDNET_IDS, "train", "images")
    for name in WORDNET_IDS:
        write_lines(root / "train" / name / f"{name}_boxes.txt", [f"{name}_0.JPEG\t0\t10\t63\t58"])
    for index, label in enumerate(TEST_LABELS):
        write_image(root / f"val/images/val_{index}.JPEG", label, "test")
        write_image(root / f"test/images/test_{index}.JPEG", 0, "train")
    rows = [
        f"val_{index}.JPEG\t{WORDNET_IDS[label]}\t0\t32\t44\t62" for index, label in enumerate(TEST_LABELS)
    ]
    write_lines(root / "val/val_annotations.txt", rows)
    write_lines(root / "wnids.txt", reversed(WORDNET_IDS))
    write_lines(root / "words.txt", [description.replace(" ", "\t", 1) for description in IMAGENET_CLASSES])


def build_sorted_tiny_imagenet(root):
    build_tiny_imagenet(root)
    for index, label in enumerate(TEST_LABELS):
        (directory := root / "tiny-imagenet-200/val" / WORDNET_IDS[label]).mkdir(exist_ok=True)
        shutil.move(directory.parent / f"images/val_{index}.JPEG", directory)


def build_imagenette(root, directory="imagenette2-320", ids=WORDNET_IDS):
    write_class_directories(root / directory / "train", ids, "train")
    write_class_directories(root / directory / "val", ids, "test")
    write_lines(root / directory / "noisy_imagenette.csv", ["path,noisy_labels_0,is_valid"])


def build_imagewoof(root):
    build_imagenette(root, "imagewoof2-320", [name[:9] for name in DOG_CLASSES])


def build_food101(root):
    root /= "food-101"
    for split, labels, first in (("train", TRAIN_LABELS, 100), ("test", TEST_LABELS, 200)):
        names = [f"{FOOD_CLASSES[label]}/{first + index}" for index, label in enumerate(labels)]
        for name, label in zip(names, labels, strict=True):
            write_image(root / f"images/{name}.jpg", label, split)
        write_lines(root / f"meta/{split}.txt", names)
        by_class = {food: [name for name in names if name.startswith(food)] for food in FOOD_CLASSES}
        write_lines(root / f"meta/{split}.json", [json.dumps(by_class)])
    write_lines(root / "meta/classes.txt", FOOD_CLASSES)
    write_lines(root / "README.txt", ["Structure"])


def _write_flat_val(directory):
    for index, label in enumerate(TEST_LABELS, 1):
        write_image(directory / f"ILSVRC2012_val_{index:08d}.JPEG", label, "test")


def build_kaggle_imagenet(root):
    write_class_directories(root / "ILSVRC/Data/CLS-LOC/train", WORDNET_IDS, "train")
    _write_flat_val(root / "ILSVRC/Data/CLS-LOC/val")
    write_image(root / "ILSVRC/Data/CLS-LOC/test/ILSVRC2012_test_00000001.JPEG", 0, "train")
    write_lines(root / "ILSVRC/Annotations/CLS-LOC/val/ILSVRC2012_val_00000001.xml", ["<annotation/>"])
    write_lines(root / "ILSVRC/ImageSets/CLS-LOC/val.txt", ["ILSVRC2012_val_00000001 1"])
    rows = [
        f"ILSVRC2012_val_{i:08d}," + f"{WORDNET_IDS[label]} 85 1 499 272 " * i
        for i, label in enumerate(TEST_LABELS, 1)
    ]
    write_lines(root / "LOC_val_solution.csv", ["ImageId,PredictionString", *reversed(rows)])


def build_imagenet_archives(root):
    write_class_directories((staging := root / "staging") / "train", WORDNET_IDS, "train")
    _write_flat_val(staging / "val")
    devkit_ids = [2, 3, 1]  # not in the order of the WordNet IDs
    synsets = [
        (n, name, description[10:], "", 0)
        for n, name, description in zip(devkit_ids, WORDNET_IDS, IMAGENET_CLASSES, strict=True)
    ]
    fields = [(field, "O") for field in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")]
    data_directory = staging / "kit/ILSVRC2012_devkit_t12/data"
    write_lines(
        data_directory / "ILSVRC2012_validation_ground_truth.txt",
        [devkit_ids[label] for label in TEST_LABELS],
    )
    rows = np.array([*sorted(synsets), (1001, "n00001740", "entity", "", 3)], dtype=fields)
    savemat(data_directory / "meta.mat", {"synsets": rows[:, None]})
    (staging / "classes").mkdir()
    for name in WORDNET_IDS:
        _write_tar(staging / "train" / name, staging / f"classes/{name}.tar")
    _write_tar(staging / "classes", root / "ILSVRC2012_img_train.tar")
    _write_tar(staging / "val", root / "ILSVRC2012_img_val.tar")
    _write_tar(staging / "kit", root / "ILSVRC2012_devkit_t12.tar.gz", "w:gz")
    shutil.rmtree(staging)


def _write_tar(directory, archive, mode="w"):
    with tarfile.open(archive, mode) as tar_file:
        for path in directory.iterdir():
            tar_file.add(path, path.name)


def build_inaturalist_2021(root, train="train_mini", val="val"):
    write_class_directories(root / train, SPECIES_CLASSES, "train")
    write_class_directories(root / val, SPECIES_CLASSES, "test")
    write_image(root / "public_test/0.jpg", 0, "train")


def build_inaturalist_2018(root, year=2018, directory="train_val2018", names=("0", "2", "10")):
    """Use IDs as species names, as in 2018. The IDs sort differently as strings and as numbers."""
    ids = [0, 2, 10]
    for prefix, split, labels, first_id in (
        ("train", "train", TRAIN_LABELS, 0),
        ("val", "test", TEST_LABELS, 100),
    ):
        images, annotations = [], []
        for image_id, label in enumerate(labels, first_id):
            name = f"{directory}/{['Plantae', 'Aves', 'Aves'][label]}/{names[label]}/{image_id:032x}.jpg"
            write_image(root / name, label, split)
            images.append({"id": image_id, "width": 96, "height": 80, "file_name": name, "license": 3})
            annotations.insert(0, {"id": image_id + 7, "image_id": image_id, "category_id": ids[label]})
        categories = [{"id": id_, "name": name} for id_, name in zip(ids, names, strict=True)]
        content = {"info": {"year": year}, "images": images, "categories": categories[::-1]}
        write_lines(root / f"{prefix}{year}.json", [json.dumps(content | {"annotations": annotations})])


def build_inaturalist_2017(root):
    build_inaturalist_2018(
        root, 2017, "train_val_images", ("Mentha × piperita", "Ardea herodias", "Pica pica")
    )
