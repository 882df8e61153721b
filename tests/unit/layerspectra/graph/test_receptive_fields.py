import copy
import json
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torchvision.ops import SqueezeExcitation

import layerspectra as ls

# [min, max] for each convolution of torchvision's models; rfa-toolbox 1.7.0 gives the same values.
REFERENCE = json.loads((Path(__file__).parents[3] / "fixtures/receptive_fields.json").read_text())


@pytest.mark.parametrize("name", REFERENCE)
def test_torchvision_models_match_reference(name):
    with torch.device("meta"):
        model = torchvision.models.get_model(name)
    fields = ls.receptive_fields(model, resolution=224)
    assert {n: [f.min, f.max] for n, f in fields.items() if f.kind == "local"} == REFERENCE[name]
    assert list(fields.values())[-1].kind == "global"


def measure_gradient_support(model, side, phases=(1, 1)):
    """Measure `compute_input_support` in a copy of `model` with constant, positive weights."""
    model = copy.deepcopy(model)
    for parameter in model.parameters():
        nn.init.constant_(parameter, 0.1)
    return compute_input_support(model, torch.ones(1, 3, side, side), phases)


def compute_input_support(model, image, phases):
    """Return the largest height and width of the nonzero input gradient of the central outputs.

    `phases` is the number of consecutive output rows and of columns to test, along a diagonal.
    """
    output, sizes = model(image.requires_grad_()), [(0, 0)]
    for index in range(max(phases)):
        row, column = (
            size // 2 - count // 2 + index % count
            for size, count in zip(output.shape[2:], phases, strict=True)
        )
        center = output[0, :, row, column].square().sum()
        rows, columns = torch.autograd.grad(center, image, retain_graph=True)[0][0].abs().sum(0).nonzero().T
        if len(rows):
            sizes.append((int(rows.max() - rows.min() + 1), int(columns.max() - columns.min() + 1)))
    return tuple(map(max, zip(*sizes, strict=True)))


def size_pairs(max_size):
    return st.tuples(st.integers(1, max_size), st.integers(1, max_size))


convolutions = st.builds(
    lambda k, s, d: nn.Conv2d(3, 3, k, s, dilation=d), size_pairs(4), size_pairs(2), size_pairs(2)
)
chain_modules = st.one_of(
    convolutions, st.builds(nn.AvgPool2d, size_pairs(3), size_pairs(2)), st.builds(nn.ReLU)
)


@given(st.lists(chain_modules, max_size=4), convolutions)
def test_generated_chains_match_gradient_support(chain, last):
    model = nn.Sequential(nn.Conv2d(3, 3, 1), *chain, last)
    field = list(ls.receptive_fields(model, 200).values())[-1]
    assert (
        (field.height.max, field.width.max)
        == (field.height.min, field.width.min)
        == measure_gradient_support(model, 200)
    )
    assert field.min == field.max == min(field.height.max, field.width.max)


class Residual(nn.Module):
    def __init__(self, kernel, stride):
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(3, 3, kernel, stride, kernel // 2), nn.Conv2d(3, 3, 3, padding=1)
        )
        self.shortcut = nn.Conv2d(3, 3, 1, stride)

    def forward(self, x):
        return self.branch(x) + self.shortcut(x)


@given(st.lists(st.builds(Residual, st.sampled_from([1, 3, 5]), st.integers(1, 2)), min_size=1, max_size=3))
def test_generated_residual_networks_match_longest_and_shortest_paths(blocks):
    first, last = nn.Conv2d(3, 3, 3, padding=1), nn.Conv2d(3, 3, 3, padding=1)
    field = list(ls.receptive_fields(nn.Sequential(first, *blocks, last), 160).values())[-1]
    assert field.max == measure_gradient_support(nn.Sequential(first, *blocks, last), 160)[0]
    assert (
        field.min
        == measure_gradient_support(nn.Sequential(first, *(b.shortcut for b in blocks), last), 160)[0]
    )


def get_last_field(*modules):
    return list(ls.receptive_fields(nn.Sequential(*modules), 32).values())[-1]


def test_squeeze_excitation_gate_leaves_field_local():
    assert get_last_field(nn.Conv2d(3, 8, 3), SqueezeExcitation(8, 2), nn.Conv2d(8, 8, 3)).max == 5


def test_global_pooling_makes_field_global():
    field = get_last_field(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1))
    assert (field.kind, field.min, field.max) == ("global", None, None)


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class BranchJoin(nn.Module):
    """Joins `branch(x)` with `x` by addition, concatenation, or concatenation and a channel shuffle."""

    def __init__(self, branch, join):
        super().__init__()
        self.branch, self.join, self.conv = branch, join, nn.Conv2d(8, 4, 1)

    def forward(self, x):
        y = self.branch(x)
        if self.join == "add":
            return y.add_(x)
        joined = torch.cat([x, y], 1)
        if self.join == "shuffle":
            joined = joined.view(len(x), 2, 4, *x.shape[2:]).transpose(1, 2).flatten(1, 2)
        return self.conv(joined)


def wrap_channels_last(module):
    return nn.Sequential(
        Lambda(lambda x: x.permute(0, 2, 3, 1)), module, Lambda(lambda x: x.permute(0, 3, 1, 2))
    )


def make_token_linear():
    return Lambda(lambda x: F.linear(x.flatten(2).mT, torch.ones(4, 4, dtype=x.dtype)).mT.reshape(x.shape))


def make_hourglass(kernel, mode):
    up = nn.ConvTranspose2d(4, 4, 4, 2, 1) if mode == "transposed" else nn.Upsample(scale_factor=2, mode=mode)
    return nn.Sequential(nn.Conv2d(4, 4, kernel, 2, (kernel - 1) // 2), up)


def space_to_depth(x):
    x = x[..., : x.shape[2] // 2 * 2, : x.shape[3] // 2 * 2]
    return torch.cat([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1)


interpolation_modes = st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic"])
same_size_convolutions = st.builds(
    lambda k, d, g: nn.Conv2d(4, 4, k, padding="same", dilation=d, groups=g),
    size_pairs(4),
    size_pairs(2),
    st.sampled_from([1, 2, 4]),
)
shifts = st.builds(lambda n: Lambda(lambda x: F.pad(x, (n, 0, 0, n))[..., n:, :-n]), st.integers(1, 3))
joins = st.sampled_from(["add", "cat", "shuffle"])
mixed_modules = st.one_of(
    same_size_convolutions,
    st.builds(BranchJoin, same_size_convolutions | shifts, joins),
    st.builds(lambda k, s, d: nn.Conv2d(4, 4, k, s, dilation=d), size_pairs(3), size_pairs(2), size_pairs(2)),
    st.builds(
        lambda k, s, d: nn.ConvTranspose2d(4, 4, k, s, dilation=d),
        size_pairs(4),
        size_pairs(2),
        size_pairs(2),
    ),
    st.builds(nn.Upsample, scale_factor=st.sampled_from([0.5, 1.5, 2]), mode=interpolation_modes),
    st.builds(lambda: nn.Sequential(nn.Conv2d(4, 16, 1), nn.PixelShuffle(2))),
    st.builds(lambda: nn.Sequential(Lambda(space_to_depth), nn.Conv2d(16, 4, 1))),
    st.builds(lambda: wrap_channels_last(nn.Linear(4, 4))),
    st.builds(make_token_linear),
    st.just(Lambda(lambda x: x[..., 1::2, 2:].repeat_interleave(2, 3))),
    st.just(Lambda(lambda x: F.avg_pool2d(F.relu(x, inplace=True), 3, 1, 1))),
)
hourglasses = st.builds(
    BranchJoin,
    st.builds(make_hourglass, st.integers(1, 4), interpolation_modes | st.just("transposed")),
    joins,
)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=40)
@given(st.lists(hourglasses, max_size=2), st.lists(mixed_modules, max_size=3))
def test_generated_mixed_networks_match_gradient_support(first, rest):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), *first, *rest, nn.Conv2d(4, 4, (2, 3)))
    field = list(ls.receptive_fields(model, 128).values())[-1]
    assume(field.max)  # after a sparse transposed convolution, an output may depend on no pixel
    # Per axis, because a short axis must not limit the coverage of the other one's period.
    phases = [min(size // 6 + 1, 27) for size in model(torch.ones(1, 3, 128, 128)).shape[2:]]
    assert (field.height.max, field.width.max) == measure_gradient_support(model, 128, phases)


@pytest.mark.parametrize("library", ["torchvision", "timm"])
def test_windowed_attention_matches_gradient_support(library):
    torch.manual_seed(0)
    sizes = {"embed_dim": 4, "depths": [2, 2], "num_heads": [1, 2]}
    if library == "timm":
        swin = timm.models.SwinTransformer(192, 2, window_size=4, **sizes)
        body = nn.Sequential(swin.patch_embed, swin.layers)
    else:
        body = torchvision.models.SwinTransformer([2, 2], window_size=[4, 4], **sizes).features
    model = nn.Sequential(body, Lambda(lambda x: x.permute(0, 3, 1, 2)), nn.Conv2d(8, 1, 1)).double().eval()
    field = list(ls.receptive_fields(model, 192).values())[-1]
    assert (field.height.max, field.width.max) == compute_input_support(
        model, torch.randn(1, 3, 192, 192).double(), (4, 4)
    )
    assert field.min == 4  # along the skip connections: two merged patches of two pixels


def test_full_attention_makes_later_fields_global():
    model = torchvision.models.VisionTransformer(32, 8, 1, 2, 8, 16)
    assert [(field.kind, field.max) for field in ls.receptive_fields(model, 32).values()] == [
        *[("local", 8)] * 2,
        *[("global", None)] * 4,
    ]


class ChannelSplit(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch, self.narrow_conv, self.wide_conv = (
            nn.Conv2d(3, 3, 5, padding=2),
            nn.Conv2d(3, 3, 1),
            nn.Conv2d(3, 3, 1),
        )

    def forward(self, x):
        narrow, wide = torch.cat([x, self.branch(x)], 1).relu().chunk(2, 1)
        return self.narrow_conv(narrow) + self.wide_conv(wide)


def test_split_channel_groups_retain_their_fields():
    fields = ls.receptive_fields(ChannelSplit(), 16)
    assert [(fields[name].min, fields[name].max) for name in ("narrow_conv", "wide_conv")] == [(1, 1), (5, 5)]


def concatenate_with_pooled(x):
    return torch.cat([x, F.avg_pool2d(x, 7, 1, 3)], 1)


def apply_grouped_convolution(x, groups):
    weight = torch.linspace(0, 1, 9 * x.shape[1] ** 2 // groups, dtype=x.dtype)
    return F.conv2d(x, weight.view(x.shape[1], -1, 3, 3), padding=1, groups=groups)


def unshuffle_with_skip(x):
    x = F.pixel_unshuffle(x, 2)
    return (x + apply_grouped_convolution(x, 1)).view(len(x), 4, 4, *x.shape[2:]).sum(2)


def normalize_patches(x):
    patches = x.unflatten(3, (-1, 4))
    return F.layer_norm(patches, [4]).amax(4)


PARTIAL_MIXING_OPERATIONS = {
    "depthwise": lambda x: apply_grouped_convolution(concatenate_with_pooled(x), 8)[:, :4],
    "grouped": lambda x: apply_grouped_convolution(concatenate_with_pooled(x), 2)[:, :4],
    "across groups": lambda x: apply_grouped_convolution(concatenate_with_pooled(x).roll(1, 1), 2)[:, :4],
    "cropped and pooled": lambda x: F.avg_pool2d(concatenate_with_pooled(x)[..., ::2, 1:], 3)[:, :4],
    "summed": lambda x: (concatenate_with_pooled(x) + apply_grouped_convolution(x, 1).repeat(1, 2, 1, 1))[
        :, :4
    ],
    "stacked": lambda x: torch.stack([concatenate_with_pooled(x)] * 2, 1)[:, 0, :4],
    "concatenated with global map": lambda x: torch.cat([x, apply_spatial_softmax(x)], 1)[:, :4],
    "channel softmax": lambda x: concatenate_with_pooled(x).softmax(1)[:, :4],
    "channel norm": lambda x: F.layer_norm(concatenate_with_pooled(x).movedim(1, 3), [8]).movedim(3, 1)[
        :, :4
    ],
    "shuffled back": lambda x: F.pixel_shuffle(F.pixel_unshuffle(x, 4), 4),
    "unshuffled, with a skip": unshuffle_with_skip,
    "patch norm": normalize_patches,
}


@pytest.mark.parametrize("operation", PARTIAL_MIXING_OPERATIONS.values(), ids=PARTIAL_MIXING_OPERATIONS)
def test_partial_mixing_operations_match_gradient_support(operation):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), Lambda(operation), nn.Conv2d(4, 4, 1)).double()
    field = get_last_field(*model)
    assert (field.height.max, field.width.max) == compute_input_support(
        model, torch.randn(1, 3, 32, 32).double(), (2, 2)
    )


def test_row_normalization_spans_entire_row():
    field = get_last_field(nn.Conv2d(3, 4, 3), nn.LayerNorm(30), nn.Conv2d(4, 4, 1))
    assert (field.height.max, field.width.max) == (3, 32)


def apply_spatial_softmax(x):
    return x.flatten(2).softmax(2).view_as(x)


@pytest.mark.parametrize(
    ("operation", "size"),
    [
        (lambda x: x * (1 + apply_spatial_softmax(x)), 3),
        (apply_spatial_softmax, None),
        (lambda x: x + apply_spatial_softmax(x), None),
        (lambda x: x * F.avg_pool2d(apply_spatial_softmax(x), 3, 1, 1), None),
    ],
)
def test_spatial_softmax_is_global_unless_used_as_gate(operation, size):
    field = get_last_field(nn.Conv2d(3, 4, 3), Lambda(operation), nn.Conv2d(4, 4, 1))
    assert (field.kind, field.max) == ("local" if size else "global", size)


def add_into_slice(x):
    x[:, :1].add_(x[:, 1:2].roll(5, 2))
    return x


def modify_base_of_view(x):
    view = x[:, :]
    x += F.avg_pool2d(x, 3, 1, 1)
    return view


def assign_to_slice(x):
    x[:, :1] = x[:, 1:2]
    return x


def flip_with_numpy(x):
    return x + torch.from_numpy(x.numpy()[..., ::-1].copy())


@pytest.mark.parametrize(
    ("operation", "operation_name"),
    [
        (Lambda(lambda x: x.cumsum(2)), "cumsum"),
        (Lambda(lambda x: torch.fft.fft2(x).real), "fft_fft2"),
        (Lambda(lambda x: x.softmax(2)), "softmax"),
        (
            Lambda(lambda x: F.local_response_norm(x.transpose(1, 2), 9).transpose(1, 2)),
            "local_response_norm",
        ),
        (Lambda(lambda x: F.group_norm(x.transpose(1, 2), 30).transpose(1, 2)), "group_norm"),
        (
            Lambda(lambda x: F.local_response_norm(concatenate_with_pooled(x), 3)[:, :8]),
            "local_response_norm",
        ),
        (Lambda(lambda x: F.pixel_shuffle(F.avg_pool2d(F.pixel_unshuffle(x, 2), 3), 2)), "pixel_unshuffle"),
        (Lambda(lambda x: x.transpose(2, 3)), "transpose"),
        (Lambda(lambda x: x + x.roll(3, 2)), "add"),
        (Lambda(lambda x: torch.cat([x, x], 2)), "cat"),
        (Lambda(lambda x: F.interpolate(x, 9, mode="bilinear", antialias=True)), "interpolate"),
        (Lambda(add_into_slice), "add"),
        (Lambda(modify_base_of_view), "add"),
        (Lambda(assign_to_slice), "setitem"),
        (Lambda(flip_with_numpy), "code that cannot be traced"),
    ],
)
def test_unsupported_operation_gives_unknown_field_and_is_named(operation, operation_name):
    field = get_last_field(nn.Conv2d(3, 8, 3), operation, nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 3))
    assert (field.kind, field.min, field.unknown_after) == ("unknown", None, operation_name)
