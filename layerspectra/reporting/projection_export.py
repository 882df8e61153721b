"""CSV and LaTeX export of the projection t-tests."""

import csv
from collections.abc import Sequence
from io import StringIO

from layerspectra.reporting.tables import (
    SIGNIFICANCE_LEVEL,
    build_seed_table,
    format_seed_caption,
    is_significant,
)
from layerspectra.schemas.api import ProjectionTable, ProjectionTest

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"÷": r"$\div$", "±": r"$\pm$", "–": "--"}
)


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def format_projection_csv(tables: Sequence[ProjectionTable]) -> str:
    """Return one unrounded row per table and delta. Undefined values are empty cells."""
    writer = csv.writer(buffer := StringIO())
    writer.writerow(["title", "method", "layers", "score", "mean_plain", *ProjectionTest.model_fields])
    for table in tables:
        title = escape_spreadsheet_formula(table.title)
        table_cells = [title, table.method, table.layers, table.score, table.mean_plain]
        writer.writerows([*table_cells, *row.model_dump().values()] for row in table.rows)
    return buffer.getvalue()


def format_projection_latex(tables: Sequence[ProjectionTable]) -> str:
    """Return one `table` environment per table. Non-Latin names need XeLaTeX or LuaLaTeX, but no package."""
    return "\n".join(map(_format_latex_table, tables))


def _format_latex_row(cells: Sequence[str], bold: bool = False) -> str:
    escaped = (cell.translate(_LATEX_ESCAPES).replace("-", "$-$", cell.startswith("-")) for cell in cells)
    return " & ".join(rf"\textbf{{{cell}}}" if bold else cell for cell in escaped) + r" \\"


def _format_latex_table(table: ProjectionTable) -> str:
    headers, rows = build_seed_table(table)
    caption = f"{format_seed_caption(table)} Bold: p < {SIGNIFICANCE_LEVEL}.".translate(_LATEX_ESCAPES)
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize",
        rf"\begin{{tabular}}{{{'r' * len(headers)}}}",
        r"\hline",
        _format_latex_row(headers),
        r"\hline",
        *(_format_latex_row(cells, is_significant(row)) for cells, row in zip(rows, table.rows, strict=True)),
        r"\hline",
        r"\end{tabular}",
        rf"\caption{{{caption}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
