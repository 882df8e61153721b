"""Redacts access and share tokens from the log records of every library."""

import logging
import re
from typing import Any

from layerspectra.client.token_parsing import TOKEN_PREFIX

SECRET_PATTERN = re.compile(rf"(/v/|/views/|\b{TOKEN_PREFIX})[\w-]{{16,}}")


class RedactedLogRecord(logging.LogRecord):
    """For `logging.setLogRecordFactory`. A filter would miss handlers that libraries add later."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.exc_info:
            self.exc_text, self.exc_info = (
                _redact_secrets(logging.Formatter().formatException(self.exc_info)),
                None,
            )

    def getMessage(self) -> str:  # noqa: N802
        return _redact_secrets(super().getMessage())


def _redact_secrets(text: str) -> str:
    return SECRET_PATTERN.sub(r"\1[hidden]", text)
