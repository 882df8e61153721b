import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import affine_transform
from torchvision.transforms.v2 import functional as transforms

from layerspectra.data import batches
from layerspectra.data.augmentation import apply_affine_transforms, crop_and_flip, sample_affine_transforms
from layerspectra.data.batches import ImageLoader
from layerspectra.data.decoded_cache import DatasetSummary, ImageDataset
from layerspectra.runtime.device import CPU

MEAN, STD = [0.2, 0.5, 0.6], [0.1, 0.2, 0.4]


def make_loader(image_count, channels=3, resolution=16):
    """Return random images and their loader. Each image's label is its index."""
    pixels = np.random.default_rng(0).integers(256, size=(image_count, 16, 16, channels), dtype=np.uint8)
    summary = DatasetSummary(classes=[], mean=MEAN, deviation=STD, fingerprint="")
    dataset = ImageDataset(summary, {"train": pixels}, {"train": np.arange(image_count)})
    return torch.from_numpy(pixels).permute(0, 3, 1, 2), ImageLoader(
        dataset, "train", None, 0, resolution, CPU
    )


@given(st.integers(0, 8), st.integers(0, 8), st.booleans(), st.sampled_from([1, 3]))
def test_crop_and_flip_match_torchvision(top, left, flip, channels):
    pixels, _ = make_loader(2, channels)
    corners, flips = torch.tensor([[4, 4], [top, left]]), torch.tensor([False, flip])
    actual = crop_and_flip(pixels.permute(0, 2, 3, 1), 4, corners, flips).permute(0, 3, 1, 2)
    cropped = transforms.crop(transforms.pad(pixels[1], [4]), top, left, 16, 16)
    assert torch.equal(actual, torch.stack([pixels[0], transforms.hflip(cropped) if flip else cropped]))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("resolution", [7, 16, 40])
def test_normalization_and_resizing_match_torchvision(channels, resolution):
    pixels, loader = make_loader(6, channels, resolution)
    (batch,) = loader.iterate_batches(8)
    resized = transforms.resize(pixels[batch.labels].expand(-1, 3, -1, -1) / 255, [resolution] * 2)
    torch.testing.assert_close(batch.images, transforms.normalize(resized, MEAN, STD))
    assert batch.images.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("image_count", "sizes"), [(10, [4, 4, 2]), (9, [4, 4]), (8, [4, 4]), (2, [2])])
def test_epoch_yields_each_image_once_and_drops_single_image_batch(image_count, sizes):
    label_batches = [
        batch.labels for batch in make_loader(image_count)[1].iterate_epoch(4, (), torch.Generator())
    ]
    assert list(map(len, label_batches)) == sizes
    assert len(torch.cat(label_batches).unique()) == sum(sizes)


@pytest.mark.parametrize(
    ("augmentation", "unchanged_fraction"),
    [((), 1), (["flip"], 1 / 2), (["crop"], 1 / 25), (["shift"], 0), (["rotation"], 0)],
)
def test_only_selected_augmentation_is_applied(augmentation, unchanged_fraction):
    pixels, loader = make_loader(2000)
    (batch,) = loader.iterate_epoch(2000, augmentation, torch.Generator().manual_seed(0))
    unaugmented = transforms.normalize(pixels[batch.labels] / 255, MEAN, STD)
    unchanged = (batch.images - unaugmented).abs().amax((1, 2, 3)) < 1e-4
    assert float(unchanged.float().mean()) == pytest.approx(unchanged_fraction, abs=0.025)


def test_streamed_batches_equal_preloaded_batches(monkeypatch):
    def load_epoch():
        return list(make_loader(20)[1].iterate_epoch(8, ["crop", "flip"], torch.Generator().manual_seed(0)))

    preloaded = load_epoch()
    monkeypatch.setattr(batches, "get_memory_budget", lambda _: 0)
    torch.testing.assert_close(load_epoch(), preloaded, rtol=0, atol=0)


def test_affine_transform_matches_scipy_with_edge_replication():
    images = torch.rand(3, 3, 16, 16, generator=(generator := torch.Generator().manual_seed(0)))
    matrices = sample_affine_transforms(3, ["shift", "rotation"], generator, CPU)
    for image, actual, matrix in zip(
        images, apply_affine_transforms(images, matrices), matrices.numpy(), strict=True
    ):
        rotation, center = matrix[::-1, 1::-1], np.full(2, 7.5)  # SciPy uses (row, column) pixels
        offset = center - rotation @ center + 8 * matrix[::-1, 2]
        expected = [affine_transform(plane, rotation, offset, order=1, mode="nearest") for plane in image]
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("augmentation", "degrees", "pixels"), [("shift", 0, 3.2), ("rotation", 15, 0)])
def test_shifts_and_rotations_cover_their_range(augmentation, degrees, pixels):
    matrices = sample_affine_transforms(5000, [augmentation], torch.Generator().manual_seed(0), CPU)
    angles, shifts = matrices[:, 1, 0].asin().rad2deg(), 16 * matrices[:, :, 2]  # for a 32 px image
    assert [*angles.aminmax(), *shifts.aminmax()] == pytest.approx(
        [-degrees, degrees, -pixels, pixels], abs=0.05
    )
