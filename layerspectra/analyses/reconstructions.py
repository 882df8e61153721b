"""PNG strips of the first test images and of an autoencoder's reconstructions of them."""

from base64 import b64encode
from io import BytesIO

import torch
from PIL import Image
from torch import Tensor

from layerspectra.engine.context import RunContext
from layerspectra.graph.call_interceptor import evaluation_mode
from layerspectra.graph.taps import ActivationHook, forward_with_hooks
from layerspectra.record import ImageStrip
from layerspectra.runtime.device import full_precision

STRIP_IMAGE_COUNT = 8


def render_baseline_strips(context: RunContext) -> list[ImageStrip]:
    """Return the original images, and their reconstructions without any projection."""
    return [
        ImageStrip(kind="original", png=_encode_strip(_load_originals(context))),
        ImageStrip(kind="reconstructed", png=render_reconstructions(context)),
    ]


def render_reconstructions(context: RunContext, *hooks: ActivationHook) -> str:
    """Return the model's output under `hooks`, as a base64 PNG."""
    with evaluation_mode(context.model), full_precision(context.device):
        return _encode_strip(
            forward_with_hooks(context.model, _load_originals(context), context.graph, hooks)
        )


def _load_originals(context: RunContext) -> Tensor:
    selection = context.select_samples("test", STRIP_IMAGE_COUNT)
    return next(context.iterate_batches(selection, STRIP_IMAGE_COUNT)).inputs


def _encode_strip(images: Tensor) -> str:
    """Concatenate images with values from 0 to 1 horizontally, and encode them as a base64 PNG."""
    pixels = torch.cat(images.unbind(), 2).clamp(0, 1).mul(255).round().byte().permute(1, 2, 0)
    Image.fromarray(pixels.cpu().numpy()).save(file := BytesIO(), "PNG")
    return b64encode(file.getvalue()).decode()
