"""Parsing of the compare page's query string."""

from layerspectra.schemas.view import ViewOptions
from layerspectra_frontend.comparison.query_string import parse_comparison_query, parse_view
from tests.support.plugins import install_example_plugin


def test_invalid_items_are_ignored_and_reported():
    query = parse_comparison_query(
        "?runs=a,,b,a,<i>&axis=index&delta=2&zoom=x:3:1&colours=4,0&x=1&epoch=&side=true"
    )
    assert query.runs == ["a", "b"]
    assert query.options == ViewOptions(axis="index", side=True, colours={"a": 4, "b": 0})
    assert query.ignored == ["run <i>", "delta=2", "zoom=x:3:1", "x=1"]


def test_track_without_measures_selects_all_five_panels():
    options = parse_comparison_query("?runs=a&axis=index&centered=true&track=3").options
    assert (options.axis, options.centered, options.track) == ("index", True, "3")
    assert options.measures == ["saturation", "probes", "dimension", "tracks", "fields"]


def test_query_overrides_the_options_of_a_saved_view_but_not_its_runs():
    saved_view = parse_view({"runs": ["a"], "delta": 0.9, "side": True})
    query = parse_comparison_query("?delta=&axis=index&runs=other", saved_view)
    assert query == (["a"], ViewOptions(axis="index", side=True), ["runs=other"])


def test_plugin_metric_is_valid_only_if_it_is_installed_or_stored(tmp_path):
    items = ["measures=mean_norm", "diagram=mean_norm", "zoom=mean_norm:0:1"]
    search = f"?runs=a&{'&'.join(items)}"
    assert parse_comparison_query(search).ignored == items
    stored = parse_comparison_query(search, stored_keys=["mean_norm"])
    assert (stored.options.measures, stored.options.zoom, stored.ignored) == (
        ["mean_norm"],
        {"mean_norm": (0, 1)},
        [],
    )
    with install_example_plugin(tmp_path):
        assert parse_comparison_query(search) == stored


def test_saved_view_keeps_the_metric_of_an_uninstalled_plugin():
    query = parse_comparison_query("?axis=index", parse_view({"runs": ["a"], "measures": ["removed"]}))
    assert (query.options.measures, query.options.axis, query.ignored) == (["removed"], "index", [])
