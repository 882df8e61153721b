"""One run, at `/runs/ID`: its status, findings and metrics."""

import json
from math import ceil
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Dash, Input, Output, State, dcc, html, no_update, set_props

from layerspectra.client import Client
from layerspectra.reporting import origins
from layerspectra.reporting.figures import embedding
from layerspectra.reporting.figures.metric_axes import get_empty_message
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.api import Device, Principal, Run
from layerspectra.schemas.results import ACTIVE_STATUSES, Results
from layerspectra.text import LOSS_FORMAT
from layerspectra_frontend import request_context
from layerspectra_frontend.cache import cache_by_revision
from layerspectra_frontend.comparison.query_string import build_compare_path
from layerspectra_frontend.components import common, layer_drawer, queue_status
from layerspectra_frontend.components.common import Component, ResultsLoader
from layerspectra_frontend.components.methodology import describe_methodology
from layerspectra_frontend.components.reconstructions import build_gallery
from layerspectra_frontend.dialogs import add_analyses, export_model, extend_run, manage_runs
from layerspectra_frontend.dialogs.run_actions import RUN_ACTIONS
from layerspectra_frontend.layout import shell
from layerspectra_frontend.pages.run import advice, cards, layers, similarity
from layerspectra_frontend.pages.run import options as run_options
from layerspectra_frontend.pages.run.options import RunOptions

TILES_PER_PAGE = 24  # t-SNE tiles
TILE_SIDE = 190  # px, if more than two fit in a row
TILE_LEGEND_HEIGHT = 90  # px
DELETED_MESSAGE = "This run has been deleted", "Its results and files were removed while this page was open."


def build_shared_layout(client: Client, token: str, run_id: str, search: str) -> Component:
    view = client.view(token)
    if run_id not in view.runs:
        return common.build_message_page("Not found", "This link does not include that run.", f"/v/{token}")
    back = common.build_link(
        f"← {view.title or 'Shared comparison'}", f"/v/{token}", size="sm", className="wrap"
    )
    return dmc.Stack([html.Div(back), build_layout(client, run_id, search)], gap="xs")


def _build_log_link(run: Run, principal: Principal, label: str) -> Component:
    readable = run.origin == "server" and principal.role != "guest"
    return common.build_api_link(label, "runs", run.id, "log") if readable else None


def _build_actions(run: Run, principal: Principal) -> list[Component]:
    """Build the action buttons. The poll callback reveals the hidden ones to principals who may use them."""
    cancel = dmc.Button(
        html.Span(id="run-cancel-label"),
        id=manage_runs.make_action_id("cancel", run.id),
        color="red",
        variant="light",
    )
    weights_controls = [
        common.build_api_link("Weights", "runs", run.id, "weights", download=True),
        export_model.build_control(run),
    ]
    is_member, results_link = principal.role != "guest", ("Results as JSON", "runs", run.id, "results")
    return [
        html.Div(cancel, id="run-cancel", hidden=True),
        add_analyses.build_button("run"),
        extend_run.build_control(run),
        manage_runs.build_actions_menu(run, principal) if is_member else None,
        _build_log_link(run, principal, "Log"),
        dmc.Box(
            dmc.Group(weights_controls, gap="xs") if is_member else None, id="run-weights", display="none"
        ),
        common.build_api_link(*results_link)
        if is_member
        else common.build_api_button(*results_link, name=f"run-{run.id}.json"),
        html.Div(id="run-compare", className="contents"),
    ]


def build_layout(client: Client, run_id: str, search: str) -> Component:
    run, principal = client.run(run_id), request_context.get_principal(client)
    options = run_options.parse_options(search)
    quantity = "accuracy" if run.spec.model.is_classifier else "loss"
    defaults = RunOptions.model_validate({"delta": run.spec.analyses.saturation.delta, "quantity": quantity})
    layer_request = (
        layer_drawer.LayerRequest(run=run.id, layer=options.layer, delta=options.delta)
        if options.layer
        else None
    )
    subtitle: list[Component] = [
        " · ".join(filter(None, [common.format_model_and_dataset(run), common.format_training_summary(run)]))
    ]
    if principal.role != "guest":  # a guest can open neither the run's group nor its parent
        subtitle += extend_run.build_parent_link(client, run)
        if run.group_id:
            subtitle += [
                " · in ",
                common.build_link(client.group(run.group_id).name, f"/groups/{run.group_id}", inherit=True),
            ]
    summary_card, *diagrams = layers.build_cards(run, options)
    return dmc.Stack(
        [
            common.build_heading(run.name, subtitle, *_build_actions(run, principal)),
            dmc.Stack(id="run-state", className="loads-content"),
            summary_card,
            advice.build_section(),
            *diagrams,
            dmc.Stack(id="run-cards"),
            similarity.build_card(),
            common.build_titled_card("How this was measured", None, html.Div(id="run-method")),
            common.build_card(html.Div(id="run-table"), className="hide-if-child-empty"),
            common.build_card(common.build_collapsible("Spec", html.Pre(id="run-spec"))),
            add_analyses.build_dialog("run", run.id),
            layer_drawer.build_drawer(layer_request),
            *run_options.build_stores(options, defaults),
            dcc.Store(id="run-id", data=run.id),
            dcc.Store(id="run-revision"),
            dcc.Store(id="run-plan"),
            dcc.Interval(id="run-poll", interval=common.POLL_MILLISECONDS),
        ]
    )


def format_summary(run: Run, results: Results) -> dict[str, str]:
    cells = dict(zip(common.SUMMARY_FORMATTERS, common.format_summary_values(run), strict=True))
    scores = {"Test accuracy": cells.pop("Test accuracy")}
    if run.test_accuracy is None and (run.test_loss is not None or not run.spec.model.is_classifier):
        scores = {}
    if results.test_top5_accuracy is not None:
        scores["Top-5"] = f"{results.test_top5_accuracy:.1%}"
    if run.test_loss is not None:
        scores["Test loss"] = f"{run.test_loss:{LOSS_FORMAT}}"
    if results.probe_tail and results.probe_tail.kind:
        cells["Probe tail's kind"] = results.probe_tail.kind
    if results.no_tail == "not judged" and cells["Tail"] == "none":
        cells["Tail"] = results.no_tail
    if not results.border_layer and any(
        layer.receptive_field.kind == "unknown" for layer in results.main_layers
    ):
        cells["Border"] = "unknown"
    return scores | cells


def _build_tags_and_note(run: Run) -> list[Component]:
    tags = [dmc.Badge(tag, variant="default", tt="none", fw=500) for tag in run.tags]
    return [
        dmc.Group(tags, gap=6, mt="sm") if tags else None,
        dmc.Text(run.note, size="sm", c="dimmed", mt="xs", className="wrap user-note") if run.note else None,
    ]


def _build_status_section(
    run: Run, results: Results, principal: Principal, devices: list[Device] | None
) -> list[Component]:
    cells = {"Status": common.build_status(run)}
    if run.origin != "server":
        cells["Origin"] = common.build_origin_tag(run)
    if run.adding:
        cells["Adding"] = common.format_pending_analyses(run)
    meaning = results.probe_tail.meaning if results.probe_tail else None
    finding_text = " ".join(filter(None, [results.finding, meaning]))
    finding = dmc.Text(finding_text, mt="sm", className="wrap") if finding_text else None
    state = [
        common.build_card(
            common.build_stats(cells | format_summary(run, results)), finding, *_build_tags_and_note(run)
        )
    ]
    if devices is not None:
        state.append(queue_status.build_queue_notice(run, devices))
    if run.error:
        alert_content = [
            dmc.Text(run.error, size="sm", className="wrap", mb="xs"),
            _build_log_link(run, principal, "Open the log"),
        ]
        title, color = (
            (common.ANALYSIS_FAILED_TITLE, "yellow")
            if run.status == "succeeded"
            else ("This run failed", "red")
        )
        state.append(dmc.Alert(alert_content, title=title, color=color))
    return state


def register_callbacks(app: Dash, client: Client, load_results: ResultsLoader) -> None:
    _register_status_callbacks(app, client, load_results)
    run_options.register_callbacks(app)
    advice.register_callbacks(app, client, load_results)
    layers.register_callbacks(app, client, load_results)
    _register_card_callbacks(app, client, load_results)
    _register_tile_callbacks(app, client, load_results)


def _register_status_callbacks(app: Dash, client: Client, load_results: ResultsLoader) -> None:
    @app.callback(
        Output("run-state", "children"),
        Output("run-revision", "data"),
        Output("run-plan", "data"),
        Output("run-poll", "disabled"),
        Output("run-cancel", "hidden"),
        Output("run-cancel-label", "children"),
        Output("run-add", "display"),
        Output("run-extend", "display"),
        Output("run-weights", "display"),
        Input("run-poll", "n_intervals"),
        Input("run-added", "data"),
        Input("run-options", "data"),  # a finished run is not polled, but may be deleted
        Input("window-focus", "data"),
        State("run-id", "data"),
        State("run-revision", "data"),
        State("run-plan", "data"),
    )
    def poll_run(*arguments: Any) -> Any:
        *_triggers, run_id, rendered_revision, rendered_plan = arguments
        principal = request_context.get_principal(client)
        if not (runs := client.runs([run_id])):
            message = common.build_message_page(*DELETED_MESSAGE, request_context.get_home_path(principal))
            set_props(shell.PAGE_CONTENT_ID, {"children": message})
            return no_update
        run = runs[0]
        results, is_active = load_results(run), run.status in ACTIVE_STATUSES
        is_owner, is_member = principal.can_modify(run.owner), principal.role != "guest"
        card_plan = cards.plan_cards(run, results)
        return (
            _build_status_section(
                run, results, principal, client.devices() if run.status == "queued" and is_member else None
            ),
            no_update if run.revision == rendered_revision else run.revision,
            no_update if card_plan == rendered_plan else card_plan,
            not is_active,
            not (is_owner and RUN_ACTIONS["cancel"].is_applicable(run)),
            "Cancel analysis" if run.adding else "Cancel run",
            common.get_display_style(is_owner and run.status == "succeeded" and run.origin == "server"),
            common.get_display_style(is_member and extend_run.can_extend(run)),
            common.get_display_style(is_member and run.has_weights),
        )

    @app.callback(
        Output("run-compare", "children"),
        Input("run-options", "data"),
        State("run-defaults", "data"),
        State("run-id", "data"),
    )
    def render_compare_link(options: dict[str, Any], defaults: dict[str, Any], run_id: str) -> Component:
        if request_context.get_principal(client).role == "guest":
            return None
        delta = f"&delta={options['delta']}" if options["delta"] not in (None, defaults["delta"]) else ""
        return common.build_link_button("Compare or share", build_compare_path([run_id]) + delta)

    @app.callback(
        Output("run-method", "children"),
        Output("run-spec", "children"),
        Input("run-revision", "data"),
        State("run-id", "data"),
    )
    def render_methodology(_revision: int, run_id: str) -> tuple[Any, ...]:
        results = load_results(client.run(run_id))
        topics = [
            html.Div([html.Dt(topic), html.Dd(description)])
            for topic, description in describe_methodology(results).items()
        ]
        spec = results.spec and json.dumps(
            origins.dump_reported_spec(results.spec, results.origin), indent=2, ensure_ascii=False
        )
        return html.Dl(topics, className="methodology"), spec


def _register_card_callbacks(app: Dash, client: Client, load_results: ResultsLoader) -> None:
    @app.callback(Output("run-cards", "children"), Input("run-plan", "data"), State("run-options", "data"))
    def render_cards(card_plan: dict[str, Any], options: dict[str, Any]) -> Component:
        return cards.build_cards(card_plan, options)

    @app.callback(
        Output({"plot": ALL}, "figure"),
        Input("run-revision", "data"),
        Input({"plot": ALL}, "id"),
        Input({"option": ALL}, "value"),
        Input({"toggle": ALL}, "checked"),
        State({"option": ALL}, "id"),
        State({"toggle": ALL}, "id"),
        State("run-id", "data"),
    )
    def render_figures(
        _revision: int,
        graphs: list[dict[str, str]],
        values: list[Any],
        checked: list[Any],
        choices: list[dict[str, str]],
        switches: list[dict[str, str]],
        run_id: str,
    ) -> list[Figure]:
        keys = [key for control in choices + switches for key in control.values()]
        options, results = dict(zip(keys, values + checked, strict=True)), load_results(client.run(run_id))
        return [cards.build_figure(graph["plot"], results, options) for graph in graphs]

    @app.callback(
        Output({"table": ALL}, "children"),
        Input("run-revision", "data"),
        Input({"table": ALL}, "id"),
        State("run-id", "data"),
    )
    def render_tables(_revision: int, tables: list[dict[str, str]], run_id: str) -> list[Component]:
        results = load_results(client.run(run_id))
        return [cards.build_table(table["table"], results) for table in tables]

    @app.callback(
        Output("run-reconstructions", "children"),
        Input("run-revision", "data"),
        Input("run-reconstructions", "id"),
        State("run-id", "data"),
    )
    def render_reconstructions(_revision: int, _: str, run_id: str) -> Component:
        results = load_results(client.run(run_id))
        return build_gallery(client.pictures(run_id), results) or dmc.Text(
            get_empty_message(results), size="sm", c="dimmed"
        )


def _register_tile_callbacks(app: Dash, client: Client, load_results: ResultsLoader) -> None:
    load_embeddings = cache_by_revision(client, 4, client.embeddings)

    app.clientside_callback(
        "() => document.querySelector('main').clientWidth - 66",  # minus the padding
        Output("run-tile-width", "data"),
        Input("run-tiles", "id"),
    )

    @app.callback(
        Output("run-tiles", "figure"),
        Output("run-tiles", "style"),
        Output("run-tile-page", "total"),
        Input("run-revision", "data"),
        Input("run-tile-page", "value"),
        Input("run-tile-width", "data"),
        State("run-id", "data"),
    )
    def render_tiles(_revision: int, page: int, width: int, run_id: str) -> tuple[Any, ...]:
        embeddings = load_embeddings(run := client.run(run_id))
        page_embeddings = embeddings[(page - 1) * TILES_PER_PAGE : page * TILES_PER_PAGE]
        column_count = min(max(width // TILE_SIDE, 2), 6)
        figure = embedding.plot_embeddings(
            page_embeddings, column_count, get_empty_message(load_results(run))
        )
        height = (
            embedding.count_rows(len(page_embeddings), column_count) * width // column_count
            + TILE_LEGEND_HEIGHT
        )
        return figure, {"height": height}, max(ceil(len(embeddings) / TILES_PER_PAGE), 1)
