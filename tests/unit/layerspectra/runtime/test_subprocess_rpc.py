"""Hiding server paths in error messages."""

from pathlib import Path

import pytest

from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.subprocess_rpc import hide_server_paths

OPTIONS = {"hidden_directories": [Path("/srv/data")], "path_labels": {Path("/srv/upload"): "the archive"}}


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (LayerSpectraError("No images."), "No images."),
        (LayerSpectraError("/srv/upload/a.png is empty."), "a.png is empty."),
        (
            LayerSpectraError("/srv/upload is empty. Fix /srv/upload."),
            "The archive is empty. Fix the archive.",
        ),
        (LayerSpectraError("Cannot write /srv/data/a."), "Hidden."),
        (OSError("Cannot read /elsewhere."), "Hidden."),
    ],
)
def test_message_names_no_server_path_and_hidden_messages_are_logged(error, expected, capsys):
    with pytest.raises(LayerSpectraError) as raised, hide_server_paths("Hidden.", **OPTIONS):
        raise error
    assert str(raised.value) == expected
    assert (str(error) in capsys.readouterr().err) == (expected == "Hidden.")


def test_unrelated_exception_propagates():
    with pytest.raises(KeyError), hide_server_paths("Hidden."):
        raise KeyError
