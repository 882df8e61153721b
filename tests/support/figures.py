"""Builders of results and compared runs, and queries on figures."""

from contextlib import contextmanager

from layerspectra.record import ReceptiveField
from layerspectra.schemas.results import LayerResult
from layerspectra_frontend.comparison.overlay import plot_overlay
from layerspectra_frontend.comparison.run_data import DisplayedRun
from layerspectra_frontend.comparison.series import build_series

UNSAFE_NAME = '=1+1 </script><!-- <b>é</b>, "quoted" #5 100%'  # a spreadsheet formula, HTML and URL syntax


@contextmanager
def rename_run(client, run_id, name):
    original_name = client.run(run_id).name
    client.update_run(run_id, name=name)
    try:
        yield
    finally:
        client.update_run(run_id, name=original_name)


def make_layer(name, role="main", **fields):
    field = ReceptiveField(kind="global")
    return LayerResult(name=name, role=role, width=8, shape=[8], receptive_field=field, **fields)


def copy_displayed_run(displayed, run_id, seed, saturation_offset=0.0):
    """Return a deep copy with another ID and seed, and with `saturation_offset` added to each main layer."""
    run = displayed.run.model_copy(update={"id": run_id}, deep=True)
    run.spec.training.seed = seed
    results = displayed.results.model_copy(deep=True)
    results.spec = run.spec
    for layer in results.main_layers:
        layer.saturation += saturation_offset
    return DisplayedRun(run, run_id, results, results)


def plot_comparison(displayed_runs, view):
    return plot_overlay(build_series(displayed_runs, view), view)


def find_traces(figure, **meta):
    """Return the traces of a comparison's figure whose `meta` includes these items."""
    return [trace for trace in figure["data"] if meta.items() <= trace.get("meta", {}).items()]


def get_values_by_layer(figure, **meta):
    return {
        layer_name: value
        for trace in find_traces(figure, **meta)
        for (layer_name, *_), value in zip(trace["customdata"], trace["y"], strict=True)
    }
