"""Declarations of the activations that an analysis needs, and the writer that fills their matrices."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from torch import Tensor

from layerspectra.errors import LayerSpectraError, require_choice
from layerspectra.graph.taps import ActivationHook
from layerspectra.graph.trace import Graph
from layerspectra.record import Split
from layerspectra.runtime.device import get_measurement_device
from layerspectra.spec import Downsampling, Tap

FLOAT32_BYTES = 4


class SampleSelection(NamedTuple):
    """Samples of one split, in order. Equal selections have equal batches, so they can share a pass."""

    split: Split
    indices: tuple[int, ...]


@dataclass(frozen=True)
class ActivationRequest:
    """A float32 matrix of shape (samples, features) for each of some layers.

    Features are ordered by position and then by channel.

    Attributes:
        layers: The layer names, such as `RunContext.layer_names`.
        samples: Selections from `RunContext.select_samples`. Their rows are concatenated.
        tap: The point after each layer at which activations are taken.
        size: The largest side of a feature map. Larger maps are downsampled. None keeps maps whole.
        downsampling: "pool" or "nearest" for `size`; or "mean" to average over all positions and tokens.
    """

    layers: Sequence[str]
    samples: Sequence[SampleSelection]
    tap: Tap = "output"
    size: int | None = None
    downsampling: Downsampling | Literal["mean"] = "pool"

    def __post_init__(self) -> None:
        require_choice("tap", self.tap, get_args(Tap))
        require_choice("downsampling", self.downsampling, (*get_args(Downsampling), "mean"))
        if self.size is not None and self.size < 1:
            raise LayerSpectraError(f"`size` must be at least 1 or None; got {self.size}.")
        object.__setattr__(self, "layers", tuple(dict.fromkeys(self.layers)))
        object.__setattr__(self, "samples", tuple(self.samples))

    @property
    def row_count(self) -> int:
        return sum(len(selection.indices) for selection in self.samples)

    def get_rows(self, selection_index: int) -> slice:
        """Return the rows that belong to `samples[selection_index]`."""
        start = sum(len(selection.indices) for selection in self.samples[:selection_index])
        return slice(start, start + len(self.samples[selection_index].indices))

    def count_features(self, graph: Graph) -> dict[str, int]:
        """Return the column count of each layer's matrix."""
        layouts = {name: graph.get_layout(name, self.tap) for name in self.layers}
        return {
            name: layout.shape[0] * (1 if self.downsampling == "mean" else layout.count_positions(self.size))
            for name, layout in layouts.items()
        }


def split_buffer(buffer: Tensor, row_count: int, feature_counts: Mapping[str, int]) -> dict[str, Tensor]:
    """Return consecutive views of a flat `buffer`, one matrix for each layer."""
    sizes = [row_count * count for count in feature_counts.values()]
    parts = buffer[: sum(sizes)].split(sizes)
    return {name: part.view(row_count, -1) for name, part in zip(feature_counts, parts, strict=True)}


class MatrixWriter:
    """Copies the activations of successive batches into the rows of some of a request's matrices."""

    def __init__(
        self, request: ActivationRequest, graph: Graph, matrices: Mapping[str, Tensor], first_column: int = 0
    ) -> None:
        self._request, self._graph, self._first_column = request, graph, first_column
        self._feature_counts = request.count_features(graph)
        self._unwritten_rows = dict(matrices)
        self._batch_counts = Counter[str]()

    @property
    def hook(self) -> ActivationHook:
        return ActivationHook(list(self._unwritten_rows), self._request.tap, self.write_batch)

    @property
    def is_complete(self) -> bool:
        return not any(map(len, self._unwritten_rows.values()))

    def write_batch(self, name: str, values: Tensor) -> None:
        request, rows = self._request, self._unwritten_rows[name]
        layout = self._graph.get_layout(name, request.tap)
        values = values.to(get_measurement_device(values.device)).float()
        if request.downsampling == "mean":
            values = layout.average_positions(values)
        else:
            values = layout.downsample_positions(values, request.size, request.downsampling)
        if values.shape[1:].numel() != self._feature_counts[name] or len(values) > len(rows):
            raise _create_shape_error(name)
        target, self._unwritten_rows[name] = rows.tensor_split([len(values)])
        columns = slice(self._first_column, self._first_column + target.shape[1])
        target.copy_(values.movedim(1, -1).flatten(1)[:, columns])
        self._batch_counts[name] += 1

    def require_complete(self, batch_count: int) -> None:
        """Raise if any row is unwritten after `batch_count` batches."""
        for name, rows in self._unwritten_rows.items():
            if self._batch_counts[name] < batch_count:
                raise LayerSpectraError(
                    f"Layer {name} does not run for every batch: the model's path depends on its input."
                )
            if len(rows):
                raise _create_shape_error(name)


def _create_shape_error(name: str) -> LayerSpectraError:
    return LayerSpectraError(f"The shape of {name} changes from batch to batch. Pass inputs of one size.")
