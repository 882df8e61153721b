"""Catalog of built-in datasets, without torch. Each entry appears in the form, the API and the CLI."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, computed_field, model_validator

from layerspectra.text import pluralize

Augmentation = Literal["crop", "shift", "rotation", "flip"]
DATASET_NAME_PATTERN = r"[a-z0-9][a-z0-9_\-]{0,63}"
DATASET_NAME_RULE = "up to 64 of a-z, 0-9, '-' and '_'"
MIN_CLASS_IMAGES = 10  # the 10th singular value is tracked, and a class has at most one per image
THUMBNAILS_PER_ROW = 6


class DatasetInfo(BaseModel, frozen=True):
    """Dataset metadata that is available without loading the images."""

    name: str
    title: str
    side: int  # image size in pixels; for mixed sizes, the median shorter side
    classes: int  # 0 for unlabeled images
    train_images: int
    test_images: int
    augmentation: tuple[Augmentation, ...]
    wordnet_ids: bool | None = None  # whether ImageNet's head maps to the classes; None if unknown
    needs_copy: bool = False  # not downloadable, and no local copy has been added

    @property
    def default_resolution(self) -> int:
        return min(max(self.side, 32), 224)


class ImportOptions(BaseModel, frozen=True, extra="forbid"):
    """Options for reading a user's images. Stored with the dataset, so all runs get the same split."""

    seed: int = Field(0, ge=0, lt=2**32, description="Seed of the test split, if the dataset has no split.")
    label_column: str | None = Field(None, max_length=200, description="The CSV column with the labels.")
    ignore_csv: bool = Field(False, description="Do not read labels or splits from CSV files.")

    @model_validator(mode="after")
    def _validate_label_source(self) -> Self:
        if self.label_column and self.ignore_csv:
            raise ValueError("Specify a label column or ignore CSV files, not both.")
        return self


class ClassCount(BaseModel):
    label: int
    name: str
    train_images: int
    test_images: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def too_small(self) -> str | None:
        """Why the class's measurements are missing or unreliable, or None if it has enough images."""
        reasons = {
            "one training image, so no spectrum": self.train_images == 1,
            f"under {MIN_CLASS_IMAGES} training images": 1 != self.train_images < MIN_CLASS_IMAGES,
            "no test image": not self.test_images,
        }
        return "; ".join(reason for reason, applies in reasons.items() if applies) or None


def format_duplicate_warning(duplicate_count: int, test_images: int) -> str:
    """Return the warning that `duplicate_count` of the test images also occur in the training split."""
    predicate = pluralize(
        duplicate_count,
        "is a byte-identical copy of a training image",
        "are byte-identical copies of training images",
    )
    return (
        f"{duplicate_count:,} of the dataset's {test_images:,} test images {predicate}, so test scores and "
        "probe accuracies may be too high"
    )


class DatasetDetail(BaseModel):
    """A dataset's metadata, source and per-class image counts."""

    info: DatasetInfo
    source: Literal["built-in", "added", "uploaded"]  # "added" means on the command line
    reading: ImportOptions
    layout: str | None  # describes the source of the labels and splits
    fingerprint: str | None  # None, with `classes` empty, until the images are decoded
    classes: list[ClassCount]
    repeated_images: int = 0  # test images that are byte-identical to a training image
    owner: str | None = None  # the user who uploaded it


def _define_dataset(
    name: str, title: str, side: int, classes: int, train_images: int, test_images: int, **overrides: Any
) -> DatasetInfo:
    return DatasetInfo(
        name=name,
        title=title,
        side=side,
        classes=classes,
        train_images=train_images,
        test_images=test_images,
        **{"augmentation": ("crop", "flip"), "wordnet_ids": False} | overrides,
    )


# Digit datasets are not augmented: mirroring or shifting a digit does not preserve its label.
DATASETS = {
    info.name: info
    for info in (
        _define_dataset("digits", "Digits", 8, 10, 1_437, 360, augmentation=()),
        _define_dataset("cifar10", "CIFAR-10", 32, 10, 50_000, 10_000),
        _define_dataset("cifar100", "CIFAR-100", 32, 100, 50_000, 10_000),
        _define_dataset("mnist", "MNIST", 28, 10, 60_000, 10_000, augmentation=()),
        _define_dataset("fashion-mnist", "Fashion-MNIST", 28, 10, 60_000, 10_000),
        _define_dataset("tiny-imagenet", "Tiny ImageNet", 64, 200, 100_000, 10_000, wordnet_ids=True),
        _define_dataset("imagenette", "Imagenette", 320, 10, 9_469, 3_925, wordnet_ids=True),
        _define_dataset("imagewoof", "Imagewoof", 320, 10, 9_025, 3_929, wordnet_ids=True),
        _define_dataset("food101", "Food-101", 512, 101, 75_750, 25_250),
        _define_dataset(
            "imagenet", "ImageNet", 375, 1_000, 1_281_167, 50_000, wordnet_ids=True, needs_copy=True
        ),
        _define_dataset("inaturalist", "iNaturalist", 375, 10_000, 2_686_843, 100_000, needs_copy=True),
    )
}
