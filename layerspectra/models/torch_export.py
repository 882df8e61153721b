"""Export of a run's network as a `torch.export` file, which can be loaded and run with only torch."""

import json
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from layerspectra.errors import LayerSpectraError
from layerspectra.graph.call_interceptor import get_main_output
from layerspectra.models.factory import build_model
from layerspectra.models.initial_weights import resolve_run_weights
from layerspectra.models.model_store import ModelStore
from layerspectra.models.truncation import TruncatedModel
from layerspectra.record import Setup
from layerspectra.spec import RunSpec

METADATA_FILE = "about.json"  # stored in the export's `extra_files`
EXAMPLE_BATCH_SIZE = 2
VERIFICATION_BATCH_SIZES = (1, 3)


class SingleOutputModel(nn.Module):
    """Returns only the main output tensor, because loading a structured output would require its class."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return get_main_output(self.model(images))


def _pin_module_calls(model: nn.Module) -> None:
    """Bypass the tracer's patched `nn.Module.__call__`, whose module stack a cut would leave unbalanced."""
    for module in model.modules():
        module.__class__ = type(type(module).__name__, (type(module),), {"__call__": nn.Module.__call__})


def export_model(model: nn.Module, resolution: int) -> ExportedProgram:
    """Export `model` in evaluation mode with a dynamic batch size, and verify the exported outputs."""
    if isinstance(model, TruncatedModel):
        _pin_module_calls(model)
    network, generator = SingleOutputModel(model).eval(), torch.Generator().manual_seed(0)
    example, *verification_batches = (
        torch.randn(batch_size, 3, resolution, resolution, generator=generator)
        for batch_size in (EXAMPLE_BATCH_SIZE, *VERIFICATION_BATCH_SIZES)
    )
    try:
        program = torch.export.export(network, (example,), dynamic_shapes=[{0: Dim.DYNAMIC}], strict=False)
        with torch.no_grad():
            exported_module = program.module()
            outputs = [(exported_module(images), network(images)) for images in verification_batches]
    except Exception as error:  # both the tracer and a user's model raise many exception types
        reason = str(error).strip().partition("\n")[0][:300]
        raise LayerSpectraError(
            f"torch.export cannot trace this model with a dynamic batch size ({type(error).__name__}: "
            f"{reason}). Download its weights instead."
        ) from error
    if not all(
        actual.shape == expected.shape and torch.allclose(actual, expected, rtol=1e-3, atol=1e-4)
        for actual, expected in outputs
    ):
        raise LayerSpectraError(
            "The exported network's output differs from the model's: the model may be random in evaluation "
            "mode. Download its weights instead."
        )
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # contains the server's source code and paths
    program.example_inputs = None
    return program


def write_network(
    spec: RunSpec, setup: Setup, run_directory: Path, output_file: Path, model_store: ModelStore | None = None
) -> None:
    """Export the weights in `run_directory` to `output_file`. Raise if they, or the head, are untrained."""
    resolution = spec.data.resolution
    assert resolution is not None
    weights = resolve_run_weights(spec.model, len(setup.classes), resolution, run_directory, model_store)
    if not (spec.training.epochs or spec.model.pretrained or spec.model.weights):
        raise LayerSpectraError("This run has zero epochs and random weights, so it has no trained network.")
    if spec.model.is_classifier and weights.classes == []:
        raise LayerSpectraError(
            "This run's head was never trained, so its scores are arbitrary. Train it for at least one epoch."
        )
    model = build_model(spec.model, weights.output_count, resolution, model_store)
    weights.load_into(model, range(weights.output_count))
    classes = (
        weights.classes if setup.no_accuracy else setup.classes
    )  # None if the head's classes are unnamed
    metadata = {
        "input": "float32 (images, 3, resolution, resolution): (RGB in [0, 1] - mean) / deviation",
        "framing": "each image's central square, resized to the resolution",
        "resolution": resolution,
        "mean": setup.mean,
        "deviation": setup.deviation,
        "output": f"{weights.output_count} class scores" if spec.model.is_classifier else "RGB from 0 to 1",
        "classes": classes if spec.model.is_classifier else None,
        "spec": spec.model_dump(mode="json"),
        "versions": {package: version(package) for package in ("layerspectra", "torch")},
    }
    program = export_model(model, resolution)
    with output_file.open("wb") as stream:  # torch would embed a path's file name in the archive
        torch.export.save(program, stream, extra_files={METADATA_FILE: json.dumps(metadata, indent=1)})
