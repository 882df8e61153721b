"""Parsing of the run page's query string."""

from layerspectra_frontend.pages.run.options import RunOptions, parse_options


def test_invalid_options_take_their_defaults():
    options = parse_options("?delta=7&colour=probes&split=sideways&centered=true&layer=a%232&x=1")
    assert options == RunOptions(colour="probes", centered=True, layer="a#2")
