"""Every registered analysis gives the same numbers through the worker's pipeline and through `ls.analyze`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import layerspectra as ls
from layerspectra.data.batches import ImageLoader
from layerspectra.data.loading import open_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.data.sampling import compute_stratified_order
from layerspectra.engine.context_factory import create_run_context
from layerspectra.findings.results_builder import compute_class_means
from layerspectra.record import WEIGHTS_FILE, Record
from layerspectra.runtime.device import CPU
from layerspectra.sdk import sample_cache
from layerspectra.sdk.external_run import ExternalRun
from layerspectra.sdk.sample_cache import hash_sample
from layerspectra.spec import RunSpec
from layerspectra.spec.registry import list_analyses
from layerspectra.training import pipeline
from tests.support.experiments import merge_records
from tests.support.plugins import install_example_plugin

CLASS_SAMPLE = {"classes": 3, "images_per_class": 8}
# Smaller settings, for speed. Any other analysis runs with its defaults.
SETTINGS = {
    "effective_dimension": CLASS_SAMPLE,
    "dimension_by_epoch": CLASS_SAMPLE,
    "embedding": CLASS_SAMPLE,
    "projection": {"deltas": [0.9], "methods": ["centered", "random"]},
    "probe_ablation": {"sizes": [1]},
    "taps": {"taps": ["activated"]},
}
ANALYSIS_NAMES = [*(analysis.name for analysis in list_analyses()), "activation_norms"]


def load_split(data, split):
    """Return a split's normalized images and labels, in the order of its files."""
    loader = ImageLoader(data, split, None, 0, 32, CPU)
    file_order = np.argsort(compute_stratified_order(data.labels[split]))
    return next(loader.iterate_batches(len(loader), file_order))


def create_dataset(registry):
    """Return a subset of digits in the hash order of `analyze`, so that both paths form equal batches."""
    data = open_dataset(registry, "digits", 32, print)
    images, labels = {}, {}
    for split, count in (("train", 150), ("test", 80)):
        inputs = load_split(data, split).images[:count].contiguous().numpy()
        order = np.argsort([hash_sample(sample.tobytes()) for sample in inputs])
        images[split], labels[split] = data.images[split][order], data.labels[split][order]
    return replace(data, images=images, labels=labels)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    with install_example_plugin(tmp_path_factory.mktemp("plugin")):
        yield


@pytest.fixture(scope="module")
def records(plugin, tmp_path_factory):
    """The records of the worker and of `analyze`, for the same weights and samples."""
    run_directory = tmp_path_factory.mktemp("run")
    registry = DatasetRegistry(run_directory / "datasets")
    data = create_dataset(registry)
    sections = {analysis.name: SETTINGS.get(analysis.name, {}) for analysis in list_analyses()}
    spec = RunSpec(
        model={"name": "vgg11", "width_divisor": 16},
        data={"name": "digits"},
        training={"epochs": 1, "batch_size": 25, "precision": "float32"},
        analyses=sections,
    ).resolve_defaults(registry.list_datasets())
    spec = RunSpec.model_validate_json(spec.model_dump_json())  # as a worker receives it
    worker_messages, sdk_records = [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "open_dataset", lambda *_: data)
        patch.setattr(ExternalRun, "post_report", lambda run, *_, **__: sdk_records.append(run.record))
        # The worker's inputs are channels-last, and pooling rounds differently in each memory format.
        patch.setattr(sample_cache, "to_model_input", lambda x, _: x.to(memory_format=torch.channels_last))
        pipeline.run_experiment(spec, registry, run_directory, CPU, worker_messages.append)
        model = create_run_context(spec, data, run_directory, CPU, trained=False).model
        model.load_state_dict(load_file(run_directory / WEIGHTS_FILE))
        frozen_sections = {
            analysis.name: sections[analysis.name] for analysis in list_analyses() if analysis.addable
        }
        train, test = ([load_split(data, split)] for split in ("train", "test"))
        ls.analyze(model, train, test, analyses=frozen_sections, epochs=1)
    worker_record = Record.model_validate_json(merge_records(worker_messages).model_dump_json())
    return worker_record, sdk_records[-1]


def select_results(record, name):
    """Return the results of one analysis that both paths produce."""
    if name == "advice":  # edits need a spec to edit, and a timing is not reproducible
        return [record.survey.latency.conditions]
    [analysis] = [analysis for analysis in list_analyses() if analysis.name == name]
    results = [item for item in (*record.layer_metrics, *record.artifacts) if item.analysis == name]
    for field in analysis.record_fields:
        value = getattr(record, field)
        results += value if isinstance(value, list) else [value]
    # Only the worker sees training, and the two paths fingerprint their data differently.
    return [item.model_dump(exclude={"fingerprint"}) for item in results if getattr(item, "frozen", True)]


@pytest.mark.parametrize("name", [name for name in ANALYSIS_NAMES if name != "dimension_by_epoch"])
def test_worker_and_analyze_give_identical_results(records, name):
    worker_results, sdk_results = (select_results(record, name) for record in records)
    assert worker_results
    assert worker_results == sdk_results


def test_last_epoch_dimension_of_the_worker_equals_the_effective_dimension_of_analyze(records):
    worker_record, sdk_record = records
    final_dimensions = [dimension for dimension in worker_record.epoch_dimensions if dimension.epoch == 1]
    assert len(final_dimensions) == len(sdk_record.structure.layers)
    for dimension in final_dimensions:
        spectra = [spectrum for spectrum in sdk_record.class_spectra if spectrum.layer == dimension.layer]
        actual = dimension.effective_dimension, dimension.centered_effective_dimension, dimension.tracks
        assert actual == compute_class_means(spectra)
