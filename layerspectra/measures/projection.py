"""Projection of a layer's output onto its principal subspace (Richter et al., arXiv 2006.08679, B.1.5)."""

from collections.abc import Callable

import torch
from torch import Tensor

from layerspectra.measures.covariance import Covariance
from layerspectra.spec import ProjectionMethod
from layerspectra.stats.spectra import count_components


class PrincipalSubspace:
    """A layer's principal components, from its covariance on the training split."""

    def __init__(self, covariance: Covariance, name: str, device: torch.device, seed: int) -> None:
        self._eigenvalues = covariance.compute_eigenvalues(f"The output of {name}")
        self._eigenvectors = covariance.compute_eigenvectors().float().to(device)
        self._mean, self._seed = covariance.state_dict()["mean"].float().to(device), seed
        self._random_basis: Tensor | None = None
        self.width = len(self._mean)

    def count_components(self, delta: float) -> int:
        """Return the smallest number of components that explain `delta` of the variance."""
        return count_components(self._eigenvalues, delta)

    def create_projector(self, delta: float, method: ProjectionMethod) -> Callable[[str, Tensor], None]:
        """Return a hook that overwrites an output `x` with `mean + P(x - mean)`, or `Px` if uncentered."""
        full_basis = self._get_random_basis() if method == "random" else self._eigenvectors
        basis = full_basis[:, : self.count_components(delta)]
        mean = torch.zeros_like(self._mean) if method == "uncentered" else self._mean
        # Below half the width, two low-rank products cost less than one square product.
        factors = [basis, basis.T] if 2 * basis.shape[1] < self.width else [basis @ basis.T]

        def project_output(_: str, values: Tensor) -> None:
            if basis.shape[1] < self.width:
                rows = values.movedim(1, -1)
                projected = rows - mean
                for factor in factors:
                    projected = projected @ factor
                torch.add(projected, mean, out=rows)

        return project_output

    def _get_random_basis(self) -> Tensor:
        if self._random_basis is None:
            generator = torch.Generator().manual_seed(self._seed)
            gaussian = torch.randn(self.width, self.width, generator=generator)
            self._random_basis = torch.linalg.qr(gaussian).Q.to(self._mean.device)
        return self._random_basis
