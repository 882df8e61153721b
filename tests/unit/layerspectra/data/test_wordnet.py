import pytest

from layerspectra.data.wordnet import find_imagenet_rows


@pytest.mark.parametrize(
    ("classes", "rows"),
    [
        (["n01440764", "n15075141_tissue"], [0, 999]),
        (["n01440764", "n00000000"], None),
        (["n01440764 a", "n01440764 b"], None),
    ],
)
def test_imagenet_rows_require_distinct_known_ids(classes, rows):
    assert find_imagenet_rows(classes) == rows
