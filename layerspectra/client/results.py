"""Client methods for a run's measurements."""

from pydantic import TypeAdapter

from layerspectra.client.connection import Connection, drop_none_values
from layerspectra.record import Artifact, Embedding, ImageStrip, Split
from layerspectra.schemas.api import Confusion, Spectrum
from layerspectra.schemas.results import Results
from layerspectra.schemas.similarity import Similarity
from layerspectra.spec import Tap

_SPECTRA = TypeAdapter(list[Spectrum])


class ResultCalls(Connection):
    def results(self, run_id: str, tap: Tap | None = None) -> Results:
        """Return the run's results document, with the measurements so far.

        Args:
            run_id: The run's id.
            tap: The tap for effective dimension, tracks and probes; they are None if it was not measured.
                Defaults to each analysis's tap in the spec.
        """
        response = self._send_request("GET", "runs", run_id, "results", params=drop_none_values(tap=tap))
        return Results.model_validate_json(response.content)

    def eigenvalues(self, run_id: str, split: Split = "train", epoch: int | None = None) -> list[Spectrum]:
        """Return each layer's covariance eigenvalues, in descending order.

        Args:
            run_id: The run's id.
            split: "train" or "test".
            epoch: A 1-based training epoch. Defaults to the frozen pass.
        """
        response = self._send_request(
            "GET", "runs", run_id, "eigenvalues", params=drop_none_values(split=split, epoch=epoch)
        )
        return _SPECTRA.validate_json(response.content)

    def singular_values(
        self, run_id: str, layer: str | None = None, tap: Tap | None = None
    ) -> list[Spectrum]:
        """Return the singular values of each class's activations, in descending order.

        Args:
            run_id: The run's id.
            layer: A layer name. Defaults to all layers.
            tap: Defaults to the tap of the run's effective-dimension analysis.
        """
        response = self._send_request(
            "GET", "runs", run_id, "singular-values", params=drop_none_values(layer=layer, tap=tap)
        )
        return _SPECTRA.validate_json(response.content)

    def track(self, run_id: str, index: int, tap: Tap | None = None) -> dict[str, float | None]:
        """Return the mean over classes of s_index / s_1, by layer name.

        Args:
            run_id: The run's id.
            index: The 1-based index of the singular value.
            tap: Defaults to the tap of the run's effective-dimension analysis.
        """
        return dict(
            self._send_request(
                "GET", "runs", run_id, "tracks", str(index), params=drop_none_values(tap=tap)
            ).json()
        )

    def confusion(self, run_id: str, layer: str, tap: Tap | None = None) -> Confusion | None:
        """Return the confusion matrix of a layer's probe, or None if none is stored.

        Args:
            run_id: The run's id.
            layer: A layer name.
            tap: Defaults to the tap of the run's probes.
        """
        body = self._send_request(
            "GET", "runs", run_id, "confusion", params=drop_none_values(layer=layer, tap=tap)
        ).json()
        return None if body is None else Confusion.model_validate(body)

    def embeddings(self, run_id: str) -> list[Embedding]:
        """Return each layer's t-SNE points by class, in execution order."""
        return [
            Embedding.model_validate(item)
            for item in self._send_request("GET", "runs", run_id, "embeddings").json()
        ]

    def similarity(self, run_id: str, other: str | None = None) -> Similarity:
        """Return the linear CKA between the layers of two runs, or of one.

        Args:
            run_id: The run whose layers are the rows.
            other: The id of the run whose layers are the columns. Defaults to `run_id`.

        Returns:
            A matrix `values` of shape (rows, columns), with the layer names.

        Raises:
            ApiError: 409 if either run lacks the analysis, or they were measured on different images.
        """
        response = self._send_request(
            "GET", "runs", run_id, "similarity", params=drop_none_values(other=other)
        )
        return Similarity.model_validate_json(response.content)

    def pictures(self, run_id: str) -> list[ImageStrip]:
        """Return an autoencoder's test images and reconstructions, as base64 PNG strips."""
        return [
            ImageStrip.model_validate(item)
            for item in self._send_request("GET", "runs", run_id, "pictures").json()
        ]

    def artifacts(self, run_id: str) -> list[Artifact]:
        """Return the arrays that the run's plug-in analyses produced. `to_array()` converts one to NumPy."""
        response = self._send_request("GET", "runs", run_id, "artifacts")
        return [Artifact.model_validate(item) for item in response.json()]
