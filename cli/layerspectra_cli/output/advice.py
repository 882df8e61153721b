"""Terminal output of advice, verdicts and layer similarity."""

from layerspectra.reporting import tables
from layerspectra.reporting.formatting import MISSING, format_number
from layerspectra.schemas.api import VariantResponse
from layerspectra.schemas.family import Family
from layerspectra.schemas.results import Results
from layerspectra.schemas.similarity import Similarity
from layerspectra.text import format_count, pluralize
from layerspectra_cli.output import console

SIMILARITY_COLUMNS_PER_TABLE = 8  # fits a terminal's width


def print_advice(results: Results) -> None:
    rows = [
        [
            advice.id,
            advice.title,
            f"{advice.parameters:,} ({advice.parameters_change:+z.0%})",
            f"{advice.compute:,} ({advice.compute_change:+z.0%})",
            advice.basis,
        ]
        for advice in results.advice
    ]
    console.print_table(["Id", "Edit", "Parameters", "Multiply-adds", "Basis"], rows, caption="Advice")
    lines = [results.advice_summary, *(f"{advice.id}: {advice.reason}" for advice in results.advice)]
    if latency := results.latency:
        lines.append(f"Latency: {1000 * latency.seconds:.3g} ms for a batch ({latency.conditions}).")
    if rows:
        lines.append(
            f"`layerspectra try {results.id} {rows[0][0]} --seeds 3` tests one. Without a server, add --here."
            if results.id
            else "--json gives each variant's spec, ready to submit."
        )
    console.print_lines(list(filter(None, lines)))


def format_variant_plan(response: VariantResponse, dry_run: bool) -> str:
    seeds = f"{pluralize(len(response.seeds), 'Seed')} {', '.join(map(str, response.seeds))}"
    counts = {"variant": response.new_variants, "parent": response.new_parents}
    new_runs = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
    if not new_runs:
        return f"{seeds}: all runs exist already."
    return f"{seeds}: {new_runs} {'would be trained' if dry_run else 'to train'}."


def print_family(family: Family, as_json: bool) -> None:
    if as_json:
        console.write_stdout(family.model_dump_json(indent=2))
        return
    for verdict in family.verdicts:
        console.print_title(f"{verdict.title}, against {verdict.parent_title}")
        rows = [
            [
                str(pair.seed),
                pair.parent_id,
                pair.variant_id,
                f"{pair.parent_accuracy:.2%}",
                f"{pair.variant_accuracy:.2%}",
                f"{100 * (pair.variant_accuracy - pair.parent_accuracy):+z.2f}",
            ]
            for pair in verdict.pairs
        ]
        console.print_table(["Seed", "Parent", "Variant", "Parent's test", "Variant's test", "Points"], rows)
        console.print_lines([*filter(None, [verdict.sentence, verdict.latency_note]), ""])
    if not family.verdicts:
        console.print_status("No advice has been tried in this run's family. `layerspectra advice` lists it.")
    console.print_table(*_build_cost_table(family), caption="Accuracy against cost")


def print_variant_outcome(family: Family, response: VariantResponse, as_json: bool) -> None:
    """Print the verdicts, and exit non-zero unless every parent and variant succeeded."""
    print_family(family, as_json)
    runs_by_id = {run.id: run for run in family.runs}
    errors = [
        f"Run {run_id}: {run.error or run.status}"
        if (run := runs_by_id.get(run_id))
        else f"Run {run_id} was deleted."
        for run_id in (*response.parents, *response.variants)
        if run_id not in runs_by_id
        or not (runs_by_id[run_id].status == "succeeded" or runs_by_id[run_id].adding)
    ]
    if errors:
        console.exit_with_error("\n".join(["The verdict is missing some seeds.", *errors]))


def print_similarity(similarity: Similarity) -> None:
    headers, rows = tables.build_similarity_table(similarity)
    for start in range(1, len(headers), SIMILARITY_COLUMNS_PER_TABLE):
        table = [[row[0], *row[start : start + SIMILARITY_COLUMNS_PER_TABLE]] for row in (headers, *rows)]
        console.print_table(
            table[0], table[1:], caption="Linear CKA, continued" if start > 1 else "Linear CKA"
        )
    console.print_lines([f"On {similarity.images:,} test images, in batches of {similarity.batch_size}."])


def _build_cost_table(family: Family) -> tables.TextTable:
    points = family.points
    return tables.drop_empty_columns(
        {
            "Network": [point.title for point in points],
            "Seeds": [str(len(point.runs)) for point in points],
            "Test": [f"{point.accuracy:.2%}" for point in points],
            "Deviation": [format_number(point.deviation, ".2%") for point in points],
            "Parameters": [f"{point.parameters:,}" for point in points],
            "Multiply-adds": [f"{point.compute:,}" for point in points],
            "Latency, ms": [format_number(point.latency and 1000 * point.latency, ".2f") for point in points],
            "Pareto front for": [", ".join(point.front) or MISSING for point in points],
        }
    )
