"""Labels, caveats, seed averaging and colors of compared runs."""

import pytest

from layerspectra.record import MetricValue
from layerspectra.schemas.view import ViewOptions
from layerspectra.spec import RunSpec
from layerspectra_frontend.comparison.labels import build_run_labels, list_caveats
from layerspectra_frontend.comparison.series import assign_colors, build_series
from tests.support.figures import copy_displayed_run, plot_comparison
from tests.support.plugins import example_plugin  # noqa: F401


def test_seeds_are_averaged_with_a_band_of_one_standard_deviation(load_view):
    (vgg, _), view = load_view(measures=["saturation"])
    seeds = [vgg, copy_displayed_run(vgg, "b", 1, 0.1), copy_displayed_run(vgg, "c", 2, 0.2)]  # std 0.1
    band, *_, mean = (trace for trace in plot_comparison(seeds, view)["data"] if trace["yaxis"] == "y")
    first = vgg.results.main_layers[0].saturation
    assert mean["name"].endswith("(n = 3)")
    assert [band["y"][-1], mean["y"][0], band["y"][0]] == pytest.approx([first, first + 0.1, first + 0.2])
    assert len(build_series(seeds, ViewOptions(fold=False))) == 3


def test_differently_measured_unfinished_and_repeated_runs_are_not_averaged(load_view):
    (vgg, _), view = load_view()
    pooled, running = copy_displayed_run(vgg, "pooled", 1), copy_displayed_run(vgg, "running", 2)
    pooled.results.spec.analyses.probes.size, running.run.status = 2, "running"
    displayed_runs = [vgg, pooled, running, copy_displayed_run(vgg, "repeated", 0)]
    assert [len(series.members) for series in build_series(displayed_runs, view)] == [1, 1, 1, 1]


@pytest.mark.usefixtures("example_plugin")
def test_runs_with_different_plugin_settings_have_a_caveat_and_are_not_averaged(load_view):
    (vgg, _), view = load_view()
    seeds = [copy_displayed_run(vgg, f"seed-{seed}", seed) for seed in range(3)]
    for displayed, order in zip(seeds, (2, 2, 1), strict=True):
        spec = displayed.run.spec.model_dump()
        spec["analyses"]["activation_norms"] = {"enabled": True, "order": order}
        displayed.results.spec = RunSpec.model_validate(spec)
        displayed.results.layer_metrics = [
            MetricValue(analysis="activation_norms", metric="mean_norm", value=1)
        ]
    assert [len(series.members) for series in build_series(seeds, view)] == [2, 1]
    assert list_caveats([displayed.results for displayed in seeds]) == [
        "Activation norms: the settings differ (order=2, tap=output; order=1, tap=output)."
    ]


def test_run_keeps_its_color_when_others_are_added_or_removed(load_view):
    (vgg, resnet), _ = load_view()
    first, second = copy_displayed_run(vgg, "a", 0).run, copy_displayed_run(vgg, "b", 1).run
    other = copy_displayed_run(resnet, "other", 0).run
    colors = assign_colors([first, second, other], {})
    assert colors == {"a": 0, "other": 1, "b": 2}
    assert assign_colors([second, other], colors) == {"b": 2, "other": 1}
    assert assign_colors([second, other], colors, [["a", "b"]]) == {"b": 0, "other": 1}  # the mean's color
    assert assign_colors([other, first], {"other": 1}) == {"other": 1, "a": 0}


def test_duplicate_names_get_a_distinguishing_suffix(running_server, finished_results):
    run = running_server.client.run(finished_results[0].id)
    smaller, duplicate = (run.model_copy(update={"id": run_id}, deep=True) for run_id in ("small", "copy"))
    smaller.spec.data.train_images = 500
    assert build_run_labels([run, smaller]) == [
        f"{run.name} (training images {count})" for count in ("all", 500)
    ]
    assert build_run_labels([run, duplicate])[1] == f"{run.name} (seed 0, copy)"


def test_different_delta_and_class_sizes_have_caveats(finished_results):
    assert list_caveats(finished_results) == []
    other = finished_results[1].model_copy(deep=True)
    other.class_samples, other.spec.analyses.saturation.delta = {"0": 20}, 0.9
    delta_caveat, class_size_caveat = list_caveats([finished_results[0], other])
    assert "(0.99; 0.9)" in delta_caveat
    assert "(139 to 146; 20)" in class_size_caveat


def test_different_map_size_downsampling_and_solver_have_caveats(finished_results):
    other = finished_results[1].model_copy(deep=True)
    analyses = other.spec.analyses
    analyses.saturation.max_side, analyses.probes.downsampling, analyses.probes.solver = 8, "nearest", "saga"
    values = [caveat.partition("(")[2] for caveat in list_caveats([finished_results[0], other])]
    assert values == ["no limit; 8).", "pool; nearest).", "validated; saga)."]
