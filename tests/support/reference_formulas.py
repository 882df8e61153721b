"""Reference implementations of CKA and the spectral metrics in float64, written from the papers."""

import numpy as np


def compute_hsic(x, y):
    """Return Song et al.'s unbiased HSIC estimate (equation 3 of Nguyen, Raghu and Kornblith)."""
    n, ones = len(x), np.ones(len(x))
    k, l = (z @ z.T * (1 - np.eye(n)) for z in (x, y))  # noqa: E741
    terms = np.trace(k @ l) + (ones @ k @ ones) * (ones @ l @ ones) / ((n - 1) * (n - 2))
    return (terms - 2 / (n - 2) * ones @ k @ l @ ones) / (n * (n - 3))


def compute_cka(x, y, batches):
    """Return minibatch CKA (equation 2 of Nguyen, Raghu and Kornblith)."""
    x, y = (np.asarray(z, np.float64).reshape(len(z), -1) for z in (x, y))
    xy, xx, yy = (
        np.mean([compute_hsic(a[rows], b[rows]) for rows in batches]) for a, b in ((x, y), (x, x), (y, y))
    )
    return xy / np.sqrt(xx * yy)


def compute_spectral_metrics(samples):
    eigenvalues = np.linalg.svd(samples - samples.mean(0), compute_uv=False) ** 2
    fractions = eigenvalues[eigenvalues > 0] / eigenvalues.sum()
    fit_count = next(k for k in range(1, len(fractions) + 1) if fractions[:k].sum() >= 0.999)
    return {
        "participation_ratio": eigenvalues.sum() ** 2 / (eigenvalues**2).sum(),
        "entropy_rank": np.exp(-(fractions * np.log(fractions)).sum()),
        "power_law_slope": np.polyfit(
            np.log(np.arange(1, fit_count + 1)), np.log(eigenvalues[:fit_count]), 1
        )[0],
    }
