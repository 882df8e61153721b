"""Parsing typed numbers, lists and layer widths."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerspectra.errors import LayerSpectraError
from layerspectra_frontend.forms.parsing import format_list, parse_list, parse_widths


@pytest.mark.parametrize("text", ["a.0=8, b=16", " a.0 = 8\nb : 16;", '{"a.0": 8, "b": 16}'])
def test_parse_widths_accepts_typed_and_pasted_formats(text):
    assert parse_widths(text) == {"a.0": 8, "b": 16}


@pytest.mark.parametrize(
    ("text", "reason"),
    [("conv3 16", "Cannot parse conv3"), ("a=1,000", "Cannot parse 000"), ("a=1 a=2", "twice")],
)
def test_parse_widths_rejects_ambiguous_input(text, reason):
    with pytest.raises(LayerSpectraError, match=reason):
        parse_widths(text)


@pytest.mark.parametrize(
    ("text", "kind", "values"),
    [
        ("0-3, 7 9 – 10;", "integer", [0, 1, 2, 3, 7, 9, 10]),
        ("32,64,128", "integer", [32, 64, 128]),
        ("None, 8", "integer", [None, 8]),
        ("10.000, -1, ten", "integer", ["10.000", "-1", "ten"]),  # left for the API to reject
        ("1e-3, .5, 0.9,0.99, 1", "number", [0.001, 0.5, 0.9, 0.99, 1.0]),
        ("1-3 1e999", "number", ["1-3", "1e999"]),
        ("conv1,layer2.0.conv1", "string", ["conv1", "layer2.0.conv1"]),
    ],
)
def test_parse_list_accepts_separators_ranges_and_none(text, kind, values):
    assert parse_list(text, kind) == values


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("10,000", "one number or several"),
        ("0,5", "one number or several"),
        ("0,9, 0,99", "one number or several"),
        ("1,000,2,000", "one number or several"),
        ("128,256,512", "one number or several"),
        ("5-1", "write 1-5"),
        ("0-99999999999", "100,000,000,000 values"),
    ],
)
def test_parse_list_rejects_ambiguous_input(text, reason):
    with pytest.raises(LayerSpectraError, match=reason):
        parse_list(text, "integer")


@given(st.lists(st.none() | st.integers(0, 6)) | st.just(list(range(26))))
def test_format_list_round_trips(values):
    assert parse_list(format_list(values), "integer") == values


@pytest.mark.parametrize("text", ["[0.5, 0.4, 0.3]", " (0.5,0.4,0.3) ", "0.5 0.4 0.3"])
def test_parse_list_accepts_brackets(text):
    assert parse_list(text, "number") == [0.5, 0.4, 0.3]
