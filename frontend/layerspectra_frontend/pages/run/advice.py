"""A run's advice, and the verdicts on the variants that have tried it."""

from collections.abc import Sequence
from time import time
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Dash, Input, Output, State, dcc, html, no_update

from layerspectra.client import Client
from layerspectra.findings.verdict import build_family
from layerspectra.schemas.api import Principal, Run
from layerspectra.schemas.family import Family, Verdict
from layerspectra.schemas.results import ACTIVE_STATUSES, Advice, Results
from layerspectra.schemas.view import MAX_COMPARED_RUNS
from layerspectra_frontend import request_context
from layerspectra_frontend.comparison.query_string import build_compare_path
from layerspectra_frontend.components import advice_card, common, run_grid, verdicts
from layerspectra_frontend.components.common import Component, ResultsLoader
from layerspectra_frontend.components.group_cards import compute_digest
from layerspectra_frontend.dialogs import try_advice

MISSING_ADVICE_MESSAGE = (
    "This run has no advice. It can be computed from the saved weights, without retraining."
)


def build_section() -> Component:
    return html.Div(
        [
            html.Div(id="run-family", className="contents"),
            html.Div(id="run-advice", className="contents"),
            try_advice.build_dialog(),
            dcc.Store(id="run-advice-digests"),
            dcc.Interval(id="run-family-poll", interval=2 * common.POLL_MILLISECONDS, disabled=True),
        ],
        className="contents",
    )


def _exclude_stopped(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if run.status in (*ACTIVE_STATUSES, "succeeded")]


def _is_tried(recommendation: Advice, run: Run, family: Sequence[Run]) -> bool:
    variants = (
        member for member in _exclude_stopped(family) if member.variant and member.parent_id == run.id
    )
    return any(
        member.spec.get_training_identity() == recommendation.spec.get_training_identity()
        for member in variants
    )


def _build_missing_advice_card(run: Run, principal: Principal) -> Component:
    advisable = run.spec.model.is_classifier and run.spec.training.epochs and run.has_weights
    if not (advisable and run.status == "succeeded" and principal.can_modify(run.owner)):
        return None
    add_button = dmc.Button("Add advice", id={"add-advice": run.id}, variant="default", size="xs")
    return common.build_titled_card(
        "Advice", None, dmc.Text(MISSING_ADVICE_MESSAGE, size="sm"), control=add_button
    )


def build_advice_card(run: Run, results: Results, principal: Principal, family: Sequence[Run]) -> Component:
    if run.origin != "server":  # the server cannot build variants of an external model
        return None
    if not run.spec.analyses.advice.enabled:
        return _build_missing_advice_card(run, principal)

    def build_actions(recommendation: Advice) -> list[Component]:
        if principal.role == "guest":
            return []
        path = f"{run_grid.get_clone_path(run.id)}&advice={recommendation.id}"
        is_tried = _is_tried(recommendation, run, family)
        return [
            common.build_link("Open in the form", path, underline="never", className="button quiet"),
            try_advice.build_button(recommendation.id, "More seeds", variant="default")
            if is_tried
            else try_advice.build_button(recommendation.id, "Try it"),
        ]

    panels = [
        advice_card.build_advice_panel(recommendation, results, *build_actions(recommendation))
        for recommendation in results.advice
    ]
    # A stopped run gets no advice later.
    if not (panels or (results.advice_summary and _exclude_stopped([run]))):
        return None
    return common.build_titled_card(
        "Advice",
        None,
        dmc.Text(results.advice_summary, size="sm", mt=6, className="wrap"),
        html.Div(panels, className="panels rows"),
        id="advice",
    )


def build_family_card(run: Run, family: Family, principal: Principal) -> Component:
    """Build the card of the verdicts that include `run`, or None if there are none."""

    def build_compare_link(verdict: Verdict) -> Component:
        path = try_advice.get_pairs_path(verdict.parents, verdict.variants)
        return common.build_link("Compare these", path, underline="never", className="button quiet")

    is_member, home = principal.role != "guest", request_context.get_home_path(principal)
    run_verdicts = [verdict for verdict in family.verdicts if run.id in (*verdict.parents, *verdict.variants)]
    if not run_verdicts:
        return None
    # Sorted by seed, so that truncating a large family keeps every architecture.
    members = sorted(_exclude_stopped(family.runs), key=lambda member: member.spec.training.seed)
    run_ids = [member.id for member in members]
    label = "Compare the family" + (
        f" ({MAX_COMPARED_RUNS} of {len(run_ids)} runs)" if len(run_ids) > MAX_COMPARED_RUNS else ""
    )
    family_link = common.build_link(label, build_compare_path(run_ids[:MAX_COMPARED_RUNS]), size="sm")
    panels = [
        verdicts.build_verdict_panel(verdict, home, build_compare_link(verdict) if is_member else None)
        for verdict in run_verdicts
    ]
    return common.build_titled_card(
        "Verdict",
        verdicts.VERDICT_CAPTION
        if is_member
        else f"{verdicts.VERDICT_CAPTION} {verdicts.COMPARED_SEEDS_NOTE}",
        html.Div(panels, className="panels"),
        control=family_link if is_member else None,
        id="verdicts",
    )


def register_callbacks(app: Dash, client: Client, load_results: ResultsLoader) -> None:
    try_advice.register_callbacks(app, client)

    @app.callback(
        Output("run-advice", "children"),
        Output("run-family", "children"),
        Output("run-advice-digests", "data"),
        Output("run-family-poll", "disabled"),
        Input("run-revision", "data"),
        Input("run-family-poll", "n_intervals"),
        Input("window-focus", "data"),
        State("run-id", "data"),
        State("run-advice-digests", "data"),
    )
    def render_advice(*arguments: Any) -> Any:
        *_triggers, run_id, rendered_digests = arguments
        if not (runs := client.runs([run_id])):  # the page's poll callback reports the deletion
            return no_update
        run, principal = runs[0], request_context.get_principal(client)
        # Skipped during training: every epoch increments the revision, and a family loads all its runs'
        # results.
        is_training = run.status in ACTIVE_STATUSES and not run.adding
        family = build_family([]) if is_training or run.origin != "server" else client.family(run_id)
        cards = (
            build_advice_card(run, load_results(run), principal, family.runs),
            build_family_card(run, family, principal),
        )
        digests = [compute_digest(card) for card in cards]
        unchanged_flags = [new == old for new, old in zip(digests, rendered_digests or ["", ""], strict=True)]
        is_pending = any(verdict.pending for verdict in family.verdicts)
        return (
            *(
                no_update if is_unchanged else card
                for is_unchanged, card in zip(unchanged_flags, cards, strict=True)
            ),
            digests,
            not is_pending,
        )

    @app.callback(
        Output("run-added", "data", allow_duplicate=True),
        Input({"add-advice": ALL}, "n_clicks"),
        State("run-id", "data"),
        prevent_initial_call=True,
    )
    def add_advice(clicks: list[int | None], run_id: str) -> Any:
        if not any(clicks):
            return no_update
        client.add_analyses(run_id, {"advice": {}})
        return time()
