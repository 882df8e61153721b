"""Terminal output of run and group results."""

from collections.abc import Collection, Sequence

from layerspectra.findings.drop_off import format_correlation
from layerspectra.reporting import tables
from layerspectra.reporting.formatting import MISSING, format_number
from layerspectra.schemas.api import GroupResults, Run
from layerspectra.schemas.results import Results
from layerspectra.text import LOSS_FORMAT, format_count
from layerspectra_cli.output import advice, console


def print_results(results: Results, title: str, as_json: bool) -> None:
    if as_json:
        console.write_stdout(results.model_dump_json(indent=2))
    elif results.layers:
        size = (
            f"{results.parameters:,} parameters" if results.parameters else f"{len(results.layers):,} layers"
        )
        accuracy = "" if results.test_accuracy is None else f", test accuracy {results.test_accuracy:.1%}"
        console.print_title(f"{title}: {size}{accuracy}")
        console.print_table(*tables.build_layer_table(results, brief=True))
        console.print_table(*_build_last_epoch_table(results), caption="Saturation during training")
        console.print_table(*_build_score_table(results), caption="Scores")
        console.print_table(*_build_drop_off_table(results), caption="Effective dimension")
        console.print_table(*tables.build_projection_table(results), caption="Projection")
        console.print_table(*tables.build_ablation_table(results), caption="Probe ablation")
        console.print_lines([*filter(None, [results.summary_caveat]), *results.notes])
        if results.advice or results.spec is None or results.spec.analyses.advice.enabled:
            advice.print_advice(results)


def print_run(results: Results, as_json: bool) -> None:
    origin = "" if results.origin == "server" else f"{results.origin} "
    print_results(results, f"{results.spec and results.spec.name} ({origin}run {results.id})", as_json)


def print_runs(runs: Sequence[Run]) -> None:
    columns: dict[str, list[str]] = {
        "Run": [run.id for run in runs],
        "Name": [run.name for run in runs],
        "Origin": ["" if run.origin == "server" else run.origin for run in runs],
        "Status": list(map(_format_status, runs)),
        "Test": [format_number(run.test_accuracy, ".1%") for run in runs],
        "Border": [run.border_layer or MISSING for run in runs],
        "Tail from": [run.tail_first_layer or MISSING for run in runs],
        "Tags": [", ".join(run.tags) for run in runs],
        "Created": [f"{run.created_at.astimezone():%Y-%m-%d %H:%M}" for run in runs],
    }
    console.print_table(*tables.drop_empty_columns(columns))


def print_group(results: GroupResults, as_json: bool) -> None:
    if as_json:
        console.write_stdout(results.model_dump_json(indent=2))
        return
    group, runs = results.group, results.runs
    console.print_title(f"{group.name} (group {group.id}): {format_count(len(runs), 'run')}")
    columns: dict[str, list[str]] = {
        "Run": [run.id for run in runs],
        "Name": [run.name for run in runs],
        "Status": [run.status for run in runs],
        "Train": [format_number(run.train_accuracy, ".1%") for run in runs],
        "Test": [format_number(run.test_accuracy, ".1%") for run in runs],
        "Test loss": [format_number(run.test_loss, LOSS_FORMAT) for run in runs],
        "Border": [run.border_layer or MISSING for run in runs],
        "Tail from": [run.tail_first_layer or MISSING for run in runs],
        "Peak": [run.peak_layer or MISSING for run in runs],
        "Drop-off": [format_number(run.drop_off, ".3f") for run in runs],
    }
    console.print_table(*tables.drop_empty_columns(columns))
    console.print_lines(["`layerspectra show RUN` gives a run's layers and findings."])
    for seed_tests in results.projection:
        console.print_table(
            *tables.build_seed_table(seed_tests), caption=tables.format_seed_caption(seed_tests)
        )
    if (scatter := results.drop_off).points:
        console.print_lines(
            [f"Drop-off against training accuracy: {format_correlation(scatter)}", *scatter.notes]
        )


def print_run_outcome(results: Results, as_json: bool) -> None:
    """Print a finished job's results, and exit non-zero unless it succeeded."""
    print_run(results, as_json)
    if results.error or results.status != "succeeded":
        console.exit_with_error(results.error or f"Run {results.id} was {results.status}.")


def print_group_outcome(results: GroupResults, as_json: bool, run_ids: Collection[str]) -> None:
    """Print a group's results, and exit non-zero unless all runs in `run_ids` succeeded."""
    print_group(results, as_json)
    failed_runs = [
        run for run in results.runs if run.id in run_ids and (run.error or run.status != "succeeded")
    ]
    if failed_runs:
        summary = f"{len(failed_runs):,} of {format_count(len(run_ids), 'run')} did not succeed."
        errors = [f"Run {run.id}: {run.error}" for run in failed_runs if run.error]
        console.exit_with_error("\n".join([summary, *errors]))


def _format_status(run: Run) -> str:
    if run.queue_place:
        return f"queued (#{run.queue_place})"
    return f"running ({run.progress:.0%})" if run.status == "running" and run.progress else run.status


def _build_last_epoch_table(results: Results) -> tables.TextTable:
    """Tabulate each layer's saturation in its last epoch, for a run without a frozen pass."""
    if any(layer.saturation is not None for layer in results.layers):
        return [], []
    layers = [layer for layer in results.layers if layer.saturation_by_epoch]
    columns = {"Layer": [layer.name for layer in layers]}
    for row_index, layer in enumerate(layers):
        for split, history in layer.saturation_by_epoch.items():
            column = columns.setdefault(
                f"{split.title()}, epoch {history.epoch_numbers[-1]}", [MISSING] * len(layers)
            )
            column[row_index] = f"{history.saturation[-1]:.3f}"
    return tables.drop_empty_columns(columns)


def _build_score_table(results: Results) -> tables.TextTable:
    return tables.drop_empty_columns(
        {
            "Images": ["Training", "Test"],
            "Top-1": [
                format_number(value, ".2%") for value in (results.train_accuracy, results.test_accuracy)
            ],
            "Top-5": [
                format_number(value, ".2%")
                for value in (results.train_top5_accuracy, results.test_top5_accuracy)
            ],
            "Loss": [format_number(value, LOSS_FORMAT) for value in (results.train_loss, results.test_loss)],
        }
    )


def _build_drop_off_table(results: Results) -> tables.TextTable:
    drop_off = results.drop_off
    rows = (
        [[drop_off.peak_layer, f"{drop_off.peak:.2f}", format_number(drop_off.slope, ".3f")]]
        if drop_off
        else []
    )
    return ["Peak layer", "Peak", "Drop-off"], rows
