"""Cost formatting and the Pareto front."""

import plotly.graph_objects as go
from plotly.io.json import to_json_plotly

from layerspectra.reporting.figures import pareto
from layerspectra.reporting.formatting import format_count, format_relative_change
from layerspectra.schemas.family import Family, ParetoPoint
from layerspectra_frontend.components import verdicts


def make_point(title, accuracy, parameters, front, **overrides):
    fields = {"kind": None, "runs": [title], "deviation": 0.01, "compute": 5, "latency": None} | overrides
    return ParetoPoint(title=title, accuracy=accuracy, parameters=parameters, front=front, **fields)


def test_cost_change_is_never_rounded_to_zero_or_100_percent():
    changes = [-0.99996, -0.88, -0.004, 0.0001, 0, 0.5, 35]
    assert [format_relative_change(change).replace("\N{MINUS SIGN}", "-") for change in changes] == [
        *("-99.9%", "-88%", "-0.4%", "About the same", "Same", "+50%", "×36.0")
    ]
    assert [format_count(count).split() for count in (650, 924_186, 999_600)] == [
        ["650"],
        ["924", "k"],
        ["1", "M"],
    ]


def test_pareto_front_connects_points_by_cost_and_marks_dominated_points():
    points = [
        make_point("<b>whole</b>", 0.9, 900_000, ["parameters"], latency=0.01),
        make_point("cut", 0.8, 100_000, ["parameters"]),
        make_point("narrow", 0.7, 300_000, []),
    ]
    figures = pareto.plot_pareto_fronts(points, ["red", "green", "blue"])
    assert list(figures) == ["parameters", "compute"]  # only one point has a latency
    front, *dots = (figure := go.Figure(figures["parameters"])).data
    assert (front.x, front.y) == ((100_000, 900_000), (0.8, 0.9))
    assert [dot.marker.symbol for dot in dots] == ["circle", "circle", "circle-open"]
    assert "<b>whole" not in dots[0].hovertemplate
    assert figure.layout.xaxis.tickvals == (100_000, 200_000, 500_000, 1_000_000)


def test_pareto_front_excludes_networks_with_other_test_images():
    points = [make_point("one", 0.9, 9, []), make_point("two", 0.8, 1, [], contest=1)]
    family = Family(runs=[], verdicts=[], points=points, latency_conditions=None)
    colors = {"one": "red", "two": "blue", "three": "green"}
    assert verdicts.build_pareto_card(family, colors) is None
    family.points.append(make_point("three", 0.7, 2, [], contest=1))
    (_, description, figure), _ = verdicts.build_export_plots(family, colors)
    assert [dot["name"] for dot in figure["data"][1:]] == ["two", "three"]
    excluded_note = "Excluded, because evaluated on other images: one."
    assert excluded_note in description
    assert excluded_note in to_json_plotly(verdicts.build_pareto_card(family, colors))
