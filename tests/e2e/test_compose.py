"""docker-compose.yml is valid, and its commands and health checks work when run as plain processes."""

import os
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from layerspectra.client import Client
from tests.support.installation import Installation, find_program, wait_for_exit, wait_until

ROOT = Path(__file__).parents[2]


def render_configuration(directory, **variables):
    """Run `docker-compose config` on a copy, so that the developer's .env is not read."""
    shutil.copy(ROOT / "docker-compose.yml", directory)
    command = [find_program("docker-compose"), "--profile", "gpu", "config"]
    environment = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services(postgres, tmp_path_factory):
    result = render_configuration(
        tmp_path_factory.mktemp("compose"),
        POSTGRES_PASSWORD=postgres.password,
        LAYERSPECTRA_PUBLIC_URL="https://lab.test/spectra",
    )
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(result.stdout.replace("$$", "$"))["services"]  # it prints each $ twice


def test_there_is_no_default_password(tmp_path):
    result = render_configuration(tmp_path)
    assert result.returncode
    assert "Set POSTGRES_PASSWORD in .env" in result.stderr


def test_ports_are_on_loopback_and_only_the_gpu_profile_reserves_devices(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert ["127.0.0.1" in str(port) for port in ports] == [True, True]
    (gpu,) = (service for service in services.values() if "deploy" in service)
    (device,) = gpu["deploy"]["resources"]["reservations"]["devices"]
    assert (gpu["profiles"], device["driver"], device["capabilities"]) == (["gpu"], "nvidia", ["gpu"])
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]


def test_build_context_holds_only_the_packages():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    directories = {Path(path).parts[0] for path in project["tool"]["setuptools"]["package-dir"].values()}
    assert "*" in lines
    assert {line[1:] for line in lines if line[0] == "!"} == directories | {
        "LICENSE",
        "README.md",
        "pyproject.toml",
    }


def test_services_extend_an_imported_run_for_a_member(services, postgres, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    name = postgres.create_database(migrated=False).rpartition("/")[2]
    replacements = {
        "database:5432/layerspectra": f"127.0.0.1:{postgres.port}/{name}",
        "/data": str(tmp_path / "home"),
    }
    replacements |= {"5432": str(postgres.port), "8050": str(port)}

    def localize_text(text):
        match = next((original for original in replacements if original in text), None)
        return text.replace(match, replacements[match]) if match else text

    with Installation(tmp_path, command=()) as installation:
        path = os.pathsep.join(map(str, [Path(sys.executable).parent, postgres.programs]))

        def prepare_service(service):
            variables = {key: localize_text(value) for key, value in services[service]["environment"].items()}
            installation.environment = os.environ | {"PATH": path} | variables
            return map(localize_text, services[service].get("command") or ())

        def is_healthy(service):
            prepare_service(service)
            _, *command = services[service]["healthcheck"]["test"]
            return installation.run_command(*map(localize_text, command)).returncode == 0

        assert is_healthy("database")
        assert "was created" in installation.run_command(*prepare_service("migrate")).stderr
        assert (is_healthy("server"), is_healthy("worker")) == (False, False)
        started = [installation.spawn_command(*prepare_service(service)) for service in ("server", "worker")]
        token = installation.run_command("layerspectra", "tokens", "create", "member-2").stdout.strip()
        imported = installation.run_command(
            "layerspectra", "import", ROOT / "tests/fixtures/export_1.zip"
        ).stdout.strip()
        wait_until(lambda: is_healthy("server"))
        url = f"http://127.0.0.1:{port}/spectra"
        assert httpx.get(f"{url}/api/runs", trust_env=False).status_code == 401
        installation.client = Client(url, token=token)
        run = installation.client.extend(imported, 1)
        results = installation.wait_for_results(run.id)
        assert (results.status, run.owner, len(results.epochs)) == ("succeeded", "member-2", 2)
        assert results.epochs[:1] == installation.client.results(imported).epochs
        assert is_healthy("worker")
        processes = [psutil.Process(process.pid) for process in started]
        processes += [child for process in started for child in installation.list_descendants(process)]
        assert postgres.secret not in str([process.cmdline() for process in processes])
    assert [process.returncode for process in started] == [0, 0]
    wait_for_exit(processes)
    logs = [*tmp_path.glob("output-*"), *tmp_path.glob("home/runs/*/log.txt")]
    assert [postgres.secret in log.read_text() for log in logs] == [False] * 4
