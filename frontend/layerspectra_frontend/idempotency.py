"""Idempotency keys, so that a repeated submission (e.g. a double click) starts no second run."""

import json
from hashlib import sha256
from secrets import token_hex

from dash import dcc


def build_nonce_store(store_id: str) -> dcc.Store:
    """Build a store with a new nonce for each rendering of a form, so that a spec can be resubmitted."""
    return dcc.Store(id=store_id, data=token_hex(16))


def compute_idempotency_key(form_nonce: str, content: object) -> str:
    """Hash the nonce with the submitted `content`, so that an edited form is a new submission."""
    return sha256(json.dumps([form_nonce, content]).encode()).hexdigest()
