"""Generates the docs' tables of settings, presets, analyses and Python names. Run it with `make docs`."""

import inspect
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

import layerspectra
from layerspectra.presets import get_presets
from layerspectra.spec import iter_spec_fields
from layerspectra.spec.registry import list_analyses

type Rows = Iterator[list[str]]

DOCS_DIRECTORY = Path(__file__).parent
START_MARKER, END_MARKER = "<!-- written by `make docs` -->", "<!-- end -->"
BOUND_SYMBOLS = {"gt": ">", "ge": "≥", "le": "≤", "lt": "<"}


def format_allowed_values(field: FieldInfo) -> str:
    if choices := list(iter_choices(field.annotation)):
        return ", ".join(f"`{choice}`" for choice in choices)
    bounds = {
        key: getattr(rule, key) for rule in field.metadata for key in BOUND_SYMBOLS if hasattr(rule, key)
    }
    return ", ".join(f"{symbol}{bounds[key]:,.0f}" for key, symbol in BOUND_SYMBOLS.items() if key in bounds)


def iter_choices(annotation: object) -> Iterator[str]:
    """Yield the values of a `Literal`, also inside a list or a union."""
    for argument in get_args(annotation):
        yield from [argument] if get_origin(annotation) is Literal else iter_choices(argument)


def format_signature(name: str, function: Callable[..., Any]) -> str:
    """Format a call signature without `self` and without annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def get_summary(definition: object) -> str:
    """Return the first paragraph of a docstring."""
    return " ".join((inspect.getdoc(definition) or "").partition("\n\n")[0].split())


def iter_setting_rows() -> Rows:
    yield ["Key", "Default", "Allowed", "Meaning"]
    for path, field in iter_spec_fields():
        default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
        yield [f"`{path}`", default, format_allowed_values(field), f"{field.description}"]


def iter_preset_rows() -> Rows:
    yield ["Name", "Paper", "Source", "Runs (reduced)", "Tests"]
    for name, preset in get_presets().items():
        run_counts = f"{preset.full.run_count} ({preset.reduced.run_count})"
        yield [f"`{name}`", preset.paper, preset.source, run_counts, preset.description]


def iter_analysis_rows() -> Rows:
    yield ["Analysis", "Default", "Requires", "Metrics"]
    for analysis in list_analyses():
        requirements = ", ".join(sorted(analysis.requires)).replace("_", " ")
        metrics = ", ".join(f"`{metric.name}`" for metric in analysis.metrics)
        yield [f"`{analysis.name}`", "on" if analysis.enabled_by_default else "off", requirements, metrics]


def iter_reference_rows() -> Rows:
    yield ["Name", "Summary"]
    definitions = {name: getattr(layerspectra, name) for name in layerspectra.__all__}
    for name, definition in sorted(definitions.items(), key=lambda item: inspect.isclass(item[1])):
        has_signature = inspect.isfunction(definition) or name in ("Client", "Tracker")
        yield [format_signature(name, definition) if has_signature else f"`{name}`", get_summary(definition)]
        if name in ("Results", "Tracker"):
            for method_name, method in vars(definition).items():
                if inspect.isfunction(method) and "Args:" in (method.__doc__ or "") and method_name[0] != "_":
                    yield [format_signature(f"{name}.{method_name}", method), get_summary(method)]


TABLES = {
    DOCS_DIRECTORY / "spec.md": iter_setting_rows,
    DOCS_DIRECTORY / "presets.md": iter_preset_rows,
    DOCS_DIRECTORY / "measures.md": iter_analysis_rows,
    DOCS_DIRECTORY / "reference.md": iter_reference_rows,
}


def render_page(page: Path) -> str:
    """Return the text of `page` with its generated table replaced."""
    text, (headers, *rows) = page.read_text(encoding="utf-8"), TABLES[page]()
    lines = (f"| {' | '.join(cells)} |" for cells in (headers, ["---"] * len(headers), *rows))
    before, after = text.partition(START_MARKER)[0], text.partition(END_MARKER)[2]
    return "\n".join([before + START_MARKER, *lines, END_MARKER + after])


if __name__ == "__main__":
    for path in TABLES:
        path.write_text(render_page(path), encoding="utf-8")
