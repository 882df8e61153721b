"""Formatting of counts."""

import pytest

from layerspectra.text import format_count, pluralize


@pytest.mark.parametrize(("count", "expected"), [(0, "0 runs"), (1, "1 run"), (1200, "1,200 runs")])
def test_format_count_uses_singular_only_for_one(count, expected):
    assert format_count(count, "run") == expected


def test_pluralize_accepts_irregular_plural():
    assert [pluralize(count, "class", "classes") for count in (1, 2)] == ["class", "classes"]
