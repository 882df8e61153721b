"""User-facing description of a verdict, limited to what the finished seeds support."""

from humanize import natural_list

from layerspectra.schemas.family import AccuracyChange, Verdict
from layerspectra.text import format_count

LATENCY_TOLERANCE = 0.1  # a smaller relative change is within one machine's timing noise
DIFFERENT_IMAGES_MESSAGE = (
    "The dataset's images changed between the parent and the variant, so their accuracies are not "
    "comparable. Train the parent again, and try its advice."
)


def describe_verdict(verdict: Verdict) -> str:
    if verdict.accuracy is None:
        return (
            "No seed has finished for both the variant and its parent yet."
            if verdict.pending
            else "There is no verdict: for every seed, the variant or its parent failed or was cancelled."
        )
    remarks = []
    if verdict.pending:
        remarks.append(f"{format_count(verdict.pending, 'seed')} pending")
    if excluded_count := len(verdict.variants) - len(verdict.pairs) - verdict.pending:
        remarks.append(f"{format_count(excluded_count, 'seed')} excluded as failed or cancelled")
    suffix = f" ({'; '.join(remarks)})" if remarks else ""
    return f"With {_describe_costs(verdict)}, {_describe_accuracy(verdict.accuracy, verdict)}{suffix}."


def _describe_ratio(change: float, cost: str) -> str:
    if not change:
        return f"the same {cost}"
    if change >= 1:
        return f"{1 + change:.1f} times the {cost}"
    decimals = 1 if abs(change) < 0.01 or change < -0.9 else 0
    return f"{1 + change:.{decimals}%} of the {cost}"


def _describe_costs(verdict: Verdict) -> str:
    costs = {"parameters": verdict.parameters, "compute": verdict.compute}
    parts = [_describe_ratio(cost.change, name) for name, cost in costs.items() if cost]
    if latency := verdict.latency:
        is_unchanged = abs(latency.change) < LATENCY_TOLERANCE
        parts.append("about the same latency" if is_unchanged else _describe_ratio(latency.change, "latency"))
    return natural_list(parts)


def _describe_accuracy(accuracy: AccuracyChange, verdict: Verdict) -> str:
    points = 100 * accuracy.change
    size = f"{abs(points):.{2 if abs(points) < 0.1 else 1}f} points"
    change = (
        f"it {'gained' if points > 0 else 'lost'} {size} of accuracy" if points else "it kept its accuracy"
    )
    seeds = format_count(len(verdict.pairs), "seed")
    if accuracy.deviation is None:
        return f"{change} on one seed, which is too few for a significance test"
    if accuracy.interval is None:
        return f"{change} on each of {seeds}, so the variance is zero and no t-test is possible"
    low, high = (
        f"{100 * bound:+.{2 if abs(bound) < 0.001 else 1}f}".replace("-", "\N{MINUS SIGN}")
        for bound in accuracy.interval
    )
    caveat = ", which is not significant" if verdict.outcome == "unclear" else ""
    return f"{change} on average over {seeds} (95% interval {low} to {high}){caveat}"
