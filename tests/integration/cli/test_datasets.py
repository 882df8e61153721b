import typer
from typer.testing import CliRunner

from layerspectra.data.loading import add_dataset
from layerspectra_cli.commands.datasets import remove_dataset
from tests.support.image_archives import write_color_archive


def test_remove_requires_confirmation_before_deleting_uploaded_images(database, tmp_path):
    registry, archive = (
        database.settings.dataset_registry,
        write_color_archive(tmp_path / "a.zip", {"red": 5, "blue": 5}),
    )
    add_dataset(registry, "pets", archive, lambda *_: None, uploaded=True)
    (app := typer.Typer()).command()(remove_dataset)
    runner = CliRunner(env={"LAYERSPECTRA_HOME": str(database.settings.home)})
    for reply, exit_code, image_count in (("\n", 1, 10), ("y\n", 0, 0)):
        assert runner.invoke(app, ["pets"], input=reply).exit_code == exit_code
        assert len(list(registry.root.rglob("*.png"))) == image_count
    assert registry.load_registrations() == {}
