"""A small model, data and training loop, as a user of the Python API would write them."""

import random

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

_pixels, _labels = load_digits(return_X_y=True)
X, Y = torch.tensor(_pixels / 16, dtype=torch.float32).view(-1, 1, 8, 8), torch.tensor(_labels)
TRAIN, TEST = TensorDataset(X[:320], Y[:320]), TensorDataset(X[320:480], Y[320:480])
ONLY_SATURATION = {"probes": {"enabled": False}, "effective_dimension": {"enabled": False}}


def build_network(seed=0, dropout=0.2):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.Dropout(dropout),
        nn.Conv2d(8, 16, 3, stride=2),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(144, 10),
    )


def create_loaders():
    return DataLoader(TRAIN, 64), DataLoader(TEST, 64)


def train_model(model, epochs=2, after_epoch=lambda: None, autocast=False, batch_size=64, data=TRAIN):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(epochs):
        model.train()
        for x, y in DataLoader(data, batch_size, shuffle=True):
            with torch.autocast("cpu", enabled=autocast):
                loss = F.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            for x, _ in DataLoader(TEST, 80):
                model(x)
        after_epoch()
    return model


def capture_state(model):
    """Return the model and generator state that measuring must preserve, for a bitwise comparison."""
    return (
        [(tensor.dtype, tensor.tolist()) for tensor in model.state_dict().values()],
        [
            (module.training, getattr(module, "momentum", 0), len(module._forward_pre_hooks))
            for module in model.modules()
        ],
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
    )


def compute_reference_spectrum(values):
    """Return the covariance eigenvalues of feature maps or vectors, computed by NumPy."""
    rows = values.detach().double().movedim(1, -1).flatten(0, -2).numpy()
    return np.linalg.eigvalsh(np.cov(rows.T))[::-1]


def compute_reference_saturation(values, delta=0.99):
    cumulative_fractions = (
        compute_reference_spectrum(values).cumsum() / compute_reference_spectrum(values).sum()
    )
    return (1 + int((cumulative_fractions < delta).sum())) / len(cumulative_fractions)


def get_history(results, layer, split="train"):
    return results.to_frame("epoch").query("layer == @layer and split == @split")
