import pytest

from tests.support.auth_server import PUBLIC_URL, AuthServer


@pytest.fixture(scope="session")
def auth_server(tmp_path_factory):
    with AuthServer(tmp_path_factory.mktemp("auth"), PUBLIC_URL) as server:
        yield server
