"""Validation of `LAYERSPECTRA_PUBLIC_URL`."""

import pytest

from layerspectra_backend.settings import Settings


@pytest.mark.parametrize(
    ("raw_url", "expected_url", "prefix"),
    [
        ("HTTPS://Lab.Example.org:443/a/b/", "https://lab.example.org/a/b", "/a/b"),
        ("http://[::1]:8000/", "http://[::1]:8000", ""),
    ],
)
def test_public_url_is_normalized(raw_url, expected_url, prefix):
    assert (Settings(public_url=raw_url).public_url, Settings(public_url=raw_url).prefix) == (
        expected_url,
        prefix,
    )


@pytest.mark.parametrize(
    "url",
    ["lab.example.org", "ftp://lab", "https://", "https://a:secret@lab", "https://lab:99999"]
    + [f"https://lab/{path}" for path in ("a?b", "a#b", "a b", "a/../b", "/a", 'a"', "api", "runs")],
)
def test_invalid_public_url_is_rejected(url):
    with pytest.raises(ValueError, match="LAYERSPECTRA_PUBLIC_URL"):
        Settings(public_url=url)
