"""Installation settings, read from `LAYERSPECTRA_*` environment variables."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import httpx
from platformdirs import user_data_path
from pydantic import AfterValidator, Field
from pydantic_core import PydanticCustomError
from pydantic_settings import BaseSettings, SettingsConfigDict

from layerspectra.client.urls import get_origin
from layerspectra.data.registry import DatasetRegistry
from layerspectra.models.model_store import ModelStore
from layerspectra.record import WEIGHTS_FILE

ResolvedPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
PUBLIC_URL_PATTERN = (
    r"(?i:https?)://(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::\d+)?(?P<prefix>(?:/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*)/?"
)
# With one of these prefixes, a path stripped by the proxy is indistinguishable from an unstripped one.
RESERVED_PREFIX_PATTERN = (
    r"/(api|assets|v)(/.*)?|/(compare|data|docs|groups|new|runs|signin|signout|views|workers)"
)


def _normalize_public_url(url: str) -> str:
    match = re.fullmatch(PUBLIC_URL_PATTERN, url.strip())
    try:
        if not match or (httpx.URL(match[0]).port or 0) > 65535:
            raise httpx.InvalidURL(url)
    except httpx.InvalidURL:
        raise PydanticCustomError(  # omits the value, which may contain a password
            "invalid",
            "LAYERSPECTRA_PUBLIC_URL must be the URL that users open, such as https://lab.example.org "
            "or https://lab.example.org/spectra, without a user name, a query or spaces",
        ) from None
    if re.fullmatch(RESERVED_PREFIX_PATTERN, prefix := match["prefix"]):
        raise PydanticCustomError(
            "invalid",
            f"LAYERSPECTRA_PUBLIC_URL cannot end in {prefix}, which is a route of the server",
        )
    return get_origin(match[0]) + prefix


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LAYERSPECTRA_", env_ignore_empty=True)

    home: ResolvedPath = Field(default_factory=lambda: user_data_path("layerspectra", appauthor=False))
    models: ResolvedPath | None = None
    database_url: str | None = None
    public_url: Annotated[str, AfterValidator(_normalize_public_url)] | None = None

    @property
    def prefix(self) -> str:
        """The path prefix behind a reverse proxy: empty, or like `/spectra`."""
        return urlsplit(self.public_url or "").path.rstrip("/")

    @property
    def cookie_name(self) -> str:
        """The session cookie's name. It includes the prefix, since cookies of `/` reach every other path."""
        return "layerspectra" + self.prefix.replace("/", "-")

    @property
    def url(self) -> str:
        return self.database_url or f"sqlite:///{self.home / 'layerspectra.db'}"

    @property
    def dataset_registry(self) -> DatasetRegistry:
        return DatasetRegistry(self.home / "datasets")

    @property
    def model_store(self) -> ModelStore:
        return ModelStore(self.models or self.home / "models", self.home / "weights")

    @property
    def uploads_directory(self) -> Path:
        return self.home / "uploads"

    def get_run_directory(self, run_id: str) -> Path:
        return self.home / "runs" / run_id

    def get_log_path(self, run_id: str) -> Path:
        return self.get_run_directory(run_id) / "log.txt"

    def get_weights_path(self, run_id: str) -> Path:
        return self.get_run_directory(run_id) / WEIGHTS_FILE

    def get_lock_path(self, name: str) -> Path:
        return self.home / "locks" / f"{name}.lock"


class TimeoutSettings(BaseSettings):
    """Heartbeat timeout and crash limit. All processes of an installation must use the same values."""

    model_config = SettingsConfigDict(env_prefix="LAYERSPECTRA_", env_ignore_empty=True)

    silence_seconds: float = Field(60, ge=1, le=86_400)  # heartbeat timeout, after which a job is reassigned
    max_crashes: int = Field(3, ge=1)  # consecutive crashes without a new checkpoint

    @property
    def heartbeat_interval_seconds(self) -> float:
        return min(self.silence_seconds / 12, 5)

    @property
    def lease_seconds(self) -> float:
        """How long a job process may run after a heartbeat. It ends before the job can be reassigned."""
        return self.silence_seconds * 0.8
