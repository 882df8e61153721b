"""Layer similarity within one run or between two."""

from pydantic import BaseModel

from layerspectra.spec import Tap


class Similarity(BaseModel):
    """Linear CKA by the unbiased minibatch estimator, which can be slightly negative."""

    rows: list[str]  # the run's layer names
    columns: list[str]  # the other run's layer names, or the same as `rows`
    values: list[list[float | None]]  # null for a layer whose output is constant across images
    taps: tuple[Tap, Tap]  # of the rows and of the columns
    images: int
    batch_size: int
