"""Verdicts on variants against their parents, for the run page and the comparison page."""

from collections import Counter
from collections.abc import Mapping, Sequence

import dash_mantine_components as dmc
from dash import html

from layerspectra.reporting.figures import pareto
from layerspectra.reporting.figures.style import Figure
from layerspectra.reporting.formatting import COST_FORMATS, MISSING, format_relative_change, format_signed
from layerspectra.schemas.family import Family, Outcome, ParetoPoint, Verdict
from layerspectra.text import format_count
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component

OUTCOME_BADGES: dict[Outcome, tuple[str, str]] = {
    "pending": ("Under way", "blue"),
    "unfinished": ("Did not finish", "gray"),
    "untested": ("One seed only", "gray"),
    "better": ("More accurate", "teal"),
    "worse": ("Less accurate", "red"),
    "unclear": ("Inconclusive", "yellow"),
}
VERDICT_CAPTION = (
    "A variant is compared with its parent seed by seed. ± is one standard deviation of the differences."
)
COMPARED_SEEDS_NOTE = "Only the seeds whose parent and variant are both in the comparison count."
PARETO_TITLE = "Accuracy against cost"
PARETO_CAPTION = (
    "Up and to the left is better. Points are means over seeds, and error bars one standard deviation. The "
    "line is the Pareto front of those means. A hollow point is dominated: another network is at least as "
    "accurate at no greater cost."
)


def _format_points(change: float) -> str:
    return format_signed(100 * change, 1)


def format_verdict_stats(verdict: Verdict) -> dict[str, tuple[str, str]]:
    """Return, for each quantity, its formatted change and its values before and after."""
    if not (accuracy := verdict.accuracy):
        return {}
    spread = "" if accuracy.deviation is None else f" ± {100 * accuracy.deviation:.1f}"
    stats = {
        "Test accuracy": (
            f"{_format_points(accuracy.change)}{spread} points",
            f"{accuracy.parent:.1%} → {accuracy.variant:.1%}, {format_count(len(verdict.pairs), 'seed')}",
        )
    }
    for cost, (title, format_cost) in COST_FORMATS.items():
        cost_change = getattr(verdict, cost)
        stats[title] = (
            (
                format_relative_change(cost_change.change),
                f"{format_cost(cost_change.parent)} → {format_cost(cost_change.variant)}",
            )
            if cost_change
            else (MISSING, "Not compared")
        )
    return stats


def _build_seed_table(verdict: Verdict, home: str) -> Component:
    def build_accuracy_link(accuracy: float, run_id: str) -> Component:
        return common.build_link(f"{accuracy:.1%}", f"{home}/runs/{run_id}", inherit=True)

    rows = [
        [
            pair.seed,
            build_accuracy_link(pair.parent_accuracy, pair.parent_id),
            build_accuracy_link(pair.variant_accuracy, pair.variant_id),
            _format_points(pair.variant_accuracy - pair.parent_accuracy),
        ]
        for pair in verdict.pairs
    ]
    return common.build_collapsible(
        "Seed by seed", common.build_table(["Seed", "Parent", "Variant", "Points"], rows, "dense")
    )


def build_verdict_panel(
    verdict: Verdict, home: str, action: Component = None, caveat: Component = None
) -> Component:
    """Build the panel for one verdict. `home` comes from `get_home_path`."""
    stats = {
        title: [change, html.Small(values)]
        for title, (change, values) in format_verdict_stats(verdict).items()
    }
    details = [html.Small(verdict.latency_note), _build_seed_table(verdict, home)] if verdict.pairs else []
    content = html.P(verdict.sentence), caveat, html.Footer([common.build_stats(stats), action]), *details
    # The next seed may change the outcome.
    badge = OUTCOME_BADGES["pending" if verdict.pending else verdict.outcome]
    return common.build_panel(verdict.title, f"against {verdict.parent_title}", badge, *content)


def _build_legend(points: Sequence[ParetoPoint], colors: Sequence[str]) -> Component:
    def build_row(point: ParetoPoint, color: str) -> list[Component]:
        spread = "" if point.deviation is None else f" ± {point.deviation:.1%}"
        costs = {
            cost: MISSING if (value := getattr(point, cost)) is None else format_cost(value)
            for cost, (_, format_cost) in COST_FORMATS.items()
        }
        return [
            [html.Span(className="swatch", style={"background": color}), point.title],
            len(point.runs),
            f"{point.accuracy:.1%}{spread}",
            *(
                html.Strong(cost_text) if cost in point.front else cost_text
                for cost, cost_text in costs.items()
            ),
        ]

    headers = [
        "Network",
        "Seeds",
        "Test accuracy",
        *(cost_format.title for cost_format in COST_FORMATS.values()),
    ]
    return common.build_table(
        headers, [build_row(point, color) for point, color in zip(points, colors, strict=True)], "points"
    )


def _select_comparable_points(family: Family) -> tuple[list[ParetoPoint], str]:
    """Return the largest set of points that share their test images, and a note that lists the others."""
    sizes = Counter(point.contest for point in family.points)
    largest = max(sizes, key=sizes.__getitem__, default=None)
    excluded_titles = "; ".join(point.title for point in family.points if point.contest != largest)
    excluded_note = (
        f" Excluded, because evaluated on other images: {excluded_titles}." if excluded_titles else ""
    )
    return [point for point in family.points if point.contest == largest], excluded_note


def _get_point_colors(points: Sequence[ParetoPoint], run_colors: Mapping[str, str]) -> list[str]:
    """Return the color of each point, which is that of its first run in `run_colors`."""
    return [next(color for run_id, color in run_colors.items() if run_id in point.runs) for point in points]


def build_pareto_card(family: Family, run_colors: Mapping[str, str]) -> Component:
    points, excluded_note = _select_comparable_points(family)
    point_colors = _get_point_colors(points, run_colors)
    if not (figures := pareto.plot_pareto_fronts(points, point_colors)):
        return None
    note = "A cost in bold is on the front." + (
        f" Latency is for one batch: {family.latency_conditions}." if family.latency_conditions else ""
    )
    return common.build_titled_card(
        PARETO_TITLE,
        PARETO_CAPTION,
        common.build_graph_row(
            [common.build_graph(f"pareto-{cost}", 280, figure) for cost, figure in figures.items()]
        ),
        _build_legend(points, point_colors),
        dmc.Text(note + excluded_note, size="xs", c="dimmed", mt="xs", className="wrap"),
    )


def build_export_plots(family: Family, run_colors: Mapping[str, str]) -> list[tuple[str, str, Figure]]:
    """Return (title, description, figure) for each exported plot, with a legend instead of the table."""
    points, excluded_note = _select_comparable_points(family)
    figures = pareto.plot_pareto_fronts(points, _get_point_colors(points, run_colors))
    for figure in figures.values():
        figure["layout"]["showlegend"] = True
    description = PARETO_CAPTION + excluded_note
    return [
        (f"Accuracy against {COST_FORMATS[cost].title.lower()}", description, figure)
        for cost, figure in figures.items()
    ]


def format_export_sentences(family: Family) -> list[str]:
    return [
        f"{verdict.title} against {verdict.parent_title}. {verdict.sentence} {verdict.latency_note}"
        for verdict in family.verdicts
    ]
