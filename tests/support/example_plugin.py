"""A plug-in analysis in one module: the mean norm of each layer's activations."""

from pydantic import Field
lazy import torch

import layerspectra as ls
from layerspectra.spec import Tap


class ActivationNormsSpec(ls.AnalysisSpec):
    order: int = Field(2, ge=1, le=2, title="Order", description="1 or 2, for the L1 or L2 norm.")
    tap: Tap = Field("output", title="Tap", description="Where the activations are taken.")


class ActivationNormsRunner:
    def request_activations(self, context, spec):
        return [ls.ActivationRequest(context.layer_names, [context.select_samples("test")], spec.tap)]

    def estimate_cost(self, context, spec):
        return len(context.test)

    def compute_results(self, context, spec):
        (request,) = self.request_activations(context, spec)
        for layer, matrix in context.iter_activations(request):
            norms = torch.linalg.vector_norm(matrix.double(), spec.order, dim=1)
            yield ls.MetricValue(
                metric="mean_norm",
                layer=layer,
                split="test",
                tap=spec.tap,
                value=norms.mean().item(),
                sample_count=len(norms),
            )
            quartiles = norms.quantile(norms.new_tensor([0.25, 0.5, 0.75]))
            yield ls.Artifact.from_array("norm_quartiles", quartiles, layer)


ANALYSIS = ls.Analysis(
    name="activation_norms",
    title="Activation norms",
    spec_type=ActivationNormsSpec,
    runner=f"{__name__}:ActivationNormsRunner",
    metrics=(
        ls.Metric("mean_norm", "Mean norm", "The mean norm of a sample's activations.", (0, float("inf"))),
    ),
)
