"""The run page's figures and methodology, for a trained VGG16 and ResNet18."""

import plotly.graph_objects as go

from layerspectra.reporting.figures.layers import plot_summary
from layerspectra.schemas.results import Results
from layerspectra_frontend.components.methodology import describe_methodology
from layerspectra_frontend.pages.run import cards

PLOT_KEYS = ["spectral", "dimension", "tracks", "epochs", "fields", "learning"]
OPTIONS = {
    "heat": "saturation",
    "reading": "power_law_slope",
    "centered": True,
    "split": "test",
    "quantity": "loss",
}


def build_figures(results, keys):
    return [plot_summary(results), *(cards.build_figure(key, results, OPTIONS) for key in keys)]


def test_every_figure_is_valid_plotly_and_has_data(finished_results):
    assert all(
        go.Figure(figure).data for results in finished_results for figure in build_figures(results, PLOT_KEYS)
    )


def test_figures_of_a_queued_run_show_not_measured_yet():
    for figure in build_figures(Results(status="queued"), [*PLOT_KEYS, "projection loss", "ablation pool"]):
        assert go.Figure(figure).layout.annotations[0].text == "Not measured yet"


def test_methodology_describes_the_training_and_analysis_settings(finished_results):
    results = finished_results[0].model_copy(deep=True)
    results.spec.training.optimizer, results.spec.training.schedule = "nesterov", "step"
    results.spec.analyses.probes.solver, results.spec.analyses.probes.downsampling = "saga", "nearest"
    results.spec.analyses.saturation.max_side = 8
    methodology = describe_methodology(results)
    assert "Nesterov SGD at 0.001, times 0.1 every 30 epochs; momentum 0.9" in methodology["Training"]
    assert "SAGA" in methodology["Probes"]
    assert "nearest neighbor" in methodology["Probes"]
    assert "8 × 8" in methodology["Saturation"]
    results.spec.training.epochs, results.setup.checkpoint = 0, "vgg16.tv_in1k"
    results.test_interval, results.setup.no_accuracy = None, "The classes differ."
    methodology = describe_methodology(results)
    assert methodology["Training"] == "None: the pretrained weights vgg16.tv_in1k were measured"
    assert methodology["Accuracy"] == "The classes differ."
