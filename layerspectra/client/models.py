"""Client methods for models and weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from layerspectra.client.connection import NO_READ_TIMEOUT, Connection, to_request_body
from layerspectra.models.model_store import WeightsInfo
from layerspectra.schemas.api import MAX_WEIGHTS_BYTES
from layerspectra.schemas.results import Results
from layerspectra.spec import ModelSpec, RunSpec


class ModelCalls(Connection):
    def preview(
        self,
        model: ModelSpec | Mapping[str, Any],
        resolution: int,
        classes: int = 10,
        adapt: bool = False,
        base: RunSpec | Mapping[str, Any] | None = None,
    ) -> Results:
        """Describe a model's layers, receptive fields, border and advice, without training it.

        Args:
            model: A spec's `model` section.
            resolution: The input size in pixels.
            classes: The number of output classes.
            adapt: Whether to use the model's native resolution if it requires one.
            base: The spec that supplies the advised variants' data and training settings.

        Returns:
            A results document without the values that need data.

        Raises:
            ApiError: 422 if the model cannot be built, or 503 if describing it takes over 50 seconds.
        """
        body = {"model": dict(model), "resolution": resolution, "classes": classes, "adapt": adapt}
        body["base"] = to_request_body(base) if base else None
        return Results.model_validate_json(self._send_request("POST", "previews", json=body).content)

    def model_names(self) -> list[str]:
        """Return every valid value of `model.name`."""
        return list(self._send_request("GET", "models", "names").json())

    def weights(self) -> list[WeightsInfo]:
        """Return the metadata of all uploaded weights."""
        return [WeightsInfo.model_validate(info) for info in self._send_request("GET", "weights").json()]

    def upload_weights(self, path: str | Path, name: str | None = None) -> WeightsInfo:
        """Upload weights for runs to start from.

        Args:
            path: A safetensors file or PyTorch checkpoint of up to 16 GiB.
            name: The display name. Defaults to the file's name.

        Returns:
            The stored weights' metadata. A spec's `model.weights` takes its `id`.

        Raises:
            LayerSpectraError: If the file is too large or invalid.
            OSError: If `path` cannot be read.
        """
        response = self._upload_file(
            "POST", path, MAX_WEIGHTS_BYTES, "weights", params={"name": name or Path(path).name}
        )
        return WeightsInfo.model_validate_json(response.content)

    def delete_weights(self, weights_id: str) -> None:
        """Delete uploaded weights.

        Raises:
            ApiError: 409 if a queued or running run uses them.
        """
        self._send_request("DELETE", "weights", weights_id)

    def download_weights(self, run_id: str, path: str | Path) -> Path:
        """Download a run's trained state dict as safetensors.

        Args:
            run_id: The run's id.
            path: The destination file. It is unchanged if the download fails.

        Returns:
            The destination, with `~` expanded.

        Raises:
            LayerSpectraError: If the run has no weights, or `path` is not writable.
        """
        return self._download_file(path, "runs", run_id, "weights")

    def download_network(self, run_id: str, path: str | Path) -> Path:
        """Download a run's trained network as a `.pt2` file for `torch.export.load`.

        Args:
            run_id: The run's id.
            path: The destination file. It is unchanged if the download fails.

        Returns:
            The destination, with `~` expanded.

        Raises:
            LayerSpectraError: If the run has no weights, its network cannot be exported, or `path` is not
                writable.
        """
        # The server responds after exporting the network, which has no time bound.
        return self._download_file(path, "runs", run_id, "network", timeout=NO_READ_TIMEOUT)
