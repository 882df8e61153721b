"""Commands that add, list and remove datasets."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from layerspectra.spec.dataset_catalog import DatasetInfo, ImportOptions
from layerspectra_cli.output import console
lazy from layerspectra.data import archive_cache, loading
lazy from layerspectra_backend.settings import Settings
lazy from layerspectra_backend.store.datasets import require_no_active_runs
lazy from layerspectra_cli.local_client import open_database


def add_dataset(
    name: Annotated[str, typer.Argument(help="The name that specs will use.")],
    path: Annotated[Path, typer.Argument(help="A directory or archive of images.")],
    seed: Annotated[int, typer.Option(help=ImportOptions.model_fields["seed"].description)] = 0,
    label_column: Annotated[
        str | None, typer.Option(help=ImportOptions.model_fields["label_column"].description)
    ] = None,
    ignore_csv: Annotated[
        bool, typer.Option("--ignore-csv", help=ImportOptions.model_fields["ignore_csv"].description)
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Delete an uploaded set of this name.")] = False,
) -> None:
    """Register a directory or archive of images, or supply a built-in dataset's files."""
    registry = Settings().dataset_registry
    import_options = ImportOptions(seed=seed, label_column=label_column, ignore_csv=ignore_csv)
    # A directory may be registered again while runs are queued, for example after it has moved.
    if (registration := registry.load_registrations().get(name)) and registration.uploaded:
        _require_no_active_runs(name)
    with console.open_progress_bar() as update_bar:
        update_bar("Finding images", 0, None)
        info, layout = loading.add_dataset(
            registry,
            name,
            path,
            lambda activity, fraction: update_bar(activity, fraction, None),
            import_options,
            replace,
        )
    _print_datasets([info])
    console.print_status(f"Added {name}: {layout}.")


def list_datasets() -> None:
    """List the built-in and registered datasets."""
    _print_datasets(Settings().dataset_registry.list_datasets().values())


def remove_dataset(
    name: Annotated[str, typer.Argument(help="An added or uploaded dataset.")],
    yes: Annotated[bool, typer.Option("--yes", help="Delete unpacked images without asking.")] = False,
) -> None:
    """Unregister a dataset and delete its cached copies. Its source files and its runs are kept."""
    registry = Settings().dataset_registry
    if name in registry.load_registrations():
        _require_no_active_runs(name)  # opens the database, which migrates the registration's path
        if registry.load_registrations()[name].path.is_relative_to(registry.root) and not yes:
            typer.confirm(
                f"The images unpacked for {name} may be their only copy. Delete them?", abort=True, err=True
            )
    archive_cache.remove_dataset(registry, name)
    console.print_status(f"Removed {name}.")


def _require_no_active_runs(name: str) -> None:
    require_no_active_runs(open_database(), name)


def _print_datasets(datasets: Iterable[DatasetInfo]) -> None:
    console.print_table(
        ["Name", "Classes", "Training", "Test", "Size", "Augmentation", ""],
        [
            [
                info.name,
                f"{info.classes:,}" if info.classes else "unlabeled",
                *(f"{count:,}" for count in (info.train_images, info.test_images)),
                f"{info.side} px",
                ", ".join(info.augmentation) or "none",
                "needs your copy" if info.needs_copy else "",
            ]
            for info in datasets
        ],
    )
