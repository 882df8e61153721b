"""HTTP requests to a server, and conversion of its error responses to exceptions."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
from humanize import naturalsize

from layerspectra.client.credentials import resolve_credentials
from layerspectra.client.urls import is_local_url, normalize_url
from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.atomic_write import write_atomically
from layerspectra.schemas.api import DEFAULT_URL, Principal
from layerspectra.spec import RunSpec, get_field_errors

TIMEOUT_SECONDS = 60
NO_READ_TIMEOUT = httpx.Timeout(TIMEOUT_SECONDS, read=None)
POLL_INTERVAL_SECONDS = 0.5
URL_HINT = (
    "Check the address (--url or LAYERSPECTRA_URL): it must be the dashboard's URL, with the same scheme and "
    "path prefix, and without /api."
)


class ApiError(LayerSpectraError):
    """An error response from the server.

    Attributes:
        status: The HTTP status code.
        fields: For a validation error, the message for each invalid field, keyed by dotted path.
    """

    def __init__(self, message: str, status: int, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.fields = status, dict(fields or {})


class Connection:
    """The HTTP session that all of `Client`'s methods share. See `Client` for the arguments."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        transport: httpx.BaseTransport | None = None,
        *,
        token: str | None = None,
    ) -> None:
        self.url = normalize_url(url)
        auth, self._token_hint = resolve_credentials(self.url, token)
        try:
            if transport is None and is_local_url(self.url):  # a proxy cannot reach this machine's loopback
                transport = httpx.HTTPTransport(trust_env=self.url.startswith("https:"))
            # Redirects are not followed, so the token is sent only to `url`.
            self._http = httpx.Client(auth=auth, transport=transport, timeout=TIMEOUT_SECONDS)
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            raise LayerSpectraError(
                f"The environment's proxy or certificate settings cannot be used for {self.url}: {error}"
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def me(self) -> Principal:
        """Return the caller's name and role."""
        return Principal.model_validate_json(self._send_request("GET", "me").content)

    def _send_request(self, method: str, *path: str, **options: Any) -> httpx.Response:
        with self._stream_response(method, *path, **options) as response:
            response.read()
        return response

    def _upload_file(
        self, method: str, file: str | Path, max_bytes: int, *path: str, **options: Any
    ) -> httpx.Response:
        with Path(file).expanduser().open("rb") as content:
            # Check the size and the token first: httpx reads a 413 or 401 only after sending the whole body.
            if os.fstat(content.fileno()).st_size > max_bytes:
                limit = naturalsize(max_bytes, binary=True, format="%.0f")
                raise LayerSpectraError(f"{file} is larger than the limit of {limit}.")
            self.me()
            # The server responds after decoding every image or tensor, which has no time bound.
            return self._send_request(method, *path, content=content, timeout=NO_READ_TIMEOUT, **options)

    def _download_file(self, file: str | Path, *path: str, **options: Any) -> Path:
        with (
            open_download_path(file) as temporary_path,
            self._stream_response("GET", *path, **options) as response,
            temporary_path.open("wb") as content,
        ):
            content.writelines(response.iter_bytes())
        return Path(file).expanduser()

    @contextmanager
    def _stream_response(self, method: str, *path: str, **options: Any) -> Iterator[httpx.Response]:
        url = "/".join([self.url, "api", *(quote(part, safe="") for part in path)])
        try:
            with self._http.stream(method, url, **options) as response:
                if response.is_success and response.headers.get("content-type", "").startswith("text/html"):
                    raise ApiError(f"{self.url} returned an HTML page, not an API response. {URL_HINT}", 404)
                if not response.is_success:
                    raise self._build_api_error(response)
                yield response
        except (httpx.TransportError, httpx.InvalidURL) as error:
            hint = "Is the server running? `layerspectra up` starts it."
            if self.url != DEFAULT_URL:
                hint = f"{hint} {URL_HINT}"
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                hint = "If a private CA signed its certificate, set SSL_CERT_FILE to the CA's certificate."
            raise LayerSpectraError(f"No response from {self.url} ({error}). {hint}") from error

    def _build_api_error(self, response: httpx.Response) -> ApiError:
        response.read()
        is_json = response.headers.get("content-type") == "application/json"
        detail = (
            response.json().get("detail") if is_json else f"{self.url} returned {response.reason_phrase}."
        )
        is_unknown_route = is_json and detail in ("Not Found", "Method Not Allowed")
        if is_unknown_route:
            detail = f"{self.url} returned {detail}."
        if response.has_redirect_location:
            detail = f"{detail} The redirect to {response.headers['location']} was not followed."
        # A reverse proxy returns non-JSON 413 and 5xx responses even when the URL is correct.
        is_other_service = not is_json and response.status_code < 500 and response.status_code != 413
        is_unauthorized = response.status_code == 401
        if is_unknown_route or is_other_service or (is_unauthorized and self.url.endswith("/api")):
            detail = f"{detail} {URL_HINT}"
        if is_unauthorized and self._token_hint:
            detail = f"{detail} {self._token_hint}"
        if not isinstance(detail, list):
            return ApiError(str(detail), response.status_code)
        fields = get_field_errors({**error, "loc": error["loc"][1:]} for error in detail)
        message = "\n".join(f"{field}: {field_error}" for field, field_error in fields.items())
        return ApiError(message, response.status_code, fields)


@contextmanager
def open_download_path(file: str | Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `file`, with user-facing errors for a bad `file`."""
    file = Path(file).expanduser()
    if file.is_dir() or not file.parent.is_dir():
        raise LayerSpectraError(f"Cannot save to {file}: specify a file in an existing directory.")
    with ExitStack() as stack:
        try:
            temporary_path = stack.enter_context(write_atomically(file))
        except OSError as error:  # its message would name the temporary directory
            raise LayerSpectraError(f"Cannot save to {file}: its directory is not writable.") from error
        yield temporary_path


def to_request_body(spec: RunSpec | Mapping[str, Any]) -> Mapping[str, Any]:
    # Omit defaults: an explicit section requests its analysis, which is an error on unlabeled data.
    return spec.model_dump(mode="json", exclude_defaults=True) if isinstance(spec, RunSpec) else spec


def drop_none_values(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
