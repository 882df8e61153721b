"""The comparison's table of results and settings."""

from layerspectra.findings.recomputation import recompute_results
from layerspectra_frontend.comparison.run_data import DisplayedRun
from layerspectra_frontend.comparison.series import build_series
from layerspectra_frontend.comparison.table import build_comparison_columns
from tests.support.figures import copy_displayed_run


def test_table_lists_only_effective_settings_that_differ(load_view, finished_results):
    (vgg, resnet), view = load_view()
    resnet = copy_displayed_run(resnet, "resnet", 0)
    resnet.run.spec.training.step_epochs = 3  # has no effect with a cosine schedule
    columns = build_comparison_columns(build_series([vgg, copy_displayed_run(vgg, "b", 1), resnet], view))
    assert list(columns)[5:] == ["Model", "Seed"]
    assert (columns["Model"], columns["Seed"]) == (["vgg16", "resnet18"], ["0, 1", "0"])
    assert columns["Test accuracy"][1] == f"{finished_results[1].test_accuracy:.1%}"


def test_each_tail_has_its_own_column(load_view):
    displayed_runs, view = load_view(epoch=9)
    columns, vgg = build_comparison_columns(build_series(displayed_runs, view)), displayed_runs[0].results
    tail_layers = [
        f"conv{number}" for number in range(int(vgg.probe_tail.first_layer.removeprefix("conv")), 14)
    ]
    fraction = sum(layer.parameters for layer in vgg.layers if layer.name in tail_layers) / vgg.parameters
    assert columns["Probe tail"][0] == f"{fraction:.0%} of parameters\n{tail_layers[0]} to conv13"
    assert columns["Saturation tail"] == ["not measured"] * 2


def test_saturation_tail_is_not_judged_in_an_epoch_near_chance(load_view, running_server):
    (vgg, _), view = load_view()
    results = vgg.results.model_copy(deep=True)
    results.epochs[0].test_accuracy = 0.1
    first_epoch = recompute_results(
        results, running_server.client.eigenvalues(vgg.run.id, "train", 1), 0.99, 1
    )
    columns = build_comparison_columns(
        build_series([DisplayedRun(vgg.run, vgg.label, results, first_epoch)], view)
    )
    assert columns["Saturation tail"] == ["not judged: near chance"]
