"""Reports as scripts send them, with values that can be verified by hand."""

from secrets import token_hex

from layerspectra.schemas.report import Report

# The top three eigenvalues sum to 9.95 of 10, so k is 3 of 4 at a delta of 0.99.
EIGENVALUES = [6.0, 3.0, 0.95, 0.05]
TRACKS = {"2": 0.75, "3": None, "10": None, "100": None}


def build_report_body(epochs=2, finished=True, layers=("a", "b"), classes=("cat", "dog"), **overrides):
    """Return the JSON of a tracked run. A finished one includes the post-training analyses."""

    def build_saturations(epoch, frozen):
        fields = {"split": "train", "epoch": epoch, "frozen": frozen, "samples": 100, "dimensions": 3}
        return [fields | {"layer": name, "saturation": 0.75, "spectrum": EIGENVALUES[:]} for name in layers]

    layer_fields = {"role": "main", "width": 4, "shape": [4], "fan_in": 4, "parameters": 20, "compute": 16}
    structure = [layer_fields | {"name": name, "receptive_field": {"kind": "global"}} for name in layers]
    record = {
        "structure": {"resolution": 8, "parameters": 40, "sequential": True, "layers": structure},
        "setup": {"classes": list(classes), "device": "cpu", "precision": "float32", "versions": {}},
        "epochs": [{"epoch": epoch} for epoch in range(1, epochs + 1)],
        "saturations": [
            saturation for epoch in range(1, epochs + 1) for saturation in build_saturations(epoch, False)
        ],
    }
    if finished:
        spectrum = {"samples": 2, "effective_dimension": 1.25, "centered_effective_dimension": 1}
        probe = {"accuracy": 0.9, "features": 4, "train_samples": 100, "test_samples": 10, "penalty": 1}
        record["setup"] |= {"train_images": 100, "test_images": 10, "chance_accuracy": 0.5}
        record["saturations"] += build_saturations(epochs, True)
        record |= {
            "evaluation": {"test_accuracy": 0.9},
            "class_spectra": [
                spectrum | {"layer": layer, "class_name": name, "tracks": dict(TRACKS), "spectrum": [4, 3]}
                for layer in layers
                for name in classes
            ],
            "probes": [
                probe | {"layer": layer, "confusion": [[0, 0, 5], [1, 0, 1], [1, 1, 4]]} for layer in layers
            ],
        }
    spec = {"model": {"name": "external:Net"}, "data": {"name": "pets"}, "training": {"epochs": epochs}}
    body = {"key": token_hex(8), "origin": "tracked", "spec": spec, "record": record, "finished": finished}
    return body | overrides


def build_report(**options):
    return Report.model_validate(build_report_body(**options))


def build_imported_report(accuracy=0.7):
    """Return an imported log, without spectra or a structure, whose layers are not in alphabetical order."""
    fields = {"split": "train", "epoch": 1, "frozen": False}
    saturations = [fields | {"layer": name, "saturation": value} for name, value in (("z", 0.5), ("a", 0.25))]
    record = {
        "epochs": [{"epoch": 1, "test_accuracy": accuracy}],
        "evaluation": {"test_accuracy": accuracy},
        "saturations": saturations,
    }
    return build_report(origin="imported", record=record, epochs=1)
