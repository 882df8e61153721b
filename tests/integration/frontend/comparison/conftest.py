import pytest

from layerspectra.schemas.view import View
from layerspectra_frontend.cache import cache_by_revision
from layerspectra_frontend.comparison.run_data import load_displayed_runs


@pytest.fixture(scope="session")
def results_at(running_server):
    return cache_by_revision(running_server.client, 32, running_server.client.results)


@pytest.fixture
def load_view(running_server, finished_results, results_at):
    """A function that takes view options, and returns the displayed VGG16 and ResNet18, and the view."""

    def load_with_options(**options):
        view = View(runs=[results.id for results in finished_results], **options)
        return load_displayed_runs(running_server.client, results_at, view), view

    return load_with_options
