"""The methodology of a run: the facts needed to cite or reproduce its results."""

from collections.abc import Iterator

from layerspectra.findings.notes import format_class_sizes, is_imported_log
from layerspectra.record import Setup
from layerspectra.reporting.figures.metric_axes import DOWNSAMPLING_LABELS
from layerspectra.reporting.formatting import format_milliseconds
from layerspectra.reporting.origins import ORIGIN_DESCRIPTIONS
from layerspectra.schemas.results import Results
from layerspectra.spec import RunSpec, TrainingSpec
from layerspectra.spec.registry import get_analysis_title
from layerspectra.spec.sweep import format_setting
from layerspectra.text import LOSS_FORMAT, pluralize

OPTIMIZER_LABELS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD", "nesterov": "Nesterov SGD"}
SOLVER_DESCRIPTIONS = {"validated": "a penalty chosen on held-out training images", "saga": "the SAGA solver"}


def describe_methodology(results: Results) -> dict[str, str]:
    """Return a description for each topic that applies to `results`."""
    setup, spec, is_server_run = results.setup, results.spec, results.origin == "server"
    if not spec or (is_server_run and not setup):
        return {"Data": "Not loaded"}
    topics = {
        "Origin": ORIGIN_DESCRIPTIONS.get(results.origin),
        "Data": setup and _describe_data(setup, is_server_run),
        "Normalization": setup and _describe_normalization(setup),
        "Training": _describe_training(spec, setup)
        if is_server_run and setup
        else "External; the training settings are unknown",
        "Machine": setup and _describe_machine(setup),
        **dict(_describe_scores(results, spec)),
        **dict(_describe_analyses(results, spec)),
        **dict(_describe_plugins(results, spec)),
    }
    return {topic: description for topic, description in topics.items() if description}


def _format_present(template: str, **values: float | None) -> list[str]:
    """Format `template` with each value that is not None, passing its keyword as `name`."""
    return [template.format(value, name=name) for name, value in values.items() if value is not None]


def _describe_data(setup: Setup, is_server_run: bool) -> str:
    counts = " and ".join(_format_present("{:,} {name}", training=setup.train_images, test=setup.test_images))
    classes = (
        f" in {len(setup.classes):,} classes"
        if setup.classes
        else (" without labels" if is_server_run else "")
    )
    return counts and f"{counts} images{classes}" + (
        f"; fingerprint {setup.fingerprint}" if setup.fingerprint else ""
    )


def _describe_normalization(setup: Setup) -> str | None:
    mean, std = (
        ", ".join(f"{value:.4g}" for value in channels or ()) for channels in (setup.mean, setup.deviation)
    )
    return f"Mean {mean}; standard deviation {std}" if mean and std else None


def _describe_machine(setup: Setup) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in setup.versions.items())
    return f"{setup.device}, {setup.precision}; {versions}"


def _describe_schedule(training: TrainingSpec) -> str:
    restart_epochs = sorted(set(training.restarts))
    epochs = f"{pluralize(len(restart_epochs), 'epoch')} {', '.join(map(str, restart_epochs))}"
    restarts = f" that reaches zero and restarts after {epochs}"
    return {
        "constant": "held constant",
        "cosine": "on a cosine schedule" + (restarts if restart_epochs else ""),
        "step": f"times {training.step_factor:g} every {training.step_epochs:,} epochs",
    }[training.schedule]


def _describe_training(spec: RunSpec, setup: Setup) -> str:
    training = spec.training
    weights = f"the pretrained weights {setup.checkpoint}" if setup.checkpoint else "random weights"
    if spec.model.weights:
        weights = f"the uploaded weights {setup.checkpoint or spec.model.weights}"
    if not training.epochs:
        return f"None: {weights} were measured"
    momentum = "β₁" if training.optimizer.startswith("adam") else "momentum"
    schedule = _describe_schedule(training)
    clauses = [
        f"From {weights}, in batches of {training.batch_size:,}",
        f"{OPTIMIZER_LABELS[training.optimizer]} at {training.learning_rate:g}, {schedule}",
        f"{momentum} {training.momentum:g}, weight decay {training.effective_weight_decay:g}",
        f"augmentation: {', '.join(spec.data.augmentation or ['none'])}",
    ]
    if training.compressed_layer:
        clauses.append(
            f"the loss adds {training.compression_weight:g} times the effective dimension of "
            f"{training.compressed_layer}"
        )
    return "; ".join(clauses)


def _describe_scores(results: Results, spec: RunSpec) -> Iterator[tuple[str, str]]:
    if results.setup and results.setup.no_accuracy:
        yield "Accuracy", results.setup.no_accuracy
    elif results.test_accuracy is not None:
        interval = results.test_interval
        test = f"Test {results.test_accuracy:.1%}" + (
            " (95% interval {:.1%} to {:.1%})".format(*interval) if interval else ""
        )
        description = ", ".join([test, *_format_present("{name} {:.1%}", training=results.train_accuracy)])
        top5 = _format_present(
            "{name} {:.1%}", test=results.test_top5_accuracy, training=results.train_top5_accuracy
        )
        yield "Accuracy", description + (f"; top-5: {', '.join(top5)}" if top5 else "")
    if losses := _format_present(
        f"{{name}} {{:{LOSS_FORMAT}}}", test=results.test_loss, training=results.train_loss
    ):
        kind = "Cross-entropy" if spec.model.is_classifier else "Mean squared error"
        yield "Loss", f"{kind}: {', '.join(losses)}"


def _describe_analyses(results: Results, spec: RunSpec) -> Iterator[tuple[str, str]]:
    analyses = spec.analyses
    side = analyses.saturation.max_side
    downsampling_note = f", with larger maps downsampled to {side} × {side}" if side else ""
    if is_imported_log(results):
        yield (
            "Saturation",
            f"As logged by delve in each epoch. Delta {analyses.saturation.delta} was set on import, "
            "since a log does not record it",
        )
    elif any(layer.saturation_samples for layer in results.layers):
        images = (
            "float32 pass over every training image"
            if results.origin == "server"
            else "pass over the script's training images"
        )
        yield "Saturation", f"Delta {analyses.saturation.delta}, in a frozen {images}{downsampling_note}"
    elif results.origin != "server" and any(layer.saturation_by_epoch for layer in results.layers):
        yield (
            "Saturation",
            f"Delta {analyses.saturation.delta}, measured during each epoch{downsampling_note}",
        )
    if classes := len(results.class_samples):
        description = f"{classes} classes of {format_class_sizes(results)} images"
        yield "Effective dimension", f"{description}, at the {analyses.effective_dimension.tap} tap"
    if history := next(filter(None, (layer.dimension_by_epoch for layer in results.layers)), None):
        description = (
            f"{history.samples[0]:,} images over all classes, at the {analyses.dimension_by_epoch.tap} tap"
        )
        yield "Effective dimension by epoch", description
    downsampling = DOWNSAMPLING_LABELS[analyses.probes.downsampling]
    pooling_note = f", reduced to a side of at most {analyses.probes.size} by {downsampling}"
    for topic, samples, probes, suffix in (
        ("Probes", results.probe_samples, analyses.probes, pooling_note),
        ("Probe ablation", results.probe_ablation_samples, analyses.probe_ablation, ""),
    ):
        if samples:
            fitted = "Fitted on {train:,} and scored on {test:,} images".format(**samples)
            yield (
                topic,
                f"{fitted}, with {SOLVER_DESCRIPTIONS[probes.solver]}; at the {probes.tap} tap{suffix}",
            )
    if results.projection:
        yield "Projection", "Directions from the training images in a frozen pass; scored on every test image"
    if similarity := results.similarity:
        images = f"{similarity.images:,} test images in batches of {similarity.batch_size}"
        yield "Layer similarity", f"Unbiased minibatch CKA on {images}, at the {similarity.taps[0]} tap"
    if latency := results.latency:
        timing = f"{format_milliseconds(latency.seconds)} for a batch, the fastest of {latency.passes} passes"
        yield "Latency", f"{timing}; {latency.conditions}"


def _describe_plugins(results: Results, spec: RunSpec) -> Iterator[tuple[str, str]]:
    """Yield the package and settings of each plug-in analysis that has results."""
    measured_names = {value.analysis for value in results.layer_metrics}
    for name, section in spec.analyses.model_dump(mode="json").items():
        if name in measured_names and "package" in section:
            settings = [
                format_setting(f"analyses.{name}.{key}", value)
                for key, value in section.items()
                if key not in ("enabled", "package")
            ]
            yield get_analysis_title(name), ", ".join([f"From the plug-in {section['package']}", *settings])
