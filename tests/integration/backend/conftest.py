import httpx
import pytest

from layerspectra.client import TIMEOUT_SECONDS, Client
from tests.support.installation import Installation


def serve_api(directory, database_url):
    with Installation(directory, database_url=database_url) as installation:
        installation.start_server("serve")
        with httpx.Client(base_url=installation.url, timeout=TIMEOUT_SECONDS, trust_env=False) as http:
            yield http


@pytest.fixture(scope="session")
def sqlite_api(tmp_path_factory):
    yield from serve_api(tmp_path_factory.mktemp("api"), None)


@pytest.fixture(scope="session")
def postgresql_api(tmp_path_factory, postgres):
    yield from serve_api(tmp_path_factory.mktemp("api"), postgres.create_database())


@pytest.fixture(params=["sqlite", "postgresql"])
def api(request):
    """An HTTP client of a session-wide server without a worker, so that runs stay queued."""
    return request.getfixturevalue(f"{request.param}_api")


@pytest.fixture
def client(api, tmp_path, monkeypatch):
    """A `Client` of the same server, with its outbox in `tmp_path`."""
    monkeypatch.setenv("LAYERSPECTRA_HOME", str(tmp_path))
    with Client(str(api.base_url)) as client:
        yield client
