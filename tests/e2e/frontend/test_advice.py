"""Applying advice, training a variant, and downloading its network."""

import re
from statistics import mean, stdev

import pytest
from playwright.sync_api import expect

from tests.support.browser import find_button
from tests.support.installation import wait_until
from tests.support.page_queries import get_input

PARETO_POINTS_SCRIPT = """() => document.querySelector("#pareto-parameters .js-plotly-plot")?.data?.slice(1)
    .map(trace => [trace.x[0], trace.y[0], trace.error_y.array[0]])"""
CUT_ADVICE = re.compile("^Cut")


def wait_for_pareto_points(page):
    return wait_until(lambda: page.evaluate(PARETO_POINTS_SCRIPT), 60)


def test_advice_is_applied_trained_compared_and_exported(open_page, running_server, tmp_path, monkeypatch):
    page = open_page("/new")
    preview = page.locator("#preview")
    find_button(preview.get_by_role("article", name=CUT_ADVICE), "Apply").click()
    expect(get_input(page, "Cut after")).to_have_value("conv7")  # the border is the eighth convolution
    expect(preview).to_contain_text("There is no border")
    page.get_by_label("Do not cut").click()
    find_button(page, "Data").click()
    for label, value in {
        "Width divisor": 16,
        "Epochs": 1,
        "Training images": 300,
        "Test images": 100,
    }.items():
        page.locator("#new-form").get_by_label(label, exact=True).locator("visible=true").fill(str(value))
    find_button(page, "Start run").click()

    expect(page.get_by_text("succeeded", exact=True)).to_be_visible()
    parent = running_server.client.run(page.url.rpartition("/")[2])
    expect(page.locator("#advice")).to_contain_text("hypothesis")
    find_button(page.locator("#advice").get_by_role("article", name=CUT_ADVICE).first, "Try it").click()
    expect(find_button(page, "Start 1 run")).to_be_visible()
    (seeds := get_input(page, "Number of seeds")).fill("0")
    expect(seeds).to_have_attribute("aria-invalid", "true")
    seeds.fill("2")
    find_button(page, "Start 3 runs").dblclick()

    verdict = page.locator("#verdicts")
    expect(verdict).to_contain_text("%, 2 seeds")  # without a reload
    runs = running_server.client.family(parent.id).runs
    parents, variants = ([run for run in runs if run.variant == kind] for kind in (None, "truncate"))
    assert (len(parents), len(variants)) == (2, 2)
    scores = [[run.test_accuracy for run in side] for side in (parents, variants)]
    gains = [100 * (after - before) for before, after in zip(*scores, strict=True)]
    expect(verdict).to_contain_text(f"{abs(mean(gains)):.1f} ± {stdev(gains):.1f} points")
    assert wait_for_pareto_points(page) == [
        pytest.approx([side[0].parameters, mean(side_scores), stdev(side_scores)])
        for side, side_scores in zip((parents, variants), scores, strict=True)
    ]

    guest_page = open_page(running_server.client.share([run.id for run in runs]).url)
    assert wait_for_pareto_points(guest_page) == wait_for_pareto_points(page)
    expect(guest_page.locator("#verdicts")).to_have_text(verdict.text_content())

    expect(verdict).not_to_contain_text("seeds tried")
    page.goto(f"/compare?runs={variants[0].parent_id},{variants[0].id}")
    expect(verdict).to_contain_text("This is 1 of the 2 seeds tried.")

    page.goto(f"/runs/{variants[0].id}")
    expect(page.get_by_text("· a variant of")).to_contain_text(parent.name)
    find_button(page, "Network").click()
    with page.expect_download() as download:
        find_button(page, "Download").click()
    download.value.save_as(tmp_path / download.value.suggested_filename)
    monkeypatch.chdir(tmp_path)
    exec(page.get_by_role("dialog").locator("pre").text_content(), namespace := {})
    assert namespace["logits"].shape == (8, 10)
    assert sum(parameter.numel() for parameter in namespace["network"].parameters()) == variants[0].parameters
