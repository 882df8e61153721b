"""User-facing description of each kind of probe tail."""

from collections.abc import Sequence

from layerspectra.findings.tails import find_probe_drops
from layerspectra.schemas.results import Results, TailKind


def describe_tail_kind(results: Results, kind: TailKind, accuracies: Sequence[float], start: int) -> str:
    """Describe the probe tail at main-layer index `start`, given each main layer's probe accuracy."""
    main_layers = results.main_layers
    drops = find_probe_drops(accuracies, start, results.probe_samples["test"])
    plateau = f"Probe accuracy is {accuracies[start - 1]:.1%} at {main_layers[start - 1].name}"
    lowest = min(accuracies[start:])
    match kind:
        case "pass-through":
            fraction = results.get_parameter_fraction_from(main_layers[start].name)
            gain = 100 * (max(accuracies[start - 1 :]) - accuracies[start - 1])
            return (
                f"The probe tail is pass-through. {plateau}. The {len(main_layers) - start} later layers "
                f"({fraction:.0%} of the parameters) add at most {gain:.1f} points."
            )
        case "skipped-block":
            longest_drop = max(drops, key=len)
            first, last = main_layers[longest_drop[0]], main_layers[longest_drop[-1]]
            lowest = min(accuracies[index] for index in longest_drop)
            return (
                f"The probe tail is a skipped block. {plateau} and falls as low as {lowest:.1%} from "
                f"{first.name} to {last.name}. The model scores {results.test_accuracy:.1%}, so skip "
                "connections bypass those layers."
            )
        case "zig-zag":
            return (
                f"The probe tail zig-zags. {plateau}, then drops and recovers {len(drops)} times, falling as "
                f"low as {lowest:.1%}. Skip connections bypass those layers."
            )
        case "unclassified":
            return (
                f"The probe tail is unclassified. {plateau} and falls as low as {lowest:.1%}, in a pattern "
                "that matches none of the three tail kinds."
            )
