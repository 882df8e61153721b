"""The one loop that runs analyses, for the worker, `analyze` and `Tracker`."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, Protocol

from pydantic import ValidationError

from layerspectra.engine.activation_requests import ActivationRequest
from layerspectra.engine.context import RunContext
from layerspectra.engine.pass_planner import PassPlanner
from layerspectra.engine.random_state import fork_rng
from layerspectra.errors import LayerSpectraError, format_unknown_name
from layerspectra.graph.call_interceptor import evaluation_mode
from layerspectra.record import Artifact, MetricValue, Record
from layerspectra.runtime.device import full_precision
from layerspectra.spec import AnalysesSpec, AnalysisSpec, get_field_errors
from layerspectra.spec.builtin_analyses import SATURATION
from layerspectra.spec.registry import Analysis, Capability, get_analysis

# Receives a phase, a newly completed fraction of it, and a description of the current step.
type PhaseProgressCallback = Callable[[str, float, str], None]


class AnalysisRunner[S: AnalysisSpec](Protocol):
    """The computation of an analysis. The engine creates an instance without arguments."""

    def request_activations(self, context: RunContext, spec: S) -> list[ActivationRequest]:
        """Return the requests that `compute_results` will read, so that earlier passes can fill them.

        A worker also calls this before training, to validate the layer names.
        """

    def estimate_cost(self, context: RunContext, spec: S) -> float:
        """Return a rough cost for the progress bar. One sample of a training step costs 1."""

    def compute_results(self, context: RunContext, spec: S) -> Iterator[MetricValue | Artifact | Record]:
        """Yield the results. Only built-in analyses, which have tables of their own, yield a `Record`."""


def list_frozen_analyses(analyses: AnalysesSpec) -> list[str]:
    """Return the analyses to run on the final model. Raise if an enabled one is not installed."""
    require_installed(analyses, analyses.enabled)
    # The frozen pass also computes the headline accuracy, so it runs even if saturation is disabled.
    names = dict.fromkeys([SATURATION.name, *analyses.enabled])
    return [name for name in names if get_analysis(name).addable]


def require_installed(analyses: AnalysesSpec, names: Collection[str]) -> None:
    """Raise `LayerSpectraError` if this process lacks the plug-in of one of `names`."""
    for name, message in analyses.get_availability_errors().items():
        if name in names:
            raise LayerSpectraError(message)


def require_capabilities(context: RunContext, names: Iterable[str]) -> None:
    """Raise `LayerSpectraError` if the run lacks something that one of these analyses requires."""
    for analysis in map(get_analysis, names):
        missing = analysis.requires - context.capabilities
        if Capability.LOSS in missing:
            raise LayerSpectraError(
                f"{analysis.title} compares accuracies or losses. {context.setup.no_accuracy}"
            )
        if missing:
            description = min(missing).replace("_", " ")
            raise LayerSpectraError(
                f"The analysis {analysis.name} needs {description}, and this run has none."
            )


def estimate_costs(context: RunContext, names: Iterable[str]) -> dict[str, float]:
    """Return the cost of each analysis by its phase, in execution order. Raise if one cannot run."""
    costs: dict[str, float] = {}
    for analysis, runner, spec in _load_runners(context, names):
        _validate_requests(context, analysis, runner.request_activations(context, spec))
        costs[analysis.phase] = costs.get(analysis.phase, 0) + runner.estimate_cost(context, spec) + 1
    return costs


def run_analyses(
    context: RunContext,
    names: Iterable[str],
    emit: Callable[[Record], None],
    *,
    required: Collection[str] = (),
    on_progress: PhaseProgressCallback = lambda *_: None,
    on_complete: Callable[[str, str | None], None] = lambda *_: None,
) -> None:
    """Run analyses with the settings in `context.spec`, sharing their forward passes where possible.

    Each runs in evaluation mode, without gradients and in full precision. It starts from the run's seed and
    restores torch's generators, so its results depend neither on other analyses nor on where a run resumed.

    Args:
        context: The model and the data.
        names: The analyses. They run in the order of their declarations' `order`.
        emit: Receives each record when it is ready.
        required: The best-effort analyses whose failure must raise.
        on_progress: Receives progress reports.
        on_complete: Receives each analysis's name after its last record, and a caveat if it failed.

    Raises:
        LayerSpectraError: If an analysis cannot run on this context, or yields an invalid result.
    """
    context = replace(context, planner=PassPlanner(context.model))
    runners = _load_runners(context, names)
    for analysis, runner, spec in runners:
        requests = runner.request_activations(context, spec)
        _validate_requests(context, analysis, requests)
        context.planner.add_requests(analysis.name, requests)
    for analysis, runner, spec in runners:
        on_progress(analysis.phase, 0, "")
        analysis_context = replace(context, report_progress=partial(on_progress, analysis.phase))
        caveat = None
        try:
            with (
                fork_rng(context.device, context.spec.training.seed),
                evaluation_mode(context.model),
                full_precision(context.device),
            ):
                _emit_results(context, analysis, runner.compute_results(analysis_context, spec), emit)
        except ValidationError as error:
            details = " ".join(f"{path}: {text}" for path, text in get_field_errors(error.errors()).items())
            raise LayerSpectraError(
                f"The analysis {analysis.name} created an invalid {error.title}. {details}"
            ) from error
        except LayerSpectraError as error:
            if not analysis.best_effort:
                raise
            caveat = f"{analysis.title} could not be measured. {error}"
            if analysis.name in required:
                raise LayerSpectraError(caveat) from error
        context.planner.discard_requests(analysis.name)
        on_complete(analysis.name, caveat)


def _load_runners(
    context: RunContext, names: Iterable[str]
) -> list[tuple[Analysis[Any], AnalysisRunner[Any], Any]]:
    """Return each analysis's declaration, runner and settings, in execution order."""
    names = list(names)
    require_installed(context.spec.analyses, names)
    require_capabilities(context, names)
    runners = []
    for analysis in sorted(map(get_analysis, names), key=lambda analysis: (analysis.order, analysis.name)):
        try:
            runner_type = resolve_name(analysis.runner)
        except (ImportError, AttributeError, ValueError) as error:
            raise LayerSpectraError(
                f"The runner {analysis.runner!r} of the analysis {analysis.name} cannot be imported: {error}"
            ) from error
        runners.append((analysis, runner_type(), context.spec.analyses.get_section(analysis.name)))
    return runners


def _validate_requests(
    context: RunContext, analysis: Analysis[Any], requests: list[ActivationRequest]
) -> None:
    layer_names = context.layer_names
    for name in sorted({name for request in requests for name in request.layers}.difference(layer_names)):
        raise LayerSpectraError(f"{analysis.title}: {format_unknown_name('layer', name, layer_names)}")


def _emit_results(
    context: RunContext, analysis: Analysis[Any], results: Iterable[object], emit: Callable[[Record], None]
) -> None:
    """Emit each record at once, and all metric values and artifacts as one record at the end."""
    layer_names, metric_names = {None, *context.layer_names}, {metric.name for metric in analysis.metrics}
    collected, keys = Record(), set[object]()

    def create_error(description: str) -> LayerSpectraError:
        return LayerSpectraError(f"The analysis {analysis.name} yielded {description}.")

    for result in results:
        if isinstance(result, Record) and analysis.record_fields:
            emit(result)
            continue
        if not isinstance(result, MetricValue | Artifact):
            raise create_error(f"a {type(result).__name__}; expected a `MetricValue` or an `Artifact`")
        result = result.model_copy(update={"analysis": analysis.name})
        if result.layer not in layer_names:
            raise create_error(f"a result for {result.layer!r}, which is not a layer of the model")
        if result.key in keys:
            raise create_error(f"more than one result with the key {result.key}")
        keys.add(result.key)
        if isinstance(result, Artifact):
            collected.artifacts.append(result)
        elif result.metric in metric_names:
            collected.layer_metrics.append(result)
        else:
            raise create_error(f"the metric {result.metric!r}, which is not among its declared `metrics`")
    if keys:
        emit(collected)
