import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

from layerspectra.errors import LayerSpectraError
from layerspectra.graph.taps import ActivationHook, forward_with_hooks, read_layers
from layerspectra.graph.trace import trace_batch, trace_graph


@pytest.fixture(autouse=True)
def _seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def read_activations(model, images, name, tap="output"):
    graph, activations = trace_batch(model, images), []
    read_layers(model, images, graph, [name], tap, lambda _, values: activations.append(values.clone()))
    return activations[0], graph.get_layout(name, tap)


def test_channels_last_layer_is_read_channels_first():
    block = torchvision.models.convnext.CNBlock(6, 0.5, 0.0).eval()
    images = torch.randn(3, 6, 5, 7)
    expected = {
        ("block.0", "normalized"): block.block[:3](images).permute(0, 3, 1, 2),
        ("block.3", "output"): block.block[:4](images).permute(0, 3, 1, 2),
        ("block.3", "activated"): block.block[:5](images).permute(0, 3, 1, 2),
        ("block.5", "block"): block(images),
    }
    for (name, tap), values in expected.items():
        torch.testing.assert_close(read_activations(block, images, name, tap)[0], values)


def test_tokens_are_pooled_on_grid_with_class_token_appended():
    model, images = torchvision.models.VisionTransformer(32, 8, 1, 2, 8, 16).eval(), torch.randn(3, 3, 32, 32)
    nn.init.normal_(model.class_token)
    layer = model.encoder.layers[0]
    tokens = torch.cat([model.class_token.expand(3, -1, -1), model._process_input(images)], 1)
    normalized = layer.ln_1(tokens + model.encoder.pos_embedding)
    attended = layer.self_attention(normalized, normalized, normalized)[
        0
    ].mT  # internally (tokens * images, width)
    values, layout = read_activations(model, images, "encoder.layers.encoder_layer_0.self_attention.out_proj")
    torch.testing.assert_close(values, attended)
    pooled = F.avg_pool2d(attended[..., 1:].reshape(3, 8, 4, 4), 2).flatten(2)
    torch.testing.assert_close(
        layout.downsample_positions(values, 2, "pool"), torch.cat([pooled, attended[..., :1]], 2)
    )
    assert layout.count_positions(2) == 5


def test_shifted_padded_windows_are_read_as_original_feature_map():
    attention = torchvision.models.swin_transformer.ShiftedWindowAttention(4, [3, 3], [1, 1], 2)
    model = nn.Sequential(nn.Conv2d(3, 4, 1), torchvision.ops.Permute([0, 2, 3, 1]), attention)
    images = torch.randn(3, 3, 7, 8)
    torch.testing.assert_close(
        read_activations(model, images, "2.qkv")[0], attention.qkv(model[:2](images)).movedim(3, 1)
    )
    torch.testing.assert_close(read_activations(model, images, "2.proj")[0], model(images).movedim(3, 1))


def test_in_place_hook_modifies_model_tensor():
    model = nn.Sequential(torchvision.ops.Permute([0, 2, 3, 1]), nn.Linear(3, 4))
    images = torch.randn(3, 3, 5, 5)
    zero_channel_hook = ActivationHook(["1"], "output", lambda _, values: values[:, 2].zero_(), in_place=True)
    output = forward_with_hooks(model, images, trace_graph(model, 5), [zero_channel_hook])
    torch.testing.assert_close(output, model(images) * torch.tensor([1, 1, 0, 1]))


class SequenceModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.gru, self.weight = (
            nn.Conv1d(2, 6, 3),
            nn.GRU(6, 5),
            nn.Parameter(torch.randn(5, 4)),
        )
        self.fc = nn.Linear(4, 3)

    def compute_states(self, x):
        return self.gru(self.conv(x).permute(2, 0, 1))[0] @ self.weight

    def forward(self, x):
        return {"hidden": x, "logits": self.fc(self.compute_states(x)[-1])}


def test_non_image_input_has_layers_with_unknown_fields():
    model, signals = SequenceModel(), torch.randn(3, 2, 9)
    layers = trace_batch(model, signals).structure.layers
    assert [(layer.name, layer.role, layer.shape) for layer in layers] == [
        ("input", "input", [2, 9]),
        ("conv", "main", [6, 7]),
        ("matmul", "main", [4, 7]),
        ("fc", "head", [3]),
        ("softmax", "output", [3]),
    ]
    assert {layer.receptive_field.kind for layer in layers} == {"unknown"}
    torch.testing.assert_close(
        read_activations(model, signals, "matmul")[0], model.compute_states(signals).permute(1, 2, 0)
    )


class AuxiliaryHeadModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.auxiliary, self.second = (nn.Conv2d(3, 3, 1) for _ in range(3))

    def forward(self, x):
        x = self.first(x)
        extra = self.auxiliary(x) if self.training else None
        return self.second(x) if x.abs().max() < 100 else x, extra


def test_training_only_head_does_not_shift_call_sites():
    model, images = AuxiliaryHeadModel(), torch.randn(3, 3, 4, 4)
    torch.testing.assert_close(read_activations(model, images, "second")[0], model(images)[0])


def test_skipped_layer_is_reported():
    model = AuxiliaryHeadModel()
    with pytest.raises(LayerSpectraError, match="Layer second does not run for every batch"):
        read_layers(model, torch.full((2, 3, 4, 4), 1e6), trace_graph(model, 4), ["second"], "output", print)


def test_block_tap_after_concatenation_has_concatenated_width():
    model = torchvision.models.densenet._DenseBlock(1, 3, 1, 4, 0).eval()
    images = torch.randn(3, 3, 4, 4)
    values, layout = read_activations(model, images, "denselayer1.conv2", "block")
    torch.testing.assert_close(values, model(images))
    assert layout.shape == (7, 4, 4)
