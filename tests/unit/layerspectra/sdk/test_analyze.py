"""`ls.analyze` on users' models and loaders."""

from copy import deepcopy
from itertools import cycle

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import BatchSampler, DataLoader, Dataset, IterableDataset, TensorDataset

import layerspectra as ls
from layerspectra.engine import activation_collector, pass_planner
from layerspectra.sdk import sample_cache
from tests.support.user_model import (
    ONLY_SATURATION,
    TEST,
    TRAIN,
    X,
    Y,
    build_network,
    capture_state,
    compute_reference_saturation,
    create_loaders,
    train_model,
)


@pytest.fixture(scope="module")
def trained():
    return train_model(build_network(), epochs=3, batch_size=8)


@pytest.fixture(scope="module")
def plain(trained):
    return ls.analyze(trained, *create_loaders())


def list_saturations(results):
    return [layer.saturation for layer in results.layers]


def test_results_match_plain_torch_and_numpy(trained, plain):
    frame, (x, y), (test_x, test_y) = plain.to_frame(), TRAIN.tensors, TEST.tensors
    assert plain.test_accuracy == (trained(test_x).argmax(1) == test_y).double().mean()
    assert plain.train_loss == pytest.approx(F.cross_entropy(trained(x), y).item(), rel=1e-4)
    for name in ("0", "4", "7"):
        assert frame.saturation[name] == compute_reference_saturation(trained[: int(name) + 1](x))
    values = torch.linalg.svdvals(trained[:2](x[y == 3]).flatten(1).double())
    assert plain.layers[1].effective_dimension_by_class["3"] == pytest.approx(
        (values.norm() / values[0]).item()
    )
    assert (plain.origin, plain.spec.model.name, plain.setup.caveats) == (
        "analyzed",
        "external:Sequential",
        [],
    )


class StreamDataset(IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return iter(self.data)


LOADER_FACTORIES = {
    "shuffled": lambda data: DataLoader(data, 50, shuffle=True),
    "iterable": lambda data: DataLoader(StreamDataset(data), 7),
    "drop_last": lambda data: DataLoader(data, 200, drop_last=True),
    "drop_last, iterable": lambda data: DataLoader(StreamDataset(data), 50, drop_last=True),
    "drop_last, sampler": lambda data: DataLoader(
        data, batch_sampler=BatchSampler(range(len(data)), 50, True)
    ),
    "generator": lambda data: (batch for batch in DataLoader(data, 64)),
    "dicts": lambda data: [{"image": x, "label": y, "path": "a"} for x, y in DataLoader(data, 64)],
    "arrays": lambda data: [(data.tensors[0].numpy(), data.tensors[1].tolist())],
    "one-hot": lambda data: [(data.tensors[0], F.one_hot(data.tensors[1]).float())],
}


@pytest.mark.parametrize("form", LOADER_FACTORIES.values(), ids=LOADER_FACTORIES)
def test_batch_format_and_order_do_not_change_results(trained, plain, form):
    assert ls.analyze(trained, form(TRAIN), form(TEST)) == plain


def test_spilling_to_disk_does_not_change_results(trained, plain, monkeypatch):
    for module in (sample_cache, activation_collector, pass_planner):
        monkeypatch.setattr(module, "get_memory_budget", lambda _: 20_000)
    assert ls.analyze(trained, *create_loaders()) == plain


def test_max_samples_draws_from_a_whole_finite_loader_and_the_start_of_an_infinite_one(trained):
    by_class, options = TensorDataset(*TRAIN[Y[:320].argsort()]), {"max_samples": 100}
    results = ls.analyze(trained, DataLoader(by_class, 32), cycle(create_loaders()[1]), **options)
    assert (results.setup.train_images, results.setup.test_images, len(results.class_samples)) == (
        100,
        100,
        10,
    )
    assert results == ls.analyze(trained, create_loaders()[0], [TEST[:100]], **options)


class NoisyDataset(Dataset):
    classes = list("abcdefghij")

    def __len__(self):
        return len(TRAIN)

    def __getitem__(self, index):
        return X[index] + torch.randn(1, 8, 8) / 10, Y[index]


def test_model_state_and_generators_are_unchanged():
    model, generator = build_network(), torch.Generator().manual_seed(1)
    model[3].eval()
    train, parameters = (
        DataLoader(NoisyDataset(), 64, shuffle=True, generator=generator),
        list(model.parameters()),
    )
    before = capture_state(model), generator.get_state().tolist()
    results = ls.analyze(model, train, create_loaders()[1], analyses={"embedding": {"images_per_class": 3}})
    assert (capture_state(model), generator.get_state().tolist()) == before
    assert all(a is b and a.grad is None for a, b in zip(parameters, model.parameters(), strict=True))
    assert results.setup.classes == NoisyDataset.classes
    assert "The train loader changes its samples at random" in " ".join(results.notes)


def test_calibration_removes_the_false_tail_of_an_untrained_model():
    torch.manual_seed(0)
    blocks = [(nn.Conv2d(16 if i else 1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for i in range(10)]
    model, (x, _) = nn.Sequential(*sum(blocks, ()), nn.Flatten(), nn.Linear(1024, 10)), TRAIN[:128]
    uncalibrated, calibrated = (
        ls.analyze(model, [x], [x], calibrate=calibrate) for calibrate in (False, True)
    )
    expected = compute_reference_saturation(deepcopy(model)[:28](x))  # with the batch's own statistics
    assert uncalibrated.main_layers[-1].saturation < expected - 0.25
    assert calibrated.main_layers[-1].saturation == expected
    assert calibrated.tail is None
    assert "10 batch norm layers" in " ".join(calibrated.notes)


@pytest.mark.parametrize("frozen", [False, True])
def test_briefly_trained_model_keeps_its_batch_norm_statistics(frozen):
    model, (x, y) = build_network(), TEST[:]
    model[1].momentum = 0 if frozen else 0.1
    results = ls.analyze(train_model(model), *create_loaders(), analyses=ONLY_SATURATION)
    assert results.test_loss == pytest.approx(F.cross_entropy(model(x), y).item(), rel=1e-5)
    assert ["count at most 10 updates" in caveat for caveat in results.setup.caveats] == [True] * (not frozen)


class SelfModifyingLinear(nn.Linear):
    def forward(self, x):
        self.weight.data = self.weight.data.renorm(2, 0, 0.1)
        self.bias.data.mul_(0.5)
        self.calls += 1
        return super().forward(x)


def test_weights_modified_by_the_forward_pass_are_restored():
    model = nn.Sequential(nn.Embedding(17, 4, max_norm=1), nn.Flatten(), head := SelfModifyingLinear(256, 10))
    head.calls, batches = torch.zeros(()), [((X[:50] * 16).long().flatten(1), Y[:50])]
    before = capture_state(model)
    ls.analyze(model, batches, batches, analyses=ONLY_SATURATION)
    ls.receptive_fields(nn.Sequential(nn.Flatten(), head), 16, channels=1)
    assert (capture_state(model), head.calls) == (before, 0)


def test_batch_norm_statistics_without_an_update_count_are_preserved(trained, plain):
    (model := deepcopy(trained))[1].num_batches_tracked.zero_()
    assert ls.analyze(model, *create_loaders()) == plain


def test_wrappers_and_compilation_do_not_change_results(trained, plain):
    inner_compiled = deepcopy(trained)
    inner_compiled[4] = torch.compile(inner_compiled[4], backend="eager")
    inner_compiled.compile(backend="eager")
    for model in (torch.compile(nn.DataParallel(trained), backend="eager"), inner_compiled):
        assert ls.analyze(model, *create_loaders()) == plain


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_model_is_measured_in_float32(trained, dtype):
    half = deepcopy(trained).to(dtype)
    before = capture_state(half)
    results = ls.analyze(
        half, *([(x.to(dtype), y)] for x, y in (TRAIN[:], TEST[:])), analyses=ONLY_SATURATION
    )
    assert capture_state(half) == before
    assert results.train_loss == pytest.approx(
        F.cross_entropy(half.float()(X[:320]), Y[:320]).item(), rel=1e-4
    )


class ByteScaler(nn.Module):
    def forward(self, x):
        return x / 16


INPUT_CASES = {
    "non-square": (lambda: [nn.Conv2d(1, 6, 3)], X.view(-1, 1, 4, 16)),
    "vectors": (lambda: [nn.Linear(64, 12)], X.flatten(1)),
    "series": (lambda: [nn.Conv1d(8, 6, 3)], X[:, 0]),
    "volumes": (lambda: [nn.Conv3d(1, 6, 2)], X.view(-1, 1, 4, 4, 4)),
    "bytes": (lambda: [ByteScaler(), nn.Conv2d(1, 6, 3)], (X * 16).byte()),
    "tokens": (lambda: [nn.Embedding(17, 2), nn.Flatten(), nn.Linear(128, 12)], (X * 16).long().flatten(1)),
}


@pytest.mark.parametrize(("layers", "x"), INPUT_CASES.values(), ids=INPUT_CASES)
def test_inputs_of_any_shape_and_dtype_are_measured(layers, x):
    torch.manual_seed(0)
    first = nn.Sequential(*layers())
    model = nn.Sequential(first, nn.ReLU(), nn.Flatten(), nn.Linear(first(x[:1]).numel(), 10))
    results = ls.analyze(model, [(x[:200], Y[:200])], [(x[200:300], Y[200:300])])
    assert results.layers[1].saturation == compute_reference_saturation(first(x[:200]))
    assert results.layers[1].probe_accuracy > 0.25  # of random features, where chance is 0.1
    assert results.border_layer is None


def test_border_of_a_wide_image_uses_its_longer_side():
    model, x = nn.Sequential(*(nn.Conv2d(1, 1, 5, padding=2) for _ in range(6))), [X[:8].view(-1, 1, 4, 16)]
    assert ls.analyze(model, x, x).border_layer == "4"  # four layers see 17 px


def test_unlabeled_data_disables_the_analyses_that_need_labels(trained, plain):
    for form in (lambda x: [x], lambda x: [{"image": x}], lambda x: [(x, x.sum((1, 2, 3)) / 7)]):
        results = ls.analyze(trained, form(X[:320]), form(X[320:480]))
        assert list_saturations(results) == list_saturations(plain)
        assert (results.test_accuracy, results.spec.analyses.enabled) == (None, ["saturation", "similarity"])


def test_similarity_failure_is_a_caveat_unless_similarity_was_requested():
    class PaddingTrimmer(nn.Sequential):
        def forward(self, tokens):
            return super().forward(tokens[:, : int((tokens > 0).sum(1).max())]).mean(1)

    tokens = torch.arange(1, 13).repeat(200, 1)
    tokens[1:, 5:] = 0  # so only the first sample's batch has its length
    model, without_similarity = (
        PaddingTrimmer(nn.Embedding(13, 8), nn.Linear(8, 8)),
        {"similarity": {"enabled": False}},
    )
    results = ls.analyze(model, [tokens], [tokens])
    assert results.similarity is None
    assert list_saturations(results) == list_saturations(
        ls.analyze(model, [tokens], [tokens], analyses=without_similarity)
    )
    assert "Layer similarity could not be measured" in results.setup.caveats[0]
    with pytest.raises(ls.LayerSpectraError, match="Layer similarity could not be measured"):
        ls.analyze(model, [tokens], [tokens], analyses={"similarity": {}})
    tokens[:, 4:], tokens[77] = 0, 1  # now a batch may be three times as long as the one that was traced
    with pytest.raises(ls.LayerSpectraError, match="The shape of 1 changes from batch to batch"):
        ls.analyze(model, *[[(tokens, torch.arange(200) % 8)]] * 2)


def test_advice_only_measures_latency_and_only_on_request(trained, plain):
    timed = ls.analyze(trained, *create_loaders(), analyses={"advice": {"batch_size": 3}})
    assert (plain.latency, timed.latency.batch_size, timed.advice) == (None, 3, [])
    assert "measured elsewhere" in timed.advice_summary
    assert timed.layers == plain.layers


def test_head_with_more_outputs_than_labels_needs_classes_for_an_accuracy(trained):
    three_classes = [(X[Y < 3][:90], Y[Y < 3][:90])]
    assert "10 outputs and the data 3 classes" in ls.analyze(trained, three_classes, three_classes).notes[0]
    assert (
        ls.analyze(
            trained, three_classes, three_classes, classes=range(10), analyses=ONLY_SATURATION
        ).test_accuracy
        > 0.8
    )


def test_single_logit_is_scored_as_two_classes():
    model, (x, y) = nn.Sequential(nn.Linear(64, 8), nn.Linear(8, 1)), (X[:99].flatten(1), Y[:99] % 2.0)
    results = ls.analyze(model, [(x, y)], [(x, y)])
    assert results.test_loss == pytest.approx(F.binary_cross_entropy_with_logits(model(x)[:, 0], y).item())
    assert results.test_accuracy == ((model(x)[:, 0] > 0) == y).double().mean()


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


OUTPUT_TRANSFORMS = {
    "softmax": (10, nn.Softmax(1)),
    "log softmax": (10, nn.LogSoftmax(1)),
    "a sigmoid for each class": (10, nn.Sigmoid()),
    "mean of softmaxes": (10, FunctionModule(lambda x: (x.softmax(1) + x.log_softmax(1).exp()) / 2)),
    "sigmoid": (1, nn.Sigmoid()),
    "log sigmoid": (1, nn.LogSigmoid()),
    "squeezed": (1, FunctionModule(lambda x: torch.sigmoid(x).squeeze())),
    "in place": (1, FunctionModule(torch.sigmoid_)),
    "clamped": (1, FunctionModule(lambda x: x.sigmoid().clamp(1e-7, 1 - 1e-7))),
    "both probabilities": (1, FunctionModule(lambda x: torch.cat([1 - x.sigmoid(), x.sigmoid()], 1))),
}


@pytest.mark.parametrize(("outputs", "ending"), OUTPUT_TRANSFORMS.values(), ids=OUTPUT_TRANSFORMS)
def test_probabilities_are_scored_like_their_logits(outputs, ending):
    torch.manual_seed(0)
    x, y = X[:99].flatten(1) * 3, Y[:99] % max(outputs, 2)
    logits = (body := nn.Sequential(nn.Linear(64, 8), nn.Linear(8, outputs)))(x).detach()
    probabilities = (
        logits.softmax(1) if outputs > 1 else torch.cat([1 - logits.sigmoid(), logits.sigmoid()], 1)
    )
    results = ls.analyze(
        nn.Sequential(body, ending), [(x, y)], [(x, y)], analyses={"probes": {"enabled": False}}
    )
    assert results.test_accuracy == (probabilities.argmax(1) == y).double().mean()
    assert results.test_loss == pytest.approx(F.nll_loss(probabilities.log(), y).item(), rel=1e-5)
    values = torch.linalg.svdvals(probabilities[y == 1].double())
    dimension = results.layers[-1].effective_dimension_by_class["1"]
    assert dimension == pytest.approx((values.norm() / values[0]).item())


@pytest.mark.parametrize(
    ("train", "options", "message"),
    [
        (TRAIN, {}, "must be an iterable of batches; got a TensorDataset"),
        ([], {}, "gave 0 samples"),
        ([(X, Y, Y)], {}, "which of a batch's 3 parts"),
        ([{"image": X, "fine_label": Y}], {}, "which of image, fine_label"),
        ([(X, Y[:5])], {}, "1797 inputs and 5 labels"),
        ([(X, Y - 1)], {}, "class indices from 0; got -1"),
        ([X], {}, "Only one of"),
        ([(X, Y), (X[..., :4], Y)], {}, "Resize or pad"),
        ([(X[..., :4], Y)], {}, r"\(1, 8, 4\) in `train`"),
        ([(X, Y)], {"classes": "ab"}, "from 0 to 9"),
        ([(X, Y)], {"unpack": lambda batch: batch[0], "analyses": {"probes": {}}}, "needs class labels"),
        ([(X, Y)], {"unpack": lambda batch: batch[0].repeat(1, 3, 1, 1)}, "cannot take a 3-channel"),
        ([(X / 0, Y)], {}, "NaN"),
        ([(X, Y)], {"analyses": {"probe": {}}}, "Did you mean 'probes'"),
    ],
)
def test_invalid_input_raises_with_its_cause_and_leaves_the_model_unchanged(train, options, message):
    before = capture_state(model := build_network())
    with pytest.raises(ValueError, match=message):
        ls.analyze(model, train, create_loaders()[1], **options)
    assert capture_state(model) == before


def test_frame_and_plot_match_the_results_document(plain):
    frame, traces = plain.to_frame(), {trace.name: trace for trace in plain.plot().data}
    assert list(frame.index) == ["input", "0", "4", "7", "softmax"]
    assert list(frame.field_min[:3]) == [1, 3, 5]
    for title, metric in (("Probe accuracy", "probe_accuracy"), ("Training data", "saturation")):
        expected = {
            layer.name: value for layer in plain.layers if (value := getattr(layer, metric)) is not None
        }
        assert dict(zip(traces[title].x, traces[title].y, strict=True)) == expected
        assert frame[metric].dropna().to_dict() == expected
    assert plain.to_frame("epoch").empty
    assert ls.Results().to_frame().dtypes.equals(frame.dtypes)
