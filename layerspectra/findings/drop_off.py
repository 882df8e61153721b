"""The peak of effective dimension, the slope after it, and that slope's correlation with accuracy."""

from collections.abc import Iterator, Sequence
from statistics import linear_regression

lazy from scipy.stats import pearsonr

from layerspectra.record import INPUT_LAYER
from layerspectra.schemas.api import DropOffPoint, DropOffScatter, Run
from layerspectra.schemas.results import DropOff

MIN_RUNS = 3


def compute_relative_depths(layers: Sequence[tuple[str, str]]) -> dict[str, float]:
    """Map (name, role) pairs to depths from 0 at the input to 1 at the last layer, omitting side layers."""
    names = [name for name, role in layers if role != "side"]
    return {name: index / (len(names) - 1) for index, name in enumerate(names)}


def compute_drop_off(layers: Sequence[tuple[str, str, float | None]]) -> DropOff | None:
    """Fit the drop-off to (name, role, effective dimension) triples. Return None if a value is missing."""
    depths = compute_relative_depths([(name, role) for name, role, _ in layers])
    values = [value for name, _, value in layers if name in depths and value is not None]
    if not values or len(values) < len(depths):
        return None
    peak = max(values)
    peak_index = values.index(peak)
    fractions = [value / peak for value in values[peak_index:]]
    fitted_depths = list(depths.values())[peak_index:]
    slope = linear_regression(fitted_depths, fractions).slope if len(fractions) > 1 else None
    return DropOff(peak_layer=list(depths)[peak_index], peak=peak, slope=slope)


def build_drop_off_scatter(runs: Sequence[Run]) -> DropOffScatter:
    """Return one point per fully measured model. An unfinished run's slope covers only some classes."""
    plotted: dict[object, tuple[Run, DropOffPoint]] = {}
    for run in runs:
        if (run.status == "succeeded" or run.adding) and None not in (run.drop_off, run.train_accuracy):
            point = DropOffPoint.model_validate(dict(run) | {"run": run.id, "model": run.spec.model.title})
            # For external runs, equal specs do not imply equal weights.
            identity = run.spec.get_training_identity() if run.origin == "server" else run.id
            plotted.setdefault(identity, (run, point))
    points = [point for _, point in plotted.values()]
    scatter = DropOffScatter(points=points, n=len(points), r=None, p=None, notes=[])
    accuracies, slopes = [point.train_accuracy for point in points], [point.drop_off for point in points]
    if len(points) >= MIN_RUNS and len(set(accuracies)) > 1 and len(set(slopes)) > 1:
        scatter.r, scatter.p = map(float, pearsonr(accuracies, slopes))
    scatter.notes = list(_iter_caveats([run for run, _ in plotted.values()], scatter.p is not None))
    return scatter


def _iter_caveats(runs: Sequence[Run], has_p_value: bool) -> Iterator[str]:
    specs = [run.spec for run in runs]
    sampling_settings = {
        (spec.data.name, spec.data.train_images, spec.analyses.effective_dimension.model_dump_json())
        for spec in specs
    }
    if len(sampling_settings) > 1:
        yield "These runs differ in their data, sample counts or tap, each of which affects the slope."
    if len({spec.model.name for spec in specs}) > 1:
        yield "Architecture affects both values, so a correlation across models does not imply causation."
    independent_count = len(
        {run.spec.get_training_identity("epochs") if run.origin == "server" else run.id for run in runs}
    )
    if independent_count < len(runs):
        consequence = ", so p overstates the evidence" if has_p_value else ""
        yield (
            "Runs that differ only in their epochs are not independent. "
            f"Counted as one, n is {independent_count}{consequence}."
        )
    for layer, explanation in (
        (INPUT_LAYER, "so no rise precedes the slope"),
        ("fc", "so the slope is fitted to two points"),
    ):
        if count := sum(run.peak_layer == layer for run in runs):
            yield f"{count} of these {len(runs)} peak at {layer}, {explanation}."


def format_correlation(scatter: DropOffScatter) -> str:
    if scatter.r is None or scatter.p is None:
        return f"No correlation yet (n = {scatter.n}): it needs {MIN_RUNS} runs that differ in both values."
    p_value = "p < 0.001" if scatter.p < 0.001 else f"p = {scatter.p:.3f}"
    return f"Pearson's r = {scatter.r:.2f} ({p_value}, n = {scatter.n})."
