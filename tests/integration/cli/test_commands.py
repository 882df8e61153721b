"""The run, submit, inspect and datasets commands, as subprocesses."""

import json
import signal
import socket
from importlib.metadata import version

import pytest
from PIL import Image
from sklearn.datasets import load_digits

from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec, wait_for_exit, wait_until


def test_run_prints_only_the_results_document_and_stores_it(running_server):
    result = running_server.run_command(
        "run", running_server.write_spec_file(make_tiny_spec(name="[red]:smile:")), "--json"
    )
    document = json.loads(result.stdout)
    assert (result.returncode, document["status"], document["border_layer"]) == (0, "succeeded", "conv6")
    assert document == running_server.client.results(document["id"]).model_dump(mode="json")
    assert "Training" in result.stderr


def test_a_run_works_in_an_ascii_locale(installation):
    installation.environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = installation.run_command("run", installation.write_spec_file(make_tiny_spec(name="café")))
    assert (result.returncode, result.stdout[:4]) == (0, "caf?")


def test_submit_queues_and_can_wait(running_server):
    file = running_server.write_spec_file(make_tiny_spec(name="[red]:smile:"))
    queued = running_server.run_command("submit", file, "--url", running_server.url)
    waited = running_server.run_command(
        "submit", "-", "--url", running_server.url, "--wait", input=file.read_text()
    )
    assert running_server.client.run(queued.stdout.strip()).status == "succeeded"
    assert (waited.returncode, waited.stdout[:12]) == (0, "[red]:smile:")
    assert "conv8" in waited.stdout


@pytest.mark.parametrize(
    ("signal_number", "status"), [(signal.SIGINT, "cancelled"), (signal.SIGKILL, "failed")]
)
def test_signal_ends_foreground_run_and_its_processes(running_server, signal_number, status):
    command = running_server.spawn_command(
        "run",
        running_server.write_spec_file(
            make_tiny_spec(10_000, name=f"stop {status}", analyses=ALL_ANALYSES_DISABLED)
        ),
    )
    (run,) = wait_until(lambda: running_server.client.runs(search=f"stop {status}"))
    running_server.wait_for_first_epoch(run.id)
    children = running_server.list_descendants(command)
    command.send_signal(signal_number)
    assert command.wait(20) != 0
    assert wait_for_exit(children)
    assert (
        running_server.wait_for_results(run.id).status,
        running_server.wait_for_results(run.id).epochs[0].epoch,
    ) == (
        status,
        1,
    )


def test_the_version_is_printed(installation):
    assert installation.run_command("--version").stdout == f"{version('layerspectra')}\n"


def test_inspect_needs_no_data(installation):
    document = json.loads(installation.run_command("inspect", "vgg16", "--resolution", 32, "--json").stdout)
    assert (document["border_layer"], document["test_accuracy"]) == ("conv8", None)
    assert {"min": 196, "max": 196}.items() <= document["layers"][13]["receptive_field"].items()
    table = installation.run_command("inspect", "resnet18", "--no-skips", "--no-stem-downsampling").stdout
    assert ("layer3.1.conv2" in table, "downsample." in table, "64×32×32" in table) == (True, False, True)
    assert not installation.home.exists()


def test_registered_directory_can_be_trained_on(running_server, tmp_path):
    digits = load_digits(n_class=3)
    for index, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (class_directory := tmp_path / f"digit {label}").mkdir(exist_ok=True)
        Image.fromarray((image * 15).astype("uint8")).save(class_directory / f"{index}.png")
    assert running_server.run_command("datasets", "add", "three", tmp_path).returncode == 0
    listed = {
        line.split()[0]: line for line in running_server.run_command("datasets", "list").stdout.splitlines()
    }
    assert ["needs your copy" in listed[name] for name in ("three", "imagenet")] == [False, True]
    training = {"epochs": 6, "batch_size": 32, "schedule": "cosine"}
    run = running_server.client.submit(make_tiny_spec(data={"name": "three"}, training=training))
    results = running_server.wait_for_results(run.id)
    assert (results.spec.data.augmentation, list(results.class_samples)) == (
        [],
        ["digit 0", "digit 1", "digit 2"],
    )
    assert results.test_accuracy > 0.95


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "spec.json"], "training.epoch: Unknown key 'epoch'. Did you mean 'epochs'?"),
        (["presets", "show", "tail-kind"], "Did you mean 'tail-kinds'"),
        (["presets", "show", "stem", "--set", "training.epoch=1"], "Did you mean 'training.epochs'"),
        (["presets", "show", "stem", "--set", "model.name=[vgg11]"], "not a JSON list"),
        (["show", "absent"], "no run or group 'absent'"),
        (["inspect", "vgg11", "--no-skips"], "only a ResNet"),
        (["inspect", "resnet"], "Did you mean 'resnet"),
        (["inspect", "vgg11", "--resolution", 16], "16 px is too small for VGG11"),
        (["datasets", "add", "mine", "nowhere"], "nowhere does not exist"),
        (["worker", "--device", "cuda:99"], "no device 'cuda:99'"),
    ],
)
def test_invalid_input_exits_non_zero_with_a_message(installation, arguments, message):
    installation.write_spec_file(make_tiny_spec(training={"epoch": 1}))
    failed = installation.run_command(*arguments)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert message in failed.stderr
    assert "Traceback" not in failed.stderr


def test_a_busy_port_and_a_missing_server_are_named(installation):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        result = installation.run_command(
            "submit", installation.write_spec_file(make_tiny_spec()), "--url", f"http://127.0.0.1:{port}"
        )
        assert "Is the server running?" in result.stderr
        listener.listen()
        assert f"Cannot listen on port {port}" in installation.run_command("up", "--port", port).stderr
