"""The dialog that trains a recommended variant."""

from layerspectra.schemas.api import VariantResponse
from layerspectra_frontend.dialogs.try_advice import describe_plan


def test_plan_description_counts_queued_runs():
    plan = VariantResponse(seeds=[2, 0, 1], parents=[], variants=[], new_parents=2, new_variants=3)
    assert describe_plan(plan) == (
        "This queues 5 runs, 3 of the variant and 2 of this network. The verdict is over seeds 0, 1, 2.",
        "Start 5 runs",
    )
    assert (
        describe_plan(plan.model_copy(update={"new_parents": 0, "new_variants": 0}))[1]
        == "Open the comparison"
    )
