"""Drop-off, its correlation with accuracy, and the projection t-tests."""

import csv
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from layerspectra.findings.drop_off import build_drop_off_scatter, compute_drop_off, format_correlation
from layerspectra.findings.seed_tests import build_projection_tables, compute_t_test
from layerspectra.record import Projection
from layerspectra.reporting.projection_export import format_projection_csv, format_projection_latex
from layerspectra.schemas.api import Run


def make_run(seed, model="vgg13", name="VGG13", **fields):
    spec = {"model": {"name": model}, "data": {"name": "digits"}, "training": {"seed": seed}}
    identity = {"id": f"{model}-{seed}", "name": f"{name}, seed {seed}", "status": "succeeded", "spec": spec}
    state = {
        "progress": 1,
        "revision": 1,
        "created_at": datetime.now(UTC),
        "adding": [],
        "near_chance": False,
    }
    required_defaults = {name: None for name, field in Run.model_fields.items() if field.is_required()}
    return Run(**required_defaults | identity | state | fields)


def make_projection(accuracy, delta=0.99, dimensions=100):
    return Projection(
        delta=delta,
        method="centered",
        layers="main",
        dimensions=dimensions,
        mean_saturation=dimensions / 1000,
        test_accuracy=accuracy,
        test_loss=1,
    )


def build_tables(baseline, projected, **options):
    runs = [make_run(seed, test_accuracy=accuracy, **options) for seed, accuracy in enumerate(baseline)]
    measured = {
        run.id: [make_projection(accuracy, dimensions=100 + index)]
        for index, (run, accuracy) in enumerate(zip(runs, projected, strict=True))
    }
    return build_projection_tables(runs, measured)


@pytest.mark.parametrize(
    ("mean", "std", "n", "t", "p"), [(0.0178, 0.0136, 26, 6.67, 0), (0.0031, 0.0046, 15, 2.61, 0.02)]
)
def test_t_test_matches_paper_values(mean, std, n, t, p):
    """Tables 10 and 12 print 6.68 and 2.63, from unrounded values."""
    assert compute_t_test(mean, std, n) == (pytest.approx(t, abs=0.005), pytest.approx(p, abs=0.001))


@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 1000)), min_size=2, max_size=20))
def test_projection_table_matches_scipy_paired_t_test(counts):
    baseline, projected = np.array(counts).T / 1000
    (table,) = build_tables(baseline, projected)
    (row,) = table.rows
    assert (table.title, row.n, row.mean_dimensions) == ("VGG13", len(counts), 100 + (len(counts) - 1) / 2)
    assert (row.mean_difference, row.deviation) == pytest.approx(
        (np.mean(baseline - projected), np.std(baseline - projected, ddof=1))
    )
    if len({a - b for a, b in counts}) > 1:
        assert (row.t, row.p) == pytest.approx(tuple(stats.ttest_rel(baseline, projected)))


@pytest.mark.parametrize(("baseline", "projected"), [([0.8], [0.7]), ([0.8, 0.3, 0.45], [0.7, 0.2, 0.35])])
def test_t_test_is_undefined_for_one_seed_or_equal_differences(baseline, projected):
    row = build_tables(baseline, projected)[0].rows[0]
    assert (row.mean_difference, row.t, row.p) == (pytest.approx(0.1), None, None)


def test_samples_are_distinct_seeds_with_equal_settings():
    runs = [make_run(seed, model, test_accuracy=0.8) for model in ("vgg11", "vgg13") for seed in (0, 1)]
    runs += [make_run(1, test_accuracy=0.8, id="again"), make_run(2, id="unfinished")]
    tables = build_projection_tables(runs, {run.id: [make_projection(0.7)] for run in runs[:-1]})
    assert [table.runs for table in tables] == [["vgg11-0", "vgg11-1"], ["vgg13-0", "vgg13-1"]]


def test_exports_contain_values_and_escape_run_name():
    tables = build_tables([0.8, 0.81, 0.8], [0.9, 0.9, 0.91], name=r'=1+1 & "50%" \input{x}')
    (row,) = csv.DictReader(format_projection_csv(tables).splitlines())
    assert row["title"] == r"""'=1+1 & "50%" \input{x}"""
    assert float(row["t"]) == pytest.approx(-10 * 3**0.5)
    latex = format_projection_latex(tables)
    assert r'=1+1 \& "50\%" \textbackslash{}input\{x\}' in latex
    assert r"\textbf{0.99} & \textbf{3} & \textbf{0.9033} & \textbf{$-$0.1000} & \textbf{0.0100}" in latex
    assert latex.isascii()


@given(st.lists(st.floats(1, 30), min_size=3, max_size=20, unique=True))
def test_drop_off_is_the_least_squares_slope_from_the_peak(values):
    layers = [(str(index), "main", value) for index, value in enumerate(values)]
    drop_off, peak = compute_drop_off([*layers[:2], ("shortcut", "side", 99), *layers[2:]]), np.argmax(values)
    assert (drop_off.peak_layer, drop_off.peak) == (str(peak), max(values))
    if peak == len(values) - 1:
        assert drop_off.slope is None
    else:
        slope = np.polyfit(np.linspace(0, 1, len(values))[peak:], np.array(values[peak:]) / max(values), 1)[0]
        assert drop_off.slope == pytest.approx(slope, abs=1e-9)
    assert compute_drop_off([*layers, ("unmeasured", "output", None)]) is None


def test_scatter_reports_pearson_correlation_and_count():
    pairs = [(0.5, -0.2), (0.7, -0.5), (0.8, -0.4), (0.99, -0.8)]
    runs = [
        make_run(seed, train_accuracy=accuracy, drop_off=slope)
        for seed, (accuracy, slope) in enumerate(pairs)
    ]
    scatter = build_drop_off_scatter([*runs, make_run(9, train_accuracy=0.9)])
    assert (scatter.n, scatter.r, scatter.notes) == (
        4,
        pytest.approx(np.corrcoef(np.array(pairs).T)[0, 1]),
        [],
    )
    assert scatter.p == pytest.approx(1 - abs(scatter.r))  # with four points, r is uniform under the null
    assert format_correlation(build_drop_off_scatter(runs[:2])).startswith("No correlation yet (n = 2)")


def test_scatter_has_one_point_per_fully_measured_model():
    fields = {"train_accuracy": 0.5, "drop_off": -0.2}
    runs = [
        make_run(0, **fields),
        make_run(0, id="again", **fields),
        make_run(1, status="cancelled", **fields),
    ]
    runs += [
        make_run(2, status="running", **fields),
        make_run(3, status="running", adding=["probes"], **fields),
    ]
    assert [point.run for point in build_drop_off_scatter(runs).points] == ["vgg13-0", "vgg13-3"]


def test_scatter_notes_dependent_runs_and_peaks_at_input():
    runs = [make_run(0, train_accuracy=0.5, drop_off=-0.2, peak_layer=layer) for layer in ("input", "conv2")]
    runs[1].spec.training.epochs = 5
    dependence, input_peak = build_drop_off_scatter(runs).notes
    assert dependence.endswith("Counted as one, n is 1.")  # two runs have no p
    assert (
        "so p overstates"
        in build_drop_off_scatter([*runs, make_run(1, train_accuracy=0.9, drop_off=-0.5)]).notes[0]
    )
    assert "1 of these 2 peak at input" in input_peak


def test_runs_with_same_seed_merge_their_deltas():
    runs = [make_run(0, test_accuracy=0.8), make_run(0, test_accuracy=0.8, id="other")]
    measured = {
        "vgg13-0": [make_projection(0.7)],
        "other": [make_projection(0.7), make_projection(0.5, delta=0.9)],
    }
    assert [(row.delta, row.n) for row in build_projection_tables(runs, measured)[0].rows] == [
        (0.99, 1),
        (0.9, 1),
    ]


def test_external_runs_with_equal_specs_are_separate_points():
    runs = [make_run(0, id=f"{i}", origin="analyzed", drop_off=-i, train_accuracy=i / 4) for i in range(3)]
    scatter = build_drop_off_scatter(runs)
    assert (scatter.n, scatter.notes) == (3, [])
    assert build_drop_off_scatter([run.model_copy(update={"origin": "server"}) for run in runs]).n == 1
