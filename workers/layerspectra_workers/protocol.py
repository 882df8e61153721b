"""The commands that a supervisor sends to its fork server, and the messages that it receives about a job."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from layerspectra.record import Checkpoint, Progress, Record, ResumeState
from layerspectra.spec import RunSpec

MEMORY_ADVICE = "Lower the batch size or the resolution, or raise the width divisor."


class JobRequest(BaseModel):
    """Everything that a job process needs for one attempt. It never opens the database."""

    kind: Literal["job_request"] = "job_request"
    spec: RunSpec
    datasets_directory: Path
    models_directory: Path
    weights_directory: Path
    run_directory: Path
    scratch_directory: Path
    log_path: Path
    device: str
    added_analyses: list[str]  # the analyses to add to a trained model; empty for a training job
    fingerprint: str  # that the data must have, or "" if any will do
    resume_state: ResumeState | None
    lease_deadline: float  # see `LeaseRenewal`


class LeaseRenewal(BaseModel):
    kind: Literal["lease_renewal"] = "lease_renewal"
    lease_deadline: float  # when to kill the job process, on the machine's monotonic clock


class JobFailure(BaseModel):
    kind: Literal["failure"] = "failure"
    error_message: str


class DiskFull(BaseModel):
    kind: Literal["disk_full"] = "disk_full"
    free_bytes: int  # at the time of the error; space may be freed before the supervisor reads this


class JobExit(BaseModel):
    """The last message of every attempt, which the fork server sends."""

    kind: Literal["exit"] = "exit"
    code: int | None  # None if the lease expired


type Command = JobRequest | LeaseRenewal
type JobMessage = Record | Progress | Checkpoint | JobFailure | DiskFull | JobExit
COMMAND_ADAPTER: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="kind")])
JOB_MESSAGE_ADAPTER: TypeAdapter[JobMessage] = TypeAdapter(Annotated[JobMessage, Field(discriminator="kind")])
