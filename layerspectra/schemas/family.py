"""A run family: verdicts on each variant, and the Pareto front of accuracy against cost."""

from typing import Literal

from pydantic import BaseModel, Field

from layerspectra.record import AdviceKind
from layerspectra.schemas.api import Run

Cost = Literal["parameters", "compute", "latency"]
Outcome = Literal["pending", "unfinished", "untested", "better", "worse", "unclear"]


class CostChange(BaseModel):
    parent: float
    variant: float
    change: float = Field(description="Relative change: -0.88 is an 88% reduction.")


class SeedPair(BaseModel):
    seed: int
    parent_id: str
    variant_id: str
    parent_accuracy: float
    variant_accuracy: float


class AccuracyChange(BaseModel):
    """Test accuracy, paired by seed. `deviation` needs two seeds; the t-test needs it to be nonzero."""

    parent: float = Field(description="The mean over the seeds.")
    variant: float
    change: float = Field(description="Variant minus parent: -0.024 is a loss of 2.4 points.")
    deviation: float | None = Field(description="Sample standard deviation of the per-seed changes.")
    interval: tuple[float, float] | None = Field(description="95% confidence interval, by Student's t.")
    t: float | None
    p: float | None = Field(description="The two-sided p-value.")


class Verdict(BaseModel):
    """A variant compared with its parent, over the seeds for which both have finished."""

    title: str = Field(description="The variant's name, without its seed.")
    parent_title: str
    kind: AdviceKind
    parents: list[str] = Field(description="Run ids, finished or not, in the order of `variants`.")
    variants: list[str]
    pairs: list[SeedPair]
    pending: int = Field(description="Number of seeds whose parent or variant is queued or running.")
    outcome: Outcome = Field(
        description="For accuracy: `untested` with one seed, `unfinished` if all failed or were cancelled."
    )
    accuracy: AccuracyChange | None
    parameters: CostChange | None
    compute: CostChange | None
    latency: CostChange | None = Field(description="Seconds per batch. Null if the conditions differ.")
    latency_note: str = Field(description="The measurement conditions, or why latency is not compared.")
    sentence: str


class ParetoPoint(BaseModel):
    """The finished runs that differ only in their seed."""

    title: str
    kind: AdviceKind | None = Field(description="Null unless it is a variant.")
    runs: list[str] = Field(description="One run id per seed.")
    accuracy: float = Field(description="The mean test accuracy.")
    deviation: float | None = Field(description="Standard deviation of accuracy over the seeds.")
    parameters: int
    compute: int
    latency: float | None = Field(
        description="Seconds per batch. Null unless measured under the family's `latency_conditions`."
    )
    contest: int = Field(0, description="Index of the test set. Each test set has a separate front.")
    front: list[Cost] = Field(description="The costs for which it is on the Pareto front.")


class Family(BaseModel):
    """A run's siblings, parents and variants, with their verdicts and Pareto points."""

    runs: list[Run]
    verdicts: list[Verdict]
    points: list[ParetoPoint]
    latency_conditions: str | None = Field(description="The measurement conditions of the points' latencies.")
