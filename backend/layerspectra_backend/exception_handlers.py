"""Maps expected exceptions to HTTP error responses."""

import errno
import logging

from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.responses import JSONResponse

from layerspectra.errors import LayerSpectraError
from layerspectra.subprocesses.inspector import InspectorError
from layerspectra_backend.store.database import ConflictError, NotFoundError
from layerspectra_backend.store.ownership import ForbiddenError

STATUS_CODES: dict[type[Exception], int] = {
    ForbiddenError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    InspectorError: 503,
    LayerSpectraError: 422,
}
HANDLED_EXCEPTIONS = (
    LayerSpectraError,
    RequestValidationError,
    PoolTimeout,
    OperationalError,
    InterfaceError,
    OSError,
)
RETRY_HEADERS = {"Retry-After": "5"}


def build_error_response(error: Exception) -> JSONResponse:
    """Return the response for `error`, or re-raise it. Driver messages name hosts, and are only logged."""
    match error:
        case RequestValidationError():
            # FastAPI's handler echoes the input, and fails on values that JSON cannot encode, such as NaN.
            validation_errors = [
                {key: item[key] for key in ("loc", "msg", "type")} for item in error.errors()
            ]
            return JSONResponse({"detail": validation_errors}, 422)
        case LayerSpectraError():
            return _build_detail_response(
                str(error),
                next(code for error_type, code in STATUS_CODES.items() if isinstance(error, error_type)),
            )
        case OperationalError() | InterfaceError() | PoolTimeout():
            log_database_outage(error)
            is_full = any(text in str(error) for text in ("disk is full", "No space left"))
            state = "is full and needs more disk space" if is_full else "is unavailable or busy"
            return _build_detail_response(
                f"The server's database {state}. Try again later.", 503, RETRY_HEADERS
            )
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return _build_detail_response("The server's disk is full. An admin must free some space.", 507)
    raise error


def log_database_outage(error: Exception) -> None:
    logging.getLogger(__name__).warning("The database is unavailable: %s", getattr(error, "orig", error))


def _build_detail_response(detail: str, status: int, headers: dict[str, str] | None = None) -> JSONResponse:
    # A message may quote a lone surrogate, which is valid in JSON input but not encodable as UTF-8.
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)
