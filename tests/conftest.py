import os

import pytest
from hypothesis import HealthCheck, settings

from layerspectra.data.registry import DatasetRegistry
from tests.support.installation import Installation, open_database
from tests.support.postgres import PostgresServer

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=HealthCheck,
)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("LAYERSPECTRA_")]:
    del os.environ[variable]  # the tests must never open the developer's own database

# The Hugging Face client overflows poll() with a timeout over about 24 days.
if etag_timeout := os.environ.get("HF_HUB_ETAG_TIMEOUT"):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(etag_timeout), 86400))


def pytest_collection_modifyitems(items):
    """Order the slowest directories first, so that the xdist processes finish together."""
    priorities = {"e2e": 0, "integration": 1}
    items.sort(key=lambda item: priorities.get(item.nodeid.split("/")[1], 2))


@pytest.fixture
def registry(tmp_path):
    return DatasetRegistry(tmp_path / "datasets")


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server for the whole session. A test that stops it must restart it."""
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """The URL of a migrated PostgreSQL database, or None for SQLite in the home directory."""
    return request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_url(request):
    """Like `database_url`, but the PostgreSQL database has no tables."""
    return (
        request.getfixturevalue("postgres").create_database(False) if request.param == "postgresql" else None
    )


@pytest.fixture
def database(tmp_path):
    """The database of `installation`."""
    with open_database(tmp_path / "home") as database:
        yield database


@pytest.fixture
def any_database(tmp_path, database_url):
    with open_database(tmp_path / "home", database_url) as database:
        yield database


@pytest.fixture
def installation(tmp_path):
    with Installation(tmp_path) as installation:
        yield installation


@pytest.fixture(scope="session")
def running_server(tmp_path_factory):
    """One `layerspectra up` for the tests that leave it running."""
    with Installation(tmp_path_factory.mktemp("server")) as installation:
        installation.start_server("up")
        yield installation


@pytest.fixture(scope="session")
def finished_results(running_server):
    """The results of a small VGG and a small ResNet, trained by `running_server`."""
    training = {"epochs": 4, "batch_size": 32, "schedule": "cosine"}
    specs = [
        {"model": {"name": name, "width_divisor": 8}, "data": {"name": "digits"}, "training": training}
        for name in ("vgg16", "resnet18")
    ]
    runs = [running_server.client.submit(spec) for spec in specs]
    return [running_server.wait_for_results(run.id) for run in runs]


@pytest.fixture
def isolated_home(tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERSPECTRA_HOME", str(tmp_path))
