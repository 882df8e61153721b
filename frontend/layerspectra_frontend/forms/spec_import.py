"""Conversion of spec files, sweep files and stored runs to and from the form's state."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from layerspectra.errors import LayerSpectraError
from layerspectra.importers import phd_lab
from layerspectra.spec import RunSpec, Sweep, get_field_errors, get_spec_fields, parse_json
from layerspectra.spec.dataset_catalog import DatasetInfo
from layerspectra_frontend.forms.constraints import list_label_dependent_switches
from layerspectra_frontend.forms.fields import get_form_field
from layerspectra_frontend.forms.state import FormState, count_runs, get_single_spec, validate_sweep

MAX_FILE_BYTES = 2**19  # stays below the request size limit after base64 encoding
MAX_LISTED_ERRORS = 5
SWEEP_KEYS = Sweep.model_fields.keys() - RunSpec.model_fields.keys()
# A stored spec derives these from other fields. If cleared, they follow the edits made to a clone.
DERIVED_PATHS = ("name", "data.augmentation", "training.weight_decay", "analyses.projection.layers")
type Datasets = Mapping[str, DatasetInfo]


def create_form_from_spec(spec: RunSpec, datasets: Datasets) -> FormState:
    """Return the form that clones `spec`.

    A field in `DERIVED_PATHS` is left empty if that changes nothing.
    """
    form = FormState.from_sweep(Sweep(spec=spec.model_dump()))
    # These differ from `spec` only if it has the section of a plug-in that is not installed.
    expected_specs = _resolve_specs(form, datasets) or [spec]
    for path in DERIVED_PATHS:
        cleared_form = replace(form, values=form.values | {path: get_form_field(path).to_control_value(None)})
        if _resolve_specs(cleared_form, datasets) == expected_specs:
            form = cleared_form
    return form


def parse_document(content: bytes) -> dict[str, Any]:
    if len(content) > MAX_FILE_BYTES:
        raise LayerSpectraError(
            f"The file is over {MAX_FILE_BYTES // 1024} KiB, the limit for a spec or a sweep."
        )
    if not content.strip():
        raise LayerSpectraError("The file is empty.")
    document = parse_json(content)
    if not isinstance(document, dict):
        raise LayerSpectraError("A spec or a sweep must be one JSON object.")
    return document


def import_form(content: bytes, datasets: Datasets) -> FormState:
    """Return the form that starts exactly the runs of a spec, a sweep or a phd-lab config."""
    if phd_lab.is_config(document := parse_document(content)):
        first_sweep, *other_sweeps = phd_lab.convert_config(document).sweeps
        if other_sweeps:
            raise LayerSpectraError(
                f"This config makes {1 + len(other_sweeps)} sweeps, but the form supports one. Start them "
                "with Import, on the list of runs."
            )
        document = first_sweep.model_dump()
    is_sweep = bool(SWEEP_KEYS & document.keys())
    try:
        if not is_sweep:  # Sweep would reject NaN without naming the field
            RunSpec.model_validate(document)
        sweep = Sweep.model_validate(document) if is_sweep else Sweep(spec=document)
        runs = validate_sweep(sweep, datasets)
    except ValidationError as error:
        field_errors = list(get_field_errors(error.errors()).items())
        messages = [
            f"{path if is_sweep else path.removeprefix('spec.')}: {text}" for path, text in field_errors
        ]
        overflow = (
            [f"And {len(messages) - MAX_LISTED_ERRORS} more."] if len(messages) > MAX_LISTED_ERRORS else []
        )
        raise LayerSpectraError("\n".join(messages[:MAX_LISTED_ERRORS] + overflow)) from error
    hint = "Start this file with: layerspectra submit FILE"
    for path in sweep.vary:
        if path == "name" or get_form_field(path).is_list:
            raise LayerSpectraError(f"The form cannot vary {path}. {hint}")
    form = FormState.from_sweep(_coerce_values(sweep))
    if not any(datasets[run.data.name].classes for run in runs):
        form.values.update(dict.fromkeys(list_label_dependent_switches(), False))
    if _dump_for_comparison(_resolve_specs(form, datasets) or []) != _dump_for_comparison(runs):
        raise LayerSpectraError(f"The form cannot represent analyses that differ between runs. {hint}")
    return form


def export_sweep(sweep: Mapping[str, Any]) -> tuple[str, str]:
    """Return the file name and JSON text: a spec for one run, otherwise a sweep."""
    name, content = ("sweep", sweep) if count_runs(sweep["vary"]) > 1 else ("spec", get_single_spec(sweep))
    return f"{name}.json", json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def _dump_for_comparison(specs: list[RunSpec]) -> list[dict[str, Any]]:
    """Dump `specs` without their disabled analyses, which may belong to plug-ins that are not installed."""
    return [
        spec.model_dump(
            exclude={"analyses": {name for name, section in spec.analyses if not section.enabled}}
        )
        for spec in specs
    ]


def _resolve_specs(form: FormState, datasets: Datasets) -> list[RunSpec] | None:
    try:
        return validate_sweep(form.to_sweep(), datasets)
    except ValidationError, LayerSpectraError:
        return None


def _coerce_values(sweep: Sweep) -> Sweep:
    """Coerce each value to its field's type. Otherwise a switch would treat the string "false" as on."""

    def coerce_value(path: str, value: Any) -> Any:
        if not (field := get_spec_fields().get(path)):
            items = value.items() if isinstance(value, dict) else ()
            return {key: coerce_value(f"{path}.{key}".lstrip("."), child) for key, child in items}
        annotation: Any = Annotated[field.annotation, *field.metadata, None]
        try:
            return TypeAdapter(annotation, config=ConfigDict(str_strip_whitespace=True)).validate_python(
                value
            )
        except ValidationError:  # no run uses this value, or the sweep would have been rejected
            return get_form_field(path).default

    vary = {path: [coerce_value(path, value) for value in values] for path, values in sweep.vary.items()}
    per_model = {
        model: {path: coerce_value(path, value) for path, value in model_settings.items()}
        for model, model_settings in sweep.per_model.items()
    }
    return sweep.model_copy(
        update={"spec": coerce_value("", sweep.spec), "vary": vary, "per_model": per_model}
    )
