"""A run's effective dimension and probes, repeated with the same settings at other taps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from layerspectra.analyses.class_spectra import ClassSpectraRunner
from layerspectra.analyses.probes import ProbeRunner
from layerspectra.engine.activation_requests import ActivationRequest
from layerspectra.engine.context import RunContext
from layerspectra.record import Record, TapProbe, TapSpectrum
from layerspectra.spec import Tap
from layerspectra.spec.analyses import TapsSpec
from layerspectra.spec.analyses_section import TAP_ANALYSES, TapAnalysis

RUNNERS: dict[TapAnalysis, ClassSpectraRunner | ProbeRunner] = {
    "effective_dimension": ClassSpectraRunner(),
    "probes": ProbeRunner(),
}


class _Repetition(NamedTuple):
    runner: ClassSpectraRunner | ProbeRunner
    spec: Any  # the runner's settings, with `tap` replaced
    tap: Tap


class ExtraTapsRunner:
    """Delegates to the runners of the repeated analyses."""

    def request_activations(self, context: RunContext, spec: TapsSpec) -> list[ActivationRequest]:
        return [
            request
            for runner, settings, _ in _list_repetitions(context)
            for request in runner.request_activations(context, settings)
        ]

    def estimate_cost(self, context: RunContext, spec: TapsSpec) -> float:
        return sum(
            runner.estimate_cost(context, settings) for runner, settings, _ in _list_repetitions(context)
        )

    def compute_results(self, context: RunContext, spec: TapsSpec) -> Iterator[Record]:
        total_cost = self.estimate_cost(context, spec) + 1
        for runner, settings, tap in _list_repetitions(context):
            weight = runner.estimate_cost(context, settings) / total_cost

            def report_progress(fraction: float, detail: str, weight: float = weight, tap: Tap = tap) -> None:
                context.report_progress(weight * fraction, f"{tap}, {detail}")

            for record in runner.compute_results(replace(context, report_progress=report_progress), settings):
                yield Record(
                    tap_spectra=[TapSpectrum(**dict(spectrum), tap=tap) for spectrum in record.class_spectra],
                    tap_probes=[TapProbe(**dict(probe), tap=tap) for probe in record.probes],
                )


def _list_repetitions(context: RunContext) -> list[_Repetition]:
    analyses = context.spec.analyses
    return [
        _Repetition(RUNNERS[name], analyses.get_section(name).model_copy(update={"tap": tap}), tap)
        for name in TAP_ANALYSES
        for tap in analyses.get_taps(name)[1:]
    ]
