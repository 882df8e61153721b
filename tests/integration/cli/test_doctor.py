"""`layerspectra doctor`, with real training on each available device."""

import pytest
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from layerspectra.record import WEIGHTS_FILE
from layerspectra.sdk import doctor
from layerspectra_cli.main import app
from tests.support.experiments import DEVICES


def invoke_doctor(*arguments):
    return CliRunner().invoke(app, ["doctor", *arguments])


@pytest.mark.parametrize("device", DEVICES)
def test_working_device_passes_all_checks(device):
    result = invoke_doctor("--device", device)
    assert result.exit_code == 0, result.output
    assert result.stdout.count(" ok ") == len(doctor.TOLERANCES) + 2
    for text in ("NVIDIA driver: ", "trains in ", f"All checks passed on {device}."):
        assert text in result.stdout


def test_bfloat16_rounding_on_one_side_is_a_mismatch(monkeypatch):
    add_analyses = doctor.add_analyses

    def add_analyses_with_rounded_weights(spec, names, fingerprint, registry, run_directory, *arguments):
        weights = load_file(run_directory / WEIGHTS_FILE)
        weights["conv1.weight"] = weights["conv1.weight"].bfloat16().float()
        save_file(weights, run_directory / WEIGHTS_FILE)
        add_analyses(spec, names, fingerprint, registry, run_directory, *arguments)

    monkeypatch.setattr(doctor, "add_analyses", add_analyses_with_rounded_weights)
    monkeypatch.setitem(doctor.TEST_RUN, "training", {"epochs": 1})
    result = invoke_doctor("--device", "cpu")
    assert result.exit_code == 1
    assert "FAILED" in result.stdout
    assert "cpu: Eigenvalues / their sum: error" in result.stderr


def test_device_error_is_reported_after_the_completed_checks(monkeypatch):
    def raise_device_error(*_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(doctor, "run_experiment", raise_device_error)
    result = invoke_doctor("--device", "cpu")
    assert result.exit_code == 1
    assert "Covariance of generated data" in result.stdout
    assert "cpu: RuntimeError: no kernel image is available" in result.stderr


def test_unknown_device_is_rejected():
    result = invoke_doctor("--device", "cuda:99")
    assert result.exit_code == 1
    assert "no device 'cuda:99'" in result.stderr
