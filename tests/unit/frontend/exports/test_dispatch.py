"""File names of exports."""

import pytest

from layerspectra_frontend.exports.dispatch import build_file_name


@pytest.mark.parametrize(
    ("title", "stem"), [("../.Größe: <b>\\x", "größe-b-x"), ("?!", "comparison"), ("字" * 200, "字" * 50)]
)
def test_file_name_keeps_only_the_letters_and_digits_of_the_title(title, stem):
    assert build_file_name(title, "csv") == f"layerspectra_{stem}.csv"
