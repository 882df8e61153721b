"""Components and formatters shared by several pages."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import dash_mantine_components as dmc
from dash import dcc, html

from layerspectra.engine.progress import format_time_left
from layerspectra.importers.delve import UNKNOWN
from layerspectra.reporting.figures import style
from layerspectra.reporting.origins import ORIGIN_LABELS
from layerspectra.schemas.api import Run
from layerspectra.schemas.results import ACTIVE_STATUSES, Results
from layerspectra.spec import Tap
from layerspectra.spec.registry import get_analysis_title
from layerspectra.text import LOSS_FORMAT, format_count
from layerspectra_frontend import request_context
from layerspectra_frontend.components import permissions

type Component = Any
DELTAS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9995, 0.9999, 1.0)
POLL_MILLISECONDS = 1000
ANALYSIS_FAILED_TITLE = "An analysis was not added"
STATUS_COLORS = {
    "queued": "gray",
    "running": "blue",
    "succeeded": "teal",
    "failed": "red",
    "cancelled": "gray",
}


class ResultsLoader(Protocol):
    """Returns a run's results at a tap, cached by `cache_by_revision`."""

    def __call__(self, run: Run, tap: Tap | None = None, /) -> Results: ...


def build_heading(title: Component, subtitle: Component = None, *actions: Component) -> Component:
    text_block = [
        dmc.Title(title, order=1, size="h2", className="wrap"),
        dmc.Text(subtitle, c="dimmed", size="sm"),
    ]
    return dmc.Group(
        [dmc.Stack(text_block, gap=2, miw=0), dmc.Group(list(actions), gap="xs")], justify="space-between"
    )


def build_card(*children: Component, **props: Any) -> Component:
    return dmc.Paper(list(children), withBorder=True, p="md", miw=0, **props)


def build_titled_card(
    title: Component, description: Component, *content: Component, control: Component = None, **props: Any
) -> Component:
    header = [dmc.Title(title, order=2, size="h5", className="wrap"), control]
    return build_card(
        dmc.Group(header, justify="space-between", mih=30, gap="xs"),
        dmc.Text(description, size="xs", c="dimmed", className="card-description")
        if description is not None
        else None,
        *content,
        **props,
    )


def build_panel(title: str, subtitle: str | None, badge: tuple[str, str], *content: Component) -> Component:
    """Build a panel for one finding inside a card. `badge` is a (label, color) pair."""
    titles = html.Div([html.H3(title), html.Small(subtitle) if subtitle else None])
    header = html.Header([titles, dmc.Badge(badge[0], color=badge[1], variant="light", tt="none", fw=600)])
    label_props: dict[str, Any] = {"aria-label": title}
    return html.Article([header, *content], className="panel", **label_props)


def build_graph(graph_id: Any, height: int = 420, figure: style.Figure | None = None) -> Component:
    initial_figure = figure or style.build_figure([], {}, {}, "Loading")
    return dcc.Graph(
        id=graph_id, figure=initial_figure, config=style.CONFIG, responsive=True, style={"height": height}
    )


def build_plot_card(
    title: Component,
    description: Component,
    graph_id: Any,
    control: Component = None,
    *footer: Component,
    height: int = 420,
) -> Component:
    return build_titled_card(title, description, build_graph(graph_id, height), *footer, control=control)


def build_graph_row(graphs: Sequence[Component]) -> Component:
    return dmc.SimpleGrid(list(graphs), cols={"base": 1, "md": len(graphs)})


def build_collapsible(summary: str, *content: Component) -> Component:
    return html.Details([html.Summary(summary), *content])


def build_grid(children: Iterable[Component] = (), **props: Any) -> Component:
    return dmc.SimpleGrid(list(children), cols={"base": 1, "md": 2}, **props)


def build_segmented_control(
    control_id: Any, label: str, options: dict[str, str], value: str, **props: Any
) -> Component:
    data = [{"value": key, "label": option_label} for key, option_label in options.items()]
    return dmc.SegmentedControl(
        id=control_id, data=data, value=value, **{"size": "xs", "aria-label": label} | props
    )


def build_centered_switch(control_id: Any, checked: bool = False) -> Component:
    return dmc.Switch(id=control_id, label="Centered", checked=checked, size="xs")


def build_link(label: Component, path: str, **props: Any) -> Component:
    return dmc.Anchor(label, href=request_context.add_prefix(path), **props)


def build_link_button(label: str, path: str) -> Component:
    return build_link(label, path, underline="never", className="button")


def _build_api_url(path: Sequence[str]) -> str:
    return request_context.add_prefix("/".join(["/api", *path]))


def build_api_link(label: str, *path: str, download: bool = False) -> Component:
    link_props: dict[str, Any] = {"download": ""} if download else {"target": "_blank"}
    return html.A(label, href=_build_api_url(path), className="button quiet", **link_props)


def build_api_button(label: str, *path: str, name: str, error_id: str | None = None) -> Component:
    """Build a button that downloads an API response as the file `name`.

    Use it instead of `build_api_link` for a guest, whose requests need a header, or if the request may fail.
    `error_id` is the ID of an alert that displays the error instead of the global banner.
    """
    download_props: dict[str, Any] = {
        "data-file": _build_api_url(path),
        "data-name": name,
        "data-error-id": error_id,
    }
    return html.Button(
        label, type="button", className="button" + (" quiet" if not error_id else ""), **download_props
    )


def build_stats(cells: Mapping[str, Component]) -> Component:
    return html.Dl(
        [html.Div([html.Dt(name), html.Dd(value)]) for name, value in cells.items()], className="stats"
    )


def build_table(
    headers: Sequence[Component], rows: Iterable[Sequence[Component]], class_name: str = ""
) -> Component:
    """Build a plain HTML table, which renders much faster than one Mantine component per cell."""
    body = html.Tbody([html.Tr([html.Td(cell) for cell in row]) for row in rows])
    return html.Div(
        html.Table([html.Thead(html.Tr([html.Th(cell) for cell in headers])), body]),
        className=f"table {class_name}",
    )


def build_status(run: Run) -> Component:
    """Build a status badge or, for a running run, a progress bar with the phase and remaining time."""
    if run.status != "running":
        return dmc.Badge(run.status, color=STATUS_COLORS[run.status], variant="light", className="badge")
    progress_text = " · ".join(filter(None, [run.phase or "Starting", format_time_left(run.seconds_left)]))
    bar = dmc.Progress(value=100 * run.progress, size="sm", **{"aria-label": "Progress"})
    return dmc.Stack([bar, dmc.Text(progress_text, size="xs", c="dimmed")], gap=3, miw=230)


def build_origin_tag(run: Run) -> Component:
    return html.Span(label, className="run-tag origin") if (label := ORIGIN_LABELS[run.origin]) else None


def format_pending_analyses(run: Run) -> str:
    return ", ".join(map(get_analysis_title, run.adding))


def build_notes(sentences: Iterable[str]) -> Component:
    return html.Ul([html.Li(sentence) for sentence in sentences], className="notes")


def _format_missing(run: Run) -> str:
    return "none" if run.status == "succeeded" or run.adding else "–"


def _format_tail(run: Run) -> str:
    if run.tail_first_layer:
        return f"{run.tail_first_layer} to {run.tail_last_layer}, by {run.tail_source}"
    if not (run.spec.analyses.saturation.enabled or run.spec.analyses.probes.enabled):
        return "not measured"
    has_frozen_pass = run.origin == "server" or run.test_loss is not None or run.train_accuracy is not None
    if run.near_chance or not (run.spec.model.is_classifier and has_frozen_pass):
        return "not judged" + (": near chance" if run.near_chance else "")
    return _format_missing(run)


def _format_border(run: Run) -> str:
    """Format the border layer. Outside the built-in models, an unknown receptive field may hide a border."""
    fallback = "none" if run.spec.model.family else "none found"
    return run.border_layer or ("–" if run.parameters is None else fallback)


def _format_score(run: Run) -> str:
    if run.test_accuracy is not None:
        return f"{run.test_accuracy:.1%}"
    if run.test_loss is not None:
        return f"none (loss {run.test_loss:{LOSS_FORMAT}})"
    return _format_missing(run) if run.origin == "server" else "–"


SUMMARY_FORMATTERS: dict[str, Callable[[Run], str]] = {
    "Test accuracy": _format_score,
    "Parameters": lambda run: "–" if run.parameters is None else f"{run.parameters:,}",
    "Border": _format_border,
    "Tail": _format_tail,
}


def format_summary_values(run: Run) -> list[str]:
    return [format_value(run) for format_value in SUMMARY_FORMATTERS.values()]


def format_training_summary(run: Run) -> str:
    """Return the details that distinguish runs of the same name: epochs, seed, ID and owner."""
    epochs = run.spec.training.epochs
    segments = [format_count(epochs, "epoch"), f"seed {run.spec.training.seed}"]
    if run.origin != "server":  # the seed is unknown, and so are the epochs of an analyzed model
        segments = segments[:1] if epochs else []
    elif not epochs and (run.spec.model.weights or run.spec.model.pretrained):  # trained externally
        segments[0] = f"{'uploaded' if run.spec.model.weights else 'pretrained'} weights"
    return " · ".join(filter(None, [*segments, run.id, permissions.format_owner(run.owner)]))


def format_model_and_dataset(run: Run) -> str:
    """Return the model, dataset and resolution, omitting those that are unknown."""
    model, data = run.spec.model, run.spec.data
    size = f" at {data.resolution} px" if data.resolution else ""
    return " · ".join(segment for segment in (model.title, data.name + size) if segment != UNKNOWN)


def get_display_style(is_visible: object) -> str:
    return "block" if is_visible else "none"


def are_all_finished(runs: Iterable[Run]) -> bool:
    return not any(run.status in ACTIVE_STATUSES for run in runs)


def build_error_alert(title: str, message: str) -> Component:
    return dmc.Alert(message, title=title, color="red", className="wrap")


def build_message_page(title: str, message: str, home: str | None) -> Component:
    """Build a page with one message. Unless `home` (from `get_home_path`) is None, it links back there."""
    text_block = [dmc.Title(title, order=1, size="h3"), dmc.Text(message, c="dimmed", className="wrap")]
    back_button = (
        build_link_button("Back to the comparison", home) if home else build_link_button("See all runs", "/")
    )
    return dmc.Stack([*text_block, None if home is None else back_button], align="center", py=80)
