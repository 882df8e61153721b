"""Streaming covariances of every layer over one pass, for training, the frozen pass and `Tracker`."""

from collections.abc import Collection
from functools import partial

import torch
from torch import Tensor

from layerspectra.engine.subsampling import Subsampler
from layerspectra.errors import LayerSpectraError
from layerspectra.graph.taps import ActivationHook
from layerspectra.graph.trace import Graph
from layerspectra.measures.covariance import Covariance
from layerspectra.record import Saturation, Split
from layerspectra.runtime.thread_pool import run_in_parallel
from layerspectra.spec import SaturationSpec
from layerspectra.stats.spectra import count_components

# Over all layers. Most samples of a sampled pass are then added at its end, with one layer per core.
MAX_BUFFERED_VALUES = 2**26


class CovarianceAccumulator:
    """Accumulates the covariance of each layer's output over one pass of one split.

    Call `plan_sampling` once. Then, for every batch, call `select_layers` and run the model with the hook
    that `create_hook` returns for those layers.

    Args:
        graph: The model's graph, which defines the layers and their widths.
        spec: The saturation settings. If they are disabled, no layer is accumulated.
        device: The model's device.
        expected_batches: The length of the pass. If it is None, every batch is read.
        buffered: Whether a sampled pass may keep up to `MAX_BUFFERED_VALUES` values until its end.
    """

    def __init__(
        self,
        graph: Graph,
        spec: SaturationSpec,
        device: torch.device,
        expected_batches: int | None,
        buffered: bool = False,
    ) -> None:
        self._graph, self._spec, self._device = graph, spec, device
        self._expected_batches = expected_batches if spec.batches == "sampled" else None
        layers = [layer for layer in graph.structure.layers if spec.enabled and layer.name in graph.taps]
        buffer_values = (
            MAX_BUFFERED_VALUES // len(layers) if buffered and self._expected_batches and layers else 0
        )
        self.covariances = {layer.name: Covariance(layer.width, device, buffer_values) for layer in layers}
        self._subsamplers: dict[str, Subsampler] = {}
        self.batch_count = 0

    def plan_sampling(self, batch_size: int, graph: Graph | None = None, shuffled: bool = True) -> None:
        """Choose each layer's batches and rows. `graph` is that of this pass's input shape, if it differs."""
        for name in self.covariances:
            layout = (graph if graph and name in graph.taps else self._graph).get_layout(name, "output")
            self._subsamplers[name] = Subsampler(
                layout, self._spec.max_side, self._expected_batches, batch_size, shuffled
            )

    def select_layers(self) -> list[str]:
        """Count the next batch, and return the layers that read it."""
        index, self.batch_count = self.batch_count, self.batch_count + 1
        return [name for name, subsampler in self._subsamplers.items() if subsampler.includes_batch(index)]

    def create_hook(self, layers: Collection[str], graph: Graph) -> ActivationHook:
        """Return the hook that accumulates `layers` in a forward pass that `graph` describes."""

        def add_samples(name: str, values: Tensor) -> None:
            layout = graph.get_layout(name, "output")
            values = layout.downsample_positions(values.detach(), self._spec.max_side, "nearest")
            self.covariances[name].update(self._subsamplers[name].select_rows(values))

        return ActivationHook([name for name in layers if name in graph.taps], "output", add_samples)

    def compute_saturations(self, split: Split, epoch: int, frozen: bool) -> list[Saturation]:
        """Return every layer's saturation. Raise `LayerSpectraError` if a covariance is not finite."""
        saturations, errors = self.compute_finite_saturations(split, epoch, frozen)
        if errors:
            raise next(iter(errors.values()))
        return saturations

    def compute_finite_saturations(
        self, split: Split, epoch: int, frozen: bool, min_samples: int = 0
    ) -> tuple[list[Saturation], dict[str, LayerSpectraError]]:
        """Return the saturations of the layers with `min_samples`, and an error for each diverged one."""

        def compute_eigenvalues(name: str) -> list[float] | LayerSpectraError:
            try:
                return self.covariances[name].compute_eigenvalues(f"The output of {name}")
            except LayerSpectraError as error:
                return error

        names = [
            name for name, covariance in self.covariances.items() if covariance.sample_count >= min_samples
        ]
        calls = [partial(compute_eigenvalues, name) for name in names]
        saturations, errors = [], {}
        for name, eigenvalues in zip(names, run_in_parallel(calls, len(calls), self._device), strict=True):
            if isinstance(eigenvalues, LayerSpectraError):
                errors[name] = eigenvalues
                continue
            dimensions = count_components(eigenvalues, self._spec.delta)
            saturations.append(
                Saturation(
                    layer=name,
                    split=split,
                    epoch=epoch,
                    frozen=frozen,
                    samples=self.covariances[name].sample_count,
                    dimensions=dimensions,
                    saturation=dimensions / len(eigenvalues),
                    max_side=self._spec.max_side,
                    spectrum=eigenvalues,
                )
            )
        return saturations, errors
