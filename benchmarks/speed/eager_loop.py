"""A tuned eager training loop that measures nothing and writes no checkpoint.

It keeps the images on the device, augments a whole epoch at once, and uses bfloat16 where the hardware has
it, channels-last tensors, fused Adam and cuDNN autotuning. It synchronizes once per epoch.
"""

from collections.abc import Iterator
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.speed.peer import PeerInputs, autotune_cudnn
from layerspectra.data.augmentation import crop_and_flip
from layerspectra.runtime.device import has_bfloat16

PADDING = 4
EVALUATION_BATCH_SIZE = 1000


def iterate_epochs(inputs: PeerInputs, device: torch.device, batch_size: int) -> Iterator[float]:
    """Train indefinitely, yielding each epoch's test accuracy."""
    model = deepcopy(inputs["model"]).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 0.001, fused=True)
    pixels, labels, test_pixels, test_labels = (
        torch.from_numpy(array).to(device) for array in (*inputs["train"], *inputs["test"])
    )
    mean, std = 255 * torch.tensor([inputs["mean"], inputs["std"]], device=device)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))

    def normalize_images(images: Tensor) -> Tensor:
        return images.sub(mean).div_(std).permute(0, 3, 1, 2)

    test_batches = normalize_images(test_pixels).split(EVALUATION_BATCH_SIZE)
    while True:
        order = torch.randperm(len(labels), device=device)
        corners = torch.randint(2 * PADDING + 1, (len(order), 2), device=device)
        flips = torch.rand(len(order), device=device) < 0.5
        images = normalize_images(crop_and_flip(pixels[order], PADDING, corners, flips))
        with autotune_cudnn():
            model.train()
            for batch, targets in zip(images.split(batch_size), labels[order].split(batch_size), strict=True):
                if len(targets) > 1:  # batch norm requires two samples
                    with autocast:
                        loss = F.cross_entropy(model(batch), targets)
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()
            model.eval()
            with torch.no_grad(), autocast:
                predictions = torch.cat([model(batch).argmax(1) for batch in test_batches])
        yield float((predictions == test_labels).float().mean())
