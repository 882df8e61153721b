"""The lists of runs, of a group's runs and of a dataset's classes."""

from layerspectra.spec.dataset_catalog import DATASETS, ClassCount, DatasetDetail, ImportOptions
from layerspectra_frontend.pages.datasets.detail import build_class_tiles
from layerspectra_frontend.pages.group import get_compare_button_state
from layerspectra_frontend.pages.runs import filters


def test_class_tiles_list_small_classes_first_and_paginate():
    classes = [
        ClassCount(label=label, name=f"c{label}", train_images=50, test_images=label != 29)
        for label in range(30)
    ]
    detail = DatasetDetail(
        info=DATASETS["digits"],
        source="added",
        reading=ImportOptions(),
        layout=None,
        fingerprint="f",
        classes=classes,
    )
    (first, page_count), (second, _) = (build_class_tiles(detail, "", page) for page in (1, 2))
    names = [tile.children[0].children[0].children for tile in first + second]
    assert (page_count, len(first), names) == (2, 24, ["c29", *(f"c{label}" for label in range(29))])


def test_large_group_compares_only_selected_runs():
    ids = [f"run{index}" for index in range(26)]
    assert get_compare_button_state(ids[:24], []) == ("Compare all 24", ids[:24])
    assert (
        get_compare_button_state(ids, [])
        == get_compare_button_state(ids, ids)
        == ("Select up to 24 to compare", [])
    )
    assert get_compare_button_state(ids, ["run9", "run2"]) == ("Compare 2 selected", ["run2", "run9"])


def test_run_filters_ignore_only_invalid_query_values():
    query, invalid_keys = filters.parse_query(
        "?tags=a%2Cb&tags=c&status=lost&sort=name&descending=false&page=0&other=1"
    )
    assert filters.format_path(query) == "/?tags=a%2Cb&tags=c&sort=name&descending=false"
    assert invalid_keys == ["status", "page"]
