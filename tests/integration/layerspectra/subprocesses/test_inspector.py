"""The inspector process, which describes models for the server."""

from pathlib import Path

import psutil
import pytest

from layerspectra.client import ApiError
from layerspectra.subprocesses.inspector import InspectionRequest, Inspector, InspectorError
from tests.support.installation import make_tiny_spec, wait_for_exit

INSPECTOR_MODULE = "layerspectra.subprocesses.inspector"


def test_one_inspector_serves_previews_without_a_worker_and_exits_with_the_server(installation):
    server, client = installation.start_server("serve"), installation.client
    for model, resolution, field in (("vgg15", 32, "model.name"), ("vgg16", 8, "resolution")):
        with pytest.raises(ApiError) as raised:
            client.preview({"name": model}, resolution)
        assert (raised.value.status, list(raised.value.fields)) == (422, [field])
    assert installation.list_descendants(server, INSPECTOR_MODULE) == []

    assert client.preview({"name": "vgg16"}, 32).border_layer == "conv8"
    (inspector,) = installation.list_descendants(server, INSPECTOR_MODULE)
    assert (
        client.preview({"name": "resnet18"}, 224, classes=1000).parameters == 11_689_512
    )  # as in torchvision
    fixed_size_model, any_size_model = {"name": "torchvision:alexnet"}, {"name": "torchvision:resnet18"}
    for model, resolution in ((fixed_size_model, 224), (any_size_model, 32)):
        assert client.preview(model, 32, adapt=True).resolution == resolution
        assert client.submit(make_tiny_spec(model=model)).spec.data.resolution == resolution
    with pytest.raises(ApiError, match="Did you mean 'conv7'"):
        client.submit(make_tiny_spec(training={"compressed_layer": "conv_7"}))
    assert installation.list_descendants(server, INSPECTOR_MODULE) == [inspector]
    if (maps := Path(f"/proc/{server.pid}/maps")).exists():
        assert "libtorch" not in maps.read_text()

    inspector.kill()
    assert wait_for_exit([inspector])
    assert client.preview({"name": "vgg16"}, 32).border_layer == "conv8"
    assert installation.list_descendants(server, INSPECTOR_MODULE) == []  # the response was cached
    assert client.preview({"name": "vgg13"}, 32).border_layer == "conv7"
    (inspector,) = installation.list_descendants(server, INSPECTOR_MODULE)
    server.kill()
    assert wait_for_exit([inspector])


def test_inspector_is_killed_after_a_timeout():
    existing_children = set(psutil.Process().children())
    with pytest.raises(InspectorError, match="in time"):
        Inspector().send_request(InspectionRequest(), timeout=0.05)
    assert set(psutil.Process().children()) <= existing_children
