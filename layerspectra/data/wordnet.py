"""WordNet IDs, which name the classes of ImageNet and its subsets."""

import re
from collections.abc import Collection

lazy from timm.data.imagenet_info import ImageNetInfo

WORDNET_ID = re.compile(r"n\d{8}(?!\d)")


def have_wordnet_ids(classes: Collection[str]) -> bool:
    return bool(classes) and all(map(WORDNET_ID.match, classes))


def append_class_descriptions(classes: list[str]) -> list[str]:
    """Turn `n01443537` into `n01443537 goldfish`. Other names are unchanged."""
    if not have_wordnet_ids(classes):
        return classes
    descriptions = ImageNetInfo().label_descriptions(as_dict=True)
    assert isinstance(descriptions, dict)
    return [
        f"{name} {descriptions[name].partition(',')[0]}" if name in descriptions else name for name in classes
    ]


def find_imagenet_rows(classes: Collection[str]) -> list[int] | None:
    """Return each class's row in an ImageNet head, or None unless all start with distinct ImageNet IDs."""
    if not have_wordnet_ids(classes):
        return None
    rows_by_id = {wordnet_id: row for row, wordnet_id in enumerate(ImageNetInfo().label_names())}
    rows = [
        rows_by_id[wordnet_id] for name in classes if (wordnet_id := name[: len("n01443537")]) in rows_by_id
    ]
    return rows if len(set(rows)) == len(classes) else None
