"""Storage for custom model files and uploaded weights. This module does not import torch."""

import re
import shutil
from pathlib import Path

from pydantic import BaseModel, Field

from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.atomic_write import write_atomically
from layerspectra.spec.model import FILE_STEM_PATTERN, WEIGHTS_ID_PATTERN


class WeightsInfo(BaseModel):
    id: str = Field(description="A hash of the content. Use it as `model.weights` in a spec.")
    name: str
    bytes: int
    tensors: int
    model: str | None = Field(None, description="The model's title, if the weights came from a run.")
    owner: str | None = Field(None, description="The first user who uploaded them.")
    left_out: str | None = Field(
        None,
        description="Only in an upload's response: the file's keys other than the state dict.",
        exclude_if=lambda value: value is None,
    )


class ModelStore:
    """Custom models are `NAME.py` files. Weights are `ID.safetensors` files, each described by `ID.json`."""

    def __init__(self, models_directory: Path, weights_directory: Path) -> None:
        self.models_directory, self.weights_directory = models_directory, weights_directory

    def list_custom_files(self) -> dict[str, Path]:
        """Return the model files by name. Files that start with `_` are importable, but are not models."""
        files = sorted(self.models_directory.glob("*.py"))
        return {f"custom:{file.stem}": file for file in files if re.fullmatch(FILE_STEM_PATTERN, file.stem)}

    def list_custom_names(self) -> list[str]:
        """Return the values for `model.name`, such as `custom:tiny`."""
        return list(self.list_custom_files())

    def list_weights(self) -> list[WeightsInfo]:
        infos = (WeightsInfo.model_validate_json(file.read_bytes()) for file in self._list_info_files())
        return sorted(infos, key=lambda info: (info.name.casefold(), info.id))

    def get_weights_file(self, weights_id: str) -> Path:
        for info_file in self._list_info_files():
            if info_file.stem == weights_id:
                return info_file.with_suffix(".safetensors")
        raise LayerSpectraError(f"There are no uploaded weights with the id {weights_id[:64]!r}.")

    def add_weights(self, file: Path, info: WeightsInfo) -> WeightsInfo:
        """Move a safetensors `file` into the store. If the ID exists, retain and return its existing info."""
        info = next((existing for existing in self.list_weights() if existing.id == info.id), info)
        self.weights_directory.mkdir(parents=True, exist_ok=True)
        with write_atomically(self.weights_directory / f"{info.id}.safetensors") as weights_file:
            shutil.move(file, weights_file)  # not atomic in itself: the store may be on another disk
        # The info file is written last, because it makes the weights visible.
        with write_atomically(self.weights_directory / f"{info.id}.json") as info_file:
            info_file.write_text(info.model_dump_json(), encoding="utf-8")
        return info

    def delete_weights(self, weights_id: str) -> None:
        file = self.get_weights_file(weights_id)
        file.with_suffix(".json").unlink(missing_ok=True)
        file.unlink(missing_ok=True)

    def _list_info_files(self) -> list[Path]:
        files = self.weights_directory.glob("*.json")
        return [file for file in files if re.fullmatch(WEIGHTS_ID_PATTERN, file.stem)]
