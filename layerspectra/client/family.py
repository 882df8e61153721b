"""Client methods for testing advice and comparing variants."""

from layerspectra.client.idempotent_requests import IdempotentCalls
from layerspectra.schemas.api import VariantResponse
from layerspectra.schemas.family import Family


class FamilyCalls(IdempotentCalls):
    def try_advice(
        self,
        run_id: str,
        advice: str,
        seeds: int | None = None,
        dry_run: bool = False,
        key: str | None = None,
    ) -> VariantResponse:
        """Queue the variant that an advice item proposes, once per seed. Existing runs are reused.

        Args:
            run_id: The run whose results contain the advice.
            advice: The advice item's `id`, such as "truncate".
            seeds: The number of seeds, from 1 to 20. Defaults to those of the run and its siblings. Parents
                are queued for any additional seeds.
            dry_run: Whether to only count the runs that would be queued.
            key: An idempotency key.

        Returns:
            The parent's and the variant's id for each seed, and how many runs are new.

        Raises:
            ApiError: 422 if the run has no such advice.
        """
        body = {"advice": advice, "seeds": seeds, "dry_run": dry_run}
        return VariantResponse.model_validate_json(
            self._post_idempotent("runs", run_id, "variants", json=body, key=key)
        )

    def family(self, run_id: str) -> Family:
        """Return the run's siblings, parents and variants, with verdicts and Pareto points."""
        return Family.model_validate_json(self._send_request("GET", "runs", run_id, "family").content)
