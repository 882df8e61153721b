"""Files written by earlier releases, and comparison with the results that those releases returned."""

import json
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Sentences that are generated at read time, and whose wording may change.
GENERATED_TEXT_KEYS = {"summary", "summary_caveat", "notes", "advice_summary", "meaning"}


def load_released_results(name):
    """Return the results document `NAME_results.json` without its generated text."""

    def drop_generated_text(node):
        return {key: value for key, value in node.items() if key not in GENERATED_TEXT_KEYS}

    return json.loads((FIXTURES / f"{name}_results.json").read_bytes(), object_hook=drop_generated_text)


def restrict_to_keys(actual, expected):
    """Return `actual` without the keys, at any depth, that `expected` does not have."""
    if isinstance(expected, dict):
        return {key: restrict_to_keys(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [restrict_to_keys(*pair) for pair in zip(actual, expected, strict=True)]
    return actual
