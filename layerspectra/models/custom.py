"""Custom models, defined by Python files in the models directory."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from inspect import signature
from pathlib import Path
from traceback import extract_tb

import torch
from torch import nn

from layerspectra.errors import LayerSpectraError, require_choice
from layerspectra.graph.call_interceptor import evaluation_mode
from layerspectra.models.model_store import ModelStore

FACTORY_NAME = "build"


def find_custom_file(name: str, model_store: ModelStore | None) -> Path:
    files = model_store.list_custom_files() if model_store else {}
    if not files:
        raise LayerSpectraError(f"Unknown model {name!r}: the models directory contains no Python files.")
    require_choice("model", name, files)
    return files[name]


def compute_code_digest(name: str, class_count: int, resolution: int, model_store: ModelStore | None) -> str:
    """Hash the model's file and its imports from the models directory, which requires building the model."""
    file = find_custom_file(name, model_store).absolute()
    digest = sha256(file.read_bytes())
    for imported_file in sorted(_run_factory(file, class_count, resolution)[1]):
        digest.update(sha256(imported_file.read_bytes()).digest())
    return digest.hexdigest()[:16]


@contextmanager
def _allow_imports_from(directory: Path) -> Iterator[list[Path]]:
    """Temporarily make `directory` importable, without shadowing installed packages or caching its modules.

    On exit, the yielded list contains the files that were imported from it.
    """
    imported_files: list[Path] = []
    previous_modules, previous_bytecode_flag = set(sys.modules), sys.dont_write_bytecode
    sys.path.append(str(directory))
    sys.dont_write_bytecode = True
    try:
        yield imported_files
    finally:
        sys.path.remove(str(directory))
        sys.path_importer_cache.pop(str(directory), None)
        sys.dont_write_bytecode = previous_bytecode_flag
        for name in set(sys.modules) - previous_modules:
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            # Compare with the top-level package, because `directory` may also contain a virtual environment.
            package_path = directory / name.partition(".")[0]
            if file.is_relative_to(package_path) or file == package_path.with_suffix(".py"):
                imported_files.append(file)
                del sys.modules[name]


def build_custom(name: str, class_count: int, resolution: int, model_store: ModelStore | None) -> nn.Module:
    return _run_factory(find_custom_file(name, model_store).absolute(), class_count, resolution)[0]


def _run_factory(file: Path, class_count: int, resolution: int) -> tuple[nn.Module, list[Path]]:
    """Execute `file` and call its factory. Return the model and the sibling files that were imported."""
    try:
        with _allow_imports_from(file.parent) as imported_files:
            factory = runpy.run_path(str(file), run_name=f"custom_{file.stem}").get(FACTORY_NAME)
            if not callable(factory):
                raise LayerSpectraError(
                    f"{file.name} must define {FACTORY_NAME}(classes), which returns the model."
                )
            takes_resolution = "resolution" in signature(factory).parameters
            model = factory(class_count, resolution=resolution) if takes_resolution else factory(class_count)
        if not isinstance(model, nn.Module):
            raise LayerSpectraError(
                f"{FACTORY_NAME} in {file.name} must return an nn.Module; got {type(model).__name__}."
            )
        if any(map(nn.parameter.is_lazy, model.state_dict().values())):
            with evaluation_mode(model):
                model(torch.zeros(1, 3, resolution, resolution))
    except LayerSpectraError:
        raise
    except (Exception, SystemExit) as error:  # a script that calls argparse on import raises SystemExit
        line_numbers = [
            frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        location = f" in line {line_numbers[-1]}" if line_numbers else ""
        reason = f"{type(error).__name__}: {error}".replace(str(file.parent), "")
        raise LayerSpectraError(f"{file.name} failed{location}: {reason}") from error
    # Batches are channels-last, on which a model's `x.view(len(x), -1)` would fail.
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    return model, imported_files
