from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from torchvision import datasets

from layerspectra.data.published_layouts import PUBLISHED_LAYOUTS


class MirrorHandler(SimpleHTTPRequestHandler):
    """Serves files. A file named `truncate` halves each response, and one named `stall` withholds it."""

    def copyfile(self, source, output):
        body, directory = source.read(), self.server.directory
        if (directory / "stall").exists():
            self.rfile.read(1)  # blocks until the client disconnects
        else:
            output.write(body[: len(body) // 2] if (directory / "truncate").exists() else body)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Redirect all dataset downloads to a loopback server, and yield the directory that it serves."""
    (directory := tmp_path / "mirror").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(MirrorHandler, directory=directory))
    server.directory = directory
    Thread(target=server.serve_forever, args=[0.01]).start()
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setenv("no_proxy", "*")
    for dataset_class in (datasets.MNIST, datasets.FashionMNIST):
        monkeypatch.setattr(dataset_class, "mirrors", [url])
    for dataset_class in (datasets.CIFAR10, datasets.CIFAR100):
        monkeypatch.setattr(dataset_class, "url", url + dataset_class.filename)
    for name, layout in PUBLISHED_LAYOUTS.items():
        if layout.download:
            local_source = layout.download._replace(url=url + layout.download.url.rpartition("/")[2])
            monkeypatch.setitem(PUBLISHED_LAYOUTS, name, layout._replace(download=local_source))
    yield directory
    server.shutdown()
    server.server_close()
