"""Loading of each run's results at a view's tap, delta, split and epoch."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from layerspectra.client import Client
from layerspectra.findings.notes import is_imported_log
from layerspectra.findings.recomputation import recompute_results
from layerspectra.findings.verdict import build_family
from layerspectra.record import TRACKS, Split
from layerspectra.reporting.figures.metric_axes import get_fallback_epoch
from layerspectra.reporting.origins import DELVE_COUNT_LABEL, has_uncorrected_delve_count
from layerspectra.schemas.api import Run, Spectrum
from layerspectra.schemas.family import Family
from layerspectra.schemas.results import ACTIVE_STATUSES, Results
from layerspectra.schemas.view import View, ViewOptions, list_spectral_measure_keys
from layerspectra.spec import AnalysesSpec, Tap
from layerspectra.spec.analyses_section import TAP_ANALYSES
from layerspectra.spec.registry import list_analyses
from layerspectra_frontend import cache
from layerspectra_frontend.comparison.labels import build_run_labels
from layerspectra_frontend.components import run_grid
from layerspectra_frontend.components.common import ResultsLoader


@dataclass(frozen=True)
class DisplayedRun:
    run: Run
    label: str
    stored_results: Results  # of the frozen pass, at the run's own delta
    results: Results  # at the view's settings
    test_results: Results | None = None  # the same on the test split, if the view shows both splits
    fallback_epoch: int | None = None  # the epoch whose saturation replaces a missing frozen pass

    @property
    def is_complete(self) -> bool:
        return self.run.status == "succeeded" or bool(self.run.adding)


@dataclass(frozen=True)
class _RunSource:
    """Cache key for one revision of a run's data.

    All users share the caches below. As in `cache.cache_by_revision`, a key needs a `Run`, which the caller
    can obtain only from the API with the current user's credentials.
    """

    client: Client
    results_at: ResultsLoader
    run: Run = field(compare=False)
    cache_key: Hashable


def _create_source(client: Client, results_at: ResultsLoader, run: Run) -> _RunSource:
    return _RunSource(client, results_at, run, cache.get_cache_key(client, run))


@lru_cache(maxsize=256)
def _load_eigenvalues(source: _RunSource, split: Split, epoch: int | None) -> list[Spectrum]:
    spectra = source.client.eigenvalues(source.run.id, split, epoch)
    # Arrays take a quarter of the memory of lists, and each change of delta sums them.
    return [spectrum.model_copy(update={"values": np.asarray(spectrum.values)}) for spectrum in spectra]


@lru_cache(maxsize=64)
def _load_stored_results(source: _RunSource, tap: Tap | None, track: str | None) -> Results:
    """Load the results at `tap`, adding a `track` that the results document does not include."""
    results = source.results_at(source.run, tap)
    if not (track and results.class_samples):
        return results
    values = source.client.track(source.run.id, int(track), tap)
    layers = [
        layer.model_copy(update={"singular_values": layer.singular_values | {track: values.get(layer.name)}})
        for layer in results.layers
    ]
    return results.model_copy(update={"layers": layers})


@lru_cache(maxsize=64)
def _load_view_results(
    source: _RunSource,
    tap: Tap | None,
    track: str | None,
    delta: float | None,
    split: Split,
    epoch: int | None,
) -> Results:
    """Recompute the results at these settings, and record them in the spec, which the caveats compare."""
    results = _load_stored_results(source, tap, track)
    if not (spec := results.spec):
        return results
    run_delta = spec.analyses.saturation.delta
    delta = delta or run_delta
    if (delta, split, epoch) != (run_delta, "train", None):
        results = recompute_results(results, _load_eigenvalues(source, split, epoch), delta, epoch, split)
    changes: dict[str, dict[str, Any]] = {"saturation": {"delta": delta}}
    if tap:
        changes |= {name: {"tap": tap} for name in TAP_ANALYSES}
    sections = {
        name: getattr(spec.analyses, name).model_copy(update=update) for name, update in changes.items()
    }
    analyses = spec.analyses.model_copy(update=sections)
    return results.model_copy(update={"spec": spec.model_copy(update={"analyses": analyses})})


def _load_displayed_run(source: _RunSource, label: str, view: ViewOptions) -> DisplayedRun:
    track = None if view.track in TRACKS else view.track
    stored_results = _load_stored_results(source, view.tap, track)
    fallback_epoch = None if view.epoch else get_fallback_epoch(stored_results)
    if has_uncorrected_delve_count(stored_results):
        label += f" ({DELVE_COUNT_LABEL})"

    def load_split(split: Split) -> Results:
        return _load_view_results(source, view.tap, track, view.delta, split, view.epoch or fallback_epoch)

    results = load_split(get_primary_split(view))
    test_results = load_split("test") if view.split == "both" else None
    return DisplayedRun(source.run, label, stored_results, results, test_results, fallback_epoch)


def get_primary_split(view: ViewOptions) -> Split:
    """Return the split on which tails are detected."""
    return "test" if view.split == "test" else "train"


def load_displayed_runs(client: Client, results_at: ResultsLoader, view: View) -> list[DisplayedRun]:
    """Load the view's runs in order, skipping deleted ones."""
    runs = run_grid.fetch_runs_in_order(client, view.runs)
    return [
        _load_displayed_run(_create_source(client, results_at, run), label, view)
        for run, label in zip(runs, build_run_labels(runs), strict=True)
    ]


def fetch_stored_measure_keys(client: Client, runs: Sequence[Run]) -> list[str]:
    """Return the measure keys of the `runs` that have an analysis whose plug-in is not installed here."""
    installed = {analysis.name for analysis in list_analyses()}
    documents = [
        client.results(run.id) for run in runs if not installed.issuperset(run.spec.analyses.enabled)
    ]
    return list(
        dict.fromkeys(metric.address_key for results in documents for metric in results.list_metrics())
    )


def build_displayed_family(displayed_runs: Sequence[DisplayedRun]) -> Family:
    return build_family([(displayed.run, displayed.stored_results) for displayed in displayed_runs])


def prefetch_eigenvalues(
    client: Client, results_at: ResultsLoader, displayed_runs: Sequence[DisplayedRun], view: ViewOptions
) -> None:
    """Fill the cache, so that the first move of the delta slider does not wait for the API."""
    for displayed in displayed_runs:
        if displayed.run.status not in ACTIVE_STATUSES:
            _load_eigenvalues(
                _create_source(client, results_at, displayed.run), get_primary_split(view), view.epoch
            )


def list_tap_measure_keys() -> list[str]:
    """Return the keys of the measures that a view's `tap` option applies to."""
    metrics = [
        metric for analysis in list_analyses() if analysis.name in TAP_ANALYSES for metric in analysis.metrics
    ]
    return [*dict.fromkeys(metric.address_key for metric in metrics), "tracks"]


def is_tap_missing(analyses: AnalysesSpec, tap: Tap | None) -> bool:
    return bool(tap) and any(taps and tap not in taps for taps in map(analyses.get_taps, TAP_ANALYSES))


def explain_missing_values(displayed_runs: Sequence[DisplayedRun], view: ViewOptions) -> Iterator[str]:
    """Yield a sentence for each reason why some runs' values are missing from the plots or not comparable."""

    def is_log(displayed: DisplayedRun) -> bool:
        return is_imported_log(displayed.stored_results)

    def is_uncorrected(displayed: DisplayedRun) -> bool:
        return has_uncorrected_delve_count(displayed.stored_results)

    def is_log_at_other_delta(displayed: DisplayedRun) -> bool:
        return is_log(displayed) and view.delta not in (None, displayed.run.spec.analyses.saturation.delta)

    needs_eigenvalues = any(
        key != "saturation" and key in view.measures for key in list_spectral_measure_keys()
    )
    reasons: dict[str, Callable[[DisplayedRun], object]] = {
        "Not comparable: delve counts one direction fewer, which cannot be corrected without the layer "
        "widths, so saturation reads 1 / width too low": is_uncorrected,
        "One direction was added to delve's count, to match k in other runs": lambda displayed: (
            is_log(displayed) and not is_uncorrected(displayed)
        ),
        "An imported log has no eigenvalues, and so no saturation at another delta": is_log_at_other_delta,
        "An imported log has no eigenvalues, and so no other spectral metric": lambda displayed: (
            needs_eigenvalues and is_log(displayed)
        ),
        "An imported log has no ceilings, so its saturation is not divided": lambda displayed: (
            view.ceiling and is_log(displayed)
        ),
        f"No saturation in epoch {view.epoch}": lambda displayed: (
            view.epoch
            and all(layer.saturation is None for layer in displayed.results.layers)
            and not is_log_at_other_delta(displayed)
        ),
        "No multiply-add counts, so no position on this axis": lambda displayed: (
            view.axis == "compute" and is_log(displayed)
        ),
        "Saturation is from the latest epoch, since there is no frozen pass": lambda displayed: (
            displayed.fallback_epoch
        ),
        f"Fewer than {view.track} singular values in every layer": lambda displayed: (
            "tracks" in view.measures
            and displayed.results.class_samples
            and all(layer.singular_values.get(view.track) is None for layer in displayed.results.layers)
        ),
        "No layer with a local receptive field, so no position on this axis": lambda displayed: (
            view.axis == "field"
            and displayed.results.layers
            and not any(layer.receptive_field.max for layer in displayed.results.main_layers)
        ),
    }
    for reason, applies in reasons.items():
        if labels := [displayed.label for displayed in displayed_runs if applies(displayed)]:
            yield f"{reason}: {'; '.join(labels)}."
