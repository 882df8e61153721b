"""An installed copy runs the demo without the checkout. It uses this environment's dependencies."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import httpx
import pytest

from tests.support.installation import Installation, find_program

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def run_checked(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture
def source(tmp_path):
    """A git repository holding a copy of the working tree."""
    git, copy = find_program("git"), tmp_path / "source"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    run_checked(git, "init", "--quiet", cwd=copy)
    run_checked(git, "add", ".", cwd=copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    run_checked(git, *identity, "commit", "--quiet", "--message=Copy", cwd=copy)
    return copy


def install_package(target, environment):
    """Install `target` into a new virtual environment, and return the installed files' contents by path."""
    venv.create(environment, symlinks=True)
    packages = next(environment.glob("lib/*/site-packages"))
    # A directory in a .pth file is searched, but its own .pth files (the editable install) are not.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = [environment / "bin/python", *PIP[1:]]
    run_checked(*pip, "install", "--ignore-installed", "--no-compile", *OFFLINE, target, cwd=environment)
    installed_files = (path for path in packages.glob("layerspectra*/**/*") if path.is_file())
    return {
        path.relative_to(packages): path.read_bytes()
        for path in installed_files
        if path.name not in ("RECORD", "direct_url.json")  # these record the installation source
    }


@pytest.mark.timeout(600)
def test_wheel_and_git_url_install_identical_files_that_run_the_demo(source, tmp_path):
    run_checked(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
    environment = tmp_path / "environment"
    from_git = install_package(f"git+{source.as_uri()}", tmp_path / "other")
    assert install_package(*tmp_path.glob("*.whl"), environment) == from_git
    shutil.rmtree(source)
    print_location = "import layerspectra; print(layerspectra.__file__)"
    assert str(environment) in run_checked(environment / "bin/python", "-c", print_location, cwd=tmp_path)

    with Installation(tmp_path, [environment / "bin/layerspectra"]) as installation:
        server = installation.start_server("up", "--demo")
        demo = installation.client.runs()[::-1]
        assert [run.spec.model.name for run in demo] == ["vgg16", "resnet18", "mlp12"]
        for run in demo:
            results = installation.wait_for_results(run.id)
            assert (results.status, results.test_accuracy >= 0.95) == ("succeeded", True)
            assert all(
                layer.saturation and layer.effective_dimension and layer.probe_accuracy
                for layer in results.main_layers
            )
        assert (
            "text/css"
            in httpx.get(f"{installation.url}/assets/style.css", trust_env=False).headers["content-type"]
        )
        server.terminate()
        server.wait(20)
        installation.start_server("up", "--demo")
        assert len(installation.client.runs()) == 3
