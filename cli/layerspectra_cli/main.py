"""The `layerspectra` command. Subcommands import their dependencies lazily, to keep `--help` fast."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from layerspectra.errors import LayerSpectraError
from layerspectra.spec import get_field_errors
from layerspectra_cli.commands import (
    admin,
    advice,
    datasets,
    doctor,
    imports,
    jobs,
    models,
    presets,
    runs,
    send,
    serve,
    show,
    tokens,
    weights,
)
from layerspectra_cli.output import console


@contextmanager
def _exit_on_user_errors() -> Iterator[None]:
    """Print a validation, usage or file error without a traceback, and exit with status 1."""
    try:
        yield
    except ValidationError as error:
        console.exit_with_error(
            "\n".join(f"{field}: {message}" for field, message in get_field_errors(error.errors()).items())
        )
    except BrokenPipeError:  # for example after `| head`; Click exits silently on it
        raise
    except (LayerSpectraError, OSError) as error:
        console.exit_with_error(str(error))


def _create_command_group(commands: Mapping[str, Callable[..., None]], **options: Any) -> typer.Typer:
    group = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, **options)
    for name, command in commands.items():
        group.command(name)(_exit_on_user_errors()(command))
    return group


def _print_version(requested: bool) -> None:
    if requested:
        console.write_stdout(version("layerspectra"))
        raise typer.Exit


def _parse_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """See what each layer of a neural network does."""


app = _create_command_group(
    {
        "up": serve.start_all,
        "serve": serve.start_server,
        "worker": serve.start_workers,
        "run": jobs.run_spec,
        "submit": jobs.submit_spec,
        "send": send.send_reports,
        "extend": jobs.extend_run,
        "add-analyses": jobs.add_analyses,
        "runs": runs.list_runs,
        "show": show.show_results,
        "advice": advice.show_advice,
        "try": advice.try_advice,
        "verdict": advice.show_verdicts,
        "similarity": advice.show_similarity,
        "network": advice.save_network,
        "models": runs.list_models,
        "inspect": models.inspect_architecture,
        "doctor": doctor.run_doctor,
        "import-phd-lab": imports.import_phd_lab,
        "import-delve": imports.import_delve,
        "migrate": admin.migrate_database,
        "check-worker": admin.check_worker,
        "export": admin.export_runs,
        "import": admin.import_runs,
    },
    callback=_parse_global_options,
    add_completion=False,
)
app.add_typer(
    _create_command_group({"list": presets.list_presets, "show": presets.show_preset}),
    name="presets",
    help="The papers' experiments, as sweeps.",
)
app.add_typer(
    _create_command_group(
        {"add": datasets.add_dataset, "list": datasets.list_datasets, "remove": datasets.remove_dataset}
    ),
    name="datasets",
    help="Add, list and remove datasets.",
)
app.add_typer(
    _create_command_group(
        {
            "add": weights.add_weights,
            "list": weights.list_weights,
            "delete": weights.delete_weights,
            "download": weights.download_weights,
        }
    ),
    name="weights",
    help="Upload weights to a running server, and download a run's.",
)
app.add_typer(
    _create_command_group(
        {"create": tokens.create_token, "list": tokens.list_tokens, "revoke": tokens.revoke_token}
    ),
    name="tokens",
    help="Manage access tokens. Run these on the server.",
)
