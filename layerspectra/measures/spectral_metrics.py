"""Scalar metrics of a covariance's eigenvalues, computed from an array of activations."""

from layerspectra.errors import LayerSpectraError
from layerspectra.measures.covariance import compute_covariance_spectrum
from layerspectra.measures.validation import Samples
from layerspectra.stats.spectral_metrics import (
    FITTED_VARIANCE_FRACTION,
    MIN_FITTED_COMPONENTS,
    SpectralMetric,
    compute_spectral_metrics,
)


def _compute_metric(x: Samples, name: SpectralMetric) -> float:
    if (value := compute_spectral_metrics(compute_covariance_spectrum(x))[name]) is None:
        raise LayerSpectraError(
            f"The slope is undefined: fewer than {MIN_FITTED_COMPONENTS} components explain "
            f"{FITTED_VARIANCE_FRACTION:.1%} of the variance of x"
        )
    return value


def participation_ratio(x: Samples) -> float:
    """Compute `sum(l_i)**2 / sum(l_i**2)` over the eigenvalues `l_i` of the covariance of `x`.

    Args:
        x: Activations of shape (samples, channels) or (images, channels, height, width), as for `saturation`.

    Returns:
        A value from 1 to the number of channels, or 0 if `x` has no variance.

    Raises:
        LayerSpectraError: If `x` has another shape, fewer than two samples or non-finite values.
    """
    return _compute_metric(x, "participation_ratio")


def entropy_rank(x: Samples) -> float:
    """Compute `exp(-sum(p_i * log(p_i)))`, where `p_i` are the covariance's eigenvalues divided by their sum.

    Roy and Vetterli's effective rank uses the singular values instead of their squares, and is larger.

    Args:
        x: Activations of shape (samples, channels) or (images, channels, height, width), as for `saturation`.

    Returns:
        A value from 1 to the number of channels, or 0 if `x` has no variance.

    Raises:
        LayerSpectraError: If `x` has another shape, fewer than two samples or non-finite values.
    """
    return _compute_metric(x, "entropy_rank")


def power_law_slope(x: Samples) -> float:
    """Fit log eigenvalue against log rank by least squares, over the ranks with 99.9% of the variance.

    Args:
        x: Activations of shape (samples, channels) or (images, channels, height, width), as for `saturation`.

    Returns:
        The slope. Eigenvalues proportional to `rank**-a` give `-a`.

    Raises:
        LayerSpectraError: If fewer than 3 components explain 99.9% of the variance, or if `x` has another
            shape, fewer than two samples or non-finite values.
    """
    return _compute_metric(x, "power_law_slope")
