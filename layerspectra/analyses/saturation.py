"""The frozen pass over both splits, which gives the task's metrics, saturation and the stored covariances."""

from collections.abc import Callable, Iterator

from safetensors.torch import load_file
from torch import Tensor

from layerspectra.analyses.reconstructions import render_baseline_strips
from layerspectra.engine.activation_requests import ActivationRequest
from layerspectra.engine.context import RunContext
from layerspectra.engine.evaluation import SplitPass, evaluate_split
from layerspectra.engine.tasks import ReconstructionTask
from layerspectra.measures.covariance import Covariance
from layerspectra.record import COVARIANCES_FILE, Evaluation, Record, Split
from layerspectra.runtime.device import full_precision
from layerspectra.spec import SaturationSpec

FROZEN_PASS_SAMPLE_COST = 0.7


class SaturationRunner:
    """Streams the samples instead of requesting matrices. Requests for a whole split share its pass."""

    def request_activations(self, context: RunContext, spec: SaturationSpec) -> list[ActivationRequest]:
        return []

    def estimate_cost(self, context: RunContext, spec: SaturationSpec) -> float:
        return FROZEN_PASS_SAMPLE_COST * (len(context.train) + len(context.test))

    def compute_results(self, context: RunContext, spec: SaturationSpec) -> Iterator[Record]:
        sample_count, epoch = len(context.train) + len(context.test), context.spec.training.epochs

        def count_samples(count: int) -> None:
            context.report_progress(count / sample_count, "")

        train = _run_frozen_pass(context, "train", spec, count_samples)
        test = _run_frozen_pass(context, "test", spec, count_samples)
        metrics = train.evaluator.compute_split_metrics("train") | test.evaluator.compute_split_metrics(
            "test"
        )
        record = Record(
            evaluation=Evaluation(**metrics),
            saturations=[
                *train.accumulator.compute_saturations("train", epoch, frozen=True),
                *test.accumulator.compute_saturations("test", epoch, frozen=True),
            ],
            pictures=render_baseline_strips(context) if isinstance(context.task, ReconstructionTask) else [],
        )
        if spec.enabled and not spec.max_side:
            _save_covariances(context, train.accumulator.covariances)
        yield record


def has_stored_covariances(context: RunContext) -> bool:
    return (context.run_directory / COVARIANCES_FILE).exists()


def load_training_covariances(context: RunContext, on_batch: Callable[[int], None]) -> dict[str, Covariance]:
    """Return each layer's covariance over whole feature maps, computing and storing them if necessary."""
    if not has_stored_covariances(context):
        train = _run_frozen_pass(context, "train", SaturationSpec(), on_batch)
        _save_covariances(context, train.accumulator.covariances)
    state_dicts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in load_file(context.run_directory / COVARIANCES_FILE).items():
        layer, _, tensor_name = key.rpartition("/")
        state_dicts.setdefault(layer, {})[tensor_name] = tensor
    return {layer: Covariance.from_state_dict(state, context.device) for layer, state in state_dicts.items()}


def _run_frozen_pass(
    context: RunContext, split: Split, spec: SaturationSpec, on_batch: Callable[[int], None]
) -> SplitPass:
    spec, selection = spec.model_copy(update={"batches": "all"}), context.select_samples(split)
    with (
        context.planner.share_pass(selection, context.graph, context.device) as shared_hooks,
        full_precision(context.device),
    ):
        return evaluate_split(context, split, spec, on_batch, *shared_hooks)


def _save_covariances(context: RunContext, covariances: dict[str, Covariance]) -> None:
    tensors = {
        f"{layer}/{tensor_name}": tensor
        for layer, covariance in covariances.items()
        for tensor_name, tensor in covariance.state_dict().items()
    }
    context.save_tensors(COVARIANCES_FILE, tensors)
