"""Extraction of an access token from pasted text."""

import re

TOKEN_PREFIX = "lspt_"  # lets log filters and secret scanners recognize a token


def extract_token(pasted: str) -> str:
    """Strip the quotes, `LAYERSPECTRA_TOKEN=` or `Bearer` that may surround a pasted token."""
    match = re.search(rf"\b{TOKEN_PREFIX}[\w-]+", pasted, re.ASCII)
    return match[0] if match else pasted.strip()
