"""Probes and class spectra against scikit-learn and NumPy, on the activations of a trained network."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

import layerspectra as ls
from benchmarks.speed import peer
from benchmarks.speed.harness import Harness, print_header, print_row, select_analyses
from layerspectra.engine.activation_requests import ActivationRequest
from layerspectra.engine.context_factory import TrainingContext
from layerspectra.runtime.thread_pool import run_in_parallel

POOLED_SIDES = {"conv2": 4, "conv13": 4, "conv6": 4, "conv9": 4, "conv4": None}  # of the probed layers
PEER_SOLVERS = ("saga", "lbfgs")


def _train_model(harness: Harness, model: str) -> TrainingContext:
    spec = harness.build_spec(model, analyses=select_analyses())
    results, _ = harness.run_spec(spec)
    return harness.create_context(spec, results.id)


def _collect_matrices(context: TrainingContext, request: ActivationRequest) -> list[Tensor]:
    return [matrix.clone() for _, matrix in context.iter_activations(request)]


def _score_probe(x: Tensor, y: NDArray[np.int64], x_test: Tensor, y_test: NDArray[np.int64]) -> float:
    return ls.fit_probe(x, y, x_test, y_test).accuracy


def benchmark_probes(harness: Harness) -> None:
    context = _train_model(harness, "vgg16")
    print_header("One probe", "Layer", "Matrix", "Ours", "SAGA", "L-BFGS", "Accuracy: ours, SAGA, L-BFGS")
    for layer_name, side in POOLED_SIDES.items():
        (x,), (x_test,) = (
            _collect_matrices(context, ActivationRequest([layer_name], [samples], "output", side))
            for samples in (context.select_samples("train"), context.select_samples("test"))
        )
        y, y_test = context.train.labels, context.test.labels
        arrays = x.cpu().numpy(), y, x_test.cpu().numpy(), y_test
        peers = {solver: partial(peer.score_probe, solver, *arrays) for solver in PEER_SOLVERS}
        seconds, accuracies = harness.time_variants(
            {"ours": partial(_score_probe, x, y, x_test, y_test), **peers}
        )
        print_row(
            layer_name,
            f"{len(x):,} × {x.shape[1]:,}",
            f"{seconds['ours']:.2f} s",
            *(
                f"{seconds[solver]:.1f} s, {seconds[solver] / seconds['ours']:.1f}x"
                for solver in PEER_SOLVERS
            ),
            ", ".join(f"{accuracy:.2%}" for accuracy in accuracies.values()),
        )


def _compute_dimensions(matrices: list[Tensor]) -> list[float]:
    tasks = [partial(ls.effective_dimension, matrix) for matrix in matrices]
    return list(run_in_parallel(tasks, len(tasks), matrices[0].device))


def _compute_svd_dimensions(arrays: list[peer.Matrix]) -> list[float]:
    return [peer.effective_dimension(array) for array in arrays]


def _compute_parallel_svd_dimensions(arrays: list[peer.Matrix]) -> list[float]:
    """Use our thread pool, so that the ratio compares only the algorithms."""
    return list(run_in_parallel([partial(peer.effective_dimension, array) for array in arrays], len(arrays)))


def benchmark_spectra(harness: Harness) -> None:
    columns = "Model", "Images", "Ours", "SVD", "SVD, one layer per core", "Relative error"
    print_header("One class's spectra, at every layer", *columns)
    for model in ("vgg16", "resnet18"):
        context = _train_model(harness, model)
        indices = np.flatnonzero(context.train.labels == 0)[: peer.IMAGES_PER_CLASS]
        request = ActivationRequest(
            context.layer_names, [context.select_samples("train", indices)], "normalized"
        )
        matrices = _collect_matrices(context, request)
        arrays = [matrix.cpu().numpy() for matrix in matrices]
        peers = {
            "svd": partial(_compute_svd_dimensions, arrays),
            "parallel svd": partial(_compute_parallel_svd_dimensions, arrays),
        }
        seconds, dimensions = harness.time_variants({"ours": partial(_compute_dimensions, matrices), **peers})
        error = np.abs(np.divide(dimensions["ours"], dimensions["svd"]) - 1).max()
        peer_cells = (f"{seconds[name]:.2f} s, {seconds[name] / seconds['ours']:.1f}x" for name in peers)
        print_row(model, f"{len(indices):,}", f"{seconds['ours']:.2f} s", *peer_cells, f"{error:.0e}")
