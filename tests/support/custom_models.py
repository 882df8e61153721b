"""A small custom model, and a model store that contains it."""

import torch

from layerspectra.models.factory import build_model
from layerspectra.models.model_store import ModelStore
from layerspectra.models.weight_files import store_upload
from layerspectra.spec import ModelSpec

TINY_MODEL_SOURCE = """
from torch import nn
from _parts import block

class Tiny(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.body, self.out = block(), nn.LazyLinear(classes)

    def forward(self, x):
        x = self.body(x)
        return self.out(x.view(len(x), -1))

def build(classes):
    return Tiny(classes)
"""
PARTS_SOURCE = """
from torch import nn
def block():
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU())
"""
CUSTOM, NO_NORMALIZATION = {"name": "custom:tiny"}, {"mean": [0], "deviation": [1]}


def create_model_store(directory):
    (models := directory / "models").mkdir()
    (models / "tiny.py").write_text(TINY_MODEL_SOURCE)
    (models / "_parts.py").write_text(PARTS_SOURCE)
    return ModelStore(models, directory / "weights")


def build_tiny_model(model_store, classes=10):
    return build_model(ModelSpec(**CUSTOM), classes, 8, model_store)


def upload_checkpoint(model_store, content):
    torch.save(content, file := model_store.models_directory.parent / "upload")
    return store_upload(file, "mine.pt", model_store).id
