import pytest
import torch

from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.device import resolve_device_name, uses_avx512_onednn


@pytest.mark.parametrize(
    ("capability", "variables", "expected"),
    [
        ("AVX512", {}, True),
        ("AVX512", {"ONEDNN_MAX_CPU_ISA": "avx512_core_bf16"}, True),
        ("AVX512", {"ONEDNN_MAX_CPU_ISA": "AVX2"}, False),
        ("AVX512", {"DNNL_MAX_CPU_ISA": "AVX2_VNNI"}, False),
        ("AVX2", {"ONEDNN_MAX_CPU_ISA": "ALL"}, False),
    ],
)
def test_avx512_requires_cpu_support_and_no_isa_cap(capability, variables, expected, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr("layerspectra.runtime.device.os.environ", variables)
    assert uses_avx512_onednn.__wrapped__() is expected


def test_unknown_device_error_lists_available_devices():
    with pytest.raises(LayerSpectraError, match=r"no device 'cuda:99'\. Available devices: .*cpu"):
        resolve_device_name("cuda:99")
