"""Installation of plug-in analyses through real entry points."""

import os
import sys
from contextlib import contextmanager
from importlib import invalidate_caches
from pathlib import Path

import pytest

from layerspectra.spec.registry import ENTRY_POINT_GROUP, reload_registry


@contextmanager
def install_plugin(directory, package, source):
    """Install `source` as the one module of a distribution, for this process and those that it starts."""
    module = package.replace("-", "_")
    metadata_directory = directory / f"{module}-1.0.dist-info"
    metadata_directory.mkdir(parents=True, exist_ok=True)
    (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(
        f"[{ENTRY_POINT_GROUP}]\n{module} = {module}:ANALYSIS\n"
    )
    (directory / f"{module}.py").write_text(source)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(directory)
            patch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
            reload_registry()
            yield
    finally:
        sys.modules.pop(module, None)
        invalidate_caches()
        reload_registry()


def install_example_plugin(directory):
    """Install `example_plugin.py` as the distribution `layerspectra-example`."""
    source = Path(__file__).with_name("example_plugin.py").read_text()
    return install_plugin(directory, "layerspectra-example", source)


@pytest.fixture
def example_plugin(tmp_path_factory):
    with install_example_plugin(tmp_path_factory.mktemp("plugin")):
        yield
