"""The gallery of an autoencoder's reconstructions."""

from layerspectra.record import ImageStrip, Projection
from layerspectra.schemas.results import Results
from layerspectra_frontend.components.reconstructions import group_image_rows


def test_each_image_row_has_the_loss_and_dimensions_of_its_projection():
    settings, deltas = {"method": "centered", "layers": "encoding"}, (0.9, 0.99)
    projections = [
        Projection(
            delta=delta,
            test_accuracy=None,
            test_loss=2 - delta,
            dimensions=round(100 * delta),
            mean_saturation=0.5,
            **settings,
        )
        for delta in deltas
    ]
    strips = [ImageStrip(kind="projected", delta=delta, png=str(delta), **settings) for delta in deltas]
    strips += [ImageStrip(kind=kind, png=kind) for kind in ("reconstructed", "original")]
    assert group_image_rows(strips, Results(test_loss=1, projection=projections)) == {
        "Centered, the encoding layer": [
            ("Original", "", "original"),
            ("Unprojected", "loss 1.00000", "reconstructed"),
            ("Delta 0.99", "loss 1.01000\n99 dimensions", "0.99"),
            ("Delta 0.9", "loss 1.10000\n90 dimensions", "0.9"),
        ]
    }
