import logging
from secrets import token_urlsafe

from layerspectra_backend.auth.log_redaction import RedactedLogRecord


def test_tokens_are_redacted_from_log_message_and_traceback():
    share_token, access_token = token_urlsafe(16), f"lspt_{token_urlsafe(32)}"
    error = ValueError(f"GET /api/views/{share_token} with {access_token}")
    record = RedactedLogRecord(
        "x", logging.ERROR, "", 0, "On /v/%s", (share_token,), (ValueError, error, None)
    )
    assert logging.Formatter().format(record).splitlines() == [
        "On /v/[hidden]",
        "ValueError: GET /api/views/[hidden] with lspt_[hidden]",
    ]
