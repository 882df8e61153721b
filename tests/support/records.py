"""Hand-written records that fill every field of `Record`."""

import numpy as np

from layerspectra.record import Evaluation, Record
from layerspectra.stats.cka import encode_entries

LAYER_NAMES = ["zeta", "alpha"]  # deliberately not in alphabetical order
TRACKS = {"2": 0.5, "3": 0.25, "10": None, "100": None}
LAYER_FIELDS = {"role": "main", "width": 4, "shape": [4], "receptive_field": {"kind": "global"}}
LAYER_FIELDS |= {"compute": 2**40, "inputs": ["input"]}
GRAMS_FIELDS = {"tap": "block", "fingerprint": "f1", "seed": 2**32 - 1, "images": 4, "batch_size": 4}
LATENCY = {"seconds": 0.01, "quartiles": (0.009, 0.011), "passes": 9, "batch_size": 16}
LATENCY |= {"hardware": "CPU", "threads": 1, "torch": "2"}
SETUP_RECORD = Record(
    structure={
        "resolution": 32,
        "parameters": 9,
        "sequential": True,
        "layers": [{"name": name, **LAYER_FIELDS} for name in LAYER_NAMES],
    },
    setup={
        "classes": ["b", "a"],
        "train_images": 200,
        "test_images": 100,
        "chance_accuracy": 0.5,
        "mean": [0],
        "deviation": [1],
        "fingerprint": "f1",
        "device": "CPU",
        "precision": "float32",
        "versions": {},
        "checkpoint": "published",
    },
)


def build_saturations(frozen, **overrides):
    fields = {
        "split": "train",
        "epoch": 1,
        "samples": 200,
        "dimensions": 4,
        "saturation": 1,
        "spectrum": [5, 3, 1, 1],
    }
    return [{"layer": name, "frozen": frozen} | fields | overrides for name in LAYER_NAMES]


TRAINING_RECORD = Record(
    epochs=[
        {
            "epoch": 1,
            "train_loss": 2,
            "train_accuracy": None,
            "test_loss": 3,
            "test_accuracy": None,
            "seconds": 1,
            "train_top5_accuracy": 0.9,
            "test_top5_accuracy": 0.8,
        }
    ],
    saturations=build_saturations(False),
    epoch_dimensions=[
        {
            "layer": "zeta",
            "epoch": epoch,
            "samples": 6,
            "effective_dimension": 2 + epoch,
            "centered_effective_dimension": None,
            "tracks": TRACKS,
        }
        for epoch in (0, 1)
    ],
)


def build_analysis_records(value):
    """Return a record for each built-in post-training analysis. All of them depend on `value`."""
    probe = {"accuracy": value, "features": 4, "train_samples": 200, "test_samples": 100, "penalty": 1}
    probe["confusion"] = [(0, 0, round(100 * value)), (0, 1, round(100 - 100 * value))]
    projection_fields = {"method": "random", "layers": "all"}
    scores = {name: value + index / 100 for index, name in enumerate(Evaluation.model_fields)}
    class_fields = {
        "class_name": "b",
        "samples": 3,
        "centered_effective_dimension": 2,
        "tracks": TRACKS,
        "spectrum": [2, value],
    }
    return {
        "saturation": Record(
            evaluation=scores,
            saturations=build_saturations(True, saturation=value, max_side=2),
            pictures=[{"kind": kind, "png": f"{kind} {value}"} for kind in ("reconstructed", "original")],
        ),
        "effective_dimension": Record(
            class_spectra=[
                {"layer": name, "effective_dimension": 3 - index * value} | class_fields
                for index, name in enumerate(LAYER_NAMES)
            ]
        ),
        "probes": Record(probes=[{"layer": name} | probe for name in LAYER_NAMES]),
        "probe_ablation": Record(
            ablated_probes=[
                {"layer": "zeta", "downsampling": "pool", "size": size} | probe for size in (3, 1)
            ]
        ),
        "projection": Record(
            projections=[
                {
                    "delta": delta,
                    "dimensions": 5,
                    "mean_saturation": 0.5,
                    "test_accuracy": value,
                    "test_loss": 1,
                }
                | projection_fields
                for delta in (0.9, 0.999, 0.99)
            ],
            pictures=[{"kind": "projected", "delta": 0.9, "png": f"projected {value}"} | projection_fields],
        ),
        "taps": Record(
            tap_spectra=[
                {"layer": "zeta", "tap": "block", "effective_dimension": value}
                | class_fields
                | {"spectrum": [4, value]}
            ],
            tap_probes=[
                {"layer": "zeta", "tap": "block"} | probe | {"confusion": [(1, 0, round(10 * value))]}
            ],
        ),
        "similarity": Record(
            grams=[
                {"layer": name, "entries": encode_entries(np.array([value, 1, -1, 0, index, 2]))}
                | GRAMS_FIELDS
                for index, name in enumerate(LAYER_NAMES)
            ]
        ),
        "advice": Record(
            survey={"probes": [{"layer": "zeta"} | probe], "latency": LATENCY | {"seconds": value}}
        ),
        "embedding": Record(
            embeddings=[
                {"layer": name, "points": {"b": [(value, -1)], "a": [(0, 1)]}} for name in LAYER_NAMES
            ]
        ),
    }


def build_plugin_record(analysis, metric, value):
    """Return one metric value per layer, one of the whole model, and an artifact."""
    fields = {"analysis": analysis, "metric": metric, "value": value}
    conditions = {"split": "test", "epoch": 1, "tap": "block", "class_name": "b", "sample_count": 2**40}
    return Record(
        layer_metrics=[*(fields | {"layer": name} for name in LAYER_NAMES), fields | conditions],
        artifacts=[
            {"analysis": analysis, "name": "matrix", "layer": "zeta", "shape": [1, 2], "values": [value, -1]}
        ],
    )


BASE_RECORDS = (SETUP_RECORD, TRAINING_RECORD, build_plugin_record("other_plugin", "other_metric", 0.5))
FIRST_RECORDS, SECOND_RECORDS = build_analysis_records(0.8), build_analysis_records(0.9)
