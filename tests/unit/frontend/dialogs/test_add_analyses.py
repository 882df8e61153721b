"""The dialog that adds analyses."""

import pytest

from layerspectra_frontend.dialogs import add_analyses
from layerspectra_frontend.dialogs.add_analyses import parse_analyses
from layerspectra_frontend.forms.fields import FormError
from tests.support.form_specs import (
    AVAILABLE_DATASETS,
    MINIMAL_SPEC,
    UNLABELED_SPEC,
    UNUSUAL_SPEC,
    resolve_spec,
)


def test_only_enabled_analyses_are_submitted():
    values = {
        "analyses.probes.enabled": False,
        "analyses.probes.size": "2",
        "analyses.projection.deltas": "0.9 1",
    }
    analyses = parse_analyses(values | {"analyses.projection.enabled": True})
    assert analyses == {"projection": {"deltas": [0.9, 1], "enabled": True}}
    with pytest.raises(FormError, match="at least one"):
        parse_analyses(values | {"analyses.projection.enabled": False})


def test_dialog_marks_existing_and_omits_unsupported_analyses():
    plain, usual, unusual = map(resolve_spec, (UNLABELED_SPEC, MINIMAL_SPEC, UNUSUAL_SPEC))
    label_free = {f"analyses.{name}" for name in ("saturation", "similarity", "advice")}
    assert add_analyses.describe_existing_analyses([plain]) == dict.fromkeys(label_free, "Measured already")
    assert (
        add_analyses.describe_existing_analyses([usual, unusual])["analyses.probes"]
        == "Measured already in 1 of 2 runs"
    )
    assert add_analyses.find_unsupported_analyses([usual], [*AVAILABLE_DATASETS.values()]) == {}
    supported = set(add_analyses.list_addable_sections()) - set(
        add_analyses.find_unsupported_analyses([plain], [*AVAILABLE_DATASETS.values()])
    )
    assert supported == {*label_free, "analyses.projection"}
