"""Measures the error of minibatch CKA against the full estimate, on trained networks' activations.

python benchmarks/similarity.py DIRECTORY   # CIFAR-10, as train/CLASS/ and test/CLASS/
"""

import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from layerspectra.data.loading import add_dataset, open_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.engine.activation_requests import ActivationRequest
from layerspectra.engine.context_factory import TrainingContext, create_run_context
from layerspectra.measures.cka import sample_batches, u_center_gram
from layerspectra.measures.singular_values import compute_centered_gram
from layerspectra.runtime.device import CPU
from layerspectra.spec import AnalysesSpec, RunSpec
from layerspectra.stats.cka import GramEntries, compute_cosines, decode_entries, encode_entries
from layerspectra.training.pipeline import run_experiment

MODELS = ("vgg16", "resnet18")
REFERENCE_IMAGES, DRAW_COUNT = 4096, 8
# Image count and batch size.
SAMPLE_SIZES = [(256, 64), (512, 64), (1024, 16), (1024, 32), (1024, 64), (1024, 128), (2048, 64)]
EPSILON = float(np.finfo(np.float32).eps)


def train_model(model: str, registry: DatasetRegistry, run_directory: Path) -> TrainingContext:
    spec = RunSpec.model_validate(
        {
            "model": {"name": model, "width_divisor": 4},
            "data": {"name": "images", "train_images": 10_000, "test_images": REFERENCE_IMAGES},
            "training": {"epochs": 2},
            "analyses": {name: {"enabled": False} for name in AnalysesSpec().enabled},
        }
    ).resolve_defaults(registry.list_datasets())
    run_experiment(spec, registry, run_directory, CPU, lambda _: None)
    dataset = open_dataset(registry, "images", 32, lambda *_: None)
    return create_run_context(spec, dataset, run_directory, CPU, trained=True)


def main(data_directory: Path, home: Path) -> None:
    registry = DatasetRegistry(home / "datasets")
    add_dataset(registry, "images", data_directory, lambda *_: None)
    batch_indices = {
        (image_count, batch_size, draw): np.random.default_rng(draw).permutation(REFERENCE_IMAGES)[
            sample_batches(image_count, batch_size)
        ]
        for (image_count, batch_size), draw in product(SAMPLE_SIZES, range(DRAW_COUNT))
    }
    sampled_entries: dict[tuple[int, int, int], list[GramEntries]] = {key: [] for key in batch_indices}
    full_entries = []
    for model in MODELS:
        context = train_model(model, registry, home / model)
        layers = [layer.name for layer in context.graph.structure.layers if layer.role == "main"]
        request = ActivationRequest(layers, [context.select_samples("test", REFERENCE_IMAGES)], "block")
        for gram in context.collector.map_column_blocks(
            request, lambda name, matrix: compute_centered_gram(matrix, CPU, name).float().numpy()
        ):
            for key, batches in batch_indices.items():
                batch_entries = [u_center_gram(gram[np.ix_(rows, rows)], EPSILON) for rows in batches]
                sampled_entries[key].append(np.concatenate(batch_entries))
            entries = u_center_gram(gram, EPSILON)
            full_entries.append((entries / np.linalg.norm(entries)).astype(np.float32))
    blocks = zip(*(np.array_split(vector, 256) for vector in full_entries), strict=True)
    exact = np.sum([(rows := np.array(block, np.float64)) @ rows.T for block in blocks], axis=0)
    pairs = np.triu_indices(len(exact), 1)
    print(f"{len(pairs[0])} pairs of layers, with CKA from {exact.min():.2f} to {exact[pairs].max():.2f}")
    print("images  batch  mean error  rms error  largest  of storage  kB / layer")
    for image_count, batch_size in SAMPLE_SIZES:
        errors, storage_error = [], 0.0
        for draw in range(DRAW_COUNT):
            entries = np.stack(sampled_entries[image_count, batch_size, draw])
            stored = np.stack([decode_entries(encode_entries(vector)) for vector in entries])
            errors.append((compute_cosines(stored, stored) - exact)[pairs])
            storage_error = max(
                storage_error,
                np.abs(compute_cosines(stored, stored) - compute_cosines(entries, entries)).max(),
            )
        print(
            f"{image_count:6} {batch_size:6} {np.mean(errors):11.4f} "
            f"{np.sqrt(np.mean(np.square(errors))):10.4f} {np.abs(errors).max():8.3f} "
            f"{storage_error:11.0e} {len(encode_entries(entries[0])) / 1000:11.0f}"
        )


if __name__ == "__main__":
    with TemporaryDirectory() as home:
        main(Path(sys.argv[1]), Path(home))
