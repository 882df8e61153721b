"""Advice and verdict cards for trained runs."""

import json

from flask import Flask
from plotly.io.json import to_json_plotly

from layerspectra.findings.verdict import build_family
from layerspectra.schemas.api import SHARE_HEADER, Principal
from layerspectra_frontend.components import verdicts
from layerspectra_frontend.pages.compare import page
from layerspectra_frontend.pages.new_run import page as new_run_page
from layerspectra_frontend.pages.run.advice import build_advice_card, build_family_card
from tests.support.dash_callbacks import iterate_components


def test_verdict_notes_partial_and_pending_seeds(running_server, finished_results):
    parent, other = (running_server.client.run(results.id) for results in finished_results)
    variant = other.model_copy(update={"parent_id": parent.id, "variant": "narrow"})
    (verdict,) = (
        family := build_family([(parent, finished_results[0]), (variant, finished_results[1])])
    ).verdicts
    (server := Flask(__name__)).config["PATH_PREFIX"] = ""
    with server.test_request_context(headers={SHARE_HEADER: "link"}):
        for role, is_partial in (("admin", False), ("guest", True)):
            card = build_family_card(parent, family, Principal(role=role, name=None))
            assert (verdicts.COMPARED_SEEDS_NOTE in to_json_plotly(card)) == is_partial
        for pending, badge in ((0, "One seed only"), (2, "Under way")):
            panel = verdicts.build_verdict_panel(verdict.model_copy(update={"pending": pending}), "")
            assert badge in to_json_plotly(panel)


def test_run_picker_lists_a_changed_run_once(running_server, finished_results):
    earlier = running_server.client.run(finished_results[0].id).model_copy(update={"status": "running"})
    assert [option["value"] for option in page.list_run_options(running_server.client, [earlier])].count(
        earlier.id
    ) == 1


def test_advice_actions_depend_on_principal(running_server, finished_results):
    run = running_server.client.run(finished_results[0].id).model_copy(update={"owner": "member-1"})
    run_without_advice = run.model_copy(deep=True)
    run_without_advice.spec.analyses.advice.enabled = False

    def list_actions(displayed_run, **principal):
        card = json.loads(
            to_json_plotly(build_advice_card(displayed_run, finished_results[0], Principal(**principal), []))
        )
        return {
            key for props in iterate_components(card) if isinstance(props["id"], dict) for key in props["id"]
        }

    owner, other = ({"role": "member", "name": name} for name in ("member-1", "member-2"))
    guest = {"role": "guest", "name": None}
    assert [list_actions(run, **principal_fields) for principal_fields in (owner, other, guest)] == [
        {"try"},
        {"try"},
        set(),
    ]
    assert [list_actions(run_without_advice, **principal_fields) for principal_fields in (owner, other)] == [
        {"add-advice"},
        set(),
    ]
    stopped = run.model_copy(update={"status": "failed"})
    results_without_advice = finished_results[0].model_copy(update={"advice": []})
    assert build_advice_card(run, results_without_advice, Principal(**owner), []) is not None
    assert build_advice_card(stopped, results_without_advice, Principal(**owner), []) is None


def test_advice_id_in_query_fills_the_form(running_server, finished_results):
    def get_cut_value(advice):
        page = to_json_plotly(
            new_run_page.build_layout(
                running_server.client, f"?clone={finished_results[0].id}&advice={advice}"
            )
        )
        control = {"form": "new", "field": "model/cut_after"}
        return next(
            props["value"] for props in iterate_components(json.loads(page)) if props["id"] == control
        ), page

    recommendation = next(
        candidate for candidate in finished_results[0].advice if candidate.kind == "truncate"
    )
    assert get_cut_value(recommendation.id)[0] == recommendation.spec.model.cut_after is not None
    value, page = get_cut_value("absent")
    assert value is None
    assert "No advice was applied" in page
