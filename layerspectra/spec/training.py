"""The `training` section of a run spec."""

from typing import Annotated, Any, Literal

from pydantic import Field

from layerspectra.spec.base import FloatField, IntField, Name, RequestSchema

Seed = Annotated[IntField, Field(ge=0, le=2**32 - 1)]
MAX_EPOCHS = 10_000
ADAMW_WEIGHT_DECAY = 0.01
DEFAULT_COMPRESSION_WEIGHT = 0.1


class TrainingSpec(RequestSchema):
    """The optimizer, learning-rate schedule, seed and device of a run."""

    epochs: IntField = Field(
        30,
        ge=0,
        le=MAX_EPOCHS,
        title="Epochs",
        description="Passes over the training images. 0 measures without training.",
    )
    batch_size: IntField = Field(128, ge=2, le=65_536, title="Batch size", description="Images per step.")
    optimizer: Literal["adam", "adamw", "sgd", "nesterov"] = Field(
        "adam", title="Optimiser", description="sgd and nesterov are SGD with plain or Nesterov momentum."
    )
    learning_rate: FloatField = Field(
        0.001,
        gt=0,
        le=1e9,
        title="Learning rate",
        description="The initial rate. Typical values for SGD are 0.01 to 0.1.",
    )
    momentum: FloatField = Field(0.9, ge=0, lt=1, title="Momentum", description="For Adam and AdamW, beta 1.")
    weight_decay: FloatField | None = Field(
        None,
        ge=0,
        le=1000,
        title="Weight decay",
        description=f"Default: {ADAMW_WEIGHT_DECAY} for AdamW, else 0.",
    )
    schedule: Literal["constant", "step", "cosine"] = Field(
        "constant", title="Schedule", description="Cosine decays the learning rate to zero by the last step."
    )
    step_epochs: IntField = Field(
        30,
        ge=1,
        le=10_000,
        title="Epochs per step",
        description="Epochs between decays of the step schedule.",
    )
    step_factor: FloatField = Field(
        0.1, gt=0, le=1, title="Step factor", description="The step schedule's learning-rate multiplier."
    )
    restarts: list[Annotated[IntField, Field(ge=1)]] = Field(
        [],
        max_length=100,
        title="Restarts",
        description="Epochs after which the cosine schedule restarts. Extending a run adds one.",
    )
    seed: Seed = Field(0, title="Seed", description="Seeds the initial weights, shuffling and augmentation.")
    precision: Literal["auto", "float32"] = Field(
        "auto", title="Precision", description="Auto trains in bfloat16 if the hardware supports it."
    )
    device: Literal["either", "gpu", "cpu"] = Field(
        "either", title="Device", description="The device type that the worker must have."
    )
    compressed_layer: Name | None = Field(
        None,
        title="Compressed layer",
        description="Adds this layer's effective dimension to the loss as a penalty. Default: none.",
    )
    compression_weight: FloatField = Field(
        DEFAULT_COMPRESSION_WEIGHT,
        ge=0,
        le=1e6,
        title="Compression weight",
        description="The coefficient of the effective-dimension penalty.",
    )

    def get_effective_settings(self) -> dict[str, Any]:
        """Return the settings, excluding those that have no effect given the others."""
        if not self.epochs:
            return self.model_dump(include={"epochs", "batch_size", "seed"})
        unused = set() if self.schedule == "step" else {"step_epochs", "step_factor"}
        unused |= {"device"} if self.restarts else {"device", "restarts"}
        if not (self.compressed_layer and self.compression_weight):
            unused |= {"compressed_layer", "compression_weight"}
        return self.model_dump(exclude=unused)

    @property
    def effective_weight_decay(self) -> float:
        default = ADAMW_WEIGHT_DECAY if self.optimizer == "adamw" else 0.0
        return default if self.weight_decay is None else self.weight_decay
