"""Client methods for datasets."""

from pathlib import Path
from typing import Any

from layerspectra.client.connection import Connection, drop_none_values
from layerspectra.data.limits import MAX_UPLOAD_BYTES
from layerspectra.spec.dataset_catalog import DatasetDetail, DatasetInfo


class DatasetCalls(Connection):
    def datasets(self) -> list[DatasetInfo]:
        """Return the datasets that a spec can name."""
        return [DatasetInfo.model_validate(info) for info in self._send_request("GET", "datasets").json()]

    def dataset(self, name: str) -> DatasetDetail:
        """Return the metadata and per-class image counts of the dataset `name`."""
        return DatasetDetail.model_validate_json(self._send_request("GET", "datasets", name).content)

    def upload_dataset(
        self, name: str, path: str | Path, replace: bool = False, **reading: Any
    ) -> DatasetDetail:
        """Upload an archive of images, and block until the server has decoded them.

        Args:
            name: The name by which specs refer to the dataset.
            path: A zip or tar archive of up to 20 GiB.
            replace: Whether to replace an uploaded dataset of the same name.
            **reading: Import options, any of `seed`, `label_column` and `ignore_csv`.

        Returns:
            The dataset's metadata and per-class image counts.

        Raises:
            LayerSpectraError: If the archive is too large or invalid.
            OSError: If `path` cannot be read.
        """
        response = self._upload_file(
            "PUT",
            path,
            MAX_UPLOAD_BYTES,
            "datasets",
            name,
            params=drop_none_values(replace=replace, **reading),
        )
        return DatasetDetail.model_validate_json(response.content)

    def delete_dataset(self, name: str) -> None:
        """Delete the uploaded dataset `name`.

        Raises:
            ApiError: 409 if it was not uploaded, or if a queued or running run uses it.
        """
        self._send_request("DELETE", "datasets", name)
