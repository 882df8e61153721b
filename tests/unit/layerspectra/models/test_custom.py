"""Custom models from the models directory."""

import pytest
import torch

import layerspectra as ls
from layerspectra.errors import LayerSpectraError
from layerspectra.models.factory import ResolutionError
from layerspectra.models.inspection import inspect_model
from layerspectra.spec import ModelSpec
from tests.support.custom_models import CUSTOM, PARTS_SOURCE, TINY_MODEL_SOURCE, build_tiny_model
from tests.support.installation import ALL_ANALYSES_DISABLED


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mynet", "that is custom:mynet"),
        ("custom:mynet.py", "Did you mean 'custom:mynet'"),
        ("custom:my net.v2", "letters, digits, '_' and '-'"),
    ],
)
def test_invalid_custom_name_error_suggests_fix(name, message):
    with pytest.raises(ValueError, match=message):
        ModelSpec(name=name)


def test_scalar_normalization_applies_to_all_channels():
    spec = ModelSpec(**CUSTOM, mean=0, deviation=0.5)
    assert (spec.mean, spec.deviation) == ([0, 0, 0], [0.5, 0.5, 0.5])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1", "must define build"),
        ("def build(classes):\n    return 1 / 0", "tiny.py failed in line 2: ZeroDivisionError"),
        ("raise SystemExit(2)", "failed in line 1: SystemExit"),
        ("def build(classes): pass", "must return an nn.Module; got NoneType"),
        (
            TINY_MODEL_SOURCE.replace("Tiny(classes)", "Tiny(4)"),
            "must return 10 class scores per image; got 4",
        ),
    ],
    ids=range(5),
)
def test_faulty_model_file_error_gives_reason(model_store, code, message):
    (model_store.models_directory / "tiny.py").write_text(code)
    with pytest.raises(LayerSpectraError, match=message):
        inspect_model(ModelSpec(**CUSTOM), 8, 10, model_store)


def test_imported_file_is_reloaded_after_edit(model_store):
    assert (model_store.list_custom_names(), build_tiny_model(model_store).body[0].out_channels) == (
        ["custom:tiny"],
        6,
    )
    (model_store.models_directory / "_parts.py").write_text(PARTS_SOURCE.replace("6", "7"))
    assert build_tiny_model(model_store).body[0].out_channels == 7


def test_reshape_across_batch_axis_is_rejected(model_store):
    (model_store.models_directory / "tiny.py").write_text(
        TINY_MODEL_SOURCE.replace("view(len(x), -1)", "view(-1, 216)")
    )
    assert inspect_model(ModelSpec(**CUSTOM), 8, 10, model_store).layers[-1].width == 10
    with pytest.raises(ResolutionError, match="At 14 px, custom:tiny gives 8 rows of output for 2 images"):
        inspect_model(ModelSpec(**CUSTOM), 14, 10, model_store)
    batches = [(torch.rand(10, 3, 14, 14), torch.arange(10))]
    with pytest.raises(LayerSpectraError, match="gives 8 rows of output for 2 images"):
        ls.analyze(build_tiny_model(model_store), batches, batches, analyses=ALL_ANALYSES_DISABLED)
