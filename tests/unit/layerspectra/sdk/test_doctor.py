from math import inf, nan

import pytest

from layerspectra.sdk import doctor

EXPECTED = {"conv1": [1, 2], "conv2": [3, 4]}


@pytest.mark.parametrize(
    ("actual", "error", "location"),
    [
        (EXPECTED, 0, ""),
        (EXPECTED | {"conv1": [1.25, 2]}, 0.25, "conv1"),
        ({"conv1": [1.25, 2], "conv2": [3, 3]}, 1, "conv2"),
        (EXPECTED | {"conv2": [3, nan]}, inf, "conv2"),
        ({"conv1": [1, 2]}, inf, "conv2"),
        (EXPECTED | {"conv3": [0]}, inf, "conv3"),
    ],
)
def test_comparison_reports_largest_error_and_its_location(actual, error, location):
    check = doctor.compare_values("measure", actual, EXPECTED, tolerance=0.5)
    assert (check.error, check.location, check.passed) == (error, location, error <= 0.5)


def test_comparison_without_values_fails():
    assert not doctor.compare_values("measure", {}, {}, tolerance=1).passed


def test_default_devices_are_all_gpus_and_the_cpu(monkeypatch):
    for module in ("layerspectra.sdk.doctor", "layerspectra.runtime.device"):
        monkeypatch.setattr(f"{module}.list_default_devices", lambda: ["cuda:0", "cuda:1"])
    assert doctor.resolve_device_names([]) == ["cuda:0", "cuda:1", "cpu"]
    assert doctor.resolve_device_names(["cuda", "cuda:0"]) == ["cuda:0"]


def test_driver_that_torch_cannot_use_is_reported(monkeypatch):
    monkeypatch.setattr(doctor, "get_driver_version", lambda: "580.1")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert doctor.describe_environment()["NVIDIA driver"].startswith("580.1 (torch cannot use it")
