"""Results as tables of formatted text, for the command line and the dashboard."""

from collections.abc import Mapping, Sequence

from layerspectra.findings.notes import is_imported_log
from layerspectra.reporting.formatting import MISSING, format_number
from layerspectra.reporting.layer_columns import list_layer_columns
from layerspectra.schemas.api import ProjectionTable, ProjectionTest
from layerspectra.schemas.results import Results
from layerspectra.schemas.similarity import Similarity
from layerspectra.spec import ProjectedLayers, ProjectionMethod
from layerspectra.text import LOSS_FORMAT

type TextTable = tuple[list[str], list[list[str]]]  # (headers, rows)

SIGNIFICANCE_LEVEL = 0.01
PROJECTION_METHOD_LABELS = {
    "centered": "Centered",
    "uncentered": "Not centered",
    "random": "Random directions",
}
LAYER_SET_LABELS = {
    "main": "main layers",
    "all": "all layers",
    "convolutions": "all convolutions",
    "encoding": "the encoding layer",
}


def drop_empty_columns(columns: Mapping[str, Sequence[str]]) -> TextTable:
    """Build a table from `columns`, which is keyed by header, omitting those without any value."""
    non_empty = {header: cells for header, cells in columns.items() if set(cells) - {MISSING, ""}}
    return list(non_empty), [list(row) for row in zip(*non_empty.values(), strict=True)]


def build_layer_table(results: Results, brief: bool = False) -> TextTable:
    """Return one row per layer. A `brief` table has only the main columns, to fit a terminal."""
    columns: dict[str, list[str]] = {}
    for column in list_layer_columns(results):
        if header := column.brief_header if brief else column.header:
            # Plug-ins choose their titles independently, but metric names are unique.
            columns[column.name if header in columns else header] = list(
                map(column.format_cell, results.layers)
            )
    if is_imported_log(results):  # its roles and receptive fields are placeholders
        columns = {header: cells for header, cells in columns.items() if header not in ("Role", "Field")}
    return drop_empty_columns(columns)


def build_similarity_table(similarity: Similarity) -> TextTable:
    return ["Layer", *similarity.columns], [
        [name, *(format_number(value, "z.2f") for value in row)]
        for name, row in zip(similarity.rows, similarity.values, strict=True)
    ]


def format_projection_label(method: ProjectionMethod, layers: ProjectedLayers) -> str:
    return f"{PROJECTION_METHOD_LABELS[method]}, {LAYER_SET_LABELS[layers]}"


def build_projection_table(results: Results) -> TextTable:
    """Return a row for the unprojected model, followed by one per projection."""
    if not results.projection:
        return [], []
    scores = [format_number(results.test_accuracy, ".2%"), format_number(results.test_loss, LOSS_FORMAT)]
    rows = [["None", MISSING, MISSING, MISSING, *scores]]
    rows += [
        [
            format_projection_label(projection.method, projection.layers),
            f"{projection.delta:.12g}",
            f"{projection.dimensions:,}",
            f"{projection.mean_saturation:.3f}",
            format_number(projection.test_accuracy, ".2%"),
            format(projection.test_loss, LOSS_FORMAT),
        ]
        for projection in results.projection
    ]
    headers = ["Projection", "Delta", "Dimensions", "Mean saturation", "Test accuracy", "Test loss"]
    return drop_empty_columns(dict(zip(headers, zip(*rows, strict=True), strict=True)))


def build_ablation_table(results: Results) -> TextTable:
    """Return each layer's probe accuracy, with one column per downsampling method and size."""
    layers = [layer for layer in results.layers if layer.probe_ablation]
    columns = {"Layer": [layer.name for layer in layers]}
    for row_index, layer in enumerate(layers):
        for probe in layer.probe_ablation:
            header = f"{probe.downsampling.title()} {probe.size}"
            columns.setdefault(header, [MISSING] * len(layers))[row_index] = f"{probe.accuracy:.1%}"
    return drop_empty_columns(columns)


def is_significant(test: ProjectionTest) -> bool:
    return test.p is not None and test.p < SIGNIFICANCE_LEVEL


def _get_score_format(table: ProjectionTable) -> str:
    return LOSS_FORMAT if table.score == "loss" else ".4f"


def _format_mean_and_std(mean: float, std: float | None, number_format: str) -> str:
    return format(mean, number_format) + ("" if std is None else f" ± {std:{number_format}}")


def format_seed_caption(table: ProjectionTable) -> str:
    return (
        f"{table.title}. {format_projection_label(table.method, table.layers)}; n = {len(table.runs)}. "
        f"Differences are plain minus projected test {table.score}; the plain mean is "
        f"{table.mean_plain:{_get_score_format(table)}}."
    )


def build_seed_table(table: ProjectionTable) -> TextTable:
    """Return one row per delta, with the paired t-test across seeds."""
    score_format = _get_score_format(table)
    headers = [
        "Delta",
        "n",
        "Projected",
        "Mean difference",
        "Deviation",
        "t",
        "p",
        "Mean saturation",
        "Dimensions",
    ]
    return headers, [
        [
            f"{row.delta:.12g}",
            str(row.n),
            format(row.mean_projected, score_format),
            format(row.mean_difference, f"z{score_format}"),
            format_number(row.deviation, score_format),
            format_number(row.t, "z.2f"),
            "<0.001" if row.p is not None and row.p < 0.001 else format_number(row.p, ".3f"),
            _format_mean_and_std(row.mean_saturation, row.saturation_deviation, ".3f"),
            _format_mean_and_std(row.mean_dimensions, row.dimensions_deviation, ",.0f"),
        ]
        for row in table.rows
    ]
