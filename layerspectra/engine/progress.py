"""Estimation of a run's overall progress and remaining time. It does not import torch."""

from collections.abc import Callable, Mapping
from math import inf
from time import monotonic

from layerspectra.record import Progress

REPORT_INTERVAL_SECONDS = 0.5
MIN_RATE_WINDOW_SECONDS = 3
MIN_PHASE_FRACTION = 0.2  # below it, a phase's own rate is too noisy to use


class ProgressEstimator:
    """Converts progress within each phase to progress of the whole run.

    `costs` has each phase's rough cost, in execution order and in any one unit. The remaining time uses the
    current phase's measured rate for that phase, and the run's overall rate for the later ones.
    """

    def __init__(self, costs: Mapping[str, float], emit: Callable[[Progress], None]) -> None:
        self._costs, self._emit = dict(costs), emit
        self._phase, self._phase_fraction, self._last_report_time = "", 0.0, 0.0
        # (time, completed cost) at the end of the first step, which is excluded because it includes warm-up.
        self._run_start: tuple[float, float] | None = None
        self._phase_start: tuple[float, float] | None = None

    def report_progress(self, phase: str, fraction: float, detail: str = "") -> None:
        """Count another `fraction` of `phase` as completed."""
        now = monotonic()
        if phase != self._phase:
            self._phase, self._phase_fraction, self._last_report_time, self._phase_start = (
                phase,
                0,
                -inf,
                None,
            )
        self._phase_fraction = min(self._phase_fraction + fraction, 1)
        costs, index = list(self._costs.values()), list(self._costs).index(phase)
        completed_cost = sum(costs[:index]) + self._phase_fraction * costs[index]
        if fraction:
            self._run_start = self._run_start or (now, completed_cost)
            self._phase_start = self._phase_start or (now, completed_cost)
        if now - self._last_report_time < REPORT_INTERVAL_SECONDS:
            return
        self._last_report_time, seconds_left = now, None
        if run_rate := _compute_rate(self._run_start, now, completed_cost):
            has_phase_rate = self._phase_fraction > MIN_PHASE_FRACTION
            phase_rate = (
                has_phase_rate and _compute_rate(self._phase_start, now, completed_cost)
            ) or run_rate
            phase_cost, later_cost = (1 - self._phase_fraction) * costs[index], sum(costs[index + 1 :])
            seconds_left = phase_rate * phase_cost + run_rate * later_cost
        label = f"{phase}: {detail}" if detail else phase
        self._emit(Progress(phase=label, fraction=completed_cost / sum(costs), seconds_left=seconds_left))


def _compute_rate(start: tuple[float, float] | None, now: float, completed_cost: float) -> float | None:
    """Return seconds per unit of cost since `start`, or None if the window is too short."""
    if start is None or now - start[0] < MIN_RATE_WINDOW_SECONDS or completed_cost <= start[1]:
        return None
    return (now - start[0]) / (completed_cost - start[1])


def format_time_left(seconds: float | None) -> str:
    """Format an estimate, rounded to 5 seconds, a minute or a tenth of an hour."""
    if seconds is None:
        return ""
    if seconds < 57:
        return f"about {max(5, 5 * round(seconds / 5))} s left"
    return f"about {round(seconds / 60)} min left" if seconds < 5400 else f"about {seconds / 3600:.1f} h left"
