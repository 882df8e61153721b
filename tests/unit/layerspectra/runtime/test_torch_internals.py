"""Contract tests: each one fails if torch renames a private name or changes its behavior."""

import re
import sys
from copy import copy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import BaseTorchFunctionMode
from torch.utils.data import DataLoader

from layerspectra.runtime import torch_internals


def test_base_classes_cover_all_batch_norm_and_dropout_modules():
    norms = [nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm, nn.LazyBatchNorm2d]
    dropouts = [nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout]
    assert all(issubclass(norm, torch_internals.BatchNormBase) for norm in norms)
    assert all(issubclass(dropout, torch_internals.DropoutBase) for dropout in dropouts)
    assert not issubclass(nn.InstanceNorm2d, torch_internals.BatchNormBase)


def test_view_base_is_the_root_tensor():
    tensor = torch.zeros(4, 4)
    assert torch_internals.get_view_base(tensor.T[1:]) is tensor
    assert torch_internals.get_view_base(tensor) is None


@pytest.mark.parametrize("register", [nn.Module.register_forward_hook, nn.Module.register_forward_pre_hook])
def test_forward_hooks_are_detected_until_removed(register):
    with register(module := nn.ReLU(), print):
        assert torch_internals.has_forward_hooks(module)
    assert not torch_internals.has_forward_hooks(module)


def test_replaced_tensors_are_used_until_attributes_are_restored():
    norm = nn.BatchNorm1d(2)
    original, attributes = norm.state_dict(keep_vars=True), dict(vars(norm))
    torch_internals.replace_registered_tensors(
        norm, lambda tensors: {name: torch.full_like(tensor, 7) for name, tensor in tensors.items()}
    )
    assert norm.weight.tolist() == norm.running_mean.tolist() == [7, 7]
    vars(norm).update(attributes)
    assert all(tensor is original[name] for name, tensor in norm.state_dict(keep_vars=True).items())


def test_replaced_submodules_run_until_attributes_are_restored():
    model, x = nn.Sequential(nn.ReLU()), -torch.ones(1)
    attributes = dict(vars(model))
    torch_internals.replace_submodules(model, lambda _: nn.Identity())
    assert model(x) == -1
    vars(model).update(attributes)
    assert model(x) == 0


def test_compiled_wrapper_is_detected_and_unwrapped():
    wrapper = torch.compile(module := nn.ReLU(), backend="eager")
    assert torch_internals.is_compiled_wrapper(wrapper)
    assert not torch_internals.is_compiled_wrapper(module)
    assert torch_internals.unwrap_compiled(wrapper) is module


def test_compiled_prefixes_are_stripped_from_state_dict_keys():
    model = torch.compile(nn.Sequential(torch.compile(nn.Linear(1, 1), backend="eager")), backend="eager")
    assert list(map(torch_internals.strip_compiled_prefixes, model.state_dict())) == ["0.weight", "0.bias"]


def test_disabled_compiled_call_runs_eagerly():
    class Reporter(nn.Module):
        def forward(self, x):
            return x + torch.compiler.is_compiling()

    (module := Reporter()).compile(backend="eager")
    assert module(torch.zeros(1)) == 1
    torch_internals.disable_compiled_call(module)
    assert module(torch.zeros(1)) == 0


def test_compiler_import_is_detected(monkeypatch):
    torch_internals.import_compiler()
    assert torch_internals.is_compiler_imported()
    compiler_package = type(torch.compile(nn.ReLU(), backend="eager")).__module__.rpartition(".")[0]
    monkeypatch.delitem(sys.modules, compiler_package)
    assert not torch_internals.is_compiler_imported()


def test_function_modes_are_listed_outermost_first():
    with BaseTorchFunctionMode() as outer, BaseTorchFunctionMode() as inner:
        assert torch_internals.get_function_modes() == [outer, inner]
    assert torch_internals.get_function_modes() == []


def test_ordered_effect_survives_dead_code_elimination():
    @torch.library.custom_op("layerspectra_test::observe", mutates_args=())
    def observe_tensor(x: torch.Tensor) -> None: ...

    def count_calls_in_graph():
        graph = make_fx(lambda x: (observe_tensor(x), x + 1)[1])(torch.ones(1)).graph
        graph.eliminate_dead_code()
        return sum("observe" in str(node.target) for node in graph.nodes)

    observe_tensor.register_fake(lambda _: None)
    assert count_calls_in_graph() == 0
    torch_internals.register_ordered_effect(observe_tensor)
    assert count_calls_in_graph() == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_discarding_the_iterator_of_a_copy_starts_new_workers():
    loader = DataLoader(range(2), num_workers=1, persistent_workers=True, multiprocessing_context="fork")
    iterator, loader_copy = iter(loader), copy(loader)
    assert iter(loader_copy) is iterator
    torch_internals.discard_loader_iterator(loader_copy)
    assert iter(loader_copy) is not iterator
    assert iter(loader) is iterator


def test_conv_forward_override_applies_only_within_the_context():
    def negate_convolution(module, x, weight, bias):
        return -torch_internals.call_default_conv_forward(module, x, weight, bias)

    conv, x = nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect"), torch.randn(1, 2, 4, 4)
    expected = conv(x)
    with torch_internals.override_conv_forward(conv, negate_convolution):
        assert torch_internals.has_conv_forward_override(conv)
        assert torch.equal(conv(x), -expected)
    assert not torch_internals.has_conv_forward_override(conv)
    assert torch.equal(conv(x), expected)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch is built without oneDNN")
def test_onednn_linear_multiplies_by_the_transpose():
    left, right = torch.randn(5, 7), torch.randn(7, 3)
    for transposed in (right.T, right.T.contiguous()):
        torch.testing.assert_close(torch_internals.call_onednn_linear(left, transposed), left @ right)


def test_no_other_library_module_uses_private_torch_names():
    private_attributes = {name for name in dir(nn.Conv2d(1, 1, 1)) if re.match(r"_[a-z]", name)}
    private_attributes |= {"_base", "_iterator", "_orig_mod"}
    attribute_pattern = rf'(?<!self)[."]({"|".join(private_attributes)})\b'
    pattern = re.compile(rf"\btorch(\.\w+)*\._[a-zA-Z]|from torch\S* import (.*, )?_|{attribute_pattern}")
    internals_path = Path(torch_internals.__file__)
    paths = set(internals_path.parents[1].rglob("*.py")) - {internals_path}
    assert {path.name: match[0] for path in paths if (match := pattern.search(path.read_text()))} == {}
