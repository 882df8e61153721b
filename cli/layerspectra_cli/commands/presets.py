"""Commands that list the papers' experiments and print one as a sweep."""

from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin

import typer

from layerspectra.errors import LayerSpectraError, require_choice
from layerspectra.presets import get_presets
from layerspectra.spec import Sweep, get_spec_fields, parse_json
from layerspectra.spec.sweep import apply_settings, format_unknown_setting
from layerspectra_cli.output import console


def list_presets() -> None:
    """List the experiments, with the number of runs in each."""
    console.print_table(
        ["Name", "Experiment", "Paper", "Source", "Runs", "Reduced"],
        [
            [
                preset.name,
                preset.title,
                preset.paper,
                preset.source,
                f"{preset.full.run_count}",
                f"{preset.reduced.run_count}",
            ]
            for preset in get_presets().values()
        ],
    )


def show_preset(
    name: Annotated[str, typer.Argument(help="A name from `presets list`.")],
    reduced: Annotated[bool, typer.Option("--reduced", help="The version for a laptop's CPU.")] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="PATH=VALUE", help="Change a setting, or vary it over a JSON list."),
    ] = None,
) -> None:
    """Print a preset's sweep as JSON, for `run -` or `submit -`."""
    require_choice("preset", name, get_presets())
    sweep = (get_presets()[name].reduced if reduced else get_presets()[name].full).model_dump()
    for assignment in assignments or ():
        path, value = _parse_assignment(assignment)
        if path.startswith("analyses."):  # as in a spec, a setting enables its analysis
            _override_setting(sweep, f"{path.rpartition('.')[0]}.enabled", True)
        _override_setting(sweep, path, value)
    console.write_stdout(Sweep.model_validate(sweep).model_dump_json(indent=2))


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    path, equals, text = assignment.partition("=")
    if not equals:
        raise LayerSpectraError(f"--set takes PATH=VALUE, such as training.epochs=5, not {assignment!r}.")
    if path not in get_spec_fields():
        raise LayerSpectraError(format_unknown_setting(path))
    with suppress(LayerSpectraError):
        value = parse_json(text.encode())
        # A string setting keeps numeric text, such as a dataset named 2024.
        return path, text if isinstance(value, int | float) and _accepts_type(
            get_spec_fields()[path].annotation, str
        ) else value
    if text.startswith("["):
        raise LayerSpectraError(
            f'{assignment} is not a JSON list. Write one such as [0, 1] or ["vgg11", "vgg16"].'
        )
    return path, text


def _accepts_type(annotation: Any, value_type: type) -> bool:
    """Return whether a field with this annotation accepts values of `value_type`."""
    origin = get_origin(annotation) or annotation
    return origin is value_type or (
        origin is not list and any(_accepts_type(part, value_type) for part in get_args(annotation))
    )


def _override_setting(sweep: dict[str, Any], path: str, value: Any) -> None:
    """Set `path` for every run of `sweep`, or vary it if `value` is a list of alternatives."""
    per_model = {
        model: {key: setting for key, setting in settings.items() if key != path}
        for model, settings in sweep["per_model"].items()
    }
    sweep["per_model"] = {model: settings for model, settings in per_model.items() if settings}
    if isinstance(value, list) and (
        not _accepts_type(get_spec_fields()[path].annotation, list)
        or any(isinstance(item, list) for item in value)
    ):
        sweep["vary"][path] = value
    else:
        sweep["vary"].pop(path, None)
        sweep["spec"] = apply_settings(sweep["spec"], {path: value})
