"""Rules that select which candidate edits to advise. The rules and thresholds are not from the papers."""

from collections.abc import Iterator
from itertools import dropwhile
from typing import Literal, NamedTuple

from layerspectra.findings import advice_text
from layerspectra.findings.border import find_layers_past_border
from layerspectra.findings.spec_edits import apply_edit, get_edit_settings
from layerspectra.findings.tails import MIN_TAIL_LAYERS, PLATEAU_RATIO
from layerspectra.record import AdviceInputs, AdviceKind, SpecEdit
from layerspectra.schemas.results import Advice, CutPoint, Results
from layerspectra.spec import ModelSpec, RunSpec
from layerspectra.spec.sweep import apply_settings

MIN_SAVING = 0.1  # fraction of the parameters or of the compute
MIN_PAST_BORDER_FRACTION = 0.5  # of the layers that a cut removes
AGGRESSIVE_CUT_RATIO = (
    0.9  # of the best cut-point probe; retraining the shorter network closes some of the gap
)
UNDERTRAINED_RATIO = 0.85  # model accuracy divided by the best probe accuracy
WEAK_PROBE_RATIO = 0.9  # best probe accuracy divided by model accuracy, if the last layer is probed
SOLVED_ACCURACY = 0.98  # above this test accuracy, the possible gain does not justify more compute


class Proposal(NamedTuple):
    edit: SpecEdit
    reason: str
    basis: Literal["receptive fields", "measured"]


type Finding = Proposal | str  # a string is a remark for the summary, such as why an edit is not advised


def add_preview_advice(
    results: Results, advice_inputs: AdviceInputs, model: ModelSpec, base: RunSpec | None
) -> None:
    """Add advice to a preview, with data and training settings from `base` (default: digits)."""
    overrides = {"model": model.model_dump(), "data.resolution": results.resolution}
    base_settings = base.model_dump() if base else {"data": {"name": "digits"}}
    add_advice(results, advice_inputs, RunSpec.model_validate(apply_settings(base_settings, overrides)))
    if results.advice and not base:
        results.advice_summary += " No dataset was specified, so the specs are for digits."


def add_advice(results: Results, advice_inputs: AdviceInputs | None, spec: RunSpec) -> None:
    """Set `advice`, `advice_summary` and `cut_points` of `results` in place."""
    if spec.model.source == "external":
        results.advice_summary = advice_text.describe_external_run(results)
    elif not spec.model.is_classifier:
        results.advice_summary = advice_text.AUTOENCODER_MESSAGE
    elif advice_inputs is None:
        results.advice_summary = (
            advice_text.UNFINISHED_MESSAGE if spec.analyses.advice.enabled else advice_text.DISABLED_MESSAGE
        )
    else:
        results.cut_points = [
            CutPoint(layer=edit.cut_after, parameters=edit.parameters, compute=edit.compute)
            for edit in advice_inputs.edits
            if edit.cut_after
        ]
        rules = _AdviceRules(results, advice_inputs, spec)
        findings = list(rules.iter_findings())
        for finding in findings:
            if isinstance(finding, Proposal):
                results.advice.append(_build_advice(results, spec, finding))
        remarks = [*(finding for finding in findings if isinstance(finding, str)), *advice_inputs.problems]
        results.advice_summary = advice_text.summarize_advice(results, spec, rules.has_measurements, remarks)


def _build_advice(results: Results, spec: RunSpec, proposal: Proposal) -> Advice:
    edit = proposal.edit
    title, label = advice_text.get_title_and_label(edit)
    number = 1 + sum(advice.kind == edit.kind for advice in results.advice)
    return Advice(
        id=edit.kind if number == 1 else f"{edit.kind}-{number}",
        kind=edit.kind,
        title=title,
        reason=proposal.reason,
        basis=proposal.basis,
        parameters=edit.parameters,
        compute=edit.compute,
        parameters_change=edit.parameters / (results.parameters or 1) - 1,
        compute_change=edit.compute / (results.compute or 1) - 1,
        changes=get_edit_settings(edit, spec.model),
        spec=apply_edit(spec, edit, label),
    )


class _AdviceRules:
    def __init__(self, results: Results, inputs: AdviceInputs, spec: RunSpec) -> None:
        self.results, self.inputs, self.spec = results, inputs, spec
        self.main_names = [layer.name for layer in results.main_layers]
        self.past_border = find_layers_past_border(results.layers, results.resolution or 0)
        self.model_accuracy = results.test_accuracy or 0
        self.has_measurements = (
            results.test_accuracy is not None and results.no_tail != "not judged: near chance"
        )
        self.probes = {probe.layer: probe.accuracy for probe in inputs.probes if self.has_measurements}
        # If the last layer is not a cut point, the model's accuracy represents the full depth.
        full_depth = [] if self.main_names[-1:] == list(self.probes)[-1:] else [self.model_accuracy]
        self.best_accuracy = max([*self.probes.values(), *full_depth], default=0)
        self.has_weak_probes = (
            bool(self.probes) and self.best_accuracy < WEAK_PROBE_RATIO * self.model_accuracy
        )
        if self.has_weak_probes:
            self.probes = {}
        self.cuts = {edit.cut_after: edit for edit in inputs.edits if edit.cut_after and self._can_cut(edit)}

    def iter_findings(self) -> Iterator[Finding]:
        if not self.spec.training.epochs:
            yield from self._iter_untrained_findings()
            return
        yield from self._propose_measured_cuts() if self.probes else self._propose_border_cut()
        if self.has_weak_probes:
            yield advice_text.describe_weak_probes(self.results, self.best_accuracy)
        if self.probes and self.model_accuracy < UNDERTRAINED_RATIO * self.best_accuracy:
            yield advice_text.describe_undertrained_model(self.results, self.best_accuracy)
        if self._is_productive_past_border():
            yield advice_text.PRODUCTIVE_PAST_BORDER_MESSAGE
        elif self.past_border and self.has_measurements and self.model_accuracy >= SOLVED_ACCURACY:
            yield advice_text.describe_solved_task(self.results)
        else:
            yield from self._propose_enlargements("remove-downsampling", "raise-resolution")
        for edit in self.inputs.edits:
            if self.has_measurements and edit.kind == "narrow" and self._saves_enough(edit):
                yield Proposal(edit, advice_text.describe_narrowing(self.results, edit), "measured")

    def _is_productive_past_border(self) -> bool:
        edit = self._find_cut_before(self.results.border_layer)
        if not (edit and self.probes and self.results.judged_by) or self.results.tail:
            return False
        return self.probes[f"{edit.cut_after}"] < PLATEAU_RATIO * self.best_accuracy

    def _iter_untrained_findings(self) -> Iterator[Finding]:
        """With zero epochs a new head or stem would stay untrained, so only the resolution can change."""
        if self.has_measurements and (self.spec.model.pretrained or self.spec.model.weights):
            yield from self._propose_enlargements("raise-resolution")
        yield advice_text.describe_untrained_run(self.results)

    def _propose_enlargements(self, *kinds: AdviceKind) -> Iterator[Proposal]:
        for edit in self.inputs.edits:
            max_past_border = 0 if edit.kind == "raise-resolution" else len(self.past_border) - 1
            if edit.kind in kinds and edit.layers_past_border <= max_past_border:
                reason = advice_text.describe_enlargement(self.results, self.spec, edit)
                yield Proposal(edit, reason, "receptive fields")

    def _get_removed_layers(self, edit: SpecEdit) -> list[str]:
        return self.main_names[self.main_names.index(f"{edit.cut_after}") + 1 :]

    def _saves_enough(self, edit: SpecEdit) -> bool:
        costs = (edit.parameters, self.results.parameters), (edit.compute, self.results.compute)
        return any(after <= (1 - MIN_SAVING) * (before or 0) for after, before in costs)

    def _can_cut(self, edit: SpecEdit) -> bool:
        """Exclude cuts that leave one layer (possibly a linear model) or remove `compressed_layer`."""
        if edit.cut_after == self.main_names[0]:
            return False
        names = [layer.name for layer in self.results.layers]
        later_names = names[names.index(f"{edit.cut_after}") + 1 :]  # includes the head
        return (
            bool(self._get_removed_layers(edit))
            and self._saves_enough(edit)
            and self.spec.training.compressed_layer not in later_names
        )

    def _find_cut_before(self, layer_name: str | None) -> SpecEdit | None:
        """Return the earliest cut that keeps every main layer before `layer_name`."""
        min_depth = self.main_names.index(layer_name) if layer_name else len(self.main_names)
        return next(
            (edit for name, edit in self.cuts.items() if self.main_names.index(name) + 1 >= min_depth), None
        )

    def _propose_border_cut(self) -> Iterator[Proposal]:
        """A shortcut shrinks the smallest field, so not every layer after the border is past it."""
        border_cut = self._find_cut_before(self.results.border_layer)
        for edit in dropwhile(lambda edit: edit is not border_cut, self.cuts.values()):
            removed = self._get_removed_layers(edit)
            if len(set(removed) & set(self.past_border)) >= MIN_PAST_BORDER_FRACTION * len(removed):
                yield Proposal(edit, advice_text.describe_cut(self.results, removed), "receptive fields")
                return

    def _propose_measured_cuts(self) -> Iterator[Finding]:
        """Cut at the probe plateau, and also at the border or tail start if the probe there is accurate."""
        results, tail = self.results, self.results.saturation_tail
        unproductive = {*self.past_border, *(results.tail_layers if tail else ())}
        plateau_cut = next(
            (
                edit
                for name, edit in self.cuts.items()
                if self.probes[name] >= PLATEAU_RATIO * self.best_accuracy
                and (
                    len(removed := self._get_removed_layers(edit)) >= MIN_TAIL_LAYERS
                    or unproductive.issuperset(removed)
                )
            ),
            None,
        )
        if plateau_cut:
            yield self._propose_probed_cut(plateau_cut)
        markers = [results.border_layer, tail.first_layer if tail else None]
        if self._is_productive_past_border():
            markers = []
        marker_cuts = {edit.cut_after for marker in markers if (edit := self._find_cut_before(marker))}
        for name, edit in self.cuts.items():
            if edit is plateau_cut:
                return
            if name in marker_cuts and self.probes[name] >= AGGRESSIVE_CUT_RATIO * self.best_accuracy:
                yield self._propose_probed_cut(edit)
                return
            if name in marker_cuts:
                yield advice_text.describe_rejected_cut(name, self.probes[name], self.best_accuracy)

    def _propose_probed_cut(self, edit: SpecEdit) -> Proposal:
        name, test_images = f"{edit.cut_after}", self.inputs.probes[0].test_samples
        description = advice_text.describe_cut(self.results, self._get_removed_layers(edit))
        evidence = advice_text.describe_probe_evidence(
            name, self.probes[name], self.best_accuracy, self.model_accuracy, test_images
        )
        return Proposal(edit, f"{description} {evidence}", "measured")
