"""The message that sends an externally measured run to a server."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from layerspectra.record import Origin, Record
from layerspectra.spec import RunSpec

ReportKey = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]


class Report(BaseModel):
    """A run's measurements so far. A later report with the same key replaces that run's results."""

    model_config = ConfigDict(extra="forbid")

    key: ReportKey  # chosen by the sender
    origin: Origin
    spec: RunSpec  # with an `external:` model name
    record: Record
    finished: bool
    # `record` omits the saturations of epochs 1 to `since`, which the server already has.
    since: int = Field(default=0, ge=0, lt=2**31, exclude_if=lambda since: not since)

    @field_validator("record", mode="before")
    @classmethod
    def _reject_unknown_keys(cls, record: Any) -> Record:
        """Record schemas ignore unknown keys by default, because they are also built from database rows."""
        return Record.model_validate(record, extra="forbid")

    @property
    def last_epoch(self) -> int:
        return max((entry.epoch for entry in self.record.epochs), default=0)

    def after(self, epoch: int) -> Self:
        """Return an incremental report, without the per-epoch saturations that dominate a report's size.

        Args:
            epoch: The last epoch that the server already has.

        Returns:
            A copy with `since` set to `epoch`.
        """
        return self.model_copy(update={"since": epoch, "record": drop_epoch_saturations(self.record, epoch)})


def drop_epoch_saturations(record: Record, last_epoch: int) -> Record:
    """Return a copy of `record` without the saturations of epochs 1 to `last_epoch`. Keep the frozen pass."""
    remaining = [entry for entry in record.saturations if entry.frozen or entry.epoch > last_epoch]
    return record.model_copy(update={"saturations": remaining})
