import pytest

from tests.support.custom_models import create_model_store


@pytest.fixture
def model_store(tmp_path):
    return create_model_store(tmp_path)
